from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.evidence import sample_of
from rocmfix.rules.quantized._integers import dynamically_quantized


def detect(site: Site, symptom: Symptom) -> str | None:
    seen = sample_of(site, site.input(0))
    if symptom.differs_in("values") and seen is not None and not seen.any():
        return "MIGraphX divides by the input's range unchecked, which goes wrong when the input is all zeros."
    return None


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
    repairs=(repair(("DynamicQuantizeLinear",), rewrite, "write the formula out and guard the empty range"),),
)
