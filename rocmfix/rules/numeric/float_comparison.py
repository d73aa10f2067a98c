import math

from rocmfix.graph import tensors
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, maths, origins, precaution
from rocmfix.rules.hazard import predictor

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


def _misjudged_equality(site: Site) -> str | None:
    left, right = site.input(0), site.input(1)
    # The neighbours of 0 are too small to occur.
    if left.dtype.kind != "f" or any(each.constant is not None and not each.array.any() for each in (left, right)):
        return None
    fed = origins.fed_from(site, left) or origins.fed_from(site, right)
    if fed or (origins.infinity_from(site, left) and origins.infinity_from(site, right) and _both_infinite(site)):
        return "On `ref`, MIGraphX takes neighbouring floats for equal, and an infinity for unequal to itself."
    return None


def _both_infinite(site: Site) -> bool:
    return all(math.isinf(site.range_of(site.input(at)).peak) for at in (0, 1))


def _true_for_nan(site: Site) -> str | None:
    if site.input(0).dtype.kind != "f":
        return None
    origin = origins.nan_from(site, site.input(0)) or origins.nan_from(site, site.input(1))
    return f"MIGraphX's {site.op_type} is true for NaN, which can come from '{origin.name}'." if origin else None


def predict(site: Site, deployment: Deployment) -> str | None:
    equality = predictor(("Equal",), _misjudged_equality, in_gpu_pipeline=False)
    return equality(site, deployment) or predictor(_OPPOSITES, _true_for_nan)(site, deployment)


RULE = Rule(
    code="float-comparison",
    title="Comparisons are wrong for infinity, NaN and neighbouring floats",
    what="""Equal is false for two equal infinities, as in `mask == -inf`, and true for floats one step apart.
        GreaterOrEqual and LessOrEqual are true for NaN. There is no message.""",
    why="Equal uses a tolerant comparison of finite numbers, and the other two negate the opposite test.",
    releases="Seen on ROCm 7.1.1, on the `ref` target.",
    at_export="Test for infinity with `isinf`, and keep masks as bool tensors.",
    with_rocmfix="""`fix` builds the comparison from Less, Greater and IsNaN. It does so wherever an input with no
        `--value` range, or a constant infinity or NaN, reaches the node. A GPU's Equal is right.""",
    detect=detector(("Equal", *_OPPOSITES), detect),
    predict=predict,
    repairs=(precaution(("Equal", *_OPPOSITES), rewrite, "compare by Less, Greater and IsNaN"),),
)
