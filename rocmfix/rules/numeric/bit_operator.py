from collections.abc import Callable

import numpy as np

from rocmfix.rules import Builder, Rule, Site, Value, repair, unknown
from rocmfix.rules.numeric._bits import as_signed, is_negative, shifted_right, width, wrapped

_LOGIC = ("BitwiseNot", "BitwiseOr", "BitwiseXor")
_NIBBLE_AND = np.bitwise_and.outer(np.arange(16), np.arange(16)).reshape(-1)


def shift(site: Site, b: Builder) -> Value:
    dtype, amount = site.input(0).dtype, site.input(1)
    x, bits = as_signed(b, site.input(0)), width(dtype)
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

    if site.attr("direction") == "LEFT":
        return b.cast(x * per_amount(lambda n: 1 << n), dtype)
    if dtype.kind == "u" and bits < width(x.dtype):
        return b.cast(x / per_amount(lambda n: 1 << n), dtype)
    negative = is_negative(b, x)
    # In two steps, since the largest divisors do not fit the type.
    quotient = (x + negative) / per_amount(lambda n: 1 << n // 2) / per_amount(lambda n: 1 << (n - n // 2))
    if dtype.kind == "u":
        return b.cast(quotient + negative * per_amount(lambda n: (1 << (bits - n)) - 1), dtype)
    return b.cast(quotient - negative, dtype)


def logic(site: Site, b: Builder) -> Value:
    dtype, x = site.input(0).dtype, as_signed(b, site.input(0))
    if site.op_type == "BitwiseNot":
        return b.cast(-1 - x, dtype)
    y = as_signed(b, site.input(1))
    both = b.BitwiseAnd(x, y)
    return b.cast(x - both + (y if site.op_type == "BitwiseOr" else y - both), dtype)


def conjunction(site: Site, b: Builder) -> Value:
    first, second = site.input(0), site.input(1)
    bits = width(first.dtype)
    for data, mask in ((first, second), (second, first)):
        if mask.constant is not None and mask.constant.size == 1 and mask.rank <= data.rank:
            return b.cast(_masked(b, as_signed(b, data), int(mask.constant.item()), bits), first.dtype)
    x, y = as_signed(b, first), as_signed(b, second)
    table = b.const(_NIBBLE_AND, x.dtype)
    pairs = zip(_nibbles(b, x, bits), _nibbles(b, y, bits), strict=True)
    total, *lower = reversed([b.Gather(table, 16 * left + right) for left, right in pairs])
    for nibble in lower:
        total = total * 16 + nibble
    return b.cast(total, first.dtype)


def _masked(b: Builder, x: Value, mask: int, bits: int) -> Value:
    """Each run of ones in the mask keeps the bits from its start on, less those from its end on."""
    negative, total = is_negative(b, x), x * (mask & 1)
    for bit in range(1, bits):
        if edge := (mask >> bit & 1) - (mask >> (bit - 1) & 1):
            total = total + shifted_right(x, negative, bit) * wrapped(edge << bit, x.dtype)
    return total


def _nibbles(b: Builder, x: Value, bits: int) -> list[Value]:
    negative = is_negative(b, x)
    tails = [shifted_right(x, negative, bit) for bit in range(0, bits + 1, 4)]
    return [tails[place] - tails[place + 1] * 16 for place in range(bits // 4)]


RULE = Rule(
    code="bit-operator",
    title="MIGraphX lacks most bit operators",
    what="Parsing stops with `Unknown operator` at BitShift, BitwiseNot, BitwiseOr, BitwiseXor or BitwiseAnd.",
    why="Of ONNX's bit operators, the parser knows only BitwiseAnd.",
    releases="BitwiseAnd exists from ROCm 6.3. The others are missing through 7.2.",
    at_export="Write shifts as multiplication or floor division by a power of two, and keep flags in bool tensors.",
    with_rocmfix="""`fix` computes the same bits by integer arithmetic, for signed and unsigned types and for run-time
        operands. On a GPU, 64-bit integers are still limited to float32's precision.""",
    detect=unknown(
        "BitShift", "BitwiseAnd", *_LOGIC, message="This MIGraphX has no {op}. Integer arithmetic gives the same bits."
    ),
    log_pattern=r"Unknown operator: Bit(Shift|wise\w+)",
    repairs=(
        repair(("BitShift",), shift, "multiply or divide by a power of two"),
        repair(_LOGIC, logic, "compute the bits by subtraction"),
        repair(("BitwiseAnd",), conjunction, "take the bits apart by division"),
    ),
)
