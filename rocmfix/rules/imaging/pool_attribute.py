from collections.abc import Sequence

import numpy as np

from rocmfix.graph.operator_classes import POOLS
from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Deployment, Rule, Site, Symptom, Value, detector, is_op, maths, repair
from rocmfix.rules.imaging._axes import along, as_float, pad, take, weighted_take
from rocmfix.rules.imaging._pooling import PooledAxis, pooled_axes
from rocmfix.rules.imaging._windows import BOTH_PADDINGS


def _detect(site: Site, symptom: Symptom) -> str | None:
    if "auto_pad and padding" in symptom.said:
        return BOTH_PADDINGS
    if site.attr("ceil_mode"):
        if any(each.drops_a_window for each in pooled_axes(site)):
            return "In ceil mode MIGraphX keeps a last window that starts in the padding, which ONNX drops."
        if "not enough padding" in symptom.said:
            return "MIGraphX refuses a window that is larger than the padded input, which ceil mode allows."
    # Several threads throw at once, and the process may die before any has printed its words.
    pads, failure = site.attr("pads", []), symptom.failure
    dies_uneven = failure and failure.stage == "run" and pads[: len(pads) // 2] != pads[len(pads) // 2 :]
    if "POOLING: invalid attributes" in symptom.said or dies_uneven:
        return "MIGraphX evens out uneven pads by adding windows, and one of those lies wholly outside the input."
    return None


def _predict(site: Site, deployment: Deployment) -> str | None:
    if is_op(site, *POOLS) and deployment.is_before("6.1") and max(site.attr("dilations") or [1]) > 1:
        return f"Pooling in ROCm {deployment.release} ignores dilations."
    return None


def pad_then_pool(site: Site, b: Builder) -> Value:
    """Once every window lies inside the tensor, no attribute about borders is left to misread."""
    x, axes = site.input(0), pooled_axes(site)
    neutral = maths.nearest(-np.inf, x.dtype) if site.op_type == "MaxPool" else 0
    dilations = [each.window.dilation for each in axes]
    y = b.op(
        site.op_type,
        _padded(b, x, axes, neutral),
        kernel_shape=[each.window.kernel for each in axes],
        strides=[each.window.stride for each in axes],
        dilations=dilations if max(dilations) > 1 else None,
        p=site.given.get("p"),
    )
    if site.op_type == "AveragePool":
        for each in axes:
            correction = each.window.kernel / _divisors(site, each)
            if (correction != 1).any():
                y = y * along(correction, each.axis, x.rank)
    return y


def reduce_gathered(site: Site, b: Builder) -> Value:
    x, axes = site.input(0), pooled_axes(site)
    if site.op_type == "MaxPool":
        for each in axes:
            x = b.ReduceMax(take(b, x, each.axis, each.positions_inside()), axes=[each.axis + 1], keepdims=0)
        return x
    is_norm = site.op_type == "LpPool"
    y = as_float(b, x)
    y = _padded(b, b.Pow(b.Abs(y), b.const(site.attr("p"), y.dtype)) if is_norm else y, axes)
    for each in axes:
        y = weighted_take(b, y, each.axis, each.window.positions(each.count) + each.window.begin)
        if not is_norm:
            y = y / along(_divisors(site, each), each.axis, x.rank)
    return b.cast(b.Pow(y, b.const(1 / site.attr("p"), y.dtype)) if is_norm else y, x.dtype)


def _divisors(site: Site, axis: PooledAxis) -> Array:
    """ONNX's own tests count the whole of an overhanging window, but only where the pooling is dilated."""
    if site.attr("count_include_pad") and max(site.attr("dilations") or [1]) > 1:
        return np.full(axis.count, axis.window.kernel)
    return axis.divisors(site.attr("count_include_pad"))


def _padded(b: Builder, x: Value, axes: Sequence[PooledAxis], value: float = 0) -> Value:
    return pad(b, x, [each.window.begin for each in axes], [max(each.overhang, 0) for each in axes], value)


RULE = Rule(
    code="pool-attribute",
    title="Pooling is wrong at the border",
    what="""With `ceil_mode`, the result can have one row or column too many, or the parser refuses a window that is
        larger than the input. An AveragePool or LpPool with uneven pads can fail when it runs.""",
    why="""MIGraphX rounds the number of windows up without dropping one that starts in the padding. It meets uneven
        pads by padding more on both sides and slicing the result, which adds such windows too.""",
    releases="Seen on 7.1.1. Before ROCm 6.1, `dilations` is ignored as well.",
    at_export="Pad explicitly before the pooling, and use `ceil_mode=False`.",
    with_rocmfix="""`fix` pads so that all windows fit, pools in floor mode, and corrects the border averages. If that
        is wrong too, it gathers the windows and reduces them.""",
    detect=detector(POOLS, _detect),
    predict=_predict,
    predicted_severity="error",
    log_pattern=r"POOLING: invalid attributes",
    repairs=(
        repair(POOLS, pad_then_pool, "pad so that all windows fit, then pool in floor mode"),
        repair(POOLS, reduce_gathered, "gather the windows and reduce them along each axis"),
    ),
)
