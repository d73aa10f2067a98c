import math
from dataclasses import replace

from rocmfix.rules import Builder, Deployment, Mend, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.imaging._axes import pad
from rocmfix.rules.imaging._windows import Window, is_same_padded, overlap_add, stated, with_bias

_OPS = ("ConvTranspose",)


def _detect(site: Site, symptom: Symptom) -> str | None:
    if "auto padding not supported" in symptom.said or "auto_pad and padding" in symptom.said:
        return f"MIGraphX's ConvTranspose does not support auto_pad={site.attr('auto_pad')}."
    if "inconsistent attribute sizes" in symptom.said:
        return "MIGraphX's defaults for ConvTranspose's pads, strides and dilations fit two spatial axes only."
    if "output_shape" in site.given:
        return "MIGraphX reaches output_shape by padding the end, where ONNX crops both sides."
    if symptom.difference and any(site.attr("output_padding", ())) and any(site.attr("pads", ())):
        return "MIGraphX fills output_padding with zeros, where ONNX keeps values that the pads would have cropped."
    return None


def _has_only_auto_pad(site: Site) -> bool:
    """The new parser still has the other faults, and pads nothing where the kernel is smaller than the stride."""
    weights = site.input(1)
    if site.op_type != "ConvTranspose" or site.attr("auto_pad") == "NOTSET" or weights.rank != 4:
        return False
    if site.given.keys() & {"pads", "output_shape"} or any(site.attr("output_padding", ())):
        return False
    return all(size >= stride for size, stride in zip(weights.shape[2:], site.attr("strides", (1, 1)), strict=True))


def _predict(site: Site, deployment: Deployment) -> str | None:
    if is_op(site, *_OPS) and deployment.release and site.attr("auto_pad") != "NOTSET":
        return f"ConvTranspose in ROCm {deployment.release} does not support auto_pad."
    return None


def _windows(site: Site) -> list[Window]:
    """`begin` and `end` say how much of the full result to crop; a negative `end` extends it."""
    x, windows = site.input(0), stated(site, site.input(1).shape[2:])
    extras, wanted = site.attr("output_padding") or [0] * len(windows), site.attr("output_shape")
    if len(extras) != len(windows) or (wanted and len(wanted) < len(windows)):
        raise Refusal("its output_padding or output_shape does not match the kernel's rank")
    for at, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        if wanted:
            full = (x.dim(at + 2) - 1) * window.stride + window.span + extra
            window = window.padded(full - wanted[at - len(windows)], site.attr("auto_pad"))
        elif is_same_padded(site):
            window = window.padded(max(window.span + extra - window.stride, 0), site.attr("auto_pad"))
        windows[at] = replace(window, end=window.end - extra)
    return windows


def crop_full_result(site: Site, b: Builder) -> Value:
    x, weights, windows = site.input(0), site.input(1), _windows(site)
    is_line = len(windows) == 1
    planar = [Window(1, 1, 1, 0, 0), *windows] if is_line else windows
    if is_line:
        x, weights = b.Unsqueeze(x, axes=[2]), b.Unsqueeze(weights, axes=[2])
    y = b.ConvTranspose(
        x,
        weights,
        group=site.attr("group"),
        strides=[each.stride for each in planar],
        dilations=[each.dilation for each in planar],
        pads=[0] * 2 * (x.rank - 2),
    )
    if is_line:
        y = b.Squeeze(y, axes=[2])
    y = pad(b, y, [-each.begin for each in windows], [-each.end for each in windows])
    return with_bias(b, y, site.optional(2))


def multiply_and_overlap(site: Site, b: Builder) -> Value:
    """The same multiplications as the operator's, unlike a Conv over an input with zeros put between."""
    x, weights, windows, groups = site.input(0), site.input(1), _windows(site), site.attr("group")
    (batch, channels, *counts), (_, made, *kernel) = x.shape, weights.shape
    matrices = b.transpose(b.reshape(weights, [groups, channels // groups, made * math.prod(kernel)]), [0, 2, 1])
    columns = matrices @ b.reshape(x, [batch, groups, channels // groups, math.prod(counts)])
    sizes = [(n - 1) * each.stride + each.span - each.begin - each.end for n, each in zip(counts, windows, strict=True)]
    if min(sizes) < 1:
        raise Refusal("its pads leave nothing of the result")
    y = overlap_add(b, b.reshape(columns, [batch, groups * made, *kernel, *counts]), windows, sizes)
    return with_bias(b, y, site.optional(2))


RULE = Rule(
    code="conv-transpose-attribute",
    title="ConvTranspose pads or crops in a way that MIGraphX lacks",
    what="""The parser stops at `auto_pad`, and at a 1-D node that leaves its attributes out. With `output_padding`
        beside `pads`, the last rows and columns are silently wrong. A small `output_shape` fails or shifts the
        result.""",
    why="The parser crops by `pads` first, and then meets `output_padding` and `output_shape` by appending zeros.",
    releases="`auto_pad` is refused from ROCm 5.7 to 7.2. The rest was seen on 7.1.1.",
    mend=Mend("7.14", "`auto_pad`", _has_only_auto_pad),
    at_export="Give explicit pads and no `output_padding`: stride 2, kernel 4 and pads of 1 double the size.",
    with_rocmfix="""`fix` computes the uncropped result and slices it. If that is wrong too, it uses a MatMul and adds
        the overlapping windows.""",
    detect=detector(_OPS, _detect),
    predict=_predict,
    predicted_severity="error",
    log_pattern=r"PARSE_CONV_TRANSPOSE: auto padding not supported|CONVOLUTION_BACKWARDS: inconsistent attribute sizes",
    repairs=(
        repair(_OPS, crop_full_result, "compute the uncropped result, then slice it"),
        repair(_OPS, multiply_and_overlap, "multiply by the weights, then add the overlapping windows"),
    ),
)
