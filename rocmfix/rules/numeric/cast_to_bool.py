import numpy as np

from rocmfix.graph import tensors
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, repair

_CASTS = ("Cast", "CastLike")


def detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.differs_in("values") and site.output().dtype == bool:
        return "MIGraphX casts to bool as it would to int8, so 0.5 becomes false and 2 stays 2."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if site.output().dtype != bool or x.dtype.kind in "bO":
        raise Refusal
    if b.opset >= 11:
        return b.Not(b.Equal(x, 0))
    if not tensors.is_float(x.dtype):
        return b.Not(b.Equal(b.cast(x, np.int64 if x.dtype.itemsize == 8 else np.int32), 0))
    # Equal takes no floats yet. NaN is neither above zero nor below one.
    return b.Or(b.Greater(b.Abs(x), 0), b.Not(b.Less(x, 1)))


RULE = Rule(
    code="cast-to-bool",
    title="Cast to bool truncates",
    what="""A cast of numbers to bool gives false for fractions, NaN and integer multiples of 256. Other values keep
        their size, which shows when the result is cast back. There is no message.""",
    why="MIGraphX stores bool as int8 and converts to that type, where ONNX compares with zero.",
    releases="Seen on ROCm 7.1.1, on the `ref` target.",
    at_export="Write `x != 0` in place of `x.bool()`.",
    with_rocmfix="`fix` compares with zero.",
    detect=detector(_CASTS, detect),
    repairs=(repair(_CASTS, rewrite, "compare with zero"),),
)
