import math

import numpy as np

from rocmfix.graph import tensors
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, is_op, maths, origins, precaution
from rocmfix.rules.evidence import sample_of
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import is_empty

_SEARCHES = ("ArgMax", "ArgMin")
_REDUCTIONS = ("ReduceMax", "ReduceMin")
_OPS = ("TopK", *_SEARCHES, *_REDUCTIONS)


def _seeks_largest(site: Site) -> bool:
    return bool(site.attr("largest", 1)) if site.op_type == "TopK" else site.op_type.endswith("Max")


def _starting_score(site: Site) -> float:
    """The kernel starts from this score, with an index that is not valid."""
    dtype = site.input(0).dtype
    limits = np.finfo(dtype) if tensors.is_float(dtype) else np.iinfo(dtype)
    return float(limits.min if _seeks_largest(site) else limits.max)


def _loses_to_the_start(site: Site, score: float) -> bool:
    """Among equal scores the start wins only where the first index is asked of ArgMax or ArgMin."""
    start = _starting_score(site)
    if score == start:
        return site.op_type in _SEARCHES and not site.attr("select_last_index", 0)
    return score < start if _seeks_largest(site) else score > start


def _message(site: Site, score: float) -> str:
    if site.op_type == "TopK":
        return f"Where a score of {score:g} is among the results, the GPU kernel gives an index past the end."
    if site.op_type in _REDUCTIONS:
        return f"Where every score of a row is {score:g}, MIGraphX gives the nearest finite number."
    return f"Where every score of a row is {score:g}, the GPU kernel gives the index -1."


def detect(site: Site, symptom: Symptom) -> str | None:
    has_fault = symptom.in_gpu_pipeline or site.op_type in _REDUCTIONS
    seen = sample_of(site, site.input(0)) if has_fault and symptom.differs_in("values") else None
    if seen is None or not seen.size:
        return None
    worst = float(np.fmin.reduce(seen, None) if _seeks_largest(site) else np.fmax.reduce(seen, None))
    return _message(site, worst) if _loses_to_the_start(site, worst) else None


def _origin(site: Site, x: Value) -> Value | None:
    if x.dtype.kind != "f":
        return x if x.dtype.kind in "iu" and x.dtype.itemsize < 4 else None
    if site.op_type not in _REDUCTIONS:
        return origins.infinity_from(site, x) or origins.fed_from(site, x)
    # A maximum that is subtracted, as in a softmax, makes NaN of such a row on any runtime.
    is_subtracted = site.node.output[0] not in site.model.outputs and all(
        is_op(each, "Sub") for each in site.consumers()
    )
    return None if is_subtracted else origins.infinity_from(site, x)


def predict(site: Site) -> str | None:
    x = site.input(0)
    origin = None if is_empty(x) else _origin(site, x)
    if origin is None:
        return None
    low, high = site.range_of(x)
    worst = low if _seeks_largest(site) else high
    if not _loses_to_the_start(site, worst):
        return None
    return f"{_message(site, worst)} Such a score can come from '{origin.name}'."


def rank_finite_scores(site: Site, b: Builder) -> list[Value]:
    """Halving keeps the order, and makes room for infinity between the finite scores and the kernel's start."""
    x = site.input(0)
    if x.dtype.kind != "f":
        if site.op_type not in _SEARCHES or x.dtype.itemsize >= 4:
            raise Refusal
        return maths.restated(site, b, [b.cast(x, np.int32)])
    if is_empty(x):
        raise Refusal
    wide = maths.widened(b, x)
    end = float(np.finfo(wide.dtype).max) * (-1 if _seeks_largest(site) else 1)
    limited, is_beyond = (b.Max, b.Less) if _seeks_largest(site) else (b.Min, b.Greater)
    results = maths.restated(site, b, [limited(wide * 0.5, end * 0.75), *site.inputs[1:]])
    if site.op_type not in _SEARCHES and site.wants(0):
        halves = results[0]
        results[0] = b.Where(is_beyond(halves, end * 0.6), math.copysign(math.inf, end), b.cast(halves * 2, x.dtype))
    return results


RULE = Rule(
    code="infinite-scores",
    title="TopK, ArgMax and ArgMin give a false index for masked scores",
    what="""On a GPU, TopK gives an index past the end, such as 65535, for a score of -inf. ArgMax gives -1 for a row
        in which every score is -inf or the lowest number of its type, such as a uint8 row of zeros. ArgMin, and TopK
        with `largest=0`, do the same at the other end. ReduceMax and ReduceMin give a finite number for a row of
        infinities. There is no message.""",
    why="The kernels start from the lowest finite number, with an index that is not valid. No real score beats it.",
    releases="Seen on 7.1.1, on the simulator (gfx90a). On `ref`, only the two reductions are wrong.",
    at_export="Mask scores with a finite number that is well inside the type, such as -10000.",
    with_rocmfix="""`fix` ranks the halved scores, with a finite number in place of infinity, and restores the values
        afterwards. It does so wherever a logarithm, or an infinite or very large constant, reaches the scores. For
        the indices, it also does so where an input with no `--value` range reaches them.""",
    detect=detector(_OPS, detect),
    predict=predictor(_OPS, predict),
    repairs=(precaution(_OPS, rank_finite_scores, "rank scores that stay inside their type"),),
)
