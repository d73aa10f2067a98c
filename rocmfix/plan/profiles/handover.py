"""Real values for what a merged decoder's first branch hands to its second, such as the encoder's keys."""

import re
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.inputs.mask_lengths import past_and_new
from rocmfix.inputs.request import Request
from rocmfix.passes.half.values import require_float_values
from rocmfix.plan.profiles.merged import Branch

_PAST = re.compile(r"^past(_key_values)?")


def with_handed_values(branches: list[Branch], context: Context) -> list[Branch]:
    """`--fp16` needs them, and no user has them at hand. Raises CannotRun."""
    if len(branches) != 2:
        return branches
    first, second = sorted(branches, key=lambda each: len(each.request.model.inputs))
    maker, taker = first.request, second.request
    require_float_values(maker, _growing(maker))
    results = context.reference.run(maker.model, maker.sample(maker.sizes.filled()))
    made = dict(zip(maker.model.outputs, results, strict=True))
    sources = {name: _PAST.sub("present", name) for name in taker.model.inputs.keys() - _growing(taker)}
    handed = {name: made[source] for name, source in sources.items() if source in made}
    return [first, replace(second, request=replace(taker, given=handed | taker.given))]


def _growing(request: Request) -> set[str]:
    """These caches are filled once the model is bounded."""
    axes = past_and_new(request.model)
    return {name for each in request.ranges if axes and axes.past in each.places for name, _ in each.places}
