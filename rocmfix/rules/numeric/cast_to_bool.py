import numpy as np

from rocmfix.graph import tensors
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, is_op, repair
from rocmfix.rules.integers._formulas import is_emulated

_CASTS = ("Cast", "CastLike")


def detect(site: Site, symptom: Symptom) -> str | None:
    if not symptom.differs_in("values") or site.output().dtype != bool:
        return None
    if not symptom.group:
        return "MIGraphX casts to bool as it would to int8, so 0.5 becomes false and 2 stays 2."
    # The GPU target casts a wide integer's neighbours itself, so one Cast in the model can be enough.
    if sum(is_op(each, *_CASTS) for each in symptom.group) > 1 or is_emulated(site.input(0).dtype):
        return "MIGraphX loses the cast to bool among the casts around it, so 2 stays 2."
    return None


def rewrite(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if site.output().dtype != bool or x.dtype.kind in "bO":
        raise Refusal
    if not tensors.is_float(x.dtype):
        x = b.cast(x, np.int32) if x.dtype.itemsize < 4 else x
        if b.opset < 9:  # only Equal takes integers yet
            return b.Not(b.Equal(x, 0))
        # Two comparisons, because the GPU target carries a later cast's type back through a single one.
        return b.Or(b.Greater(x, 0), b.Less(x, 0))
    # NaN is neither above zero nor below one.
    return b.Or(b.Greater(b.Abs(x), 0), b.Not(b.Less(x, 1)))


RULE = Rule(
    code="cast-to-bool",
    title="Cast to bool truncates",
    what="""A cast of numbers to bool gives false for fractions, NaN and integer multiples of 256. Other values keep
        their size, which shows when the result is cast back. There is no message.""",
    why="""On `ref`, MIGraphX stores bool as int8 and converts to that type, where ONNX compares with zero. A GPU does
        compare, but its optimizer drops the cast if another cast follows.""",
    releases="Seen on ROCm 7.1.1, on the `ref` target and on a simulated gfx90a.",
    at_export="Write `x != 0` in place of `x.bool()`.",
    with_rocmfix="`fix` compares with zero.",
    detect=detector(_CASTS, detect),
    repairs=(repair(_CASTS, rewrite, "compare with zero"),),
    spans_nodes=True,
)
