import numpy as np

from rocmfix.graph.operator_classes import CASTS
from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, is_op, maths, origins, precaution
from rocmfix.rules.evidence import leaves_range
from rocmfix.rules.hazard import predictor


def _can_clamp(site: Site) -> bool:
    source, target = site.input(0).dtype, site.output().dtype
    if source == target:
        return source.kind == "f"
    if target == np.float16:
        return source.kind in "iuf" and (source.itemsize > 2 or source == np.uint16)
    return bool(target == np.float32 and source == np.float64)


def detect(site: Site, symptom: Symptom) -> str | None:
    if leaves_range(symptom) and _can_clamp(site):
        dtype = site.output().dtype
        return f"Where ONNX gives infinity, MIGraphX's cast gives the largest finite {dtype}."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x = site.input(0)
    return maths.narrowed(b, x if x.dtype.kind == "f" else b.cast(x, np.float32), site.output().dtype)


def predict(site: Site) -> str | None:
    """Not for a cast that keeps the type. Exporters leave many of those, and freezing removes them."""
    x, dtype = site.input(0), site.output().dtype
    origin = origins.infinity_from(site, x, dtype) if _can_clamp(site) and x.dtype != dtype else None
    if origin is None or site.range_of(x).peak <= float(np.finfo(dtype).max) or _is_restored(site):
        return None
    return f"A value from '{origin.name}' can be infinite as {dtype}, and `ref` casts it to the largest finite one."


def _is_restored(site: Site) -> bool:
    """Whether it is the cast of `maths.narrowed`, which reads a sign in place of each value that overflows."""
    choice = site.producer(site.input(0))
    sign = site.producer(choice.input(1)) if choice and is_op(choice, "Where") else None
    return sign is not None and is_op(sign, "Sign")


RULE = Rule(
    code="cast-clamps-infinity",
    title="A Cast turns infinity into a finite number",
    what="A cast to float16 gives ±65504 for anything larger, infinity too. One to float32 clamps likewise, and so "
    "does one that keeps the type.",
    why="MIGraphX clamps every converted value to the finite range of the new type.",
    releases="The clamp is in the source from ROCm 5.7 or earlier to 7.2. It was seen on 7.1.1, on the `ref` target.",
    at_export="Fill attention masks with a finite value that the narrow type holds, such as -10000.",
    with_rocmfix="""`fix` puts the infinities back after the cast. On `ref` it does so wherever a logarithm, or an
        infinite or very large constant, reaches the cast.""",
    detect=detector(CASTS, detect),
    predict=predictor(CASTS, predict, in_gpu_pipeline=False),
    repairs=(precaution(CASTS, rewrite, "restore infinities after the cast", where=_can_clamp),),
)
