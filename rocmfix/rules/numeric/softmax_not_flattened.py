from rocmfix.graph.operator_classes import SOFTMAXES
from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, maths, repair


def _spans_axes(site: Site) -> bool:
    rank = site.input(0).rank
    return site.opset < 13 and rank > 1 and site.attr("axis") % rank < rank - 1


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.differs_in("values") and _spans_axes(site):
        return (
            f"At opset {site.opset}, {site.op_type} works on all axes from {site.attr('axis')} on, taken together. "
            "MIGraphX uses that one axis alone."
        )
    return None


def flatten(site: Site, b: Builder) -> Value:
    return maths.over_trailing_axes(b, site.op_type, site.input(0), site.attr("axis"))


RULE = Rule(
    code="softmax-not-flattened",
    title="Softmax below opset 13 uses the wrong axes",
    what="Softmax or LogSoftmax gives wrong values, with no message, when its axis is not the last.",
    why="Below opset 13, ONNX flattens the input to a matrix at `axis`. MIGraphX applies the newer, one-axis meaning.",
    releases="The parser flattens in none of ROCm 5.7, 6.4 and 7.2. The wrong values were seen on 7.1.1.",
    at_export="Export at opset 13 or later.",
    with_rocmfix="`fix` flattens to a matrix, where both meanings agree, and restores the shape afterwards.",
    detect=detector(SOFTMAXES, detect),
    repairs=(repair(SOFTMAXES, flatten, "flatten to a matrix first", where=_spans_axes),),
)
