"""Says of each of MIGraphX's stages whether it passed, failed or was skipped."""

from collections.abc import Iterator

from rocmfix.diagnose.ledger import Ledger
from rocmfix.findings import Stage
from rocmfix.runners.migraphx.outcome import Failure


def stages(ledger: Ledger, failure: Failure | None) -> Iterator[Stage]:
    """`failure` is the whole model's."""
    failed = {leaf.stage for fault in ledger.errors for leaf in fault.leaves()}
    if failure:
        failed.add(failure.stage)
    blocked = None
    for name in ("parse", *(["optimize"] if ledger.harness.engine.optimize else []), "compile", "run", "compare"):
        seconds = round(ledger.seconds[name], 3) if name in ledger.seconds else None
        if name in failed:
            yield Stage(name=name, status="failed", seconds=seconds)
            blocked = blocked or f"{name} failed"
        elif seconds is not None and not (blocked and name == "compare"):
            yield Stage(name=name, status="passed", seconds=seconds)
        else:
            yield Stage(name=name, status="skipped", reason=blocked or ledger.skipped.get(name, "no run"))
