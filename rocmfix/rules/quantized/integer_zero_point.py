import numpy as np

from rocmfix.rules import Builder, Deployment, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.quantized._integers import integer_conv, integer_matmul

_OPS = ("MatMulInteger", "ConvInteger")


def _has_offset(site: Site) -> bool:
    return any(site.inputs[2:]) or np.dtype(np.uint8) in (site.input(0).dtype, site.input(1).dtype)


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.is_unknown and _has_offset(site):
        return f"MIGraphX's {site.op_type} is reliable only for int8 operands without zero points."
    return None


def predict(site: Site, _deployment: Deployment) -> str | None:
    """Only MatMulInteger's overflow depends on the values. Any sample shows the other faults, on any target."""
    if is_op(site, "MatMulInteger") and any(_may_overflow(site, position) for position in (0, 1)):
        return "MIGraphX subtracts its zero point in 8 bits, which overflows for values that are far from it."
    return None


def _may_overflow(site: Site, position: int) -> bool:
    zero = site.optional(position + 2)
    if zero is None or (zero.constant is not None and not zero.constant.any()):
        return False
    levels, zeros = site.range_of(site.input(position)), site.range_of(zero)
    return levels.low - zeros.high < -128 or levels.high - zeros.low > 127


def rewrite(site: Site, b: Builder) -> Value:
    operands = (site.input(0), site.input(1), site.optional(2), site.optional(3))
    return integer_matmul(b, *operands) if site.op_type == "MatMulInteger" else integer_conv(site, b, *operands)


RULE = Rule(
    code="integer-zero-point",
    title="Integer products mishandle uint8 and zero points",
    what="""MatMulInteger and ConvInteger give wrong sums when an input is uint8 or has a zero point. Usually there is
        no message. ONNX Runtime's dynamic quantization produces exactly these forms.""",
    why="""If a uint8 input has no zero point, MIGraphX uses 128, but ONNX says 0. MatMulInteger also subtracts zero
        points in 8 bits, so the difference can overflow.""",
    releases="Seen on ROCm 7.1.1. The shift by 128 is in the parser of 6.4 too.",
    at_export="Quantize statically in the QDQ format, to symmetric int8; or export in float and use float16.",
    with_rocmfix="""`fix` multiplies in int8, then corrects for the zero points in int32. This is exact at any size. It
        also works with one zero point for each row, column or channel. The weights stay at 8 bits.""",
    detect=detector(_OPS, detect),
    predict=predict,
    repairs=(
        precaution(_OPS, rewrite, "multiply in int8 and correct for the zero points in int32", where=_has_offset),
    ),
)
