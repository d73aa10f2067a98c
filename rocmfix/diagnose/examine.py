"""Takes one model through MIGraphX's stages, and gathers every fault."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rocmfix.compare.comparator import Agreement, Comparison
from rocmfix.diagnose.attempt import Attempt, Depth, full_attempt, run_limit
from rocmfix.diagnose.blockers import find_blockers
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.locate import Locator
from rocmfix.diagnose.piecewise import Piecewise
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.whole import malformed_outputs
from rocmfix.errors import SimulatorGapError
from rocmfix.findings import Coverage, Stage
from rocmfix.graph.bodies import bodies
from rocmfix.search.bisect import OutOfTime
from rocmfix.targets.migraphx.outcome import Failure, Outcome, Output
from rocmfix.targets.reference.reference import Trace

_CHEAP_RUN_SHARE = 1 / 8


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    trace: Trace
    faults: tuple[Fault, ...]
    """In graph order."""
    stages: tuple[Stage, ...]
    coverage: Coverage | None
    outputs: tuple[Output, ...] | None
    """What the whole model returned, if it was run."""
    whole_failure: Failure | None

    @property
    def errors(self) -> list[Fault]:
        return errors(self.faults)


def examine(trace: Trace, harness: Harness, depth: Depth = "full", first: Attempt | None = None) -> Diagnosis:
    """`trace` is the model with its sample. `first` is the first attempt, if that has been made."""
    return _Examination(trace, harness, depth).run(first)


class _FirstError(Exception):
    """Ends the search early."""


class _Examination:
    def __init__(self, trace: Trace, harness: Harness, depth: Depth) -> None:
        self._trace, self._model, self._harness, self._depth = trace, trace.model, harness, depth
        self._faults: list[Fault] = []
        self._coverage: Coverage | None = None
        self._seconds: dict[str, float] = {}
        self._skipped: dict[str, str] = {}

    def run(self, first: Attempt | None) -> Diagnosis:
        self._harness.progress(f"trying the model on MIGraphX ({self._harness.target.name})")
        attempt = full_attempt(self._trace, self._harness, self._depth, first)
        failure, self._seconds = attempt.outcome.failure, dict(attempt.outcome.seconds)
        whole = replace(attempt.outcome, outputs=None) if failure else attempt.outcome
        self._skipped = {"run": attempt.why_unrun} if attempt.why_unrun else {}
        try:
            with contextlib.suppress(_FirstError):
                if failure and failure.stage != "run":
                    self._add(find_blockers(self._prober, failure))
                elif failure:
                    self._locate_run_failure(failure)
                if all(fault.index is not None for fault in self._faults):
                    self._compare(whole)
            self._faults = list(map(self._with_inner_faults, self._faults))
        except SimulatorGapError as gap:
            if not (failure or errors(self._faults)):
                raise
            self._skipped["compare"] = str(gap)
            self._faults += [] if errors(self._faults) else [self._prober.fault(None, failure=failure)]
        except OutOfTime as stop:
            if failure or not self._faults:
                self._faults.append(Fault(trace=self._trace, index=None, failure=failure, suspects=stop.suspects))
        return Diagnosis(
            trace=self._trace,
            faults=tuple(sorted(self._faults, key=lambda fault: -1 if fault.index is None else fault.index)),
            stages=tuple(self._stages(failure)),
            coverage=self._coverage,
            outputs=None if whole.outputs is None else tuple(whole.outputs),
            whole_failure=failure,
        )

    @property
    def _prober(self) -> Prober:
        return Prober(self._harness, self._trace).past(self._faults)

    def _add(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self._faults.append(fault)
            if not fault.excuse and self._harness.stops_at(fault):
                raise _FirstError

    def _pieces(self, budget: float, *, has_run: bool = False) -> Piecewise | FusedSearch:
        if self._harness.target.optimizes:
            return FusedSearch(self._prober, has_run=has_run)
        return Piecewise(self._prober, budget, [each.index for each in self._faults])

    def _locate_run_failure(self, failure: Failure) -> None:
        remaining: Failure | None = failure
        while remaining:
            prober = self._prober
            self._add(faults := Locator(prober, prober.active(), remaining).locate())
            prober = prober.past(faults)
            # The comparison meets the other run failures anyway, and in smaller pieces.
            remaining = prober.ask(prober.active(), "run").failure if faults and self._depth == "quick" else None
        if not self._faults and self._depth != "quick":
            self._add(self._pieces(self._harness.budget))
        if not errors(self._faults):
            self._add([self._prober.fault(None, failure=failure)])

    def _compare(self, whole: Outcome) -> None:
        harness, trace, start = self._harness, self._trace, time.perf_counter()
        if self._depth in ("compile", "quick"):
            self._skipped["compare"] = "no comparison was asked for"
            return
        is_unrun = self._depth == "cheap" and whole.outputs is None
        if is_unrun and ("run" in self._skipped or harness.run_seconds(trace) > run_limit(harness, self._depth)):
            slow = f"it would be slow on the {harness.target.name} target"
            self._skipped["compare"] = f"{slow}; `rocmfix check` does it in pieces"
            return
        expected = None if whole.outputs is None or self._model.is_random else trace.outputs
        if whole.outputs is None or expected is None:
            self._add(pieces := self._pieces(harness.budget))
            self._coverage = pieces.coverage
            self._add([] if errors(self._faults) else malformed_outputs(self._prober, whole.shapes))
            self._faults = [fault for fault in self._faults if not fault.is_rounding]
        else:
            count = len(self._model.nodes)
            self._coverage = Coverage(nodes=count, covered=count, whole_model=True)
            comparison = harness.comparator(self._model, trace.feeds, expected).compare(whole.outputs)
            if comparison.agreement is Agreement.EQUAL:
                self._find_masked(whole)
            else:
                self._locate_difference(whole, comparison)
        if self._coverage.nodes and not self._coverage.covered:
            self._skipped["compare"] = "no node could be compared"
        else:
            self._seconds["compare"] = time.perf_counter() - start

    def _find_masked(self, whole: Outcome) -> None:
        """A later Relu or ArgMax can hide a wrong node on this sample and not on the next."""
        harness = self._harness
        is_cheap = not harness.target.optimizes and whole.seconds["run"] < harness.budget * _CHEAP_RUN_SHARE
        if is_cheap and self._depth == "full" and not self._model.output_set.issuperset(self._model.producer):
            pieces = Piecewise(self._prober, min(harness.budget / 2, 2 + 4 * sum(whole.seconds.values())))
            self._add(replace(fault, excuse="masked") for fault in pieces if not fault.is_rounding)

    def _locate_difference(self, whole: Outcome, comparison: Comparison) -> None:
        self._add(self._pieces(max(self._harness.budget, 4 * whole.seconds["run"]), has_run=True))
        self._add([] if errors(self._faults) else malformed_outputs(self._prober, whole.outputs))
        if errors(self._faults):
            self._faults = [fault for fault in self._faults if not fault.is_rounding]
        elif self._faults and not self._harness.tolerance.is_automatic:
            first = min(self._faults, key=lambda fault: fault.index or 0)
            self._faults = [replace(each, excuse=None) if each is first else each for each in self._faults]
        elif not self._faults and comparison.is_different:
            self._add([] if self._harness.target.optimizes else FusedSearch(self._prober, has_run=True))
            self._add([] if self._faults else [self._prober.fault(None, difference=comparison.differences[0])])

    def _with_inner_faults(self, fault: Fault) -> Fault:
        """A node in a body takes the blame only if it also fails outside it."""
        if fault.index is None or fault.excuse or fault.inner:
            return fault
        harness, inner = replace(self._harness, budget=self._harness.budget / 2), []
        for body in bodies(self._model, self._trace, fault.index):
            if body.feeds.keys() >= body.model.inputs.keys():
                trace = harness.reference.trace(body.model, body.feeds)
                found = examine(trace, harness, self._depth if body.runs or not trace.errors else "compile").errors
                inner += [each for each in found if each.index is not None]
        return replace(fault, inner=tuple(inner))

    def _stages(self, failure: Failure | None) -> Iterable[Stage]:
        failed = {leaf.stage for fault in errors(self._faults) for leaf in fault.leaves()}
        failed |= {failure.stage} if failure else set()
        blocked = None
        for name in ("parse", *(["optimize"] if self._harness.engine.optimize else []), "compile", "run", "compare"):
            seconds = round(self._seconds[name], 3) if name in self._seconds else None
            if name in failed:
                yield Stage(name=name, status="failed", seconds=seconds)
                blocked = blocked or f"{name} failed"
            elif seconds is not None and not (blocked and name == "compare"):
                yield Stage(name=name, status="passed", seconds=seconds)
            else:
                yield Stage(name=name, status="skipped", reason=blocked or self._skipped.get(name, "no run"))
