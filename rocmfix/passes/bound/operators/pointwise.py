"""Operators that never read one element's neighbours along a ranged axis, so that padding stays padding."""

import numpy as np

from rocmfix.graph.operator_classes import BROADCASTING, UNARY
from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.tensor import Node, Tensor, objects

_UNARY = UNARY | {"Bernoulli", "Dropout", "EyeLike", "RandomNormalLike", "RandomUniformLike", "Trilu"}
"""The added ones count places from the start of an axis, or draw for each place, so the padding is as harmless."""


def shape(c: Bounder, node: Node) -> Results:
    sizes = node[0].sizes[node.attr("start", 0) : node.attr("end")]
    entries = objects(sizes, [len(sizes)]) if node.op_type == "Shape" else objects([size.product(sizes)], [])
    return c.computed(entries, np.dtype(np.int64))


def unary(c: Bounder, node: Node) -> Results:
    x = node[0]
    results = c.copy(node, leading=x.value.shape)
    return [Tensor.of(each, x.sizes, is_reduced=x.is_reduced) if each.name else None for each in results]


def broadcasting(c: Bounder, node: Node) -> Results:
    inputs = [each for each in node.inputs if each]
    sizes = c.broadcast_sizes([each.sizes for each in inputs])
    if node.op_type in ("Div", "Mod") and inputs[1].dtype.kind in "iu":
        inputs[1] = Tensor.of(c.filled(inputs[1], neutral=1), inputs[1].sizes)
    values = [c.stretched(each, sizes) for each in inputs]
    shape = np.broadcast_shapes(*(each.shape for each in values))
    is_reduced = any(x.is_reduced and value.shape == shape for x, value in zip(inputs, values, strict=True))
    for position, x in enumerate(inputs):
        if is_reduced and x.known is not None and not x.is_constant:
            values[position] = c.beside_a_reduction(values[position])
    return c.tensor(c.copy(node, *values, leading=shape)[0], sizes, is_reduced=is_reduced)


def by_channel(c: Bounder, node: Node) -> Results:
    if node.attr("training_mode"):
        node.require_fixed(node[0], None, "it takes its statistics from the input")
    node.require_fixed(node[0], [1], "it works across the channels")
    return unary(c, node)


def quantizing(c: Bounder, node: Node) -> Results:
    node.require_fixed(node[1], None, "each of its scales would need padding too")
    return unary(c, node)


def dynamic_quantizing(c: Bounder, node: Node) -> Results:
    """Its range always includes 0."""
    values, *parameters = c.copy(node, c.filled(node[0]))
    return [Tensor.of(values, node[0].sizes), *map(Tensor.of, parameters)]


def by_row(c: Bounder, node: Node) -> Results:
    """Each row is computed alone. Inputs of the first one's rank have the same rows."""
    x = node[0]
    count = {"Det": x.rank - 2, "GridSample": 1}.get(node.op_type, x.rank - 1)
    rows, inputs = x.sizes[:count], node.values
    for position, each in enumerate(node.inputs):
        if each and each.ranged():
            node.require_fixed(each, range(count if each.rank == x.rank else 0, each.rank), "it works across that axis")
            rows = tuple(map(c.matched, rows, each.sizes))
            value = c.filled(each) if node.op_type in ("GridSample", "DynamicQuantizeMatMul") else each.value
            inputs[position] = c.fit(value, [*rows, *each.sizes[count:]])
    results = c.copy(node, *inputs, leading=list(map(c.domain.most, rows)))
    return [c.tensor(each, [*rows, *each.shape[count:]]) if each.name else None for each in results]


HANDLERS: dict[str, Handler] = {
    "Identity": lambda _c, node: node[0],
    **dict.fromkeys(("Shape", "Size"), shape),
    **dict.fromkeys(_UNARY, unary),
    **dict.fromkeys(BROADCASTING, broadcasting),
    **dict.fromkeys(("BatchNormalization", "LRN"), by_channel),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), quantizing),
    "DynamicQuantizeLinear": dynamic_quantizing,
    **dict.fromkeys(("Det", "GridSample"), by_row),
}
