"""Bounds a size without a table, from what is known of affine sums, such as `past + new <= 4096`."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rocmfix.graph.interval import Interval
from rocmfix.passes.bound.size_forms import Formula, Number, Size, combined, ends_of, ends_of_sum, terms_of

_DEEPEST = 5
"""Each level of formulas that is followed can double the work."""


class Limit(NamedTuple):
    size: Size
    ends: Interval


def limits_of(condition: Number, *, holds: bool = True) -> list[Limit]:
    """What follows from its being true, or false."""
    if not isinstance(condition, Size):
        return []
    op, operands = condition.op, condition.operands
    if op == "Not":
        return limits_of(operands[0], holds=not holds)
    if op == ("And" if holds else "Or"):
        return [limit for each in operands for limit in limits_of(each, holds=holds)]
    if op not in ("Less", "Equal") or not isinstance(difference := operands[0] - operands[1], Size):
        return []
    low, high = difference.ends
    if op == "Less":
        return [Limit(difference, Interval(low, -1) if holds else Interval(0, high))]
    return [Limit(difference, Interval(0, 0))] if holds else []


def within(number: Number, limits: Sequence[Limit], ends_of_term: Callable[[Size], Interval]) -> Interval:
    """Where a multiple of a limited sum is part of the number, only the rest has to be bounded term by term."""
    found = ends_of_sum(number, ends_of_term)
    own = {term.key: times for term, times in terms_of(number)[0]}
    for limit in limits:
        shared = [(own[term.key], times) for term, times in terms_of(limit.size)[0] if term.key in own]
        for scale in {whole // part for whole, part in shared if whole % part == 0}:
            rest = ends_of_sum(combined([(number, 1), (limit.size, -scale)]), ends_of_term)
            part = Interval.around(end * scale for end in limit.ends)
            found = Interval(part.low + rest.low, part.high + rest.high).clipped_to(found)
    return found


def estimate(
    number: Number, limits: Sequence[Limit], ends_of_leaf: Callable[[Size], Interval], depth: int = _DEEPEST
) -> Interval:
    """It may be wider than the truth, and is never narrower."""

    @functools.cache
    def ends_of_term(term: Size) -> Interval:
        if not isinstance(term, Formula) or not depth:
            return within(term, limits, ends_of_leaf)
        operands = [estimate(each, limits, ends_of_leaf, depth - 1) for each in term.operands]
        return term.ends_given(operands).clipped_to(term.ends)

    for term, times in terms_of(number)[0]:
        if isinstance(term, Formula) and term.op == "Where" and depth:
            condition, *branches = term.operands
            truth = estimate(condition, limits, ends_of_leaf, depth - 1)
            ways = [
                (number + (branch - term) * times, [*limits, *limits_of(condition, holds=holds)])
                for holds, branch in zip((True, False), branches, strict=True)
                if holds in truth
            ]
            first, *others = (estimate(*way, ends_of_leaf, depth - 1) for way in ways)
            return first.joined(*others).clipped_to(ends_of(number))
    return within(number, limits, ends_of_term)
