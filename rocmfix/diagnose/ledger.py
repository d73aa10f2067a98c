"""What one examination has established so far."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.prober import Prober
from rocmfix.findings import Coverage, Stage
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.runners.reference.reference import Trace


@dataclass
class Ledger:
    trace: Trace
    harness: Harness
    faults: list[Fault] = field(default_factory=list)
    is_closed: bool = False
    """It holds an error that ends the search for more."""
    seconds: dict[str, float] = field(default_factory=dict)
    """For each stage that passed."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each stage that was left out, why."""
    coverage: Coverage | None = None
    unfinished: str | None = None
    budget_needed: float | None = None

    @property
    def errors(self) -> list[Fault]:
        return errors(self.faults)

    @property
    def is_right_so_far(self) -> bool:
        return not self.errors and not self.unfinished

    @property
    def prober(self) -> Prober:
        """With the reference's values in place of the nodes that are blamed already."""
        return Prober(self.harness, self.trace).past(self.faults)

    def add(self, search: Iterable[Fault]) -> None:
        """A search works only while its faults are taken, so a closed ledger costs no more jobs."""
        faults = iter(search)
        while not self.is_closed and (fault := next(faults, None)):
            self.faults.append(fault)
            self.is_closed = not fault.excuse and self.harness.stops_at(fault)

    def merge(self, search: Iterable[Fault]) -> None:
        """As `add`, but each node keeps one fault."""
        self.add(fault for fault in search if self._makes_room_for(fault))

    def drop_rounding(self) -> None:
        self.faults = [fault for fault in self.faults if not fault.is_rounding]

    def stages(self, failure: Failure | None) -> Iterator[Stage]:
        """Whether each of MIGraphX's stages passed, failed or was skipped. `failure` is the whole model's."""
        failed = {leaf.stage for fault in self.errors for leaf in fault.leaves()}
        blocked = None
        for name in ("parse", *(["optimize"] if self.harness.engine.optimize else []), "compile", "run", "compare"):
            seconds = round(self.seconds[name], 3) if name in self.seconds else None
            if name in failed or (failure and failure.stage == name):
                yield Stage(name=name, status="failed", seconds=seconds)
                blocked = blocked or f"{name} failed"
            elif seconds is not None and not (blocked and name == "compare"):
                yield Stage(name=name, status="passed", seconds=seconds)
            else:
                yield Stage(name=name, status="skipped", reason=blocked or self.skipped.get(name, "no run"))

    def _makes_room_for(self, fault: Fault) -> bool:
        """An error says more than an excused fault, and so does one that names a node in a body."""
        known = next((each for each in self.faults if each.index == fault.index), None)
        if known is None:
            return True
        if known.excuse and (not fault.excuse or fault.inner or known.is_rounding):
            self.faults.remove(known)
            return True
        return False
