"""The part of a padded buffer that is copied to or from a device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Sequence

from rocmfix.runners.migraphx.worker.memory import Rows, all_of

_ROW_PRICE = 1 << 14
"""What each row of a copy costs besides its bytes. This is an estimate, and was not measured on a card."""


@dataclass(frozen=True)
class Slab:
    """Some positions on one axis of a buffer, and all on the others. With no axis, it is the whole buffer."""

    padded: tuple[int, ...]
    axis: int | None = None
    start: int = 0
    stop: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stop - self.start if axis == self.axis else size for axis, size in enumerate(self.padded))

    @property
    def index(self) -> Any:
        return ... if self.axis is None else (*[slice(None)] * self.axis, slice(self.start, self.stop))

    def rows(self, item_size: int) -> Rows:
        if self.axis is None:
            return all_of(math.prod(self.padded) * item_size)
        position = math.prod(self.padded[self.axis + 1 :]) * item_size
        width, step = (self.stop - self.start) * position, self.padded[self.axis] * position
        return self.start * position, width, step, math.prod(self.padded[: self.axis])


def slab_around(shape: Sequence[int], padded: tuple[int, ...], item_size: int) -> Slab:
    """The cheapest one that holds the data of a padded array."""

    def price(slab: Slab) -> int:
        _, width, _, count = slab.rows(item_size)
        return count * (width + _ROW_PRICE) if width else 0

    cuts = [Slab(padded, axis, 0, size) for axis, size in enumerate(shape) if size < padded[axis]]
    return min([Slab(padded), *cuts], key=price)


def slab_between(old: Sequence[int], new: Sequence[int], padded: tuple[int, ...]) -> Slab | None:
    """What an array gains or loses as its shape changes. None unless it changes on exactly one axis."""
    axes = [axis for axis in range(len(padded)) if old[axis] != new[axis]]
    if len(axes) != 1:
        return None
    return Slab(padded, axes[0], *sorted((old[axes[0]], new[axes[0]])))


def corner(array: Any, shape: Sequence[int]) -> Any:
    """A view of the start of each axis."""
    return array[(*map(slice, shape), ...)]
