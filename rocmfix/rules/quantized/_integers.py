"""Quantized arithmetic from the parts that MIGraphX gets right.

Its integer products are right for int8 operands without zero points. So uint8 is moved down by 128, and the zero
points are multiplied out: (a - p)(w - q) = aw - qa - p(w - q). That is exact in int32 and keeps the weights at 8 bits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rocmfix.rules import Builder, Refusal, Site, Value
from rocmfix.rules.imaging._windows import sliding
from rocmfix.rules.maths import along, plus, unsqueezed


@dataclass(frozen=True)
class _Signed:
    data: Value
    """int8."""
    zero: Value | None
    """int32, or None where it is known to be 0."""


def _signed(b: Builder, x: Value, zero: Value | None) -> _Signed:
    if x.dtype not in (np.int8, np.uint8):
        raise Refusal(f"it multiplies {x.dtype}, and MIGraphX's integer products take only 8-bit integers")
    offset = 128 if x.dtype == np.uint8 else 0
    # In float32, because a Cast to int32 spoils a QuantizeLinear before it in the GPU pipeline.
    data = b.cast(b.cast(x, np.float32) - offset, np.int8) if offset else x
    if zero is not None and zero.constant is None:
        return _Signed(data, b.cast(zero, np.int32) - offset)
    moved = np.asarray((np.int32(0) if zero is None else zero.array.astype(np.int32)) - offset, np.int32)
    return _Signed(data, b.const(moved) if moved.any() else None)


def _sum(b: Builder, x: Value, axes: list[int], keepdims: int = 1) -> Value:
    return b.ReduceSum(b.cast(x, np.int32), axes=axes, keepdims=keepdims)


def single(b: Builder, x: Value) -> Value:
    """As a scalar if it has one element, so that broadcasting adds no axis."""
    is_single = x.spec is not None and x.spec.dims is not None and x.spec.size == 1
    if is_single and x.rank:
        return b.reshape(x, []) if x.constant is None else b.const(x.constant.reshape(()))
    return x


def per_row(b: Builder, x: Value) -> Value:
    return along(b, single(b, x), 0, 2)


def integer_matmul(b: Builder, left: Value, right: Value, left_zero: Value | None, right_zero: Value | None) -> Value:
    """int32. A zero point may be one value, or one for each row of `left` or each column of `right`."""
    rows = _signed(b, unsqueezed(b, left, [0] if left.rank == 1 else []), left_zero)
    columns = _signed(b, unsqueezed(b, right, [1] if right.rank == 1 else []), right_zero)
    product = b.MatMulInteger(rows.data, columns.data)
    # Run-time sums are products with ones. The GPU pipeline fuses a ReduceSum with the wider Sub, and gets it wrong.
    depth = rows.data.fixed_dim(-1) or columns.data.fixed_dim(-2)
    if columns.zero:
        ones = np.ones((depth, 1), np.int8) if depth else None
        totals = _sum(b, rows.data, [rows.data.rank - 1]) if ones is None else b.MatMulInteger(rows.data, ones)
        product = product - totals * columns.zero
    if rows.zero:
        if depth and right.constant is None:
            totals = b.MatMulInteger(np.ones((1, depth), np.int8), columns.data)
            totals = totals - columns.zero * depth if columns.zero else totals
        else:
            weights = b.cast(columns.data, np.int32)
            totals = _sum(b, weights - columns.zero if columns.zero else weights, [weights.rank - 2])
        product = product - per_row(b, rows.zero) * totals
    added = [axis for axis, x in ((product.rank - 2, left), (product.rank - 1, right)) if x.rank == 1]
    return b.Squeeze(product, axes=added) if added else product


def integer_conv(site: Site, b: Builder, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    """int32, with the node's own window. `w_zero` may hold one value for each output channel."""
    image, kernel, rank = _signed(b, x, x_zero), _signed(b, w, w_zero), x.rank
    data, windows, groups = image.data, sliding(site, w.shape[2:]), site.attr("group", 1)
    pads = [each.begin for each in windows] + [each.end for each in windows]
    if image.zero and any(pads):
        # The padding must hold the zero point, which Pad cannot take at run time. Before opset 11 it takes only floats.
        level = b.cast(image.zero, np.float32)
        padded = b.Pad(b.cast(data, np.float32) - level, pads=[0, 0, *pads[: rank - 2], 0, 0, *pads[rank - 2 :]])
        data, pads = b.cast(padded + level, np.int8), [0] * len(pads)
    window = {"pads": pads, "group": groups, "strides": site.attr("strides"), "dilations": site.attr("dilations")}
    result = b.ConvInteger(data, kernel.data, **window)
    if kernel.zero:
        totals = b.ConvInteger(data, np.ones((groups, *w.shape[1:]), np.int8), **window)
        if 1 < groups < w.dim(0):
            totals = b.Gather(totals, np.arange(w.dim(0)) // (w.dim(0) // groups), axis=1)
        result = result - totals * along(b, kernel.zero, 1, rank)
    if image.zero:
        weights = b.cast(kernel.data, np.int32)
        weights = weights - along(b, kernel.zero, 0, rank) if kernel.zero else weights
        result = result - image.zero * along(b, _sum(b, weights, list(range(1, rank)), keepdims=0), 1, rank)
    return result


def dequantized(b: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    """float32. The scale and the zero point must broadcast against `x`."""
    real = b.cast(x, np.float32)
    return (real if zero is None else real - b.cast(zero, np.float32)) * b.cast(scale, np.float32)


def to_levels(b: Builder, steps: Value, zero: Value | None, dtype: Any) -> Value:
    """Round half to even, add the zero point and saturate. `steps` is float32, already divided by the scale."""
    if np.dtype(dtype).kind not in "iu":
        raise Refusal(f"it quantizes to {np.dtype(dtype)}, which MIGraphX cannot compute; quantize to int8 or uint8")
    if b.opset < 11:  # no Round yet
        return b.QuantizeLinear(steps, b.const(1, np.float32), single(b, zero) if zero else b.const(0, dtype))
    levels = plus(b.Round(steps), b.cast(zero, np.float32) if zero else None)
    return b.cast(b.Clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def dynamically_quantized(b: Builder, x: Value) -> list[Value]:
    """uint8 levels over the tensor's own range, their scale and their zero point."""
    low, high = b.Min(b.ReduceMin(x, keepdims=0), 0), b.Max(b.ReduceMax(x, keepdims=0), 0)
    scale = b.Where(b.Greater(high, low), (high - low) / 255, 1)
    zero = to_levels(b, -low / scale, None, np.uint8)
    return [to_levels(b, x / scale, zero, np.uint8), scale, zero]
