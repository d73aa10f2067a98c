import numpy as np

from rocmfix.graph import tensors
from rocmfix.rules import Builder, Deployment, Refusal, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.evidence import reaches
from rocmfix.rules.hazard import predictor
from rocmfix.rules.integers._formulas import remainder, with_sign_of

_LARGE_INTEGERS = "MIGraphX takes the remainder in floating point, which drops the low bits of integers above 2^53."
_LARGE_DIVISOR = "The GPU kernel adds the divisor to every remainder, which overflows for a divisor above 2^30."
_ON_FLOATS = "MIGraphX adds the divisor to every remainder, which loses small ones and fails if it is infinite."


def detect(site: Site, symptom: Symptom) -> str | None:
    if "float args and fmod=0" in symptom.said:
        return "MIGraphX refuses Mod on floats without fmod=1, although opset 28 allows it."
    if not symptom.differs_in("values"):
        return None
    dtype = site.input(0).dtype
    if dtype.kind in "iu" and any(reaches(site, site.input(at), 2**52) for at in (0, 1)):
        return _LARGE_INTEGERS
    if dtype == np.int32 and symptom.in_gpu_pipeline and reaches(site, site.input(1), 2**30):
        return _LARGE_DIVISOR
    if tensors.is_float(dtype) and not site.attr("fmod"):
        return _ON_FLOATS
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x, divisor, truncates = site.input(0), site.input(1), site.attr("fmod")
    dtype = x.dtype
    if tensors.is_float(dtype):
        if truncates:
            raise Refusal("no other operator gives the exact remainder of floats")
        rest = b.Mod(x, divisor, fmod=1)
        zero = b.Where(b.Less(divisor, 0), -0.0, b.const(0, dtype))
        return b.Where(b.Equal(rest, 0), zero, with_sign_of(b, divisor, rest))
    if dtype.itemsize < 4:
        x, divisor = b.cast(x, np.int32), b.cast(divisor, np.int32)
    return b.cast(remainder(b, x, divisor, truncates=truncates or dtype.kind == "u"), dtype)


def predict(site: Site, deployment: Deployment) -> str | None:
    def hazard(site: Site) -> str | None:
        x, divisor = site.input(0), site.input(1)
        if tensors.is_float(x.dtype):
            return None if site.attr("fmod") else _ON_FLOATS
        if x.dtype == np.int32 and not site.attr("fmod") and site.range_of(divisor).peak >= 2**30:
            return _LARGE_DIVISOR
        is_large = x.dtype.itemsize == 8 and max(site.range_of(x).peak, site.range_of(divisor).peak) >= 2**52
        return _LARGE_INTEGERS if is_large and not deployment.gpu_pipeline_seen else None

    return predictor(("Mod",), hazard)(site, deployment)


RULE = Rule(
    code="inexact-modulo",
    title="Mod is wrong for large integers and at the edges of floats",
    what="""Mod gives a wrong remainder, with no message, for 64-bit integers above 2^53, as hashes and timestamps are.
        On floats with `fmod=0` it gives NaN for an infinite divisor, or does not parse.""",
    why="MIGraphX computes `fmod(remainder(x, y) + y, y)` in floating point, whatever the type.",
    releases="Mod exists from ROCm 5.3, with this formula from 5.7 or earlier to 7.2. The errors were seen on 7.1.1.",
    at_export="Reduce hashes and other large integers before they enter the model.",
    with_rocmfix="""`fix` divides, multiplies and subtracts in the integer type, then corrects the sign. On a GPU,
        `gpu-integers-as-floats` applies to 64-bit integers. The repair is made wherever the ranges do not rule the
        fault out.""",
    detect=detector(("Mod",), detect),
    predict=predict,
    log_pattern=r"Mod operator with float args and fmod=0",
    repairs=(precaution(("Mod",), rewrite, "take the truncated remainder and correct its sign"),),
)
