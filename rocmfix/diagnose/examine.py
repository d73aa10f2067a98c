"""Takes one model through MIGraphX's stages, and gathers every fault."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rocmfix.diagnose.attempt import Depth, run_limit, run_whole
from rocmfix.diagnose.blockers import BlockerSearch
from rocmfix.diagnose.by_fusion import ByFusion
from rocmfix.diagnose.by_node import ByNode
from rocmfix.diagnose.comparing import compare_in_pieces, compare_whole
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.half_loss import with_inner_losses
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.hidden import hidden_padding
from rocmfix.diagnose.inner import bodies_with_inputs, that_count_outside
from rocmfix.diagnose.latent import latent_faults
from rocmfix.diagnose.ledger import Ledger
from rocmfix.diagnose.limits import machine_limit
from rocmfix.diagnose.locate import Locator
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.races import drift_beside_races
from rocmfix.errors import SimulatorGapError
from rocmfix.findings import Coverage, Stage
from rocmfix.graph import protos
from rocmfix.runners.migraphx.outcome import Failure, Output
from rocmfix.runners.reference.reference import Trace
from rocmfix.search.bisect import OutOfTime
from rocmfix.verify.sample import Sample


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
    unfinished: str | None = None
    """Why the model cannot pass, even if it has no fault."""
    budget_needed: float | None = None
    """Where nodes were left out to keep to the budget: one that covers them."""
    parsed_shapes: tuple[Output, ...] | None = None
    """The whole model's outputs as the parser sees them, with no data."""
    may_lose_rounding: bool = False
    """Whether the lost rounding of a deleted quantization was excused."""

    @property
    def errors(self) -> list[Fault]:
        return errors(self.faults)


def examine(trace: Trace, harness: Harness, depth: Depth = "full", others: Sequence[Sample] = ()) -> Diagnosis:
    """`trace` is the model with its sample, and `others` are more inputs."""
    harness.progress(f"trying the model on MIGraphX ({harness.target.name})")
    return _Examination(trace, harness, depth, others if depth in ("full", "cheap") else ()).run()


class _Examination:
    def __init__(self, trace: Trace, harness: Harness, depth: Depth, others: Sequence[Sample]) -> None:
        self._trace, self._model, self._harness, self._depth, self._others = trace, trace.model, harness, depth, others
        self._whole, why_unrun = run_whole(trace, harness, depth, [each.feeds for each in others])
        self._failure = self._whole.failure
        self._outputs = None if self._failure else self._whole.outputs
        skipped = {"run": why_unrun} if why_unrun else {}
        self._ledger = Ledger(trace, harness, seconds=dict(self._whole.seconds), skipped=skipped)
        self._strategy = ByFusion(self._ledger) if harness.target.optimizes else ByNode(self._ledger)

    def run(self) -> Diagnosis:
        ledger, failure = self._ledger, self._failure
        try:
            self._locate_failure()
            is_enough = self._harness.is_hasty and ledger.errors
            if not is_enough and all(fault.index is not None for fault in ledger.faults):
                self._look_for_wrong_numbers()
            ledger.faults = [each for fault in ledger.faults for each in self._with_inner_faults(fault)]
        except SimulatorGapError as gap:
            if not (failure or ledger.errors):
                raise
            ledger.skipped["compare"] = str(gap)
            self._blame_the_model_if_no_node()
        except OutOfTime as stop:
            ledger.unfinished = "time ran out; raise --time-limit or --timeout"
            if failure:
                ledger.faults.append(Fault(trace=self._trace, index=None, failure=failure, suspects=stop.suspects))
        self._set_aside_machine_limits()
        return self._diagnosis()

    def _diagnosis(self) -> Diagnosis:
        ledger, shapes = self._ledger, self._whole.shapes
        return Diagnosis(
            trace=self._trace,
            faults=tuple(sorted(ledger.faults, key=lambda fault: -1 if fault.index is None else fault.index)),
            stages=tuple(ledger.stages(self._failure)),
            coverage=ledger.coverage,
            outputs=None if self._outputs is None else tuple(self._outputs),
            whole_failure=self._failure,
            unfinished=ledger.unfinished,
            budget_needed=ledger.budget_needed,
            parsed_shapes=None if shapes is None else tuple(shapes),
            may_lose_rounding=self._harness.may_lose_rounding,
        )

    def _locate_failure(self) -> None:
        ledger, failure = self._ledger, self._failure
        if failure is None:
            return
        if failure.stage != "run":
            ledger.add(BlockerSearch(ledger.prober, failure))
            return
        ledger.add(self._run_failures(failure))
        if not ledger.faults and self._depth != "quick" and not failure.is_timeout:
            ledger.add(self._strategy.pieces())
        self._blame_the_model_if_no_node()

    def _run_failures(self, failure: Failure | None) -> Iterator[Fault]:
        """A comparison meets the later run failures anyway, and in smaller pieces. A quick look makes none."""
        prober = self._ledger.prober
        while failure and (faults := Locator(prober, prober.active(), failure).locate()):
            yield from faults
            prober = prober.past(faults)
            failure = prober.ask(prober.active(), "run").failure if self._depth == "quick" else None

    def _blame_the_model_if_no_node(self) -> None:
        if not self._ledger.errors:
            self._ledger.add([self._ledger.prober.fault(None, failure=self._failure)])

    def _set_aside_machine_limits(self) -> None:
        ledger = self._ledger
        for fault in [each for each in ledger.faults if each.index is None]:
            if fault.failure and (limit := machine_limit(self._harness.engine, self._model, fault.failure)):
                ledger.faults.remove(fault)
                ledger.unfinished = ledger.skipped[fault.stage] = limit
                self._failure = None

    def _look_for_wrong_numbers(self) -> None:
        for step in (self._compare, self._try_other_values, self._search_passing_bodies, self._explain_drift):
            if not self._ledger.is_closed:
                step()

    def _compare(self) -> None:
        ledger, start = self._ledger, time.perf_counter()
        if why := self._why_not_compare():
            ledger.skipped["compare"] = why
            return
        expected = None if self._outputs is None or self._model.is_random else self._trace.outputs
        if self._outputs is None or expected is None:
            self._compare_in_pieces()
        else:
            comparator = self._harness.comparator(self._model, self._trace.feeds, expected)
            agrees = compare_whole(ledger, self._strategy, self._outputs, comparator, self._others)
            if agrees and self._depth == "full" and not self._model.output_set.issuperset(self._model.producer):
                self._strategy.find_masked()
        if ledger.unfinished:
            ledger.skipped["compare"] = ledger.unfinished
        else:
            ledger.seconds["compare"] = time.perf_counter() - start

    def _why_not_compare(self) -> str | None:
        harness = self._harness
        if self._depth in ("compile", "quick"):
            return "no comparison was asked for"
        if self._depth == "full" or self._outputs is not None:
            return None
        if "run" in self._ledger.skipped or harness.run_seconds(self._trace) > run_limit(harness, self._depth):
            return f"it would be slow on the {harness.target.name} target; `rocmfix check` does it in pieces"
        return None

    def _compare_in_pieces(self) -> None:
        ledger = self._ledger
        compare_in_pieces(ledger, self._strategy, self._whole.shapes)
        if self._depth == "full" and ledger.is_right_so_far:
            ledger.add(drift_beside_races(ledger.prober, lambda rest: examine(rest, self._harness, "cheap").faults))

    def _try_other_values(self) -> None:
        """Other inputs are tried only on a model that is right on the sample."""
        ledger = self._ledger
        if ledger.coverage:
            ledger.add(hidden_padding(ledger.prober))
        if not ledger.is_right_so_far:
            return
        if self._depth == "full" or self._outputs is not None:
            self._strategy.expect(self._others)
            whole = Prober(self._harness, self._trace)
            ledger.merge(latent_faults(whole, self._others, self._strategy.try_input))
        if self._depth == "full":
            self._strategy.find_hidden_by_equal_values()

    def _explain_drift(self) -> None:
        self._ledger.faults = with_inner_losses(self._harness, self._ledger.faults)

    def _search_passing_bodies(self) -> None:
        """A node can pass although its body has a fault, as in the branch that the sample does not take."""
        ledger = self._ledger
        blamed = {fault.index for fault in ledger.errors}
        for index, node in enumerate(self._model.nodes):
            if self._depth != "full" or ledger.is_closed:
                return
            if index not in blamed and any(protos.subgraphs(node)) and (inner := self._in_bodies(index, None)):
                first = inner[0]
                ledger.merge(
                    [ledger.prober.fault(index, difference=first.difference, inner=inner, excuse=first.excuse)]
                )

    def _with_inner_faults(self, fault: Fault) -> list[Fault]:
        """A node in a body takes the blame only if it also fails outside it, and in a way that explains the fault."""
        if fault.index is None or fault.excuse or fault.inner:
            return [fault]
        inner = self._in_bodies(fault.index, fault)
        if not inner or any(leaf.may_cause(fault) for each in inner for leaf in each.leaves()):
            return [replace(fault, inner=inner)]
        first = inner[0]
        return [fault, replace(fault, inner=inner, failure=first.failure, difference=first.difference, context=())]

    def _in_bodies(self, index: int, blamed: Fault | None) -> tuple[Fault, ...]:
        """Errors first."""
        harness, found = replace(self._harness, budget=self._harness.budget / 2, is_hasty=False), list[Fault]()
        trace, others = (blamed.trace, {}) if blamed else (self._trace, self._other_traces)
        for body, inputs in bodies_with_inputs(trace, others, index):
            if not body.feeds.keys() >= body.model.inputs.keys():
                continue
            inner = harness.reference.trace(body.model, body.feeds)
            is_refused = bool(inner.errors) and not body.runs  # these sizes never take that branch
            if blamed:
                found += examine(inner, harness, "compile" if is_refused else self._depth).errors
            elif not is_refused:
                diagnosis = examine(inner, harness, self._depth, inputs)
                if not body.runs:
                    self._ledger.unfinished = self._ledger.unfinished or diagnosis.unfinished
                found += that_count_outside(body, diagnosis.faults)
        return tuple(sorted((each for each in found if each.index is not None), key=lambda each: bool(each.excuse)))

    @cached_property
    def _other_traces(self) -> dict[Sample, Trace]:
        return {each: self._harness.reference.trace(self._model, each.feeds) for each in self._others}
