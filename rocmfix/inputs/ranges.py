"""Ranges of sizes, as in `--dim length=1..64` and `--dim h=32..1024:32`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from rocmfix.errors import InputError

MOST_SIZES = 1 << 24
"""In one range. Bounding may keep a table with an entry for each."""


@dataclass(frozen=True)
class Span:
    """Two or more sizes, with both ends included."""

    low: int
    high: int
    step: int = 1
    is_derived: bool = field(default=False, compare=False)
    """Nobody stated it. It follows from other sizes, and is worked out again when those change."""

    def __repr__(self) -> str:
        return f"{self.low}..{self.high}" if self.step == 1 else f"{self.low}..{self.high}:{self.step}"

    def __contains__(self, size: int) -> bool:
        return size in range(self.low, self.high + 1, self.step)


Extent = int | Span
"""What the user can state for an axis."""
Extents = Mapping[str, tuple[Extent, ...]]
Place = tuple[str, int]
"""An input and one of its axes."""


def span(low: int, high: int, step: int = 1) -> Extent:
    if not 0 <= low <= high:
        raise InputError(f"{low}..{high} is not a range of sizes; write the smaller size first, as in 1..64")
    stated = Span(low, high, step)
    if step < 1:
        raise InputError(f"the step of the range {stated} must be 1 or more")
    if spare := (high - low) % step:
        raise InputError(f"the range {stated} steps past its end; end it at {high - spare} or {high - spare + step}")
    if (high - low) // step >= MOST_SIZES:
        raise InputError(f"the range {stated} is too wide: the limit is {MOST_SIZES:,} sizes in one range")
    return high if low == high else stated


def lower(extent: Extent) -> int:
    return extent.low if isinstance(extent, Span) else extent


def upper(extent: Extent) -> int:
    """The size of the buffer."""
    return extent.high if isinstance(extent, Span) else extent


@dataclass(frozen=True)
class Range:
    """A span, and the axes that vary together in it."""

    name: str
    low: int
    high: int
    step: int
    places: tuple[Place, ...]
    """In the model's order."""
    sum_of: tuple[Range | int, ...] = ()
    """For a mask's length: the past and the new tokens, each a range or a fixed size. It is then not free."""


Ranges = tuple[Range, ...]
