import numpy as np

from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, maths, repair
from rocmfix.rules.maths import along, plus
from rocmfix.rules.quantized._integers import integer_conv, integer_matmul, per_row, single, to_levels

_DOMAINS = ("", "com.microsoft")


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.is_unknown:
        return None
    if "row/column quantization" in symptom.said:
        return "MIGraphX's QLinearMatMul takes only scalar scales and zero points, not even vectors of length 1."
    if site.attr("channels_last"):
        return "MIGraphX reads this QLinearConv as ONNX's own, whose channels come first."
    if site.op_type == "QLinearConv" and site.optional(8) and symptom.difference:
        return "MIGraphX does not scale QLinearConv's bias by the product of the input's and the weights' scales."
    return f"MIGraphX's {site.op_type} does not follow ONNX for these types, scales and zero points."


def matmul(site: Site, b: Builder) -> Value:
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = map(site.input, range(8))
    product = integer_matmul(b, left, right, left_zero, right_zero)
    factor = per_row(b, left_scale) * single(b, right_scale) / per_row(b, scale)
    return to_levels(b, b.cast(product, np.float32) * b.cast(factor, np.float32), per_row(b, zero), zero.dtype)


def conv(site: Site, b: Builder) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = map(site.input, range(8))
    bias, rank, channels_last = site.optional(8), x.rank, site.attr("channels_last")
    if channels_last:
        x = maths.channels_first(b, x)
    sums = plus(integer_conv(site, b, x, w, x_zero, w_zero), along(b, bias, 1, rank) if bias else None)
    steps = b.cast(sums, np.float32) * along(b, x_scale * w_scale / scale, 1, rank)
    result = to_levels(b, steps, zero, zero.dtype)
    return maths.channels_last(b, result) if channels_last else result


RULE = Rule(
    code="qlinear-product",
    title="QLinearMatMul and QLinearConv are right only in simple forms",
    what="""QLinearMatMul does not parse unless every scale is a scalar, and is wrong when it mixes uint8 with int8.
        QLinearConv with a bias gives wrong values, with no message.""",
    why="MIGraphX turns both into float operators between quantizing steps, which cover only some forms.",
    releases="Both exist from ROCm 6.0. The faults were seen on 7.1.1.",
    at_export="Quantize in the QDQ format (`quant_format=QuantFormat.QDQ`), not the operator format.",
    with_rocmfix="`fix` computes the integer sums exactly, then scales, rounds and saturates as ONNX defines.",
    detect=detector(("QLinearMatMul", "QLinearConv"), detect, _DOMAINS),
    log_pattern=r"QLINEAR(MATMUL|CONV): ",
    repairs=(
        repair(("QLinearMatMul",), matmul, "multiply in integers, then requantize"),
        repair(("QLinearConv",), conv, "convolve in integers, then requantize", _DOMAINS),
    ),
)
