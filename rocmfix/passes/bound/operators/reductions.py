"""Operators that read a whole axis. Its padding gets the value that they ignore."""

from collections.abc import Sequence

import numpy as np

from rocmfix.graph.operator_classes import MEANS, REDUCTIONS, SOFTMAXES
from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.padding import replaced
from rocmfix.passes.bound.size import Number
from rocmfix.passes.bound.tensor import Node, Tensor, objects
from rocmfix.rules import Value, maths

_NEUTRAL = {
    **dict.fromkeys(("ArgMax", "GlobalMaxPool", "ReduceLogSumExp", "ReduceMax"), -np.inf),
    **dict.fromkeys(("ArgMin", "ReduceMin"), np.inf),
    "ReduceProd": 1,
}


def reduce(c: Bounder, node: Node) -> Results:
    x, op = node[0], node.op_type
    if op.startswith("Global"):
        axes = list(range(2, x.rank))
    else:
        listed = [node.axis()] if op.startswith("Arg") else node.constants("axes")
        axes = [each % x.rank for each in listed or (() if node.attr("noop_with_empty_axes") else range(x.rank))]
    neutral = maths.nearest(_NEUTRAL.get(op, 0), x.dtype)
    if op in MEANS and x.ranged(axes):
        result = _mean(c, x, axes, keepdims=node.attr("keepdims", 1))
    else:
        result = c.copy(node, c.filled(x, axes, neutral))[0]
    if node.attr("select_last_index") and x.ranged(axes):
        last = c.written(objects([x.sizes[axes[0]] - 1], []), result.dtype)
        result = c.b.Where(c.b.Less(result, last), result, last)
    kept = [1 if axis in axes else n for axis, n in enumerate(x.sizes) if node.attr("keepdims", 1) or axis not in axes]
    return c.tensor(result, kept, is_reduced=True)


def _mean(c: Bounder, x: Tensor, axes: Sequence[int], keepdims: int = 1) -> Value:
    b, count = c.b, size.maximum(size.product([x.sizes[axis] for axis in axes]), 1)
    # A sum overflows float16 long before a mean does.
    wide = np.dtype(np.float32) if x.dtype.kind not in "iu" and x.dtype.itemsize < 4 else x.dtype
    values, divisor = b.cast(c.filled(x, axes), wide), c.written(objects([count], []), wide)
    if wide.kind in "iu":
        return b.ReduceSum(values, axes=list(axes), keepdims=keepdims) / c.beside_a_reduction(divisor)
    # Dividing first needs no copy of the divisor.
    return b.cast(b.ReduceSum(values / divisor, axes=list(axes), keepdims=keepdims), x.dtype)


def normalizing(c: Bounder, node: Node) -> Results:
    x, axis, is_softmax = node[0], node.axis(), node.op_type.endswith("max")
    axes = range(axis, x.rank) if is_softmax and node.opsets[""] < 13 else [axis]
    result = c.copy(node, c.filled(x, axes, -np.inf if is_softmax else 0))[0]
    return Tensor.of(result, x.sizes, zero_axis=axis if node.op_type == "Softmax" and len(axes) == 1 else None)


def layer_normalization(c: Bounder, node: Node) -> Results:
    x, axis = node[0], node.axis(-1)
    if any(each.ranged(range(axis, x.rank) if each is x else None) for each in node.inputs if each):
        return _layer_written_out(c, node, axis) if node.op_type == "LayerNormalization" else c.expand(node)
    results = c.copy(node, leading=x.value.shape[:axis])
    return [Tensor.of(each, [*x.sizes[:axis], *each.shape[axis:]]) if each.name else None for each in results]


def _layer_written_out(c: Bounder, node: Node, axis: int) -> Results:
    """ONNX's own definition takes mean(x²) - mean(x)², which loses the variance of values far from zero."""
    x, b = node[0], c.b
    normal, mean, deviation = _standardized(c, x, range(axis, x.rank), node.attr("epsilon"))
    affine = [each for each in node.inputs[1:] if each]
    sizes = c.broadcast_sizes([each.sizes for each in (x, *affine)])
    scale, *bias = (c.stretched(each, sizes) for each in affine)
    result = c.stretched(Tensor.of(normal, x.sizes), sizes) * scale
    reduced = [*x.sizes[:axis], *[1] * (x.rank - axis)]
    statistics = (Tensor.of(b.cast(each, np.float32), reduced) for each in (mean, b.Reciprocal(deviation)))
    return [c.tensor(result + bias[0] if bias else result, sizes), *statistics]


def _standardized(c: Bounder, x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With zero mean and unit variance; then the mean and the deviation, in float32 or wider."""
    centred, mean, variance = _moments(c, x, axes)
    deviation = c.b.Sqrt(variance + epsilon)
    return c.b.cast(centred / deviation, x.dtype), mean, deviation


def _moments(c: Bounder, x: Tensor, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The values less their mean, the mean, and the variance."""
    value = c.b.cast(x.value, np.float32 if x.dtype.itemsize < 4 else x.dtype)
    mean = _mean(c, Tensor.of(value, x.sizes), axes)
    centred = value - mean
    return centred, mean, _mean(c, Tensor.of(centred * centred, x.sizes), axes)


def mean_variance_normalization(c: Bounder, node: Node) -> Results:
    x = node[0]
    centred, _, variance = _moments(c, x, [each % x.rank for each in node.attr("axes", [0, 2, 3])] or range(x.rank))
    return Tensor.of(c.b.cast(centred / (c.b.Sqrt(variance) + 1e-9), x.dtype), x.sizes)


def instance_normalization(c: Bounder, node: Node) -> Results:
    x, b, axes = node[0], c.b, range(2, node[0].rank)
    if not x.ranged(axes):
        return Tensor.of(c.copy(node)[0], x.sizes)
    scale, bias = (b.along(node[position].value, 1, x.rank) for position in (1, 2))
    return Tensor.of(_standardized(c, x, axes, node.attr("epsilon"))[0] * scale + bias, x.sizes)


def cumulative(c: Bounder, node: Node) -> Results:
    x = node[0]
    axes = [each % x.rank for each in node.constants("axis") or ()] if node.attr("reverse") else []
    return Tensor.of(c.copy(node, c.filled(x, axes, 1 if node.op_type == "CumProd" else 0))[0], x.sizes)


def top_k(c: Bounder, node: Node) -> Results:
    """Of equal values the first wins, so padding loses even against a real infinity."""
    x, axis = node[0], node.axis(-1)
    room = x.value.dim(axis)
    count: Number = c.length((node.listed("K") or node.listed("k") or [])[0], room)
    c.domain.require(size.less(count - 1, x.sizes[axis]), "it has fewer than K values")
    value = c.filled(x, [axis], maths.nearest(-np.inf if node.attr("largest", 1) else np.inf, x.dtype))
    most = [c.b.const([c.domain.most(count)], np.int64)] if node.optional(1) else []
    results = c.copy(node, value, *most, sorted=1 if "sorted" in node.given else None)
    return [c.tensor(each, replaced(x.sizes, axis, count)) if each.name else None for each in results]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((*REDUCTIONS, "ArgMax", "ArgMin", "GlobalLpPool"), reduce),
    **dict.fromkeys((*SOFTMAXES, "LpNormalization"), normalizing),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), layer_normalization),
    "InstanceNormalization": instance_normalization,
    "MeanVarianceNormalization": mean_variance_normalization,
    **dict.fromkeys(("CumSum", "CumProd"), cumulative),
    "TopK": top_k,
}
