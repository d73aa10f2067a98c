"""Resizes where MIGraphX picks other neighbours than the reference."""

from rocmfix.rules.imaging import _resize_axes as axes
from rocmfix.rules.operators import is_op
from rocmfix.rules.rule import Rule, Symptom


def _detect(symptom: Symptom) -> str | None:
    site = symptom.site
    if not is_op(site, "Resize") or not symptom.difference or symptom.difference.kind != "values":
        return None
    if site.attr("mode") == "nearest":
        return "Some positions fall on the line between two pixels, and MIGraphX rounds them to the other side."
    if any(each.size == each.new_size and each.scale != 1 for each in axes.stretches(site)):
        return "MIGraphX skips an axis whose size stays the same, although its scale is not 1."
    return None


RULE = Rule(
    code="resize-rounding",
    title="Resize picks the neighbouring pixel",
    what="""Some rows or columns of a nearest Resize come from the pixel next to the expected one. In linear mode, an
        axis whose scale is too near 1 to change its size is not interpolated.""",
    why="""MIGraphX divides in double precision by a scale rounded to single, so a position that lies exactly between
        two pixels, or exactly on one, lands slightly to one side.""",
    releases="Seen on 7.1.1.",
    at_export="Resize by whole factors, or by their inverses.",
    with_rocmfix="`fix` gathers the positions that the reference reads.",
    detect=_detect,
)
