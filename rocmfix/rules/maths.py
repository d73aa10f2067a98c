"""Formulas that rewrites share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto

from rocmfix.graph import tensors
from rocmfix.rules import barriers
from rocmfix.rules.builder import Builder, Value
from rocmfix.rules.site import Site

OF_NOTHING = {
    **dict.fromkeys(("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2"), 0.0),
    **dict.fromkeys(("ReduceMax", "ReduceLogSum", "ReduceLogSumExp"), -math.inf),
    "ReduceMin": math.inf,
    "ReduceProd": 1.0,
}
"""What ONNX defines each reduction of no elements to be."""


def nearest(number: float, dtype: np.dtype[Any]) -> float:
    """An infinity becomes the end of a type that has none."""
    if tensors.is_float(dtype) or math.isfinite(number):
        return number
    if dtype.kind == "b":
        return number > 0
    return int(np.iinfo(dtype).max if number > 0 else np.iinfo(dtype).min)


def restated(site: Site, b: Builder, inputs: Sequence[Value | None], *more: AttributeProto) -> list[Value]:
    """The site's own node on these inputs, with any further attributes."""
    node = b.copy(site.node)
    node.input[:] = [each.name if each else "" for each in inputs]
    node.attribute.extend(more)
    return b.emit(node, inputs)


def filled(b: Builder, shape: Sequence[int], value: float, dtype: Any) -> Value:
    if math.prod(shape) <= 1:
        return b.const(np.full(shape, value), dtype)
    return b.Expand(b.const(value, dtype), list(shape))


def unsqueezed(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.Unsqueeze(x, axes=list(axes)) if len(axes) else x


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Lay a vector along one axis of a tensor of that rank. Other ranks are taken to broadcast already."""
    return unsqueezed(b, vector, range(1, rank - axis % rank)) if vector.rank == 1 and rank else vector


def shaped_like(b: Builder, value: Value, model: Value) -> Value:
    if model.spec and model.spec.dims is not None:
        return b.reshape(value, model.shape)
    result = b.Reshape(value, b.Shape(model))
    return Value(b, result.name, tensors.Spec(value.dtype, model.spec.shape if model.spec else None))


def length(b: Builder, x: Value, axis: int) -> Value:
    """An axis's size as a scalar, also where it is open. It is int32, which a GPU computes exactly."""
    if (fixed := x.fixed_dim(axis)) is None:
        return b.cast(b.Gather(b.Shape(x), b.const(axis, np.int64)), np.int32)
    return b.const(fixed, np.int32)


def places(b: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on along an axis, also where its size is open."""
    if (fixed := x.fixed_dim(axis)) is None:
        return b.Range(0, length(b, x, axis), 1)
    return b.const(np.arange(fixed), np.int32)


def widened(b: Builder, x: Value) -> Value:
    """16-bit floats as float32, for sums that would overflow or drift."""
    return b.cast(x, np.float32) if tensors.is_float(x.dtype) and x.dtype.itemsize < 4 else x


def narrowed(b: Builder, x: Value, dtype: Any) -> Value:
    """A Cast that keeps infinities, which MIGraphX's own clamps to the largest finite number."""
    if x.dtype == dtype or np.dtype(dtype).kind != "f" or x.dtype.kind != "f" or x.dtype.itemsize < 4:
        return b.cast(x, dtype)
    if np.dtype(dtype).itemsize > x.dtype.itemsize:
        return b.cast(x, dtype)
    largest = np.finfo(dtype).max
    halfway_to_next = float(largest) + float(largest - np.nextafter(largest, largest.dtype.type(0))) / 2
    last_finite = np.nextafter(x.dtype.type(halfway_to_next), x.dtype.type(0))
    overflows = b.Greater(b.Abs(x), last_finite)
    return b.cast(b.Where(overflows, b.Sign(x), x), dtype) * b.Where(overflows, np.inf, b.const(1, dtype))


def equal(b: Builder, left: Value, right: Value) -> Value:
    """MIGraphX's own Equal is false for infinities, and true for neighbouring floats."""
    if not tensors.is_float(left.dtype):
        return b.Equal(left, right)
    differs = b.Or(b.Less(left, right), b.Greater(left, right))
    return b.Not(b.Or(differs, b.Or(b.IsNaN(left), b.IsNaN(right))))


def log1p(b: Builder, x: Value) -> Value:
    # The usual correction by (1 + x) - 1 would not survive an optimizer that folds the two constants.
    return b.Where(b.Less(b.Abs(x), 0.5), 2 * b.Atanh(x / (2 + x)), b.Log(1 + x))


def log_softmax(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    shifted = x - b.ReduceMax(x, axes=list(axes))
    return shifted - b.Log(b.ReduceSum(b.Exp(shifted), axes=list(axes)))


def softmax(b: Builder, x: Value) -> Value:
    """Over the last axis, which means the same at every opset."""
    return b.Softmax(x, axis=x.rank - 1)


def over_trailing_axes(b: Builder, op_type: str, x: Value, axis: int) -> Value:
    """Softmax and its kin as opsets below 13 define them: over all axes from `axis` on, taken as one."""
    return shaped_like(b, b.op(op_type, b.Flatten(x, axis=axis % x.rank), axis=1), x)


def squared_apart(b: Builder, deviations: Value) -> Value:
    """MIGraphX would turn the mean of the plain squares into mean(x²) - mean(x)², which cancels."""
    return deviations * barriers.maximum(b, deviations)


def moments(b: Builder, x: Value, axes: Sequence[int] | None) -> tuple[Value, Value, Value]:
    """The deviations from the mean, the mean, and the variance. A second mean takes up the first one's rounding."""
    rough = b.ReduceMean(x, axes=axes)
    shifted = x - rough
    rest = b.ReduceMean(shifted, axes=axes)
    centred = shifted - rest
    return centred, rough + rest, b.ReduceMean(squared_apart(b, centred), axes=axes)


def standardized(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With zero mean and unit variance; then the mean, and one over the deviation. All at float32 or better."""
    centred, mean, variance = moments(b, widened(b, x), list(axes))
    inverse = b.Reciprocal(b.Sqrt(variance + epsilon))
    return centred * inverse, mean, inverse


def standardized_in_groups(b: Builder, x: Value, groups: int, epsilon: float) -> Value:
    """Shaped [batch, groups, rest]. Channels come first in `x`."""
    return standardized(b, b.Reshape(x, [0, groups, -1]), [2], epsilon)[0]


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def swap_last_axes(b: Builder, x: Value) -> Value:
    return b.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x


def channels_first(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def channels_last(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, *range(2, x.rank), 1])


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """For each operand and for the result. The axes under an ellipsis are numbered from the right."""

    def spelled(text: str, count: int) -> list[str]:
        before, ellipsis, after = text.partition("...")
        return [*before, *(f".{n}" for n in reversed(range(count)) if ellipsis), *after]

    given, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    counts = [rank - len(text.replace("...", "")) for text, rank in zip(given.split(","), ranks, strict=True)]
    return list(map(spelled, given.split(","), counts)), spelled(result, max(counts))


def reversed_along(b: Builder, x: Value, axis: int) -> Value:
    return b.Gather(x, np.arange(x.dim(axis), dtype=np.int64)[::-1], axis=axis % x.rank)


def prefix_scan(b: Builder, x: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
    """Every prefix along the axis under an associative operation, in log2(length) rounds."""
    count, reach = x.dim(axis), 1
    while reach < count:
        joined = combine(b.slice(x, axis, 0, count - reach), b.slice(x, axis, reach, count))
        x = b.concat([b.slice(x, axis, 0, reach), joined], axis % x.rank)
        reach *= 2
    return x


def reduced_axes(site: Site) -> list[int]:
    """The axes of a Reduce node, in any opset's spelling. Empty when the node reduces nothing."""
    rank, axes = site.input(0).rank, site.listed("axes", 1)
    if not axes:
        return [] if site.attr("noop_with_empty_axes", 0) else list(range(rank))
    return sorted({axis % rank for axis in axes})
