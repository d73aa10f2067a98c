import math

import numpy as np

from rocmfix.graph.operator_classes import SUMS
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, maths, precaution
from rocmfix.rules.evidence import leaves_range
from rocmfix.rules.hazard import predictor
from rocmfix.rules.ranges.formulas import LARGEST_FLOAT
from rocmfix.rules.shapes.layout import is_empty, sizes

# ONNX leaves the mean of nothing undefined; ONNX Runtime gives 0.
_OF_NOTHING = {**maths.OF_NOTHING, "ReduceMean": 0.0}
_OF_ONE = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}
_SUMS = (SUMS - {"CumSum"}) | {"ReduceLogSum", "ReduceMean", "ReduceProd"}


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values"):
        return None
    if is_empty(site.input(0)):
        return f"MIGraphX's {site.op_type} of no elements differs from the reference's."
    if site.op_type in _SUMS and site.input(0).dtype == np.float16 and leaves_range(symptom):
        return f"MIGraphX keeps {site.op_type}'s intermediate values in float16, which ends at 65504."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x, axes = site.input(0), maths.reduced_axes(site)
    if not axes:
        return x * x if site.op_type == "ReduceSumSquare" else b.op(_OF_ONE.get(site.op_type, "Identity"), x)
    if is_empty(x):
        return maths.filled(b, site.output().shape, maths.nearest(_OF_NOTHING[site.op_type], x.dtype), x.dtype)
    wide = maths.widened(b, x)
    if wide is x or site.op_type not in _SUMS:
        raise Refusal
    return maths.narrowed(b, b.op(site.op_type, wide, axes=axes, keepdims=site.attr("keepdims")), x.dtype)


def predict(site: Site) -> str | None:
    """The other reductions overflow only where their result does too."""
    x = site.input(0)
    if x.dtype != np.float16 or is_empty(x):
        return None
    peak = site.range_of(x).peak
    term = peak * peak if site.op_type == "ReduceL2" else peak
    if sizes(x) and term * math.prod(x.dim(axis) for axis in maths.reduced_axes(site)) < LARGEST_FLOAT[2]:
        return None
    return f"MIGraphX keeps {site.op_type}'s sum in float16, which ends at 65504."


RULE = Rule(
    code="reduction-edge-case",
    title="A reduction overflows float16, or has nothing to reduce",
    what="ReduceL2 and its kin give infinity in float16 although the result fits. ReduceMean of nothing gives NaN.",
    why="MIGraphX squares and sums in the input's type, and divides by the count even when it is zero.",
    releases="Seen on ROCm 7.1.1.",
    at_export="Keep norms in float32 when converting a model to float16, and avoid empty tensors.",
    with_rocmfix="""`fix` reduces in float32. A reduction over no elements becomes a constant, and one over no axes
        becomes its element-wise part. ReduceL2 and ReduceLogSum in float16 are repaired wherever the input's range lets
        the sum overflow.""",
    detect=detector(_OF_NOTHING, detect),
    predict=predictor(("ReduceL2", "ReduceLogSum"), predict),
    repairs=(precaution(tuple(_OF_NOTHING), rewrite, "reduce in float32, or not at all"),),
)
