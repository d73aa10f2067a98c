"""Takes one model through MIGraphX's stages, and gathers every fault."""

import dataclasses
import time
from dataclasses import dataclass, field
from typing import Literal

from rocmfix.diagnose.blockers import find_blockers
from rocmfix.diagnose.locate import Locator
from rocmfix.diagnose.piecewise import compare_piecewise
from rocmfix.diagnose.subject import Fault, OutOfTime, Subject
from rocmfix.diagnose.whole import blame_malformed_outputs, compare_whole
from rocmfix.findings import Coverage, Stage
from rocmfix.graph.bodies import bodies
from rocmfix.graph.cost import Cost, model_cost
from rocmfix.graph.model import is_random
from rocmfix.graph.tensors import Array
from rocmfix.targets.migraphx.outcome import Failure, Outcome, Output

Depth = Literal["compile", "quick", "cheap", "full"]
"""How far to go: no run; a run of under a second; that with its numbers compared; all that the budget allows."""

QUICK_SECONDS = 1.0
_WHOLE_RUN_SHARE = 0.75
_SURE_HANG_FACTOR = 5


@dataclass
class Diagnosis:
    subject: Subject
    stages: list[Stage] = field(default_factory=list)
    coverage: Coverage | None = None
    outputs: list[Output] | None = None
    """What the whole model returned, if it was run."""
    whole_failure: Failure | None = None

    @property
    def faults(self) -> list[Fault]:
        return sorted(self.subject.faults, key=lambda fault: -1 if fault.index is None else fault.index)

    @property
    def errors(self) -> list[Fault]:
        return [fault for fault in self.faults if not fault.excuse]


def examine(subject: Subject, depth: Depth = "full", first: Outcome | None = None) -> Diagnosis:
    """`first` is the whole model's compile, if that has been tried already."""
    return _Examination(subject, depth).run(first)


class _Examination:
    def __init__(self, subject: Subject, depth: Depth) -> None:
        self._subject, self._depth, self._bench = subject, depth, subject.bench
        self._result = Diagnosis(subject)
        self._seconds: dict[str, float] = {}
        self._skipped: dict[str, str] = {}
        self._on_ref = self._bench.engine.target.is_slow

    def run(self, first: Outcome | None) -> Diagnosis:
        subject = self._subject
        outcome = self._whole_model(first)
        if outcome.failure:
            outcome.outputs = None
        self._seconds, self._result.outputs = dict(outcome.seconds), outcome.outputs
        failure = self._result.whole_failure = outcome.failure
        try:
            if failure and failure.stage != "run":
                find_blockers(subject, failure)
            elif failure:
                self._locate_run_failure(failure)
            if not any(fault.index is None for fault in subject.faults):
                self._compare(outcome)
            for fault in subject.faults:
                self._look_inside(fault)
        except OutOfTime as stop:
            if failure or not subject.faults:
                subject.faults.append(Fault(subject=subject, index=None, failure=failure, suspects=(*stop.suspects,)))
        self._result.stages = self._stages(failure)
        return self._result

    def _whole_model(self, first: Outcome | None) -> Outcome:
        """One job where the cost is known beforehand, since a second would compile again."""
        subject = self._subject
        self._bench.progress(f"trying the model on MIGraphX ({self._bench.engine.target.name})")
        if self._depth == "compile":
            self._skipped["run"] = "only compiling was asked for"
        elif not subject.feeds.keys() >= subject.model.inputs.keys():
            self._skipped["run"] = "there is no sample for an input that is not a tensor"
        if self._skipped or (first and first.failure):
            return first or subject.ask_whole("compile")
        if not self._on_ref:
            return subject.ask_whole("run")
        cost = model_cost(subject.model, subject.trace.static)
        if not (self._affordable(cost) and (cost.sure or self._depth == "quick")):
            first = first or subject.ask_whole("compile")
            if first.failure:
                return first
            if self._affordable(cost) and self._depth != "quick":
                cost = model_cost(subject.model, subject.trace)
            if not self._affordable(cost):
                self._skipped["run"] = (
                    f"it would take about {_duration(self._bench.engine.target.seconds(cost))} or more on ref"
                )
                return first
        compiling = sum(first.seconds.values()) if first else 0
        timeout = None if cost.sure else 3 * max(self._run_limit(), compiling)
        outcome = subject.ask_whole("run", timeout)
        slow = not cost.sure or self._bench.engine.target.seconds(cost) * _SURE_HANG_FACTOR > self._bench.engine.timeout
        if slow and outcome.failure and (outcome.failure.kind, outcome.failure.stage) == ("hang", "run"):
            self._skipped["run"] = f"it is too slow on the ref target ({outcome.failure.text})"
            outcome.failure = None
        return outcome

    def _run_limit(self) -> float:
        budget = self._bench.budget * _WHOLE_RUN_SHARE if self._depth == "full" else QUICK_SECONDS
        return min(budget, self._bench.engine.timeout / 2)

    def _affordable(self, cost: Cost) -> bool:
        return self._bench.engine.target.seconds(cost) <= self._run_limit()

    def _locate_run_failure(self, failure: Failure) -> None:
        subject = self._subject
        remaining: Failure | None = failure
        while remaining:
            faults = Locator(subject, subject.active(), remaining).locate()
            for fault in faults:
                subject.blame(fault)
            # The comparison meets the other run failures anyway, and in smaller pieces.
            remaining = subject.ask(subject.active(), "run").failure if faults and self._depth == "quick" else None
        if not subject.faults and self._depth != "quick":
            compare_piecewise(subject, self._bench.budget)
        if not any(not fault.excuse for fault in subject.faults):
            subject.blame(Fault(subject=subject, index=None, failure=failure))

    def _compare(self, whole: Outcome) -> None:
        subject, start = self._subject, time.perf_counter()
        if self._depth in ("compile", "quick"):
            self._skipped["compare"] = "no comparison was asked for"
            return
        is_unrun = self._depth == "cheap" and whole.outputs is None
        if is_unrun and ("run" in self._skipped or not self._affordable(model_cost(subject.model, subject.trace))):
            self._skipped["compare"] = "it would be slow on the ref target; `rocmfix check` does it in pieces"
            return
        expected = self._expected_outputs()
        if whole.outputs is None or expected is None:
            self._result.coverage = compare_piecewise(subject, self._bench.budget)
            blame_malformed_outputs(subject, whole.shapes)
            subject.forget_drift()
        else:
            count = len(subject.model.nodes)
            self._result.coverage = Coverage(nodes=count, covered=count, whole_model=True)
            compare_whole(subject, whole, expected, look_for_masked=self._on_ref and self._depth == "full")
        if self._result.coverage and self._result.coverage.nodes and not self._result.coverage.covered:
            self._skipped["compare"] = "no node could be compared"
        else:
            self._seconds["compare"] = time.perf_counter() - start

    def _expected_outputs(self) -> list[Array] | None:
        """None where the outputs are random, or the reference cannot give them."""
        model, trace = self._subject.model, self._subject.trace
        if trace.errors or any(is_random(node, model) for node in model.nodes):
            return None
        arrays = [trace.array(name) for name in model.outputs]
        known = [array for array in arrays if array is not None]
        return known if len(known) == len(arrays) else None

    def _look_inside(self, fault: Fault) -> None:
        """A node in a body takes the blame only if it also fails outside it."""
        if fault.index is None or fault.excuse or fault.inner:
            return
        bench = dataclasses.replace(self._bench, budget=self._bench.budget / 2)
        for body in bodies(self._subject.model, self._subject.trace, fault.index):
            if body.feeds.keys() >= body.model.inputs.keys():
                inner = Subject(bench, body.model, body.feeds)
                valid = body.runs or not inner.trace.errors
                found = examine(inner, self._depth if valid else "compile").errors
                fault.inner += [each for each in found if each.index is not None]

    def _stages(self, failure: Failure | None) -> list[Stage]:
        failed = {leaf.stage for fault in self._result.errors for leaf in fault.leaves()}
        failed |= {failure.stage} if failure else set()
        stages, blocked = [], None
        for name in ("parse", *(["optimize"] if self._bench.engine.optimize else []), "compile", "run", "compare"):
            seconds = round(self._seconds[name], 3) if name in self._seconds else None
            if name in failed:
                stages.append(Stage(name=name, status="failed", seconds=seconds))
                blocked = blocked or f"{name} failed"
            elif seconds is not None and not (blocked and name == "compare"):
                stages.append(Stage(name=name, status="passed", seconds=seconds))
            else:
                stages.append(Stage(name=name, status="skipped", reason=blocked or self._skipped.get(name, "no run")))
        return stages


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
