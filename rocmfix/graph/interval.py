"""The values that a tensor can hold, as a least and a greatest one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


class Interval(NamedTuple):
    """Both ends are included. Those of integers are Python's ints, so they are exact. NaN is left out."""

    low: float
    high: float

    @classmethod
    def of_type(cls, dtype: np.dtype[Any]) -> Interval:
        if dtype.kind in "iu":
            return cls(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return cls(0, 1) if dtype.kind == "b" else UNBOUNDED

    @classmethod
    def of_array(cls, array: np.ndarray[Any, Any]) -> Interval:
        return cls.around([np.min(array).item(), np.max(array).item()] if array.size else [0])

    @classmethod
    def around(cls, numbers: Iterable[float]) -> Interval:
        listed = list(numbers)
        return UNBOUNDED if any(each != each for each in listed) else cls(min(listed), max(listed))

    @classmethod
    def within(cls, peak: float) -> Interval:
        return cls(-peak, peak)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def fits_int32(self) -> bool:
        return self.is_within(INT32)

    def is_within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def clipped_to(self, other: Interval) -> Interval:
        """What the two share. If that is nothing, the nearest end of `other`."""
        return Interval(*(min(max(end, other.low), other.high) for end in self))

    def joined(self, *others: Interval) -> Interval:
        return Interval.around(end for each in (self, *others) for end in each)

    def __str__(self) -> str:
        """As `--value` takes it."""
        return f"{self.low}..{self.high}"


UNBOUNDED = Interval(-math.inf, math.inf)
INT32 = Interval.of_type(np.dtype(np.int32))
