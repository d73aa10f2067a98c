"""`check --fp16`: whether a model survives with no node left in float32.

That is what MIGraphX's `quantize_fp16` makes of it. It folds the constants in float32, and converts every operator.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rocmfix.context import Context
from rocmfix.diagnose import rounding
from rocmfix.diagnose.attempt import run_limit
from rocmfix.diagnose.examine import examine
from rocmfix.diagnose.limits import machine_limit
from rocmfix.findings import Finding, Stage
from rocmfix.graph.describe import node_details
from rocmfix.graph.tensors import Array
from rocmfix.passes.draft import Draft, since
from rocmfix.passes.half import ranges
from rocmfix.passes.half.accuracy import Accuracy, Deviation, samples_for
from rocmfix.passes.half.emulation import Emulation
from rocmfix.passes.half.halve import widen
from rocmfix.passes.half.operators import SINGLE
from rocmfix.passes.half.stage import STAGE, finding, skipped
from rocmfix.passes.half.survey import Survey, finite_peak
from rocmfix.runners.migraphx.outcome import Failure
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
    harness = replace(context.harness(), quantizes=True)
    program = harness.compile(draft.model)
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
        name = self._located(self._emulation.accuracy.samples[0])
        message = f"The model passes as it is, and fails at the {failure.stage} stage after `quantize_fp16`."
        found = self._finding(self._emulation.survey, name, "fails in float16", message)
        return replace(found, migraphx_error=failure.text)

    def findings(self, seen: list[Deviation], emulated: list[Deviation]) -> list[Finding]:
        """The target has run the first samples, and emulation all of them."""
        unrun = emulated[len(seen) :]
        if wrong := _first_wrong([*seen, *unrun]):
            found = self._explained(wrong, next(each for each in emulated if each.sample is wrong.sample))
            return [replace(found, evidence="predicted" if wrong in unrun else "observed")]
        if inside := self._predicted_inside([each.sample for each in unrun]):
            return [inside]
        if wrong := _first_wrong(emulated):
            found = self._explained(wrong, wrong)
            message = f"{found.message} On this target, MIGraphX's rewrites avoid that."
            return [replace(found, severity="warning", evidence="predicted", message=message)]
        return []

    def _predicted_inside(self, unrun: list[Sample]) -> Finding | None:
        for sample in unrun:
            survey = self._emulation.survey_on(sample)
            for name, detail in self._inner_overflows(survey).items():
                message = f"float16 ends at 65,504, and {detail} {sample.words}."
                return replace(self._finding(survey, name, rounding.OVERFLOWS, message), evidence="predicted")
        return None

    def _inner_overflows(self, survey: Survey) -> dict[str, str]:
        """What each such node does. Emulation rounds only the graph's tensors, so it misses these."""
        found = {}
        for name in self.nodes:
            op_type, peak = self._converter.nodes[name].op_type, survey.peak_of(self._converter.floats(name)[0])
            if need := ranges.inner_overflow(op_type, peak, is_quantized=True):
                found[name] = need.detail
        return found

    def _explained(self, wrong: Deviation, emulated: Deviation) -> Finding:
        survey = self._emulation.survey_on(wrong.sample)
        inside = self._inner_overflows(survey)
        if emulated.excess > 1:
            name = self._first_to_spoil(emulated)
        else:
            name = next(iter(inside), None) or self._located(wrong.sample)
        peaks = {each: finite_peak(array) for each, array in self._floats(survey, name).items() if array.any()}
        if name in inside:
            headline, cause = rounding.OVERFLOWS, f"float16 ends at 65,504, and {inside[name]}."
        elif peaks:
            _, headline, cause = rounding.first_loss(peaks)
        else:
            headline, cause = rounding.LOSES, "float16 keeps three digits, and the outputs need more."
        return self._finding(survey, name, headline, f"{cause} As a result, {wrong.summary}.")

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

    def _first_to_spoil(self, wrong: Deviation) -> str | None:
        """An overflow may well be harmless. This is the node from which on all must be in float32."""
        limit = max(1.0, min(wrong.excess / 2, _GROSS))

        def is_enough(spared: list[str]) -> bool:
            return self._emulation.deviations({*self.nodes} - {*spared}, [wrong.sample])[0].excess <= limit

        spared = rounding.fewest_spared(self.nodes[::-1], is_enough, trials=0)
        return spared[-1] if spared else None

    def _located(self, sample: Sample) -> str | None:
        """For a fault inside an operator, or in a rewrite of several."""
        harness = replace(self._context.harness(), tolerance=self._emulation.accuracy.tolerance)
        trace = self._context.reference.trace(self._converter.model, sample.feeds)
        faults = examine(trace, replace(harness, quantizes=True, stops_at=lambda _fault: True)).errors
        return next((each.model.nodes[each.index].name for each in faults if each.index is not None), None)


def _first_wrong(deviations: Sequence[Deviation]) -> Deviation | None:
    return next((each for each in deviations if each.excess > 1), None)


def _span(array: Array) -> str:
    low, high = (f"{extreme.reduce(array, axis=None):.6g}" for extreme in (np.fmin, np.fmax))
    return low if low == high else f"{low} to {high}"
