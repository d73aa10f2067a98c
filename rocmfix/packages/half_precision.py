"""A package with float16 in it, as a whole. Its parts were each judged alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rocmfix.context import Context
from rocmfix.findings import HalfPrecision, Stage
from rocmfix.graph.randomness import steady
from rocmfix.passes.draft import Draft
from rocmfix.passes.half.accuracy import Accuracy, Deviation, worst
from rocmfix.passes.half.stage import STAGE, finding
from rocmfix.plan.result import Plan
from rocmfix.verify.sample import Sample


class Inaccurate(Exception):
    """The outputs of one profile are further from the original's than float16 may take them."""

    def __init__(self, profile: int, deviation: Deviation) -> None:
        super().__init__(deviation.summary)
        self.profile = profile


def accurate(context: Context, number: int, plan: Plan, outputs: Mapping[Sample, Sequence[Any]]) -> list[Deviation]:
    """How far the outputs of that profile are from the original's, on each sample. Raises Inaccurate."""
    samples = list(dict.fromkeys([plan.samples[0], *outputs]))
    accuracy = Accuracy(context.reference, steady(plan.request.model), samples, context.tolerance)
    deviations = [accuracy.deviation(sample, each) for sample, each in outputs.items()]
    if deviations and worst(deviations).excess > 1:
        raise Inaccurate(number, worst(deviations))
    return deviations


def with_more_float32(plans: Sequence[Plan], number: int) -> list[Plan] | None:
    """The earliest float16 part of that profile goes back, since all later ones work on its error."""
    parts = list(plans[number].parts)
    for position, part in enumerate(parts):
        if part.in_float32:
            parts[position] = part.in_float32
            return [*plans[:number], replace(plans[number], parts=parts), *plans[number + 1 :]]
    return None


def with_figures(draft: Draft, plans: Sequence[Plan], on_target: Sequence[Deviation]) -> Draft:
    """`on_target` are the package's runs on MIGraphX. Where there were none, the parts' own figures stand."""
    halves = [part.half for plan in plans for part in plan.parts if part.half]
    errors = [(each.relative, each.largest, each.flipped) for each in on_target]
    errors = errors or [(each.relative_error, each.max_abs_difference, each.changed_integers) for each in halves]
    relative, largest, flipped = map(max, zip((0.0, 0.0, 0.0), *errors, strict=True))
    figures = HalfPrecision(
        share=round(min(map(_share, plans)), 4),
        relative_error=relative,
        max_abs_difference=largest,
        changed_integers=flipped,
        inputs_on_target=len(on_target),
        float32_nodes=tuple({each.node: each for half in halves for each in half.float32_nodes}.values()),
    )
    if not any(each.share for each in halves):
        unused = finding("No node is in float16", "The package keeps the model's precision.", severity="warning")
        return draft.adding(findings=[unused])
    return draft.adding(Stage(name=STAGE, status="passed")).recording(half_precision=figures)


def _share(plan: Plan) -> float:
    in_half = sum(part.operations * part.half.share for part in plan.parts if part.half)
    return in_half / sum(part.operations for part in plan.parts)
