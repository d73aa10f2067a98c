"""Products. Both factors get zeros on the summed axis, because zero times NaN is NaN."""

from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.size import Number
from rocmfix.passes.bound.tensor import Node, Tensor
from rocmfix.rules import Value, maths

# The positions of the two factors, each with that of its zero point.
_FACTORS = {"MatMul": ((0, 9), (1, 9)), "MatMulInteger": ((0, 2), (1, 3)), "QLinearMatMul": ((0, 2), (3, 5))}


def matmul(c: Bounder, node: Node) -> Results:
    (first, _), (second, _) = factors = _FACTORS[node.op_type]
    a, b = node[first], node[second]
    summed = c.matched(a.sizes[-1], b.sizes[-min(b.rank, 2)])
    batch, inputs = c.broadcast_sizes([a.sizes[:-2], b.sizes[:-2]]), node.values
    for (position, zero_at), axis in zip(factors, (-1, -min(b.rank, 2)), strict=True):
        x, zero = node[position], node.optional(zero_at)
        if zero:
            node.require_fixed(zero, None, "each of its zero points would need padding too")
        own = list(x.sizes[-2:])
        own[axis] = summed
        masked = Tensor.of(c.filled(x, [axis % x.rank], zero.value if zero else 0), x.sizes)
        inputs[position] = c.stretched(masked, [*batch, *own])
    return c.tensor(c.copy(node, *inputs)[0], [*batch, *a.sizes[-2:-1], *(b.sizes[-1:] if b.rank > 1 else ())])


def gemm(c: Bounder, node: Node) -> Results:
    a, b, bias = node[0], node[1], node.optional(2)
    in_a, in_b = 1 - node.attr("transA"), node.attr("transB")
    c.matched(a.sizes[in_a], b.sizes[in_b])
    sizes = c.broadcast_sizes([[a.sizes[1 - in_a], b.sizes[1 - in_b]], bias.sizes if bias else ()])
    factors = [c.fit(c.filled(x, [axis]), x.sizes) for x, axis in ((a, in_a), (b, in_b))]
    return c.tensor(c.copy(node, *factors, *([c.stretched(bias, sizes)] if bias else []))[0], sizes)


def einsum(c: Bounder, node: Node) -> Results:
    inputs = list(filter(None, node.inputs))
    terms, result = maths.einsum_labels(node.attr("equation"), [x.rank for x in inputs])
    sizes: dict[str, Number] = {}
    for x, term in zip(inputs, terms, strict=True):
        for label, own in zip(term, x.sizes, strict=True):
            (sizes[label],) = c.broadcast_sizes([[sizes.get(label, 1)], [own]])
    values: list[Value] = []
    for x, term in zip(inputs, terms, strict=True):
        value = c.stretched(x, [sizes[label] for label in term])
        whole = Tensor.of(value, [1 if own == 1 else sizes[label] for label, own in zip(term, x.sizes, strict=True)])
        values.append(c.filled(whole, [axis for axis, label in enumerate(term) if label not in result]))
    extents = [c.domain.most(sizes[label]) for label in result]
    return c.tensor(c.copy(node, *values, leading=extents)[0], [sizes[label] for label in result])


HANDLERS: dict[str, Handler] = {**dict.fromkeys(_FACTORS, matmul), "Gemm": gemm, "Einsum": einsum}
