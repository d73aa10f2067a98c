"""Operators that keep some of their input. They cannot keep more than there is, so that is their bound."""

import math

import numpy as np

from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.operators.reshape import reshaped
from rocmfix.passes.bound.padding import replaced
from rocmfix.passes.bound.size import Number
from rocmfix.passes.bound.tensor import Node, Tensor
from rocmfix.rules import Refusal, Value

_MOST_COMPARED = 4096


def chosen(c: Bounder, keep: Value) -> tuple[Value, Number]:
    """The flat places where `keep` is true, in order, and their number."""
    b, room = c.b, math.prod(keep.shape)
    keep = b.reshape(keep, [room])
    so_far = b.CumSum(b.cast(keep, np.int32), b.const(0, np.int64))
    return _inverse(c, keep, so_far - 1), c.counted(b.slice(so_far, 0, room - 1, room), room)


def _inverse(c: Bounder, keep: Value, places: Value) -> Value:
    """For each place, the kept element that goes there. The others go to a spare place."""
    b, room = c.b, keep.dim(0)
    return b.slice(b.ScatterElements(b.positions(room + 1), b.where(keep, places, room), b.positions(room)), 0, 0, room)


def coordinates(c: Bounder, flat: Value, shape: tuple[int, ...]) -> list[Value]:
    found: list[Value] = []
    for extent in reversed(shape[1:]):
        rest = flat / extent
        found, flat = [flat - rest * extent, *found], rest
    return [flat, *found]


def _comparable(c: Bounder, x: Value) -> Value:
    return c.b.cast(x, np.float32) if x.dtype.itemsize < 4 else x


def non_zero(c: Bounder, node: Node) -> Results:
    x, b = node[0], c.b
    if not x.rank:
        raise Refusal("its input is a scalar")
    value = c.filled(x)
    # A Cast to bool loses small values in MIGraphX.
    keep = value if x.dtype.kind == "b" else b.Not(b.Equal(_comparable(c, value), 0))
    places, count = chosen(c, keep)
    rows = [b.reshape(each, [1, each.dim(0)]) for each in coordinates(c, places, value.shape)]
    return c.tensor(b.cast(b.concat(rows, 0), np.int64), [x.rank, count])


def compress(c: Bounder, node: Node) -> Results:
    x = node[0] if "axis" in node.given else reshaped(c, node[0], [size.product(node[0].sizes)])
    axis, length = node.attr("axis", 0) % x.rank, node[1].sizes[0]
    keep = c.tensor(node[1].value, [size.minimum(length, x.sizes[axis])])
    places, count = chosen(c, c.filled(keep))
    return c.tensor(c.take(x.value, axis, places), replaced(x.sizes, axis, count))


def unique(c: Bounder, node: Node) -> Results:
    """Each value is compared with every other, which needs no sorting."""
    if "axis" in node.given and node[0].rank > 1:
        raise Refusal("data decides the length of its output, and rocmfix can bound a Unique only of single values")
    x, b = reshaped(c, node[0], [size.product(node[0].sizes)]), c.b
    room = x.value.dim(0)
    if room > _MOST_COMPARED:
        raise Refusal(f"it has up to {room:,} values, and rocmfix can bound a Unique of {_MOST_COMPARED:,}")
    row = _comparable(c, x.value)
    column, inside, at = b.reshape(row, [room, 1]), c.inside(x, 0), b.positions(room)

    def count(matches: Value) -> Value:
        return b.ReduceSum(b.cast(matches, np.int32), axes=[1], keepdims=0)

    same = b.And(b.Equal(column, row), inside)
    first = b.ReduceMin(b.where(same, at, room - 1), axes=[1], keepdims=0)
    is_first = b.And(b.Equal(first, at), inside)
    is_before = b.Less(row, column) if node.attr("sorted") else b.Less(at, b.reshape(first, [room, 1]))
    rank = count(b.And(is_before, is_first))
    sources = _inverse(c, is_first, rank)
    total = c.counted(count(b.reshape(is_first, [1, room])), room)
    return [
        c.tensor(c.take(x.value, 0, sources), [total]),
        c.tensor(b.cast(sources, np.int64), [total]),
        Tensor.of(b.cast(rank, np.int64), x.sizes),
        c.tensor(b.cast(c.take(count(same), 0, sources), np.int64), [total]),
    ]


HANDLERS: dict[str, Handler] = {"Compress": compress, "NonZero": non_zero, "Unique": unique}
