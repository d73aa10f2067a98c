"""Resize. Where it samples depends on the true sizes, so the graph works out each axis's places and gathers."""

from typing import Any

import numpy as np

from rocmfix.passes.bound import size
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.padding import replaced
from rocmfix.passes.bound.size import Number
from rocmfix.passes.bound.tensor import Element, Node, Tensor, objects
from rocmfix.rules import Refusal, Value
from rocmfix.rules.imaging._axes import total
from rocmfix.rules.imaging._sampling import neighbours, rounded

_UNSUPPORTED = ("antialias", "exclude_outside")
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}


def resize(c: Bounder, node: Node) -> Results:
    x, scales, lengths = node[0], node.listed("scales"), node.listed("sizes")
    axes = [each % x.rank for each in node.attr("axes") or range(x.rank)]
    for name in (*_UNSUPPORTED, "keep_aspect_ratio_policy"):
        if node.attr(name, 0) not in (0, "stretch"):
            raise Refusal(f"its size varies, and rocmfix cannot pad a Resize with {name}")
    for axis, entry in zip(axes, scales or lengths or (), strict=True):
        length = x.sizes[axis]
        if not scales:
            wanted = c.length(entry)
            scale = size.compute(lambda a, b: np.float32(a) / np.maximum(b, 1).astype(np.float32), wanted, length)
        elif isinstance(entry, Element):
            raise Refusal("data decides its scales")
        else:
            scale = entry
            wanted = size.compute(lambda n, by: (np.float32(n) * np.float32(by)).astype(np.int64), length, scale)
        if not c.domain.same(wanted, length) or (scales and scale != 1):
            x = c.tensor(_resampled(c, node, x, axis, wanted, scale), replaced(x.sizes, axis, wanted))
    return x


def _resampled(c: Bounder, node: Node, x: Tensor, axis: int, wanted: Number, scale: Number) -> Value:
    b, mode, last = c.b, node.attr("mode"), size.maximum(x.sizes[axis] - 1, 0)
    if not isinstance(scale, size.Size) and _only_repeats(node, scale):
        return b.Gather(x.value, b.const(np.arange(c.domain.most(wanted)) // scale, np.int32), axis=axis)
    place = _places(c, node, x.sizes[axis], wanted, scale)

    def tap(at: Value) -> Value:
        return c.take(x.value, axis, b.cast(at, np.int32), last)

    if mode == "nearest":
        rounding = node.attr("nearest_mode")
        if rounding is None:  # before opset 11
            return tap(b.Where(b.Less(_float(c, scale), 1), b.Ceil(place), b.Floor(place)))
        return tap(rounded(b, place, rounding))
    if x.dtype.kind in "iu":
        raise Refusal("its size varies, and it interpolates integers")
    taps = neighbours(b, place, "cubic" if mode == "cubic" else "linear", node.attr("cubic_coeff_a"))
    return total([tap(at) * b.along(b.cast(weight, x.dtype), axis, x.rank) for at, weight in taps if weight])


def _only_repeats(node: Node, scale: float) -> bool:
    """Whether each element is repeated equally often. Then the places are the same at every size."""
    how = node.attr("coordinate_transformation_mode", "asymmetric"), node.attr("nearest_mode", "floor")
    return scale >= 1 and scale % 1 == 0 and node.attr("mode") == "nearest" and how in _REPEATING


def _places(c: Bounder, node: Node, length: Number, wanted: Number, scale: Number) -> Value:
    """In ONNX Runtime's order of operations, because a place that rounds the other way picks another element."""
    b, how = c.b, node.attr("coordinate_transformation_mode", "asymmetric")
    at, factor = b.const(np.arange(c.domain.most(wanted)), np.float32), _float(c, scale)
    if how == "asymmetric":
        return at / factor
    if how == "align_corners":
        return at * _float(c, length - 1) / _float(c, size.maximum(wanted - 1, 1))
    if how == "tf_half_pixel_for_nn":
        return (at + 0.5) / factor
    centred = (at + 0.5) / factor - 0.5
    if how == "half_pixel":
        return centred
    if how == "pytorch_half_pixel":
        return b.where(size.less(1, wanted), centred, b.const(0, np.float32))
    raise Refusal(f"its size varies, and rocmfix cannot pad a Resize with {how}")


def _float(c: Bounder, number: Any) -> Value:
    return c.written(objects([number], [1]), np.dtype(np.float32))


HANDLERS: dict[str, Handler] = {"Resize": resize, "Upsample": resize}
