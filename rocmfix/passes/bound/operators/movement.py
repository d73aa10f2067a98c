"""Operators that join, cut and repeat. What follows a true end moves with it."""

from typing import Any

import numpy as np

from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.emitter import LARGEST
from rocmfix.passes.bound.padding import replaced
from rocmfix.passes.bound.size import Number, Size
from rocmfix.passes.bound.tensor import Element, Node, ShapeEntry, Tensor
from rocmfix.rules import Refusal, Value


def concat(c: Bounder, node: Node) -> Results:
    parts = [each for each in node.inputs if each and 0 not in each.sizes] or [node[0]]
    b, axis, sizes = c.b, node.attr("axis") % parts[0].rank, list(parts[0].sizes)
    for each in parts[1:]:
        sizes = [own if at == axis else c.matched(own, each.sizes[at]) for at, own in enumerate(sizes)]
    values = [c.fit(each.value, replaced(sizes, axis, each.value.dim(axis))) for each in parts]
    # Up to the first part whose length varies, the buffers can simply be joined.
    count = next((at for at, each in enumerate(parts, 1) if each.ranged([axis])), len(parts))
    joined, length = b.concat(values[:count], axis), sum(each.sizes[axis] for each in parts[:count])
    for each, value in zip(parts[count:], values[count:], strict=True):
        total = length + each.sizes[axis]
        is_earlier = c.is_before(length, c.domain.most(total), axis, each.rank)
        joined = c.select(is_earlier, c.shifted(joined, axis, 0, total), c.shifted(value, axis, length, total))
        length = total
    return c.tensor(joined, replaced(sizes, axis, length), extends=parts[0], keeps_all=True)


def slice_(c: Bounder, node: Node) -> Results:
    x, starts, ends = node[0], node.listed("starts") or [], node.listed("ends") or []
    axes, steps = node.constants("axes") or range(len(starts)), node.constants("steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = _sliced(c, x, axis % x.rank, start, end, max(min(step, LARGEST), -LARGEST))
    return x


def _sliced(c: Bounder, x: Tensor, axis: int, start: ShapeEntry, end: ShapeEntry, step: int) -> Tensor:
    is_data = isinstance(start, Element) or isinstance(end, Element)
    # The same formula gives a table, or nodes where the data decides.
    ops: Any = c.b if is_data else size
    length: Any = c.b.integer(x.sizes[axis]) if is_data else x.sizes[axis]

    step_back = 1 if step < 0 else 0

    def placed(entry: ShapeEntry, least: int) -> Any:
        at: Any = max(min(entry, LARGEST), -LARGEST) if isinstance(entry, int) else c.integer(entry)
        at = c.b.integer(at) if is_data else at
        return ops.minimum(ops.maximum(ops.where(ops.less(at, 0), at + length, at), least), length - step_back)

    first, stop = placed(start, 0), placed(end, -step_back)
    count = ops.divide(ops.maximum(stop - first if step > 0 else first - stop, 0) + (abs(step) - 1), abs(step))
    if is_data:
        count = c.counted(count, -(-x.value.dim(axis) // abs(step)))
    elif isinstance(start, int) and start >= 0 and step > 0:
        first = min(start, x.value.dim(axis))  # where the tensor is shorter than that, nothing is taken
    return _run_of(c, x, axis, first, count, step)


def _run_of(c: Bounder, x: Tensor, axis: int, first: Value | Number, count: Number, step: int = 1) -> Tensor:
    b, most = c.b, c.domain.most(count)
    first = first if isinstance(first, Value) else c.domain.settled(first)
    if not isinstance(first, int):
        value = c.take(x.value, axis, b.integer(first) + b.const(np.arange(most) * step, np.int32))
    elif step < 0:
        value = b.Gather(x.value, np.maximum(first + np.arange(most) * step, 0), axis=axis)
    elif (first, step) == (0, 1):
        value = x.value
    else:
        steps = [step] if step > 1 else None
        value = b.Slice(x.value, starts=[first], ends=[first + most * step], axes=[axis], steps=steps)
    return c.tensor(value, replaced(x.sizes, axis, count))


def split(c: Bounder, node: Node) -> Results:
    x, axis, count = node[0], node.axis(), len(node.proto.output)
    whole = x.sizes[axis]
    lengths = [c.length(each, x.value.dim(axis)) for each in node.listed("split") or ()]
    if not lengths:
        usual = (whole + (count - 1)) // count
        lengths = [*[usual] * (count - 1), whole - usual * (count - 1) if "num_outputs" in node.given else usual]
    c.matched(whole, sum(lengths))
    return [_run_of(c, x, axis, sum(lengths[:at]), length) for at, length in enumerate(lengths)]


def pad(c: Bounder, node: Node) -> Results:
    x, b, mode = node[0], c.b, node.attr("mode")
    amounts = [c.length(each) for each in node.listed("pads") or ()]
    axes = [each % x.rank for each in node.constants("axes") or range(x.rank)]
    given = node.optional(2)
    neutral = b.reshape(given.value, []) if given and given.sizes != (0,) else node.attr("value", 0)
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        if mode == "constant" or before == after == 0:
            x = c.surrounded(x, axis, before, after, neutral)
            continue
        x = c.surrounded(x, axis, size.minimum(before, 0), size.minimum(after, 0), 0)
        before, after = size.maximum(before, 0), size.maximum(after, 0)
        length, total = x.sizes[axis], x.sizes[axis] + before + after
        at = c.positions(total) - b.integer(before)
        if mode == "edge":
            at = b.minimum(at, length - 1)
        else:
            period = size.maximum(length if mode == "wrap" else 2 * length - 2, 1)
            at = _remainder(c, at + b.integer(before * period), period)
            at = at if mode == "wrap" else b.minimum(at, b.integer(period) - at)
        x = c.tensor(c.take(x.value, axis, at), replaced(x.sizes, axis, total))
    return x


def _remainder(c: Bounder, x: Value, period: Number) -> Value:
    return x - c.b.divide(x, period) * c.b.integer(period)


def tile(c: Bounder, node: Node) -> Results:
    x = node[0]
    for axis, times in enumerate(map(c.length, node.listed("repeats") or ())):
        if times != 1:
            total = x.sizes[axis] * times
            at = _remainder(c, c.positions(total), size.maximum(x.sizes[axis], 1))
            x = c.tensor(c.take(x.value, axis, at), replaced(x.sizes, axis, total))
    return x


def expand(c: Bounder, node: Node) -> Results:
    x = node[0]
    sizes = c.broadcast_sizes([x.sizes, list(map(c.length, node.listed("shape") or ()))])
    if len(sizes) == x.rank and all(map(c.domain.same, sizes, x.sizes)):
        return x
    return c.tensor(c.copy(node, c.stretched(x, sizes), _extents(c, sizes))[0], sizes)


def constant_of_shape(c: Bounder, node: Node) -> Results:
    sizes = list(map(c.length, node[0].entries))
    return c.tensor(c.copy(node, _extents(c, sizes))[0], sizes)


def _extents(c: Bounder, sizes: list[Number]) -> Value:
    return c.b.const(list(map(c.domain.most, sizes)), np.int64)


def range_(c: Bounder, node: Node) -> Results:
    b, dtype = c.b, node[0].dtype
    start, limit, delta = (node[position].entries.item() for position in range(3))
    if (start, delta) == (0, 1) and isinstance(limit, Element) and dtype.kind == "i":
        count = c.length(limit)
    elif any(isinstance(each, Element) for each in (start, limit, delta)):
        steps = b.cast(node[1].value - node[0].value, np.float32) / b.cast(node[2].value, np.float32)
        steps = b.reshape(b.Where(b.Less(steps, LARGEST), b.Ceil(steps), LARGEST), [1])
        count = c.counted(b.cast(steps, np.int32))
    elif dtype.kind == "i" and not isinstance(delta, Size) and delta > 0:
        count = size.maximum(limit - start + (delta - 1), 0) // delta
    elif delta == 0:
        raise Refusal("its step is 0")
    else:
        count = size.compute(lambda a, z, d: np.ceil((z - a) / d).clip(0, LARGEST).astype(int), start, limit, delta)
    steps = b.const(np.arange(c.domain.most(count)), dtype)
    steps = steps if delta == 1 else steps * b.reshape(node[2].value, [1])
    return c.tensor(steps if start == 0 else steps + b.reshape(node[0].value, [1]), [count])


HANDLERS: dict[str, Handler] = {
    "Concat": concat, "ConstantOfShape": constant_of_shape, "Expand": expand, "Pad": pad, "Range": range_,
    "Slice": slice_, "Split": split, "Tile": tile,
}  # fmt: skip
