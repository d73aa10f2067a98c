"""Finds where a failure starts in a list."""

from collections.abc import Callable, Sequence


class OutOfTime(Exception):
    """The limit on locating was reached. `suspects` is the smallest range known to hold the fault."""

    def __init__(self, suspects: Sequence[int] = ()) -> None:
        self.suspects = tuple(suspects)


def narrow(items: Sequence[int], fails: Callable[[Sequence[int]], object]) -> list[int]:
    """A short stretch of a failing list that still fails. Unlike prefixes, the stretches tried get cheaper fast."""
    try:
        while (count := len(items)) > 1:
            half, most = (count + 1) // 2, (3 * count + 2) // 4
            bounds = [(0, half), (count - half, half), (count // 4, half), (0, most), (count - most, most)]
            stretches = (items[start : start + size] for start, size in dict.fromkeys(bounds) if size < count)
            if (shorter := next(filter(fails, stretches), None)) is None:
                break
            items = shorter
    except OutOfTime:
        raise OutOfTime(items) from None
    return list(items)


def first_failing(
    items: Sequence[int], fails: Callable[[Sequence[int]], object], remaining: Callable[[int], None]
) -> int | None:
    """The last item of the shortest prefix that fails; None if even the whole list passes."""
    low, high = 0, len(items)
    try:
        while high - low > 1:
            remaining(high - low)
            middle = (low + high) // 2
            low, high = (low, middle) if fails(items[:middle]) else (middle, high)
        return items[high - 1] if items and (high < len(items) or fails(items)) else None
    except OutOfTime:
        raise OutOfTime(items[low:high]) from None
