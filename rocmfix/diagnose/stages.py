"""Says of each of MIGraphX's stages whether it passed, failed or was skipped."""

from collections.abc import Iterable, Iterator, Mapping

from rocmfix.diagnose.fault import Fault, errors
from rocmfix.findings import Stage
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.outcome import Failure


def stages(
    engine: Engine,
    faults: Iterable[Fault],
    failure: Failure | None,
    passed: Mapping[str, float],
    skipped: Mapping[str, str],
) -> Iterator[Stage]:
    """`failure` is the whole model's. `passed` has each stage's seconds, and `skipped` its reason."""
    failed = {leaf.stage for fault in errors(faults) for leaf in fault.leaves()}
    failed |= {failure.stage} if failure else set()
    blocked = None
    for name in ("parse", *(["optimize"] if engine.optimize else []), "compile", "run", "compare"):
        seconds = round(passed[name], 3) if name in passed else None
        if name in failed:
            yield Stage(name=name, status="failed", seconds=seconds)
            blocked = blocked or f"{name} failed"
        elif seconds is not None and not (blocked and name == "compare"):
            yield Stage(name=name, status="passed", seconds=seconds)
        else:
            yield Stage(name=name, status="skipped", reason=blocked or skipped.get(name, "no run"))
