"""Bit fields by integer arithmetic.

Up to 32 bits the work is done in int32, the one wide integer type that MIGraphX's GPU target does not turn into
float32. Products and casts wrap around, as two's complement does.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rocmfix.rules import Builder, Value


def width(dtype: np.dtype[Any]) -> int:
    return 8 * dtype.itemsize


def as_signed(b: Builder, x: Value) -> Value:
    return b.cast(x, np.int64 if x.dtype.itemsize == 8 else np.int32)


def wrapped(numbers: Any, dtype: np.dtype[Any]) -> Any:
    """Python integers of any size, cut to the type's bits."""
    return np.asarray(np.asarray(numbers, object) % 2**64, np.uint64).astype(dtype)


def is_negative(b: Builder, x: Value) -> Value:
    """1 or 0, in the type of `x`."""
    # After a Cast from bool, the GPU target would change the type of the nodes that compute `x`.
    return b.Where(b.Less(x, 0), 1, x - x)


def shifted_right(x: Value, negative: Value, bits: int) -> Value:
    """An arithmetic shift. Div rounds toward zero, so negative numbers are moved by one before and after."""
    if bits >= width(x.dtype) - 1:
        return 0 - negative
    return (x + negative) / 2**bits - negative if bits else x


@dataclass(frozen=True)
class FloatLayout:
    exponent_bits: int
    fraction_bits: int

    @classmethod
    def of(cls, dtype: Any) -> "FloatLayout":
        return cls(int(np.finfo(dtype).nexp), int(np.finfo(dtype).nmant))

    @property
    def top_exponent(self) -> int:
        return (1 << self.exponent_bits) - 1

    def powers(self, dtype: Any) -> Any:
        """What each value of the exponent field multiplies by. Subnormal numbers share the first normal power."""
        fields = np.maximum(np.arange(self.top_exponent), 1)
        return np.append(np.ldexp(1.0, fields - self.top_exponent // 2), np.inf).astype(dtype)


def float_from_bits(b: Builder, bits: Value, layout: FloatLayout, dtype: Any) -> Value:
    """`bits` is signed and sign-extended. `dtype` may be wider than the layout."""
    negative, unit = is_negative(b, bits), 1 << layout.fraction_bits
    magnitude = bits + negative * wrapped(1 << (layout.exponent_bits + layout.fraction_bits), bits.dtype)
    exponent = magnitude / unit
    fraction = magnitude - exponent * unit
    significand = b.cast(b.Where(b.Greater(exponent, 0), fraction + unit, fraction), dtype) / unit
    value = significand * b.Gather(layout.powers(dtype), exponent) * b.cast(1 - 2 * negative, dtype)
    return b.Where(b.Greater(magnitude, layout.top_exponent * unit), np.nan, value)
