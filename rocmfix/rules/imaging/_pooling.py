"""What a pooling node reads along each axis."""

from dataclasses import dataclass

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Refusal, Site
from rocmfix.rules.imaging._windows import Window, sliding


@dataclass(frozen=True)
class PooledAxis:
    axis: int
    size: int
    count: int
    window: Window

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the axis. Negative if it stops short."""
        return (self.count - 1) * self.window.stride + self.window.span - self.window.begin - self.size

    @property
    def drops_a_window(self) -> bool:
        """In ceil mode, whether plain rounding up would give one more."""
        return self.overhang < self.window.end

    def divisors(self, include_pad: bool) -> Array:
        """What an average divides by. What ceil mode adds beyond the stated padding never counts."""
        positions = self.window.positions(self.count)
        low, high = (-self.window.begin, self.size + self.window.end) if include_pad else (0, self.size)
        return np.asarray(np.maximum(((positions >= low) & (positions < high)).sum(axis=1), 1))

    def positions_inside(self) -> Array:
        """Taps in the padding repeat the nearest tap of their window, which changes no maximum."""
        positions = self.window.positions(self.count)
        first = np.where(positions >= 0, positions, self.size).min(axis=1, keepdims=True)
        last = np.where(positions < self.size, positions, -1).max(axis=1, keepdims=True)
        if (first > last).any():
            raise Refusal("one of its windows holds nothing but padding")
        return np.asarray(positions.clip(first, last))


def pooled_axes(site: Site) -> list[PooledAxis]:
    x, ceil = site.input(0), bool(site.attr("ceil_mode"))
    return [
        PooledAxis(axis, x.dim(axis), window.count(x.dim(axis), ceil), window)
        for axis, window in enumerate(sliding(site, site.attr("kernel_shape", ())), 2)
    ]
