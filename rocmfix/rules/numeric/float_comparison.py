from rocmfix.graph import tensors
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, maths, repair

_OPPOSITES = {"GreaterOrEqual": "Less", "LessOrEqual": "Greater"}


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values") or not tensors.is_float(site.input(0).dtype):
        return None
    if site.op_type == "Equal":
        return "MIGraphX takes neighbouring floats for equal, and an infinity for unequal to itself."
    return f"MIGraphX computes {site.op_type} as the negation of {_OPPOSITES[site.op_type]}, which is true for NaN."


def rewrite(site: Site, b: Builder) -> Value:
    left, right = site.input(0), site.input(1)
    if not tensors.is_float(left.dtype):
        raise Refusal
    if site.op_type == "Equal":
        return maths.equal(b, left, right)
    return b.Not(b.Or(b.op(_OPPOSITES[site.op_type], left, right), b.Or(b.IsNaN(left), b.IsNaN(right))))


RULE = Rule(
    code="float-comparison",
    title="Comparisons are wrong for infinity, NaN and neighbouring floats",
    what="""Equal is false for two equal infinities, as in `mask == -inf`, and true for floats one step apart.
        GreaterOrEqual and LessOrEqual are true for NaN. There is no message.""",
    why="Equal uses a tolerant comparison of finite numbers, and the other two negate the opposite test.",
    releases="Seen on ROCm 7.1.1, on the `ref` target.",
    at_export="Test for infinity with `isinf`, and keep masks as bool tensors.",
    with_rocmfix="`fix` builds the comparison from Less, Greater and IsNaN.",
    detect=detector(("Equal", *_OPPOSITES), detect),
    repairs=(repair(("Equal", *_OPPOSITES), rewrite, "compare by Less, Greater and IsNaN"),),
)
