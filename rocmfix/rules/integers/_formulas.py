"""Integer formulas that stay right in the GPU pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Value
from rocmfix.rules.numeric._bits import as_signed, is_negative, width, wrapped

BYTES_ADD_SINCE = 14
"""The first opset in which 8-bit integers can be fenced."""


def is_emulated(dtype: np.dtype[Any]) -> bool:
    """The integer types that the GPU target computes in float32."""
    return dtype.kind in "iu" and dtype.itemsize > 1 and dtype != np.int32


def fenced(x: Value) -> Value:
    """The same integers, from a node with two run-time operands. MIGraphX carries no conversion across such a node.

    It costs nothing: the nodes join a neighbour's kernel, where the compiler cancels them.
    """
    return x + x - x


def from_bool(b: Builder, x: Value) -> Value:
    """As int32. After a Cast, MIGraphX would also do the comparison that made `x` in int32."""
    return fenced(b.Where(x, 1, b.const(0, np.int32)))


def cut_to(b: Builder, x: Value, dtype: np.dtype[Any]) -> Value:
    """An int32 as a narrower type would hold it. A Cast does not serve, because MIGraphX may drop it."""
    if dtype.itemsize >= 4:
        return x
    period, lowest = 1 << width(dtype), int(np.iinfo(dtype).min)
    shifted = x - lowest if lowest else x
    rest = remainder(b, shifted, b.const(period, x.dtype), truncates=False)
    return rest + lowest if lowest else rest


def remainder(b: Builder, x: Value, divisor: Value, *, truncates: bool) -> Value:
    """MIGraphX's own Mod goes through floating point, or overflows on a large divisor."""
    safe, known = divisor, divisor.constant
    if x.dtype.kind == "i" and (known is None or (known == -1).any()):
        # The lowest integer over -1 traps; over 1 it leaves the same remainder.
        safe = b.Where(b.Equal(divisor, -1), 1, divisor)
    rest = x - x / safe * safe
    return rest if truncates or x.dtype.kind == "u" else with_sign_of(b, divisor, rest)


def divide_unsigned(b: Builder, x: Value, divisor: Array) -> tuple[Value, Value]:
    """The quotient and the remainder of the uint32 whose bits `x` holds, for divisors from 1 to 2^31."""
    by, most = (b.const(each.astype(np.int32)) for each in (divisor, divisor - 1))
    even = shifted(b, x, b.const(1, np.int32), "RIGHT", np.dtype(np.uint32)) / by * 2
    rest = x - even * by
    once_more = from_bool(b, b.Or(b.Less(rest, 0), b.Greater(rest, most)))
    return even + once_more, rest - once_more * by


def with_sign_of(b: Builder, divisor: Value, rest: Value) -> Value:
    differs = b.Less(rest, 0)
    if divisor.constant is None or not (divisor.constant > 0).all():
        differs = b.Or(b.And(differs, b.Greater(divisor, 0)), b.And(b.Greater(rest, 0), b.Less(divisor, 0)))
    return b.Where(differs, rest + divisor, rest)


def logic(b: Builder, op_type: str, x: Value, *others: Value) -> Value:
    """A Bitwise operator on signed integers, from the only one that MIGraphX has."""
    if op_type == "BitwiseNot":
        return -1 - x
    (y,) = others
    both = b.BitwiseAnd(x, y)
    return both if op_type == "BitwiseAnd" else x - both + (y if op_type == "BitwiseOr" else y - both)


def shifted(b: Builder, x: Value, amount: Value, direction: str, dtype: np.dtype[Any]) -> Value:
    """BitShift in `dtype`, whose bits `x` holds in a signed type. Bits above that type's are not cleared."""
    bits = width(dtype)
    # Any amount outside [0, bits) acts as `bits` does.
    index: Value | None = None
    if amount.constant is None:
        signed = as_signed(b, amount)
        index = b.Where(b.And(b.Greater(signed, -1), b.Less(signed, bits)), signed, bits)

    def per_amount(formula: Callable[[int], int]) -> Value:
        table = wrapped([formula(each) for each in range(bits + 1)], x.dtype)
        if index is not None:
            return b.Gather(table, index)
        amounts = amount.array.astype(np.int64)
        return b.const(table[np.where((amounts >= 0) & (amounts < bits), amounts, bits)])

    if direction == "LEFT":
        return x * per_amount(lambda n: 1 << n)
    if dtype.kind == "u" and bits < width(x.dtype):
        return x / per_amount(lambda n: 1 << n)
    negative = is_negative(b, x)
    # In two steps, since the largest divisors do not fit the type.
    quotient = (x + negative) / per_amount(lambda n: 1 << n // 2) / per_amount(lambda n: 1 << (n - n // 2))
    if dtype.kind == "u":
        return quotient + negative * per_amount(lambda n: (1 << (bits - n)) - 1)
    return quotient - negative
