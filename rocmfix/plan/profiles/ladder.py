"""Smaller profiles under a wide one, so that a short input does not pay for the longest."""

import math
from collections.abc import Collection, Iterator

from rocmfix.graph import tensors
from rocmfix.graph.waste import needed_share
from rocmfix.inputs import sizes
from rocmfix.inputs.ranges import Range
from rocmfix.passes.bound.interface import size_name
from rocmfix.plan.result import Plan

Uppers = dict[Range, int]

_MOST_RUNGS = 2
_SAVING = 8
"""Each profile costs a compile, so it has to do this many times less arithmetic than the next."""
_LEAST_OPERATIONS = 1e10
"""Below this, a card spends its time on starting kernels, and padding costs little."""
_SHORTEST_LENGTH = 16
_MOST_COPIED_BYTES = 1 << 30
"""Each profile has its own copy of the weights on the card."""


def rungs(widest: Plan, kept: Collection[str] = ()) -> Iterator[Uppers]:
    """The upper ends of each smaller profile, the largest first. `kept` names the ranges that stay as they are."""
    ladder = _Ladder(widest, kept)
    uppers, operations = {each: each.high for each in ladder.ranges}, sum(part.operations for part in widest.parts)
    stored = map(tensors.stored_spec, widest.request.model.stored.values())
    weights = sum(spec.size * spec.dtype.itemsize for spec in stored if spec)
    for _ in range(min(_MOST_RUNGS, _MOST_COPIED_BYTES // max(weights, 1))):
        if operations * ladder.share(uppers) < _LEAST_OPERATIONS or not (smaller := ladder.below(uppers)):
            return
        uppers = smaller
        yield uppers


class _Ladder:
    def __init__(self, widest: Plan, kept: Collection[str]) -> None:
        request, self._widest = widest.request, widest
        self.ranges = [each for each in request.ranges if _name(each) in widest.least_shares and each.name not in kept]
        batches = {(each.input, each.axis) for each in sizes.resolve(request.model, {}, {}).open_axes if each.is_batch}
        self._batches = [each for each in self.ranges if each.places[0] in batches]

    def share(self, uppers: Uppers) -> float:
        least = self._widest.least_shares
        return math.prod(needed_share(size, each.low, each.high, least[_name(each)]) for each, size in uppers.items())

    def below(self, uppers: Uppers) -> Uppers | None:
        """One input at a time is the usual case, so the batch goes first. Then the longest length is halved."""
        wanted = self.share(uppers) / _SAVING * 1.05
        smaller = uppers | {each: max(each.low, 1) for each in self._batches}
        while self.share(smaller) > wanted:
            halves = {each: half for each, size in smaller.items() if (half := self._half(each, size))}
            if not halves:
                return None
            longest = max(halves, key=lambda each: smaller[each])
            smaller[longest] = halves[longest]
        return smaller

    def _half(self, length: Range, size: int) -> int | None:
        """The nearest size above half that the model takes, if it saves any work."""
        assert self._widest.bounded
        rewritten = self._widest.bounded.rewritten
        allowed = rewritten.domain.values(rewritten.variables[_name(length)])
        between = allowed[(allowed >= max(size / 2, _SHORTEST_LENGTH)) & (allowed < size)]
        return int(between.min()) if between.size and self._widest.least_shares[_name(length)] < 0.9 else None


def _name(sizes: Range) -> str:
    return size_name(*sizes.places[0])
