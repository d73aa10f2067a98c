"""A plain ONNX file cannot fall back to the host, so its integers must be proven to fit a GPU's arithmetic."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.predict import predicted_findings
from rocmfix.graph.interval import Interval
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import gpu_precision
from rocmfix.rules.integers.exactness import IN_FLOAT32, Demand, demands, unproven
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace
from rocmfix.verify.sample import Sample

_WIDEST_BITS = 31


def require_proof(draft: Draft, context: Context) -> Draft:
    """It comes before the repairs. They are then tried only on the samples that they can serve."""
    if draft.baseline is None:
        return draft
    trace = context.reference.trace(draft.model, draft.sample, keep_large=False)
    facts = draft.facts(trace)
    limits = [each for each in unproven(facts) if each.is_expected]
    draft = replace(draft, samples=replace(draft.inputs, suite=keeping_to(limits, trace, draft.inputs.suite or ())))
    found = list(predicted_findings(facts, Deployment(), [gpu_precision.INTEGERS]))
    if not found or gpu_precision.INTEGERS.code in draft.request.ignored:
        return draft.adding(notes=_what_is_taken_for_granted(facts))
    offered = provable_ranges(facts, trace)
    finding = replace(found[0].finding, severity="error", headline="is not proven right", advice=_advice(offered))
    finding = replace(finding, fix="exact" if offered else None)
    return draft.adding(located=[replace(found[0], finding=finding)]).recording(provable_ranges=offered)


def keeping_to(limits: Sequence[Demand], trace: Trace, samples: Iterable[Sample]) -> list[Sample]:
    """The samples on which no tensor of the trace's model leaves its limit."""
    return [
        each
        for each in samples
        if not broken_by(limits, trace.reference.trace(trace.model, each.feeds, keep_large=False))
    ]


def broken_by(limits: Sequence[Demand], trace: Trace) -> list[Demand]:
    arrays = ((each, trace.array(each.tensor)) for each in limits)
    return [
        each for each, array in arrays if array is not None and not Interval.of_array(array).is_within(each.allowed)
    ]


def provable_ranges(facts: GraphFacts, trace: Trace) -> dict[str, Interval]:
    """The widest ranges for the integer inputs that prove the model right, and that hold the sample. Else none."""
    model = facts.model
    ranges = {name: facts.ranges[name] for name, spec in model.input_specs.items() if spec.dtype.kind in "iu"}
    wide = {name: each for name, each in ranges.items() if name in demands(facts) or not each.is_within(IN_FLOAT32)}
    if not wide:
        return {}
    for bits in range(_WIDEST_BITS, 0, -1):
        for limit in (Interval.within(2**bits - 1), Interval(0, 2**bits - 1)):
            tried = {name: each.clipped_to(limit) for name, each in wide.items()}
            holds = all(Interval.of_array(trace.feeds[name]).is_within(each) for name, each in tried.items())
            if holds and not any(predicted_findings(facts.supposing(tried), Deployment(), [gpu_precision.INTEGERS])):
                return tried
    return {}


def _advice(offered: dict[str, Interval]) -> str:
    deploy = "`rocmfix deploy` tests the values in each run, and uses the host for those that are too large."
    if not offered:
        return f"If the inputs have a narrower range, give it with --value NAME=LO..HI. {deploy}"
    flags = " ".join(shlex.join(["--value", f"{name}={each}"]) for name, each in offered.items())
    return f"If the inputs stay within a range, say so: with {flags} the integers fit. Otherwise {deploy}"


def _what_is_taken_for_granted(facts: GraphFacts) -> list[str]:
    """A user who reads it can tell whether an input was taken for what it is not."""
    roles = {name: use for name, use in facts.ranges.uses.items() if use.role != "index"}
    needed = {name: use for name, use in roles.items() if name in demands(facts.supposing(_any_value(facts, name)))}
    return [
        f"'{name}' is used as a {use.role}, so the model is proven for {use.allowed}. --value gives another range."
        for name, use in needed.items()
    ]


def _any_value(facts: GraphFacts, name: str) -> dict[str, Interval]:
    return {name: Interval.of_type(facts.value(name).dtype)}
