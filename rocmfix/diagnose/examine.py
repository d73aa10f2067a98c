"""Takes one model through MIGraphX's stages, and gathers every fault."""

import contextlib
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rocmfix.compare.comparator import Agreement, Comparator, Comparison
from rocmfix.diagnose.attempt import Attempt, Depth, full_attempt, run_limit
from rocmfix.diagnose.blockers import find_blockers
from rocmfix.diagnose.decisions import behind_decisions
from rocmfix.diagnose.deleted_pairs import deleted_pair, wrong_numbers
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.half_loss import half_losses, with_inner_losses
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.inner import bodies_with_inputs, that_count_outside
from rocmfix.diagnose.latent import hidden_padding, hidden_selection, latent_faults
from rocmfix.diagnose.limits import machine_limit
from rocmfix.diagnose.locate import Locator
from rocmfix.diagnose.piecewise import Piecewise
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.stages import stages
from rocmfix.diagnose.whole import malformed_outputs
from rocmfix.errors import SimulatorGapError
from rocmfix.findings import Coverage, Stage
from rocmfix.graph import protos
from rocmfix.graph.cost import node_cost
from rocmfix.graph.cut import cut
from rocmfix.runners.migraphx.outcome import Failure, Outcome, Output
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


def examine(
    trace: Trace,
    harness: Harness,
    depth: Depth = "full",
    others: Sequence[Sample] = (),
    first: Attempt | None = None,
) -> Diagnosis:
    """`trace` is the model with its sample, and `others` are more inputs. `first` may have been made early."""
    return _Examination(trace, harness, depth, others).run(first)


class _FirstError(Exception):
    """Ends the search early."""


class _Examination:
    def __init__(self, trace: Trace, harness: Harness, depth: Depth, others: Sequence[Sample]) -> None:
        self._trace, self._model, self._harness, self._depth = trace, trace.model, harness, depth
        self._others = others if depth in ("full", "cheap") else ()
        self._faults: list[Fault] = []
        self._unfinished: str | None = None
        self._budget_needed: float | None = None
        self._coverage: Coverage | None = None
        self._seconds: dict[str, float] = {}
        self._skipped: dict[str, str] = {}

    def run(self, first: Attempt | None) -> Diagnosis:
        self._harness.progress(f"trying the model on MIGraphX ({self._harness.target.name})")
        attempt = full_attempt(self._trace, self._harness, self._depth, [each.feeds for each in self._others], first)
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
                    self._find_hidden(whole)
                    self._faults = with_inner_losses(self._harness, self._faults)
            self._faults = list(map(self._with_inner_faults, self._faults))
        except SimulatorGapError as gap:
            if not (failure or errors(self._faults)):
                raise
            self._skipped["compare"] = str(gap)
            self._faults += [] if errors(self._faults) else [self._prober.fault(None, failure=failure)]
        except OutOfTime as stop:
            self._unfinished = "time ran out; raise --time-limit or --timeout"
            if failure:
                self._faults.append(Fault(trace=self._trace, index=None, failure=failure, suspects=stop.suspects))
        for fault in [each for each in self._faults if each.index is None and each.failure]:
            assert fault.failure
            if limit := machine_limit(self._harness.engine, self._model, fault.failure):
                self._faults.remove(fault)
                self._unfinished, self._skipped[fault.stage], failure = limit, limit, None
        return Diagnosis(
            trace=self._trace,
            faults=tuple(sorted(self._faults, key=lambda fault: -1 if fault.index is None else fault.index)),
            stages=tuple(stages(self._harness.engine, self._faults, failure, self._seconds, self._skipped)),
            coverage=self._coverage,
            outputs=None if whole.outputs is None else tuple(whole.outputs),
            whole_failure=failure,
            unfinished=self._unfinished,
            budget_needed=self._budget_needed,
            parsed_shapes=None if whole.shapes is None else tuple(whole.shapes),
            may_lose_rounding=self._harness.may_lose_rounding,
        )

    @property
    def _prober(self) -> Prober:
        return Prober(self._harness, self._trace).past(self._faults)

    def _add(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self._faults.append(fault)
            if not fault.excuse and self._harness.stops_at(fault):
                raise _FirstError

    def _pieces(self, budget: float) -> Piecewise | FusedSearch:
        if self._harness.target.optimizes:
            return FusedSearch(self._prober, has_run=False)
        return Piecewise(self._prober, budget)

    def _locate_run_failure(self, failure: Failure) -> None:
        remaining: Failure | None = failure
        while remaining:
            prober = self._prober
            self._add(faults := Locator(prober, prober.active(), remaining).locate())
            prober = prober.past(faults)
            # The comparison meets the other run failures anyway, and in smaller pieces.
            remaining = prober.ask(prober.active(), "run").failure if faults and self._depth == "quick" else None
        if not self._faults and self._depth != "quick" and not failure.is_timeout:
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
            self._note_uncovered(pieces)
            self._add([] if errors(self._faults) else malformed_outputs(self._prober, whole.shapes))
            self._faults = [fault for fault in self._faults if not fault.is_rounding]
            self._add([] if errors(self._faults) or self._unfinished else self._drift_beside_races())
        else:
            count = len(self._model.nodes)
            self._coverage = Coverage(nodes=count, covered=count, whole_model=True)
            comparator = harness.comparator(self._model, trace.feeds, expected)
            comparison = comparator.compare(whole.outputs)
            if comparison.agreement is Agreement.EQUAL:
                self._find_masked()
            elif comparison.is_different or not harness.target.optimizes or count == 1:
                self._locate_difference(whole, comparator, comparison)
            else:
                self._find_masked()
        if self._unfinished:
            self._skipped["compare"] = self._unfinished
        else:
            self._seconds["compare"] = time.perf_counter() - start

    def _note_uncovered(self, pieces: Piecewise | FusedSearch) -> None:
        if not (count := pieces.coverage.nodes - pieces.coverage.covered):
            return
        cause = "MIGraphX could not finish them here; raise --timeout or ROCMFIX_MEMORY_MB"
        if self._trace.errors:
            cause = "the reference cannot run the whole model"
        elif isinstance(pieces, Piecewise) and pieces.is_short_of_budget:
            self._budget_needed = max(pieces.budget_needed, math.ceil(self._harness.budget * 1.5))
            cause = f"they do not fit in the budget; --budget {self._budget_needed:g} covers them"
        self._unfinished = f"{count:,} node{' was' if count == 1 else 's were'} not compared, because {cause}"

    def _drift_beside_races(self) -> list[Fault]:
        """Pieces start from the reference's values, so they miss what adds up. All but a racing node can run as one."""
        model, trace, harness = self._model, self._trace, self._harness
        if self._depth != "full" or not math.isinf(harness.run_seconds(trace)):
            return []
        seconds = {each: harness.target.seconds(node_cost(model, trace, each)) for each in self._prober.active()}
        racing = [each for each in seconds if math.isinf(seconds[each])]
        nodes = self._prober.standing_in(racing).active()
        if sum(seconds[each] for each in nodes) > run_limit(harness, "cheap"):
            return []
        # What a racing node reads goes on to the outputs in the whole model, so it is compared too.
        ends = dict.fromkeys([*model.outputs, *(model.nodes[each].input[0] for each in racing)])
        rest = cut(model, trace, nodes, [name for name in ends if model.producer.get(name) in nodes])
        if not rest.outputs or (feeds := trace.feeds_for(rest)) is None:
            return []
        return [
            replace(
                self._prober.fault(nodes[each.index], difference=each.difference),
                excuse=each.excuse,
                is_excessive_drift=each.is_excessive_drift,
            )
            for each in examine(harness.reference.trace(rest, feeds), harness, "cheap").faults
            if (each.is_excessive_drift or each.is_rounding) and each.index is not None
        ]

    def _find_masked(self) -> None:
        """A later Relu or ArgMax can hide a wrong node on this sample and not on the next."""
        harness, is_hidden = self._harness, not self._model.output_set.issuperset(self._model.producer)
        if is_hidden and self._depth == "full" and not harness.target.optimizes:
            pieces = Piecewise(self._prober, harness.budget / 2)
            self._add(replace(fault, excuse="masked") for fault in pieces if not fault.is_rounding)
        elif is_hidden and self._depth == "full":
            pairs = deleted_pair(self._prober, counts_rounding=harness.certifies)
            self._add(replace(fault, excuse="masked") for fault in pairs)
            self._add(behind_decisions(self._prober))

    def _locate_difference(self, whole: Outcome, comparator: Comparator, comparison: Comparison) -> None:
        if comparison.is_different:
            self._add(half_losses(self._prober, comparison.differences[0], [each.feeds for each in self._others]))
        if self._harness.target.optimizes:
            self._add(wrong_numbers(self._prober, whole.outputs))
        else:
            self._add(self._pieces(max(self._harness.budget, 4 * self._harness.run_seconds(self._trace))))
        self._add([] if errors(self._faults) else malformed_outputs(self._prober, whole.outputs))
        if not self._faults and comparison.is_different and not self._harness.target.optimizes:
            self._add(FusedSearch(self._prober, has_run=True))
        if errors(self._faults):
            self._faults = [fault for fault in self._faults if not fault.is_rounding]
        elif not self._faults and comparison.is_different:
            self._add([self._prober.fault(None, difference=comparison.differences[0])])
        elif self._faults and (
            not self._harness.tolerance.is_automatic
            or (comparison.is_different and not comparator.is_within_noise_floor(comparison))
        ):
            first = min(self._faults, key=lambda fault: fault.index or 0)
            self._faults[self._faults.index(first)] = replace(
                first, excuse=None, is_excessive_drift=first.excuse == "drift" and self._harness.tolerance.is_automatic
            )

    def _find_hidden(self, whole: Outcome) -> None:
        """What this sample cannot show. Other inputs are tried only on a model that is right on the sample."""
        if self._depth in ("full", "cheap") and self._coverage:
            self._add(hidden_padding(self._prober))
        is_right = not errors(self._faults) and not self._unfinished
        if is_right and (self._depth == "full" or whole.outputs is not None):
            self._merge(latent_faults(Prober(self._harness, self._trace), self._others))
        if self._depth != "full":
            return
        if is_right:
            self._merge([] if self._harness.target.optimizes else hidden_selection(self._prober))
        blamed = {fault.index for fault in errors(self._faults)}
        for index, node in enumerate(self._model.nodes):
            if index not in blamed and any(protos.subgraphs(node)) and (inner := self._in_bodies(index, None)):
                self._merge(
                    [self._prober.fault(index, difference=inner[0].difference, inner=inner, excuse=inner[0].excuse)]
                )

    def _merge(self, faults: Iterable[Fault]) -> None:
        """One fault for each node: an error if there is one, else the one that names a node in its body."""
        for fault in faults:
            known = next((each for each in self._faults if each.index == fault.index), None)
            if known is None or (known.excuse and (not fault.excuse or fault.inner or known.is_rounding)):
                self._faults = [each for each in self._faults if each is not known]
                self._add([fault])

    def _with_inner_faults(self, fault: Fault) -> Fault:
        """A node in a body takes the blame only if it also fails outside it."""
        if fault.index is None or fault.excuse or fault.inner:
            return fault
        return replace(fault, inner=self._in_bodies(fault.index, fault))

    def _in_bodies(self, index: int, blamed: Fault | None) -> tuple[Fault, ...]:
        """Errors first."""
        harness, found = replace(self._harness, budget=self._harness.budget / 2), list[Fault]()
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
                self._unfinished = self._unfinished or (None if body.runs else diagnosis.unfinished)
                found += that_count_outside(body, diagnosis.faults)
        return tuple(sorted((each for each in found if each.index is not None), key=lambda each: bool(each.excuse)))

    @cached_property
    def _other_traces(self) -> dict[Sample, Trace]:
        return {each: self._harness.reference.trace(self._model, each.feeds) for each in self._others}
