"""Finds out on the reference whether float32 is enough for a model's float64 inputs, so that it holds on any target."""

from dataclasses import replace

import numpy as np

from rocmfix.context import Context
from rocmfix.diagnose.predict import predicted_findings
from rocmfix.graph.randomness import seeded
from rocmfix.graph.tensors import Feeds
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import gpu_precision
from rocmfix.rules.rule import Deployment
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample


def lost_in_float32(draft: Draft, context: Context) -> str | None:
    """How the outputs change once the inputs are rounded to float32, which is the first thing that a GPU does."""
    if all(each.dtype != np.float64 for each in draft.sample.values()):
        return None
    samples = [Sample.first(draft.sample), *draft.inputs.others]
    baseline = Baseline(context.reference, draft.model, samples, context.tolerance)
    try:
        baseline.verify(context.reference.run_each(seeded(draft.model), [_rounded(each) for each in baseline.samples]))
    except Differs as reason:
        return str(reason)
    return None


def require_float32_to_serve(draft: Draft, context: Context) -> Draft:
    """The GPU pipeline shows the loss itself."""
    is_settled = context.engine is None or context.engine.target.is_gpu_pipeline
    if is_settled or draft.baseline is None or not (loss := lost_in_float32(draft, context)):
        return draft
    facts = draft.facts(context.reference.trace(draft.model, draft.sample, keep_large=False))
    first = next(predicted_findings(facts, Deployment(), [gpu_precision.DOUBLES]), None)
    if first is None:
        return draft
    finding = replace(
        first.finding,
        severity="error",
        message=f"{first.finding.message} That is too few here: {loss}.",
        advice="If the inputs have a narrower range, give it with --value NAME=LO..HI.",
    )
    return draft.adding(located=[replace(first, finding=finding)])


def _rounded(sample: Sample) -> Feeds:
    with np.errstate(over="ignore"):
        doubles = {name: array for name, array in sample.feeds.items() if array.dtype == np.float64}
        return sample.feeds | {name: array.astype(np.float32).astype(np.float64) for name, array in doubles.items()}
