"""The geometry of sliding windows, shared by convolution, pooling and their inverses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Refusal, Site, Value
from rocmfix.rules.imaging._axes import check_table, pad, weighted_take

BOTH_PADDINGS = "The node has both pads and auto_pad, which MIGraphX refuses even when the pads are all 0."


@dataclass(frozen=True)
class Window:
    """Along one spatial axis."""

    kernel: int
    stride: int
    dilation: int
    begin: int
    end: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, size: int, ceil: bool = False) -> int:
        """How many windows fit. One that would start in the end padding does not count in ceil mode."""
        room = size + self.begin + self.end - self.span
        count = (room + self.stride - 1 if ceil else room) // self.stride + 1
        if ceil and (count - 1) * self.stride >= size + self.begin:
            count -= 1
        if count < 1:
            raise Refusal(f"a window of {self.span} does not fit an axis of {size}")
        return count

    def positions(self, count: int) -> Array:
        """[count, kernel]: what each window reads, with the padding below 0 and past the axis."""
        check_table(count * self.kernel)
        return np.arange(count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.begin

    def padded(self, amount: int, auto_pad: str) -> "Window":
        """With that much padding, split between the two sides."""
        begin = max(amount, 0) // 2 if auto_pad == "SAME_UPPER" else (max(amount, 0) + 1) // 2
        return replace(self, begin=begin, end=amount - begin)


def stated(site: Site, kernel: Sequence[int]) -> list[Window]:
    """The windows that the attributes state, before any SAME padding."""
    count = len(kernel)
    strides, dilations = site.attr("strides") or [1] * count, site.attr("dilations") or [1] * count
    pads = (site.attr("auto_pad", "NOTSET") in ("NOTSET", "") and site.attr("pads")) or [0] * 2 * count
    if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
        raise Refusal("its strides, dilations or pads do not match the kernel's rank")
    if min((*kernel, *strides, *dilations), default=0) < 1:
        raise Refusal("its kernel, strides and dilations must be positive")
    return [Window(*each) for each in zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)]


def is_same_padded(site: Site) -> bool:
    return site.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def sliding(site: Site, kernel: Sequence[int]) -> list[Window]:
    """The windows of a convolution or pooling, with auto_pad worked out."""
    windows = stated(site, kernel)
    if len(windows) != site.input(0).rank - 2:
        raise Refusal("its kernel does not match the input's rank")
    if is_same_padded(site):
        for at, window in enumerate(windows):
            from_last_start = 1 if window.stride == 1 else (site.input(0).dim(at + 2) - 1) % window.stride + 1
            windows[at] = window.padded(max(window.span - from_last_start, 0), site.attr("auto_pad"))
    return windows


def with_bias(b: Builder, y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + b.reshape(bias, [bias.dim(0)] + [1] * (y.rank - 2))


def overlap_add(b: Builder, columns: Value, windows: Sequence[Window], sizes: Sequence[int]) -> Value:
    """Sums [N, C, *kernel, *window counts] into an image [N, C, *sizes]."""
    rank, (batch, channels, *_) = len(windows), columns.shape
    counts = columns.shape[2 + rank :]
    paired = b.transpose(columns, [0, 1, *(axis for at in range(2, 2 + rank) for axis in (at + rank, at))])
    lengths = [count * window.kernel for count, window in zip(counts, windows, strict=True)]
    y = b.reshape(paired, [batch, channels, *lengths])
    for axis, (window, count, size) in enumerate(zip(windows, counts, sizes, strict=True), 2):
        sources = _sources(window.positions(count).ravel(), size)
        if sources.max() == y.dim(axis):
            y = pad(b, y, [0] * (y.rank - axis), [1] + [0] * (y.rank - axis - 1))
        y = weighted_take(b, y, axis, sources)
    return y


def _sources(targets: Array, size: int) -> Array:
    """For each position, the entries that land on it. Short rows point one past the entries, at a zero."""
    check_table(size)
    entries = np.flatnonzero((targets >= 0) & (targets < size))
    entries = entries[np.argsort(targets[entries], kind="stable")]
    landing = targets[entries]
    slots = np.arange(entries.size) - np.searchsorted(landing, landing)
    shape = size, int(slots.max(initial=0)) + 1
    check_table(math.prod(shape))
    table = np.full(shape, targets.size)
    table[landing, slots] = entries
    return table
