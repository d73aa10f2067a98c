import numpy as np

from rocmfix.graph import tensors
from rocmfix.graph.operator_classes import CASTS
from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.evidence import sample_of
from rocmfix.rules.hazard import predictor
from rocmfix.rules.integers._formulas import cut_to


def _is_to_short_integer(site: Site) -> bool:
    target = site.output().dtype
    return tensors.is_float(site.input(0).dtype) and target.kind in "iu" and (target.itemsize < 4 or target == "uint32")


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values") or not _is_to_short_integer(site):
        return None
    target, seen = site.output().dtype, sample_of(site, site.input(0))
    if seen is not None and ((seen <= np.iinfo(target).min - 1) | (seen >= np.iinfo(target).max + 1)).any():
        return f"Some values do not fit {target}. MIGraphX clamps them, and ONNX Runtime wraps them around."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    target = site.output().dtype
    if target == np.uint32:
        whole = b.cast(site.input(0), np.int64)
        # Two casts in a row would do, but MIGraphX's optimizer joins them into the one that clamps.
        return b.cast(whole - whole / 2**32 * 2**32, target)
    return b.cast(cut_to(b, b.cast(site.input(0), np.int32), target), target)


def predict(site: Site) -> str | None:
    if not _is_to_short_integer(site):
        return None
    target = site.output().dtype
    (low, high), limits = site.range_of(site.input(0)), np.iinfo(target)
    if limits.min - 1 < low and high < limits.max + 1:
        return None
    return f"A value may not fit {target}. MIGraphX would clamp it, where ONNX Runtime wraps it around."


RULE = Rule(
    code="cast-out-of-range",
    title="A float does not fit the integer type that it is cast to",
    what="A cast of -1.0 to uint8 gives 0 on MIGraphX and 255 on ONNX Runtime. There is no message.",
    why="ONNX leaves the result open. MIGraphX clamps the value, and ONNX Runtime keeps its lowest bits.",
    releases="Seen on ROCm 7.1.1, on the `ref` target.",
    at_export="Clip the values to the type's range before the cast. Then every runtime gives the same result.",
    with_rocmfix="""`fix` casts to a wider integer first, so that the values wrap around as on ONNX Runtime. It leaves
        the cast alone where the values are known to fit, as after a Clip.""",
    detect=detector(CASTS, detect),
    predict=predictor(CASTS, predict),
    repairs=(precaution(CASTS, rewrite, "wrap around in a wider integer type", where=_is_to_short_integer),),
)
