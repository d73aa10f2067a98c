import numpy as np

from rocmfix.graph import tensors
from rocmfix.rules import Builder, Refusal, Remedy, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.maths import along, narrowed
from rocmfix.rules.quantized._integers import dequantized, single, to_levels

DOMAINS = ("", "com.microsoft")


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.is_unknown:
        return None
    if symptom.failure and list(site.node.input[2:]) == [""]:
        return "MIGraphX takes the blank name of the omitted zero point for a tensor."
    if site.attr("output_dtype") and symptom.differs_in("dtype"):
        return f"MIGraphX ignores {site.op_type}'s output_dtype."
    if site.attr("block_size"):
        return f"This MIGraphX does not apply {site.op_type}'s scales block by block as ONNX does."
    is_one_level_off = symptom.difference is not None and symptom.difference.max_abs == 1
    if site.op_type == "QuantizeLinear" and site.input(0).dtype == np.float16 and is_one_level_off:
        return "MIGraphX divides by the scale in float16, so some values round to the next level."
    return None


def _parameters(site: Site, b: Builder) -> tuple[Value, Value | None]:
    """The scale and the zero point, laid out to broadcast against the data."""
    x, axis, block, zero = site.input(0), site.attr("axis", 1), site.attr("block_size", 0), site.optional(2)

    def laid_out(parameter: Value) -> Value:
        if block and parameter.rank == x.rank:
            return b.Gather(parameter, np.arange(x.dim(axis)) // block, axis=axis)
        return along(b, single(b, parameter), axis, x.rank)

    return laid_out(site.input(1)), laid_out(zero) if zero else None


def quantize(site: Site, b: Builder) -> Value:
    if b.opset < 11:
        raise Refusal("it needs Round, which opset 10 lacks; export with a newer opset", Remedy.NEWER_OPSET)
    scale, zero = _parameters(site, b)
    precision = tensors.numpy_type(site.attr("precision", 0)) or np.dtype(np.float32)
    steps = b.cast(site.input(0), precision) / b.cast(scale, precision)
    return to_levels(b, b.cast(steps, np.float32), zero, site.output().dtype)


def dequantize(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if x.dtype.kind not in "iu":
        raise Refusal(f"MIGraphX cannot compute with {x.dtype}; quantize to int8 or uint8")
    return narrowed(b, dequantized(b, x, *_parameters(site, b)), site.output().dtype)


RULE = Rule(
    code="quantize-form",
    title="QuantizeLinear or DequantizeLinear in a form that MIGraphX misreads",
    what="""A zero point left blank stops the parser, and DequantizeLinear's `output_dtype` is ignored. A float16
        QuantizeLinear can be one level off.""",
    why="The parser counts inputs without looking at their names, and computes in the scale's type.",
    releases="Seen on ROCm 7.1.1, which handles scales by block correctly.",
    at_export="Give every zero point explicitly, and store the scale in the type that the result should have.",
    with_rocmfix="`fix` writes the arithmetic out, for scales by tensor, axis or block.",
    detect=detector(("QuantizeLinear", "DequantizeLinear"), detect, DOMAINS),
    repairs=(
        repair(("QuantizeLinear",), quantize, "divide, round and saturate", DOMAINS),
        repair(("DequantizeLinear",), dequantize, "subtract the zero point and scale", DOMAINS),
    ),
)
