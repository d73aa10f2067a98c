from typing import Any

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, unknown
from rocmfix.rules.maths import widened
from rocmfix.rules.numeric._bits import FloatLayout, as_signed, float_from_bits, width, wrapped


def rewrite(site: Site, b: Builder) -> Value:
    x, target = site.input(0), site.output().dtype
    for dtype in (x.dtype, target):
        if dtype.kind not in "biuf" or "float8" in dtype.name:
            raise Refusal(f"MIGraphX cannot compute with {dtype}; reinterpret the data outside the model")
    if x.dtype == target:
        return x
    if x.dtype.kind == "f":
        return b.cast(_bits_of(b, x), target)
    if target.kind == "f":
        bits = as_signed(b, b.cast(x, f"int{width(x.dtype)}"))
        return float_from_bits(b, bits, FloatLayout.of(target), target)
    return b.cast(x, target)


def _bits_of(b: Builder, x: Value) -> Value:
    layout, bits = FloatLayout.of(x.dtype), width(x.dtype)
    integer: np.dtype[Any] = np.dtype(np.int64 if bits == 64 else np.int32)
    x = widened(b, x)
    size, powers, unit = b.Abs(x), b.const(layout.powers(x.dtype)), 1 << layout.fraction_bits
    # A binary search, since Log is not exact enough to give the exponent.
    exponent = b.const(0, integer)
    for bit in reversed(range(layout.exponent_bits)):
        larger = exponent + (1 << bit)
        exponent = b.Where(b.Less(size, b.Gather(powers, larger)), exponent, larger)
    significand = b.cast(b.Where(b.Less(size, np.inf), size / b.Gather(powers, exponent), 1) * unit, integer)
    magnitude = b.Where(b.Greater(exponent, 0), (exponent - 1) * unit, 0) + significand
    magnitude = b.Where(b.IsNaN(x), layout.top_exponent * unit + unit // 2, magnitude)
    signed = b.Or(b.Less(x, 0), b.Less(1 / x, 0))
    return magnitude + b.cast(signed, integer) * b.const(wrapped(1 << (bits - 1), integer))


RULE = Rule(
    code="bit-cast",
    title="MIGraphX has no BitCast",
    what="Parsing stops with `Unknown operator: BitCast`.",
    why="The operator is new in opset 26, and the parser does not know it.",
    releases="Missing through ROCm 7.2.",
    at_export="Reinterpret the buffer outside the model, where it costs nothing.",
    with_rocmfix="""`fix` casts between integer types, and takes float16, float32 and float64 apart into sign, exponent
        and fraction. Every number, infinity and zero keeps its bits; every NaN becomes the standard quiet NaN.""",
    detect=unknown("BitCast", message="MIGraphX cannot read a tensor's bits as another type."),
    log_pattern=r"Unknown operator: BitCast",
    repairs=(repair(("BitCast",), rewrite, "rebuild the bits by arithmetic"),),
)
