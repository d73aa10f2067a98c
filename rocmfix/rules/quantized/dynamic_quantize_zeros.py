from rocmfix.rules import Builder, Deployment, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.evidence import sample_of
from rocmfix.rules.quantized._integers import dynamically_quantized

_DEQUANTIZERS = ("ConvInteger", "DequantizeLinear", "MatMulInteger", "MatMulIntegerToFloat", "Mul")


def detect(site: Site, symptom: Symptom) -> str | None:
    seen = sample_of(site, site.input(0))
    if symptom.differs_in("values") and seen is not None and not seen.any():
        return "MIGraphX divides by the input's range unchecked, which goes wrong when the input is all zeros."
    return None


def predict(site: Site, _deployment: Deployment) -> str | None:
    if not is_op(site, "DynamicQuantizeLinear") or _is_only_dequantized(site):
        return None
    values = site.range_of(site.input(0))
    if values.low <= 0 <= values.high:
        return "If its input is all zeros, MIGraphX gives a scale of 0, and levels that mean nothing."
    return None


def _is_only_dequantized(site: Site) -> bool:
    """Then the scale multiplies whatever the levels give, and the result is 0 with either scale."""
    readers = {reader.op_type for position in range(len(site.node.output)) for reader in site.consumers(position)}
    return site.model.output_set.isdisjoint(site.node.output) and readers.issubset(_DEQUANTIZERS)


def rewrite(site: Site, b: Builder) -> list[Value]:
    return dynamically_quantized(b, site.input(0))


RULE = Rule(
    code="dynamic-quantize-zeros",
    title="DynamicQuantizeLinear divides by zero",
    what="For an input that is all zeros, the scale comes out as 0 where the reference gives 1.",
    why="The scale is the input's range over 255, and MIGraphX has no case for an empty range.",
    releases="The operator exists from ROCm 6.1. The fault was seen on 7.1.1.",
    at_export="Quantize statically, so that the scales are constants.",
    with_rocmfix="`fix` writes the formula out, with a scale of 1 for an empty range.",
    detect=detector(("DynamicQuantizeLinear",), detect),
    predict=predict,
    repairs=(precaution(("DynamicQuantizeLinear",), rewrite, "write the formula out and guard the empty range"),),
)
