import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, is_op, maths, repair
from rocmfix.rules.evidence import sample_of

_SUMMING_IN_INPUT_TYPE = ("LpNormalization", "GroupNormalization", "MeanVarianceNormalization")
_REFUSED = {
    ("LayerNormalization", "must be at least 2"):
        "MIGraphX's LayerNormalization needs a batch axis, and this input has rank 1.",
    ("LayerNormalization", "succeeding sizes must match"):
        "MIGraphX does not broadcast LayerNormalization's scale and bias over the normalised axes.",
    ("GroupNormalization", "invalid input shape"):
        "MIGraphX's GroupNormalization needs a spatial axis.",
    ("MeanVarianceNormalization", "Length of axes"):
        "MIGraphX's MeanVarianceNormalization must reduce every axis but one.",
}  # fmt: skip


def _overflows_float16(site: Site) -> bool:
    x = site.input(0)
    seen = sample_of(site, x) if x.dtype == np.float16 else None
    if seen is None:
        return False
    terms = np.abs(seen) ** site.attr("p", 2)
    sums = terms.sum(site.attr("axis")) if site.op_type == "LpNormalization" else terms.sum()
    return bool(np.max(sums, initial=0) > float(np.finfo(np.float16).max))


def detect(symptom: Symptom) -> str | None:
    site = symptom.site
    for (op, words), message in _REFUSED.items():
        if is_op(site, op) and words in symptom.said:
            return message
    if is_op(site, "GroupNormalization") and "number of channels" in symptom.said and site.opset < 21:
        return "Below opset 21, scale and bias hold one value a group. MIGraphX expects one a channel."
    if is_op(site, "MeanVarianceNormalization") and "epsilon" in site.given and symptom.differs_in("values"):
        return "MIGraphX ignores MeanVarianceNormalization's epsilon."
    if is_op(site, "BatchNormalization") and symptom.differs_in("dtype"):
        return "MIGraphX gives the result the type of the statistics, where ONNX keeps the input's."
    if is_op(site, *_SUMMING_IN_INPUT_TYPE) and symptom.differs_in("values") and _overflows_float16(site):
        return f"MIGraphX keeps {site.op_type}'s squares and sums in float16, which is too narrow for these values."
    return None


def layer(site: Site, b: Builder) -> list[Value | None]:
    x = site.input(0)
    normal, *statistics = maths.standardized(b, x, range(site.attr("axis") % x.rank, x.rank), site.attr("epsilon"))
    return [
        maths.plus(b.cast(normal, x.dtype) * site.input(1), site.optional(2)),
        *(b.cast(each, site.output(at).dtype) if site.wants(at) else None for at, each in enumerate(statistics, 1)),
    ]


def group(site: Site, b: Builder) -> Value:
    x = site.input(0)
    normal = b.cast(maths.standardized_in_groups(b, x, site.attr("num_groups"), site.attr("epsilon")), x.dtype)
    if site.opset < 21:
        return maths.shaped_like(b, _affine(site, b, normal), x)
    return _affine(site, b, maths.shaped_like(b, normal, x))


def instance(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if x.rank < 3:
        raise Refusal("the input has no spatial axis to normalise over")
    return _affine(site, b, b.cast(maths.standardized(b, x, range(2, x.rank), site.attr("epsilon"))[0], x.dtype))


def batch(site: Site, b: Builder) -> Value:
    if site.attr("training_mode", 0) or len(site.node.output) > 1:
        raise Refusal("it is in training mode; export the model in evaluation mode")
    x = maths.widened(b, site.input(0))
    scale, bias, mean, variance = (maths.along(b, b.cast(site.input(at), x.dtype), 1, x.rank) for at in range(1, 5))
    if x.rank == 1:
        raise Refusal("the input has no channel axis")
    return b.cast((x - mean) * (scale / b.Sqrt(variance + site.attr("epsilon"))) + bias, site.input(0).dtype)


def mean_variance(site: Site, b: Builder) -> Value:
    x = maths.widened(b, site.input(0))
    axes = [axis % x.rank for axis in site.attr("axes", [0, 2, 3])] or None
    centred, _, variance = maths.moments(b, x, axes)
    return b.cast(centred / (b.Sqrt(variance) + site.attr("epsilon", 1e-9)), site.input(0).dtype)


def unit_length(site: Site, b: Builder) -> Value:
    x, axes = maths.widened(b, site.input(0)), [site.attr("axis") % site.input(0).rank]
    if site.attr("p") not in (1, 2):
        raise Refusal(f"its p is {site.attr('p')}, and ONNX allows only 1 and 2")
    length = b.ReduceSum(b.Abs(x), axes=axes) if site.attr("p") == 1 else b.Sqrt(b.ReduceSum(x * x, axes=axes))
    return b.cast(x / b.Where(b.Greater(length, 0), length, 1), site.input(0).dtype)


def _affine(site: Site, b: Builder, x: Value) -> Value:
    return x * maths.along(b, site.input(1), 1, x.rank) + maths.along(b, site.input(2), 1, x.rank)


RULE = Rule(
    code="normalization-form",
    title="MIGraphX supports only the common forms of the normalisations",
    what="""Some forms fail to parse or give wrong numbers. LayerNormalization fails at rank 1, or with a scale that is
        broadcast. GroupNormalization fails at rank 2, or at opset 18. MeanVarianceNormalization fails with an epsilon,
        or unless it reduces all axes but one. BatchNormalization fails with mixed types. In float16, LpNormalization,
        GroupNormalization and MeanVarianceNormalization overflow on large values.""",
    why="The parser builds these operators from reductions. It assumes the shapes that image and text models use.",
    releases="The first three operators exist from ROCm 6.0. These limits were seen on 7.1.1.",
    at_export="Keep a batch axis, or write the normalisation out as mean, variance and scale.",
    with_rocmfix="`fix` writes the formula out. It computes the mean and the variance in float32 or a wider type.",
    detect=detect,
    log_pattern=r"PARSE_LAYERNORM: invalid ndims|PARSE_GROUPNORM: |Length of axes attribute needs to be equal",
    repairs=(
        repair(("LayerNormalization",), layer, "write out mean and variance"),
        repair(("GroupNormalization",), group, "write out mean and variance"),
        repair(("InstanceNormalization",), instance, "write out mean and variance"),
        repair(("LpNormalization",), unit_length, "compute the length in float32"),
        repair(("BatchNormalization",), batch, "scale and shift each channel"),
        repair(("MeanVarianceNormalization",), mean_variance, "write out mean and variance"),
    ),
)
