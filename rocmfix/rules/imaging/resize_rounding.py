from rocmfix.rules import Rule, Site, Symptom, detector
from rocmfix.rules.imaging import _resize_axes as axes


def _detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values"):
        return None
    if site.attr("mode") == "nearest":
        return "Some positions fall on the line between two pixels, and MIGraphX rounds them to the other side."
    if any(each.size == each.new_size and each.scale != 1 for each in axes.stretches(site)):
        return "MIGraphX skips an axis whose size stays the same, although its scale is not 1."
    return None


RULE = Rule(
    code="resize-rounding",
    title="Resize picks the neighbouring pixel",
    what="""In nearest mode, some rows or columns come from the pixel next to the expected one. In linear mode, a scale
        may be so close to 1 that the axis keeps its size. MIGraphX then does not interpolate that axis.""",
    why="""MIGraphX rounds the scale to float32, then divides by it in float64. A position may lie exactly on a pixel,
        or exactly between two. The rounding moves it slightly to one side.""",
    releases="Seen on 7.1.1.",
    at_export="Resize by whole factors, or by their inverses.",
    with_rocmfix="`fix` uses Gather to read the same pixels as ONNX Runtime.",
    detect=detector(("Resize",), _detect),
)
