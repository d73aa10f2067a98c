"""Work along one axis at a time, so that constants grow with an image's sides and not with its area."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Refusal, Remedy, Value

MAX_TABLE_ENTRIES = 1 << 22
MAX_UNROLLED_TAPS = 4


def check_limit(count: int, limit: int, need: str, otherwise: str = "") -> None:
    """`need` says what is counted, with {} for the count."""
    if count > limit:
        raise Refusal(f"{need.format(count)}, and the limit is {limit:,}{otherwise}", Remedy.OTHER_FLAGS)


def check_table(entries: int) -> None:
    check_limit(entries, MAX_TABLE_ENTRIES, "it needs a table of {:,} indices for one axis")


def along(line: Array, axis: int, rank: int) -> Array:
    """Shaped to broadcast, with its first dimension on that axis of a tensor of that rank."""
    return line.reshape(line.shape + (1,) * (rank - 1 - axis))


def as_float(b: Builder, x: Value) -> Value:
    """In a float type that sums do not overflow or round away. Integer images too."""
    return b.cast(x, np.float64 if x.dtype.itemsize == 8 else np.float32)


def total(terms: Sequence[Value]) -> Value:
    return reduce(add, terms)


def take(b: Builder, x: Value, axis: int, indices: Array) -> Value:
    if indices.ndim == 1 and indices.size == x.dim(axis) and (indices == np.arange(indices.size)).all():
        return x
    return b.Gather(x, b.const(indices, np.int32), axis=axis)


def weighted_take(b: Builder, x: Value, axis: int, indices: Array, weights: Array | None = None) -> Value:
    """Position i becomes the sum over t of x[indices[i, t]] * weights[i, t]."""

    def term(taps: Any) -> Value:
        taken = take(b, x, axis, indices[:, taps])
        return taken if weights is None else taken * along(weights[:, taps], axis, x.rank)

    if indices.shape[1] <= MAX_UNROLLED_TAPS:
        return total([term(tap) for tap in range(indices.shape[1])])
    return b.ReduceSum(term(slice(None)), axes=[axis + 1], keepdims=0)


def crop(b: Builder, x: Value, begins: Sequence[int], ends: Sequence[int]) -> Value:
    """Apply the negative ones among pads for the last axes. It needs no sizes."""
    sides = enumerate(zip(begins, ends, strict=True), x.rank - len(begins))
    cuts = [
        (axis, max(-begin, 0), end if end < 0 else np.iinfo(np.int32).max)
        for axis, (begin, end) in sides
        if min(begin, end) < 0
    ]
    if not cuts:
        return x
    axes, starts, stops = map(list, zip(*cuts, strict=True))
    return b.Slice(x, starts=starts, ends=stops, axes=axes)


def pad(b: Builder, x: Value, begins: Sequence[int], ends: Sequence[int], value: float = 0) -> Value:
    """Constant padding of the last axes. Negative pads crop, which MIGraphX's own Pad cannot do."""
    if max((*begins, *ends), default=0) > 0:
        untouched = [0] * (x.rank - len(begins))
        pads = [max(each, 0) for each in (*untouched, *begins, *untouched, *ends)]
        x = b.Pad(x, pads=pads, **{"constant_value" if b.opset >= 11 else "value": value or None})
    return crop(b, x, begins, ends)


def cubic_kernel(a: float) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Keys' kernel for distances up to 1, and for those from 1 to 2. Both take arrays or tensors."""
    return lambda d: ((a + 2) * d - (a + 3)) * d * d + 1, lambda d: (((d - 5) * d + 8) * d - 4) * a
