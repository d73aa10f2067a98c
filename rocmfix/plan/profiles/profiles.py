"""Plans every profile of a package."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.inputs import sizes
from rocmfix.inputs.ranges import Range, span
from rocmfix.inputs.request import Request
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Policy
from rocmfix.plan.profiles.decoder import Decoder, find_chunking, find_decoder
from rocmfix.plan.profiles.handover import with_handed_values
from rocmfix.plan.profiles.ladder import rungs
from rocmfix.plan.profiles.merged import Branch, branches
from rocmfix.plan.profiles.padding_cost import least_shares
from rocmfix.plan.result import Plan
from rocmfix.verify.sample import Sample

_CHUNK = 64
"""The tokens of a prompt's program. A short prompt pays for all, and a long one starts the program once for so many."""


class Unplanned(Exception):
    """A profile has no parts. Its plan says why."""

    def __init__(self, failed: Plan) -> None:
        self.plan = failed


def plan_profiles(context: Context, request: Request, policy: Policy) -> list[Plan]:
    """The smallest first, since a run takes the first that fits. Raises Unplanned."""
    planner = _Planner(context, policy, listed=set(request.profiles[0]))
    plans = []
    for listed in request.each_profile():
        found = with_handed_values(branches(listed), context) if policy.fp16 else branches(listed)
        plans += [each for branch in found for each in planner.plans(branch)]
    return sorted(plans, key=lambda each: sum(map(math.prod, each.request.sizes.known.values())))


class _Planner:
    def __init__(self, context: Context, policy: Policy, listed: set[str]) -> None:
        """`listed` names the dimensions for which the user has chosen the profiles."""
        self._context, self._policy, self._listed = context, policy, listed
        self._planned: list[object] = []

    def plans(self, branch: Branch) -> Iterator[Plan]:
        if decoder := find_decoder(branch.request):
            yield from self._of_a_decoder(branch, decoder)
        else:
            yield from self._with_ladder(branch)

    def _of_a_decoder(self, branch: Branch, decoder: Decoder) -> Iterator[Plan]:
        """All its programs have caches of one size, so that a cache passes between them as it is."""
        tokens, past = decoder.tokens, decoder.past
        if tokens.low <= 1 and tokens.step == 1:
            yield from self._new(branch, {tokens: 1})
            if branch.pinned:  # a merged decoder has its other branch for prompts
                return
        length = tokens.high if tokens.name in self._listed else min(tokens.high, _CHUNK)
        has_longer_prompts = tokens.low <= 1 and tokens.step == past.step == 1 and past.low + length < past.high
        chunking = find_chunking(self._context, decoder, length) if has_longer_prompts else None
        if chunking is None:
            yield from self._with_ladder(branch, kept=past.name)
            return
        count = min(length + 5, past.high - past.low)
        chunked = Sample(f"on a prompt of {count} tokens, in chunks", decoder.prompt(past.low, count))
        for each in self._new(branch, {tokens: length}):
            yield replace(each, chunking=chunking, chunked_samples=[chunked])

    def _with_ladder(self, branch: Branch, kept: str = "") -> Iterator[Plan]:
        for widest in self._new(branch, {}):
            yield widest
            for uppers in () if self._listed else rungs(widest, [kept]):
                try:
                    yield from self._new(branch, uppers)
                except Unplanned:  # the wider profile serves these sizes too
                    return

    def _new(self, branch: Branch, uppers: Mapping[Range, int]) -> Iterator[Plan]:
        """The plan with these upper ends, unless the package has it already."""
        request = _narrowed(branch.request, uppers)
        identity = request.sizes.extents, {name: value.tolist() for name, value in branch.pinned.items()}
        if identity in self._planned:
            return
        self._planned.append(identity)
        with self._context.working_on("profile", len(self._planned)):
            done = plan(self._context, request, self._policy)
        if not done.parts:
            raise Unplanned(done)
        shares = least_shares(done.request.model, done.bounded.rewritten) if done.bounded else {}
        yield replace(done, pinned=branch.pinned, least_shares=shares)


def _narrowed(request: Request, uppers: Mapping[Range, int]) -> Request:
    spans = {each: span(each.low, high, each.step) for each, high in uppers.items()}
    at = {place: extent for each, extent in spans.items() for place in each.places}
    shapes = {
        name: tuple(at.get((name, axis), extent) for axis, extent in enumerate(shape))
        for name, shape in request.sizes.extents.items()
    }
    by_name = {each.name: extent for each, extent in spans.items()}
    named = {name: by_name.get(name, extent) for name, extent in request.sizes.named.items()}
    return replace(request, sizes=sizes.resolve(request.model, shapes, named))
