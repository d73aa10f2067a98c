"""`check --fp16`: whether a model survives with no node left in float32.

That is what MIGraphX's `quantize_fp16` makes of it. It folds the constants in float32, and converts every operator.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rocmfix.context import Context
from rocmfix.diagnose.attempt import run_limit
from rocmfix.diagnose.limits import machine_limit
from rocmfix.findings import Finding, Stage
from rocmfix.graph.cut import cut
from rocmfix.graph.describe import node_details
from rocmfix.graph.tensors import Array
from rocmfix.passes.draft import Draft, since
from rocmfix.passes.half import ranges
from rocmfix.passes.half.accuracy import Accuracy, Deviation, samples_for
from rocmfix.passes.half.emulation import Emulation
from rocmfix.passes.half.halve import widen
from rocmfix.passes.half.operators import SINGLE, SMALLEST_NORMAL
from rocmfix.passes.half.stage import STAGE, finding, skipped
from rocmfix.passes.half.survey import Survey, finite_peak
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.search.bisect import first_failing
from rocmfix.verify.sample import Sample

_GROSS = 10
_ADVICE = "`rocmfix fix --fp16` keeps such nodes in float32, and converts the rest."


def check_half(draft: Draft, context: Context) -> Draft:
    """The target decides where it can run the model whole. Emulated rounding names the node."""
    start = time.perf_counter()
    if not _can_run(draft):
        return skipped(draft, "the model cannot be run")
    context.settings.progress("trying the model in half precision")
    widened = widen(draft, context)
    draft = replace(draft, record=widened.record).with_suite(context.reference.trace(widened.model, draft.sample))
    emulation = Emulation(widened.model, samples_for(widened.model, draft.inputs), context)
    if not emulation.accuracy.samples:
        return skipped(draft, "the reference cannot run the model")
    judge, seen = _Judge(emulation, context), list[Deviation]()
    if why := _why_unrun(draft, context):
        draft = draft.adding(notes=[f"float16 was emulated on the reference, and not run on MIGraphX: {why}."])
    elif not isinstance(result := _quantized_on_target(draft, emulation.accuracy, context), Failure):
        seen = result
    elif limit := machine_limit(context.harness().engine, draft.model, result):
        return skipped(draft, limit)
    else:
        return draft.adding(Stage(name=STAGE, status="failed", seconds=since(start)), findings=[judge.failed(result)])
    emulated = emulation.deviations(set(judge.nodes))
    findings = judge.findings(seen, emulated)
    is_failed = any(each.severity == "error" for each in findings)
    stage = Stage(name=STAGE, status="failed" if is_failed else "passed", seconds=since(start))
    return draft.adding(stage, findings=findings, notes=[f"In float16, {(seen or emulated)[0].summary}."])


def _can_run(draft: Draft) -> bool:
    errors = (each.finding for each in draft.record.located if each.finding.severity == "error")
    is_valid = all(each.stage != "validate" for each in errors)
    return is_valid and draft.samples is not None and draft.sample.keys() >= draft.model.inputs.keys()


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


def _quantized_on_target(draft: Draft, accuracy: Accuracy, context: Context) -> list[Deviation] | Failure:
    harness = context.harness()
    program = harness.compile(draft.model, fp16=True)
    samples = accuracy.samples[:2] if harness.target.is_slow else accuracy.samples
    if failure := program.run(draft.sample, [each.feeds for each in samples[1:]]).failure:
        return failure
    return [accuracy.on_target(each, program.run(each.feeds)) for each in samples]


class _Judge:
    def __init__(self, emulation: Emulation, context: Context) -> None:
        self._emulation, self._converter, self._context = emulation, emulation.converter, context
        folded = emulation.survey.constants.issuperset
        self.nodes = [name for name in self._converter.slots if not folded(self._converter.nodes[name].output)]

    def failed(self, failure: Failure) -> Finding:
        name = self._first_on_target(self._emulation.accuracy.samples[0], needs_failure=True)
        message = f"The model passes as it is, and fails at the {failure.stage} stage after `quantize_fp16`."
        found = self._finding(self._emulation.survey, name, "fails in float16", message)
        return replace(found, migraphx_error=failure.text)

    def findings(self, seen: list[Deviation], emulated: list[Deviation]) -> list[Finding]:
        """The target has run the first samples, and emulation all of them."""
        unrun = emulated[len(seen) :]
        if wrong := _first_wrong([*seen, *unrun]):
            found = self._explained(wrong, next(each for each in emulated if each.sample is wrong.sample))
            return [replace(found, evidence="predicted" if wrong in unrun else "observed")]
        if inside := self._inner_overflow([each.sample for each in unrun]):
            return [inside]
        if wrong := _first_wrong(emulated):
            found = self._explained(wrong, wrong)
            message = f"{found.message} On this target, MIGraphX's rewrites avoid that."
            return [replace(found, severity="warning", evidence="predicted", message=message)]
        return []

    def _inner_overflow(self, unrun: list[Sample]) -> Finding | None:
        """Emulation rounds only the graph's tensors, so it misses these."""
        op_types = {name: self._converter.nodes[name].op_type for name in self.nodes}
        suspects = [name for name in self.nodes if ranges.inner_overflow(op_types[name], math.inf, is_quantized=True)]
        if not suspects:
            return None
        for sample in unrun:
            survey = self._emulation.survey_on(sample)
            for name in suspects:
                peak = survey.peak_of(self._converter.floats(name)[0])
                if need := ranges.inner_overflow(op_types[name], peak, is_quantized=True):
                    message = f"float16 ends at 65,504, and {need.detail} {sample.words}."
                    return replace(self._finding(survey, name, "overflows in float16", message), evidence="predicted")
        return None

    def _explained(self, wrong: Deviation, emulated: Deviation) -> Finding:
        survey = self._emulation.survey_on(wrong.sample)
        overflows = dict(reversed(list(ranges.overflows(self._converter, survey.peaks, spares=False))))
        if emulated.excess > 1:
            name = self._first_emulated(emulated)
        else:
            inside = (each for each in self.nodes if each in overflows and overflows[each].kind == "overflow")
            name = next(inside, None) or self._first_on_target(wrong.sample)
        sizes = {each: finite_peak(array) for each, array in self._floats(survey, name).items()}
        if name in overflows:
            headline, cause = "overflows", f"float16 ends at 65,504, and {overflows[name].detail}."
        elif tiny := next((each for each, size in sizes.items() if 0 < size < SMALLEST_NORMAL), None):
            headline = "underflows"
            cause = f"float16 loses digits below 6.1e-05, and '{tiny}' is at most {sizes[tiny]:.3g}."
        else:
            headline, cause = "loses the result", "float16 keeps three digits, and the outputs need more."
        return self._finding(survey, name, f"{headline} in float16", f"{cause} As a result, {wrong.summary}.")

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

    def _first_emulated(self, wrong: Deviation) -> str | None:
        """An overflow may well be harmless, so this asks which node spoils the outputs."""
        limit = max(1.0, min(wrong.excess / 2, _GROSS))

        def spoils(start: Sequence[int]) -> bool:
            return self._emulation.deviations({self.nodes[at] for at in start}, [wrong.sample])[0].excess > limit

        at = first_failing(range(len(self.nodes)), spoils, lambda _count: None)
        return None if at is None else self.nodes[at]

    def _first_on_target(self, sample: Sample, *, needs_failure: bool = False) -> str | None:
        """For a loss inside an operator, or in a rewrite of several."""
        model, context, harness = self._converter.model, self._context, self._context.harness()
        trace = context.reference.trace(model, sample.feeds)

        def is_wrong(start: Sequence[int]) -> bool:
            if harness.is_out_of_time():
                return True
            piece = cut(model, trace, model.ancestors(start))
            own = sample.of(piece.inputs)
            outcome = harness.compile(piece, fp16=True).run(own.feeds)
            if needs_failure:
                return outcome.failure is not None
            accuracy = Accuracy(context.reference, piece, [own], context.tolerance)
            return bool(accuracy.samples) and accuracy.on_target(own, outcome).excess > 1

        computing = [index for index, names in enumerate(model.writes) if not model.constants.issuperset(names)]
        index = first_failing(computing, is_wrong, lambda _count: None)
        return None if index is None or harness.is_out_of_time() else model.nodes[index].name


def _first_wrong(deviations: Sequence[Deviation]) -> Deviation | None:
    return next((each for each in deviations if each.excess > 1), None)


def _span(array: Array) -> str:
    low, high = (f"{extreme.reduce(array, axis=None):.6g}" for extreme in (np.fmin, np.fmax))
    return low if low == high else f"{low} to {high}"
