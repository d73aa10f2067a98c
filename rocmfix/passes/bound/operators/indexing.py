"""Gathers and scatters. A negative index counts from the true end, and an index in the padding must do no harm."""

from collections.abc import Sequence

import numpy as np

from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.padding import replaced
from rocmfix.passes.bound.size import Number, Size
from rocmfix.passes.bound.tensor import Node, Tensor, objects
from rocmfix.rules import Value
from rocmfix.rules.barriers import gathered


def _from_start(c: Bounder, indices: Tensor, lengths: Sequence[Number], extents: Sequence[int]) -> Value:
    """`lengths` and `extents` have an entry for each number of one index."""
    b, value = c.b, c.filled(indices)
    is_plain = all(isinstance(each, int) for each in lengths) and list(lengths) == list(extents)
    if is_plain or (indices.is_constant and ((value.array >= 0) & (value.array < np.array(extents))).all()):
        return value
    shape = [len(lengths)] if len(lengths) > 1 else []
    narrow, ends = b.cast(value, np.int32), c.written(objects(lengths, shape), np.dtype(np.int32))
    return b.cast(b.Where(b.Less(narrow, 0), narrow + ends, narrow), value.dtype)


def _in_plain_order(c: Bounder, at: Value, indices: Tensor) -> Value:
    """The indices of a mask come transposed, and the GPU kernels ignore that (the rule `strided-indices`)."""
    return at if indices.is_constant else gathered(c.b, at)


def gather(c: Bounder, node: Node) -> Results:
    x, indices, axis = node[0], node[1], node.axis()
    at = _from_start(c, indices, [x.sizes[axis]], [x.value.dim(axis)])
    return c.tensor(c.copy(node, x.value, at)[0], replaced(x.sizes, axis, *indices.sizes))


def gather_elements(c: Bounder, node: Node) -> Results:
    x, indices, axis = node[0], node[1], node.axis()
    at = c.fit(_from_start(c, indices, [x.sizes[axis]], [x.value.dim(axis)]), indices.sizes)
    data = c.fit(x.value, replaced(at.shape, axis, x.value.dim(axis)))
    return c.tensor(c.copy(node, data, at)[0], indices.sizes)


def gather_nd(c: Bounder, node: Node) -> Results:
    x, indices, first = node[0], node[1], node.attr("batch_dims", 0)
    node.require_fixed(indices, [indices.rank - 1], "it sets the rank of the result")
    end = first + indices.value.dim(-1)
    batch = list(map(c.matched, x.sizes[:first], indices.sizes))
    at = _from_start(c, indices, x.sizes[first:end], x.value.shape[first:end])
    data, at = (c.fit(each, [*batch, *each.shape[first:]]) for each in (x.value, at))
    result = c.copy(node, data, _in_plain_order(c, at, indices))[0]
    return c.tensor(result, [*batch, *indices.sizes[first:-1], *x.sizes[end:]])


def scatter_elements(c: Bounder, node: Node) -> Results:
    """The updates in the padding go to a spare row, which is then cut off."""
    x, indices, axis = node[0], node[1], node.axis()
    sizes, spare = list(map(c.matched, indices.sizes, node[2].sizes)), x.value.dim(axis)
    at = _from_start(c, indices, [x.sizes[axis]], [spare + 1])
    at = c.fit(c.filled(Tensor.of(at, indices.sizes), neutral=spare), sizes)
    data = c.fit(x.value, replaced(list(map(max, x.value.shape, at.shape)), axis, spare + 1))
    return c.tensor(c.copy(node, data, at, c.fit(node[2].value, sizes))[0], x.sizes)


def scatter_nd(c: Bounder, node: Node) -> Results:
    x, indices, updates = node[0], node[1], node[2]
    node.require_fixed(indices, [indices.rank - 1], "it sets the rank of the updates")
    count, spare = indices.value.dim(-1), x.value.dim(0)
    sizes = list(map(c.matched, [*indices.sizes[:-1], *x.sizes[count:]], updates.sizes))
    rows = spare + 1 if indices.ranged() else spare
    data = c.fit(x.value, [rows, *x.value.shape[1:count], *sizes[indices.rank - 1 :]])
    at = _from_start(c, indices, x.sizes[:count], data.shape[:count])
    at = c.filled(Tensor.of(at, indices.sizes), neutral=c.b.const([spare] + [0] * (count - 1), at.dtype))
    at = _in_plain_order(c, c.fit(at, [*sizes[: indices.rank - 1], count]), indices)
    return c.tensor(c.copy(node, data, at, c.fit(updates.value, sizes))[0], x.sizes)


def one_hot(c: Bounder, node: Node) -> Results:
    indices, b = node[0], c.b
    depth, axis = c.length(node[1].entries.item()), node.attr("axis") % (indices.rank + 1)
    depth = size.compute(lambda each: np.asarray(each).astype(np.int64), depth)
    at = _from_start(c, Tensor.of(b.cast(indices.value, np.int64), indices.sizes), [depth], [c.domain.most(depth)])
    if isinstance(depth, Size):  # an index before the start selects nothing, and must not wrap a second time
        at = b.Where(b.Less(at, 0), c.domain.most(depth), at)
    result = c.copy(node, at, b.const(c.domain.most(depth), np.int64))[0]
    return c.tensor(result, [*indices.sizes[:axis], depth, *indices.sizes[axis:]])


HANDLERS: dict[str, Handler] = {
    "Gather": gather, "GatherElements": gather_elements, "GatherND": gather_nd, "OneHot": one_hot,
    "Scatter": scatter_elements, "ScatterElements": scatter_elements, "ScatterND": scatter_nd,
}  # fmt: skip
