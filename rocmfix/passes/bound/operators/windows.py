"""Convolutions and pools. The windows at the true end reach into the padding, which must look like the node's own."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rocmfix.graph.operator_classes import POOLS
from rocmfix.graph.tensors import Spec
from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.size import Number
from rocmfix.passes.bound.tensor import Node, Tensor
from rocmfix.rules import Refusal, Value, maths

# The positions of the weights, and of the input's zero point.
_CONVOLUTIONS = {"Conv": (1, 9), "ConvInteger": (1, 2), "QLinearConv": (3, 2)}


class _Axis(NamedTuple):
    before: Number
    after: Number
    overhang: Number
    """How far `ceil_mode` lets the last window reach past the node's own padding."""
    windows: Number


def convolution(c: Bounder, node: Node) -> Results:
    weights_at, zero_at = _CONVOLUTIONS[node.op_type]
    x, weights, zero = node[0], node[weights_at], node.optional(zero_at)
    node.require_fixed(weights, None, "it holds the weights")
    c.matched(x.sizes[1], weights.sizes[1] * node.attr("group"))
    axes = _axes(c, node, weights.value.shape[2:])
    result = _slide(c, node, x, axes, zero.value if zero else 0)
    return c.tensor(result, [x.sizes[0], weights.sizes[0], *(each.windows for each in axes)])


def pool(c: Bounder, node: Node) -> Results:
    x = node[0]
    if node.wants(1):
        node.require_fixed(x, range(1, x.rank), "its indices would count the padding")
    if not x.ranged(range(2, x.rank)):
        return [c.tensor(each, [*x.sizes[:2], *each.shape[2:]]) if each.name else None for each in c.copy(node)]
    axes = _axes(c, node, node.attr("kernel_shape"))
    result = _slide(c, node, x, axes, maths.nearest(-math.inf, x.dtype) if node.op_type == "MaxPool" else 0)
    counts_pads = node.attr("count_include_pad", 0)
    if node.op_type == "AveragePool" and not all(_has_one_divisor(each, counts_pads) for each in axes):
        # Pooling ones in the same way gives the share of each window that counts.
        ones = c.b.Expand(c.b.const(1, x.dtype), [1, 1, *x.value.shape[2:]])
        result = result / _slide(c, node, Tensor.of(ones, [1, 1, *x.sizes[2:]]), axes, counts_pads, 0)
    return c.tensor(result, [*x.sizes[:2], *(each.windows for each in axes)])


def _has_one_divisor(axis: _Axis, counts_pads: int) -> bool:
    return axis.overhang == 0 and bool(counts_pads or axis.before == axis.after == 0)


def _slide(c: Bounder, node: Node, x: Tensor, axes: Sequence[_Axis], neutral: Any, beyond: Any = None) -> Value:
    """`beyond` is the value past the node's own padding, where that differs."""
    is_plain = all(isinstance(each.before, int) and each.overhang == 0 for each in axes)
    if is_plain and (beyond is None or neutral == beyond):
        value = c.filled(x, [axis for axis, each in enumerate(axes, 2) if each.after != 0], neutral)
        pads = [c.domain.most(amount) for amount in (*(each.before for each in axes), *(each.after for each in axes))]
    else:
        for axis, each in enumerate(axes, 2):
            x = c.surrounded(x, axis, each.before, each.after, neutral)
        for axis, each in enumerate(axes, 2):
            x = c.surrounded(x, axis, 0, each.overhang, neutral if beyond is None else beyond)
        value, pads = x.value, [0] * 2 * len(axes)
    value = c.fit(value, [value.dim(0), x.sizes[1], *value.shape[2:]])
    return c.copy(node, value, pads=pads, auto_pad=None, ceil_mode=None)[0]


def _axes(c: Bounder, node: Node, kernel: Sequence[int]) -> list[_Axis]:
    count, mode, found = len(kernel), node.attr("auto_pad"), []
    pads = node.attr("pads") if mode == "NOTSET" and "pads" in node.given else [0] * 2 * count
    for axis, (length, reach, stride) in enumerate(_spans(node, kernel)):
        before, after, overhang = pads[axis], pads[axis + count], 0
        if mode.startswith("SAME"):
            total = size.maximum(((length + stride - 1) // stride - 1) * stride + reach - length, 0)
            before = c.domain.settled(total // 2 if mode == "SAME_UPPER" else total - total // 2)
            after = total - before
        room = length + before + after - reach
        is_ceil = node.attr("ceil_mode") and not mode.startswith("SAME")
        c.domain.require(size.less(-stride if is_ceil else -1, room), "its input is smaller than its kernel")
        windows = size.maximum(room + (stride - 1 if is_ceil else 0), 0) // stride + 1
        if is_ceil:
            windows = size.where(size.less((windows - 1) * stride, length + before), windows, windows - 1)
            overhang = c.domain.settled(size.maximum((windows - 1) * stride - room, 0))  # type: ignore[assignment]
        found.append(_Axis(before, c.domain.settled(after), overhang, windows))
    return found


def _spans(node: Node, kernel: Sequence[int]) -> list[tuple[Number, int, int]]:
    """For each axis: the input's length, a window's length, and the stride."""
    strides, dilations = (node.attr(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    reaches = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(node[0].sizes[2:], reaches, strides, strict=True))


def transposed_convolution(c: Bounder, node: Node) -> Results:
    """Its output is longer than the input times the stride by the same amount at every size."""
    x, weights, axes = node[0], node[1], range(2, node[0].rank)
    node.require_fixed(weights, None, "it holds the weights")
    if "output_shape" in node.given:
        node.require_fixed(x, axes, "its output_shape does not")
    result = c.copy(node, c.filled(x, axes))[0]
    spans = zip(axes, _spans(node, weights.value.shape[2:]), strict=True)
    lengths = [result.dim(axis) - (x.value.dim(axis) - length) * stride for axis, (length, _, stride) in spans]
    return c.tensor(result, [x.sizes[0], result.dim(1), *lengths])


def blocks(c: Bounder, node: Node) -> Results:
    x, block = node[0], node.attr("blocksize")
    node.require_fixed(x, [1], "it splits the channels")
    if node.op_type == "DepthToSpace":
        return c.tensor(result := c.copy(node)[0], [x.sizes[0], result.dim(1), *(n * block for n in x.sizes[2:])])
    for length in x.sizes[2:]:
        c.matched(length, length // block * block)
    result = c.copy(node, c.fit(x.value, x.sizes))[0]
    return c.tensor(result, [x.sizes[0], result.dim(1), *(n // block for n in x.sizes[2:])])


def short_time_transform(c: Bounder, node: Node) -> Results:
    """It takes only the frames that lie wholly in the signal, so none reads padding."""
    x, window, (step,) = node[0], node.optional(2), node.constants("frame_step") or (1,)
    if window:
        node.require_fixed(window, None, "it is the window")
    elif not node.optional(3):
        raise Refusal
    (length,) = window.value.shape if window else node.constants("frame_length") or ()
    c.domain.require(size.less(length - 1, x.sizes[1]), "its signal is shorter than a frame")
    sizes = [x.sizes[0], (x.sizes[1] - length) // step + 1, length // 2 + 1 if node.attr("onesided") else length, 2]
    spec = Spec(x.dtype, (x.value.dim(0), (x.value.dim(1) - length) // step + 1, *map(c.domain.most, sizes[2:])))
    signal = x.value if x.rank == 3 else c.b.Unsqueeze(x.value, axes=[2])  # PyTorch leaves that axis out
    weights = window.value if window else c.b.const([1] * length, x.dtype)  # onnx 1.23 cannot infer it without
    return c.tensor(c.copy(node, signal, node[1].value, weights, specs=[spec])[0], sizes)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_CONVOLUTIONS, convolution),
    **dict.fromkeys(POOLS, pool),
    "ConvTranspose": transposed_convolution,
    "STFT": short_time_transform,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), blocks),
}
