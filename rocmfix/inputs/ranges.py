"""Ranges of sizes, as in `--dim length=1..64`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rocmfix.errors import InputError
from rocmfix.graph.tensors import Spec

MOST_SIZES = 1 << 24
"""In one range. Bounding keeps a table with an entry for each."""


class Span(int):
    """A range where a size is expected. As a number it is its upper end, which is the size of the buffer."""

    low: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Span) and str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"{self.low}..{int(self)}"


def span(low: int, high: int) -> int:
    if not 0 <= low <= high:
        raise InputError(f"{low}..{high} is not a range of sizes; write the smaller size first, as in 1..64")
    if high - low >= MOST_SIZES:
        raise InputError(f"the range {low}..{high} is too wide: the limit is {MOST_SIZES:,} sizes in one range")
    if low == high:
        return high
    made = Span(high)
    made.low = low
    return made


@dataclass(frozen=True)
class Range:
    name: str
    low: int
    high: int
    places: tuple[tuple[str, int], ...]
    """The inputs and axes that have this size, in the model's order."""


Ranges = tuple[Range, ...]


def ranges_in(specs: Mapping[str, Spec], declared: Mapping[str, Spec]) -> Ranges:
    """Axes vary together where the model gives them one name."""
    places: dict[tuple[str, Span], list[tuple[str, int]]] = defaultdict(list)
    for name, spec in specs.items():
        for axis, size in enumerate(spec.shape or ()):
            if isinstance(size, Span):
                label = (declared[name].shape or spec.shape or ())[axis]
                places[label if isinstance(label, str) else f"{name}[{axis}]", size].append((name, axis))
    return tuple(Range(label, size.low, int(size), tuple(each)) for (label, size), each in places.items())


def opened(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """A sample may have any size in a range."""
    return {
        name: Spec(spec.dtype, spec.shape and tuple(str(n) if isinstance(n, Span) else n for n in spec.shape))
        for name, spec in specs.items()
    }


def with_ranges(name: str, shape: tuple[int, ...], stated: Spec) -> tuple[int, ...]:
    """A sample's shape, with the ranges that the user stated for its input."""
    spans = {axis: size for axis, size in enumerate(stated.shape or ()) if isinstance(size, Span)}
    for axis, size in enumerate(shape):
        if axis in spans and not spans[axis].low <= size <= spans[axis]:
            raise InputError(f"axis {axis} of the sample for '{name}' is {size}, which is outside {spans[axis]}")
    return tuple(spans.get(axis, size) for axis, size in enumerate(shape))
