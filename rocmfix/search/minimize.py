"""Finds a few items of a list that still show a failure."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def minimize(items: Sequence[_Item], is_enough: Callable[[list[_Item]], object], trials: int = 64) -> list[_Item]:
    """Drop halves, then quarters and so on, for as long as the rest is enough. The last items go first."""
    kept, chunk = list(items), max(len(items) // 2, 1)
    while kept:
        count = len(kept)
        for start in reversed(range(0, count, chunk)):
            fewer, trials = kept[:start] + kept[start + chunk :], trials - 1
            if trials < 0:
                return kept
            if is_enough(fewer):
                kept = fewer
        if chunk == 1 and len(kept) == count:
            break
        chunk = max(chunk // 2, 1)
    return kept


def grow_and_minimize(
    likeliest_first: Sequence[_Item], is_enough: Callable[[list[_Item]], object]
) -> list[_Item] | None:
    """For a long list, of which none is known not to be enough: take ever more, then drop what is not needed."""
    count = 1
    while not is_enough(list(likeliest_first[:count])):
        if count >= len(likeliest_first):
            return None
        count *= 2
    return minimize(likeliest_first[:count], lambda kept: kept and is_enough(kept), trials=32)
