from rocmfix.graph import tensors
from rocmfix.rules import maths
from rocmfix.rules.builder import Builder, Refusal, Value
from rocmfix.rules.operators import has_wrong_values, is_op, repair
from rocmfix.rules.rule import Rule, Symptom
from rocmfix.rules.site import Site

_OPPOSITES = {"GreaterOrEqual": "Less", "LessOrEqual": "Greater"}


def detect(symptom: Symptom) -> str | None:
    if not is_op(symptom.site, "Equal", *_OPPOSITES) or not has_wrong_values(symptom):
        return None
    op_type = symptom.site.op_type
    if not tensors.is_float(symptom.site.input(0).dtype):
        return None
    if op_type == "Equal":
        return "MIGraphX takes neighbouring floats for equal, and an infinity for unequal to itself."
    return f"MIGraphX computes {op_type} as the negation of {_OPPOSITES[op_type]}, which is true for NaN."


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
    detect=detect,
    repairs=(repair(("Equal", *_OPPOSITES), rewrite, "compare by Less, Greater and IsNaN"),),
)
