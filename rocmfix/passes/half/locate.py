"""The pass of `check --fp16` and `freeze --fp16`: what happens when MIGraphX itself converts the whole model.

Its `quantize_fp16` folds the constants in float32, and then converts every operator, with no regard to ranges.
"""

import bisect
import math
import time
from dataclasses import replace

import numpy as np

from rocmfix.context import Context
from rocmfix.diagnose.attempt import run_limit
from rocmfix.diagnose.limits import machine_limit
from rocmfix.findings import Finding, Stage
from rocmfix.graph.cut import cut
from rocmfix.graph.describe import node_details
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array
from rocmfix.passes.draft import Draft, since
from rocmfix.passes.half import ranges
from rocmfix.passes.half.accuracy import Accuracy, Case, Error, cases
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.halve import widen
from rocmfix.passes.half.operators import SINGLE, SMALLEST_NORMAL
from rocmfix.passes.half.stage import STAGE, finding, skipped
from rocmfix.passes.half.survey import Survey, finite_peak, with_distinct_names
from rocmfix.runners.migraphx.outcome import Failure

_GROSS = 10
_ADVICE = "`rocmfix fix --fp16` keeps such nodes in float32, and converts the rest."


def check_half(draft: Draft, context: Context) -> Draft:
    """The target decides where it can run the model whole. Emulated rounding names the node."""
    start = time.perf_counter()
    is_invalid = any(
        each.finding.stage == "validate" for each in draft.record.located if each.finding.severity == "error"
    )
    if draft.samples is None or is_invalid or not draft.model.inputs.keys() <= {*draft.sample}:
        return skipped(draft, "the model cannot be run")
    context.settings.progress("trying the model in half precision")
    widened = widen(draft, context)
    model, draft = with_distinct_names(widened.model), replace(draft, record=widened.record)
    accuracy = Accuracy(
        context.reference,
        model,
        cases(context.reference.trace(model, draft.sample), draft.inputs.true_sizes),
        context.tolerance,
    )
    if not accuracy.cases:
        return skipped(draft, "the reference cannot run the model")
    locator, seen, notes = _Locator(model, accuracy, context), list[Error](), list[str]()
    if why := _why_unrun(draft, context):
        notes.append(f"float16 was emulated on the reference, and not run on MIGraphX: {why}.")
    else:
        harness = context.harness()
        tried = accuracy.cases[: 2 if harness.target.is_slow else None]
        outcome = harness.run(draft.model, draft.sample, "run", others=[each.feeds for each in tried[1:]], fp16=True)
        if failure := outcome.failure:
            if limit := machine_limit(harness.engine, draft.model, failure):
                return skipped(draft, limit)
            found = locator.of_failure(failure)
            return draft.adding(Stage(name=STAGE, status="failed", seconds=since(start)), findings=[found])
        runs = ((case, harness.run(draft.model, case.feeds, "run", fp16=True)) for case in tried)
        seen = [accuracy.on_target(case, None if run.failure else run.outputs) for case, run in runs]
    emulated = accuracy.on_reference(locator.emulate(len(locator.nodes)))
    decisive = [*seen, *emulated[len(seen) :]]
    notes.append(f"In float16, {decisive[0].summary}.")
    inside = locator.inner_overflow(accuracy.cases[len(seen) :])
    findings = [inside] if inside else []
    if wrong := next((each for each in (*decisive, *emulated) if each.excess > 1), None):
        found = locator.of_error(wrong, next(each for each in emulated if each.case is wrong.case))
        found = replace(found, evidence="observed" if any(wrong is each for each in seen) else "predicted")
        if any(wrong is each for each in decisive):
            findings = [found]
        elif not findings:
            message = f"{found.message} On this target, MIGraphX's rewrites avoid that."
            findings = [replace(found, severity="warning", message=message)]
    is_failed = any(each.severity == "error" for each in findings)
    stage = Stage(name=STAGE, status="failed" if is_failed else "passed", seconds=since(start))
    return draft.adding(stage, findings=findings, notes=notes)


def _why_unrun(draft: Draft, context: Context) -> str | None:
    if context.engine is None or draft.diagnosis is None:
        return "MIGraphX is not available"
    if draft.diagnosis.errors:
        return "the model has other errors"
    if draft.model.is_random:
        return "the model draws random numbers"
    harness = context.harness()
    is_slow = harness.run_seconds(draft.diagnosis.trace) > run_limit(harness, "full")
    return "a whole run does not fit in --budget" if is_slow else None


class _Locator:
    def __init__(self, model: Model, accuracy: Accuracy, context: Context) -> None:
        self._model, self._accuracy, self._context = model, accuracy, context
        self._survey = survey = Survey.of(context.reference, model, accuracy.cases[0].feeds)
        self._converter = converter = Converter(model, survey.types, context.scratch)
        self.nodes = [name for name in converter.slots if not survey.constants.issuperset(converter.nodes[name].output)]

    def emulate(self, count: int) -> Model:
        return self._converter.emulate(set(self.nodes[:count]))

    def of_failure(self, failure: Failure) -> Finding:
        name = self._first_on_target(self._accuracy.cases[0], needs_failure=True)
        message = f"The model passes as it is, and fails at the {failure.stage} stage after `quantize_fp16`."
        return replace(self._finding(self._survey, name, "fails in float16", message), migraphx_error=failure.text)

    def inner_overflow(self, unrun: list[Case]) -> Finding | None:
        """On the cases that the target did not run. Emulation rounds only the graph's tensors, so it misses these."""
        op_types = {name: self._converter.nodes[name].op_type for name in self.nodes}
        suspects = [name for name in self.nodes if ranges.inner_overflow(op_types[name], math.inf, is_quantized=True)]
        for case in unrun if suspects else ():
            survey = Survey.of(self._context.reference, self._model, case.feeds)
            for name in suspects:
                peak = max((survey.peaks.get(each, 0.0) for each in self._converter.floats(name)[0]), default=0.0)
                if reason := ranges.inner_overflow(op_types[name], peak, is_quantized=True):
                    message = f"float16 ends at 65,504, and {reason.detail} {case.words}."
                    return replace(self._finding(survey, name, "overflows in float16", message), evidence="predicted")
        return None

    def of_error(self, error: Error, emulated: Error) -> Finding:
        survey = Survey.of(self._context.reference, self._model, error.case.feeds)
        overflows = dict(reversed(list(ranges.overflows(self._converter, survey.peaks, spares=False))))
        if emulated.excess > 1:
            name = self._first_emulated(emulated)
        else:
            inside = (each for each in self.nodes if each in overflows and overflows[each].kind == "overflow")
            name = next(inside, None) or self._first_on_target(error.case)
        sizes = {each: finite_peak(array) for each, array in self._floats(survey, name).items()}
        if name in overflows:
            headline, cause = "overflows", f"float16 ends at 65,504, and {overflows[name].detail}."
        elif tiny := next((each for each, size in sizes.items() if 0 < size < SMALLEST_NORMAL), None):
            headline = "underflows"
            cause = f"float16 loses digits below 6.1e-05, and '{tiny}' is at most {sizes[tiny]:.3g}."
        else:
            headline, cause = "loses the result", "float16 keeps three digits, and the outputs need more."
        return self._finding(survey, name, f"{headline} in float16", f"{cause} As a result, {error.summary}.")

    def _finding(self, survey: Survey, name: str | None, headline: str, message: str) -> Finding:
        if name is None or name not in survey.places:
            return finding(f"The model {headline}", f"{message} No single node was found.", advice=_ADVICE)
        if met := "; ".join(f"'{each}' {_span(array)}" for each, array in self._floats(survey, name).items()):
            message += f" In float32, the node's values are: {met}."
        trace, index = survey.places[name]
        return finding(headline, message, advice=_ADVICE, **node_details(trace.model, trace, index))

    def _floats(self, survey: Survey, name: str | None) -> dict[str, Array]:
        if name is None or name not in survey.places:
            return {}
        trace, node = survey.places[name][0], self._converter.nodes[name]
        arrays = {each: trace.array(each) for each in (*node.input, *node.output) if survey.types.get(each) == SINGLE}
        return {each: array for each, array in arrays.items() if array is not None and array.size}

    def _first_emulated(self, error: Error) -> str | None:
        """The end of the shortest start of the model that spoils the outputs. An overflow may well be harmless."""
        limit = max(1.0, min(error.excess / 2, _GROSS))

        def spoils(at: int) -> bool:
            return self._accuracy.on_reference(self.emulate(at + 1), [error.case])[0].excess > limit

        return self.nodes[bisect.bisect_left(range(len(self.nodes) - 1), True, key=spoils)] if self.nodes else None

    def _first_on_target(self, case: Case, *, needs_failure: bool = False) -> str | None:
        """For a loss inside an operator, or in a rewrite of several."""
        model, context, harness = self._model, self._context, self._context.harness()
        trace = context.reference.trace(model, case.feeds)
        indices = [index for index, names in enumerate(model.writes) if not model.constants.issuperset(names)]

        def is_wrong(index: int) -> bool:
            if harness.is_out_of_time():
                return True
            piece = cut(model, trace, model.ancestors(indices[: indices.index(index) + 1]))
            outcome = harness.run(piece, {name: case.feeds[name] for name in piece.inputs}, "run", fp16=True)
            if needs_failure:
                return outcome.failure is not None
            accuracy = Accuracy(context.reference, piece, [case], context.tolerance)
            return bool(accuracy.cases) and accuracy.on_target(case, outcome.outputs).excess > 1

        at = bisect.bisect_left(indices, True, key=is_wrong)
        return model.nodes[indices[at]].name if at < len(indices) and not harness.is_out_of_time() else None


def _span(array: Array) -> str:
    low, high = (f"{extreme.reduce(array, axis=None):.6g}" for extreme in (np.fmin, np.fmax))
    return low if low == high else f"{low} to {high}"
