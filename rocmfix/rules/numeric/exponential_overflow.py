import math

import numpy as np

from rocmfix.rules import Builder, Deployment, Rule, Site, Symptom, Value, detector, is_op, maths, origins, precaution
from rocmfix.rules.evidence import reaches
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import sizes

_REASONS = {
    "ReduceLogSumExp": "MIGraphX takes exp(x) without first subtracting the maximum, so the sum overflows or vanishes.",
    "LogSoftmax": "MIGraphX takes the logarithm of the softmax, which is zero for a value far below the maximum.",
    "Softplus": "MIGraphX computes log(exp(x) + 1) as written, so large values overflow.",
    "Selu": "MIGraphX mixes exp(x) into the positive branch too, where it drowns large values or overflows.",
}
_SMALLEST_HARMFUL = 2
"""Below this size, exp costs no digits even in float16."""
_SELU_ERROR = 1e-4
_LARGE = 30


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.differs_in("values") and reaches(site, site.input(0), _SMALLEST_HARMFUL):
        return _REASONS[site.op_type]
    return None


def log_sum_exp(site: Site, b: Builder) -> Value:
    source, axes = site.input(0), maths.reduced_axes(site)
    if not axes:
        return source
    x = b.cast(source, np.float64) if source.dtype.kind in "iu" else maths.widened(b, source)
    peak = b.ReduceMax(x, axes=axes)
    # Subtracting an infinite maximum would give NaN.
    peak = b.Max(b.Min(peak, np.finfo(x.dtype).max), np.finfo(x.dtype).min)
    result = b.Log(b.ReduceSum(b.Exp(x - peak), axes=axes)) + peak
    return maths.narrowed(b, result if site.attr("keepdims") else b.Squeeze(result, axes=axes), source.dtype)


def log_softmax(site: Site, b: Builder) -> Value:
    x = site.input(0)
    axis = site.attr("axis") % x.rank
    axes = [axis] if site.opset >= 13 else range(axis, x.rank)
    return maths.narrowed(b, maths.log_softmax(b, maths.widened(b, x), axes), x.dtype)


def softplus(site: Site, b: Builder) -> Value:
    x = site.input(0)
    tail = b.Exp(-b.Abs(x))
    return b.Relu(x) + (maths.log1p(b, tail) if b.opset >= 9 else b.Log(1 + tail))


def selu(site: Site, b: Builder) -> Value:
    return b.Elu(site.input(0), alpha=site.attr("alpha")) * float(site.attr("gamma"))


def _is_safe(site: Site) -> bool:
    x = site.input(0)
    limits = np.finfo(np.float16 if x.dtype == np.float16 else np.float32)
    largest, smallest = math.log(float(limits.max)), math.log(float(limits.tiny))
    low, high = site.range_of(x)
    if site.op_type == "Softplus":
        return high < largest
    if site.op_type == "Selu":
        return high < math.log(_SELU_ERROR / float(limits.eps))
    if site.op_type == "LogSoftmax":
        return low - high - math.log(_terms(x)) > smallest
    return smallest < low and high + math.log(_terms(x)) < largest


def _terms(x: Value) -> int:
    """No sum has more."""
    return max(math.prod(sizes(x) or [2**31]), 1)


def _is_part_of_mish(site: Site) -> bool:
    """Tanh of infinity is 1, so the overflow does no harm."""
    is_returned = site.node.output[0] in site.model.outputs
    return site.op_type == "Softplus" and not is_returned and all(is_op(each, "Tanh") for each in site.consumers())


def _overflow(site: Site) -> str | None:
    x = site.input(0)
    if site.op_type == "LogSoftmax" and not (origins.offset_from(site, x, _LARGE) or origins.infinity_from(site, x)):
        return None  # the usual end of a classifier, whose scores lie close together
    return None if _is_part_of_mish(site) or _is_safe(site) else _REASONS[site.op_type]


def predict(site: Site, deployment: Deployment) -> str | None:
    """A GPU has a sound kernel for LogSoftmax."""
    return predictor(_REASONS, _overflow, in_gpu_pipeline=site.op_type != "LogSoftmax")(site, deployment)


RULE = Rule(
    code="exponential-overflow",
    title="A formula with exp overflows on large values",
    what="""ReduceLogSumExp, LogSoftmax, Softplus or Selu gives infinity, NaN or lost digits, with no message, once its
        input is large. exp overflows at 89 in float32 and at 12 in float16; Selu loses digits well before that.""",
    why="MIGraphX evaluates the textbook formula, whose intermediate values leave the type's range.",
    releases="The formulas are the same from ROCm 5.7 to 7.2. The wrong values were seen on 7.1.1.",
    at_export="Subtract the maximum before exp, write Softplus as `relu(x) + log1p(exp(-abs(x)))`, and Selu by Elu.",
    with_rocmfix="""`fix` writes the same function in a form that cannot overflow. It does so wherever the input's range
        does not rule the fault out. Softplus before Tanh, as in Mish, needs no repair. LogSoftmax is right on a
        GPU. On `ref` it is repaired where an input or a large constant reaches it.""",
    detect=detector(_REASONS, detect),
    predict=predict,
    repairs=(
        precaution(("ReduceLogSumExp",), log_sum_exp, "subtract the maximum first"),
        precaution(("LogSoftmax",), log_softmax, "subtract the log of the sum"),
        precaution(("Softplus",), softplus, "take exp of negative values only"),
        precaution(("Selu",), selu, "scale an Elu"),
    ),
)
