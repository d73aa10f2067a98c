import numpy as np

from rocmfix.rules import Builder, Replacement, Rule, Site, Value, repair, unknown
from rocmfix.rules.integers import _formulas as formulas
from rocmfix.rules.integers._int32 import in_int32
from rocmfix.rules.integers._stretch import can_move
from rocmfix.rules.numeric._bits import as_signed, is_negative, shifted_right, width, wrapped

_LOGIC = ("BitwiseNot", "BitwiseOr", "BitwiseXor")
_NIBBLE_AND = np.bitwise_and.outer(np.arange(16), np.arange(16)).reshape(-1)


def rewrite(site: Site, b: Builder) -> Replacement:
    if can_move(site, site.facts.ranges):
        return in_int32(site, b, may_round_outputs=True)
    dtype, x = site.input(0).dtype, as_signed(b, site.input(0))
    if site.op_type == "BitShift":
        result = formulas.shifted(b, x, site.input(1), site.attr("direction"), dtype)
    else:
        result = formulas.logic(b, site.op_type, x, *(as_signed(b, each) for each in site.inputs[1:] if each))
    if site.op_type == "BitwiseNot" or site.attr("direction") == "LEFT":
        result = formulas.cut_to(b, result, dtype)
    return b.cast(result, dtype)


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
    releases="BitwiseAnd exists from ROCm 6.3. The others are missing through 7.2, on every target.",
    at_export="Write shifts as multiplication or floor division by a power of two, and keep flags in bool tensors.",
    with_rocmfix="""`fix` computes the same bits by integer arithmetic, for signed and unsigned types and for run-time
        operands. It uses int32, so that a GPU is right too. For 64-bit integers that holds within ±2^31: see
        `gpu-integers-as-floats`.""",
    detect=unknown(
        "BitShift", "BitwiseAnd", *_LOGIC, message="This MIGraphX has no {op}. Integer arithmetic gives the same bits."
    ),
    log_pattern=r"Unknown operator: Bit(Shift|wise\w+)",
    repairs=(
        repair(("BitShift",), rewrite, "multiply or divide by a power of two"),
        repair(_LOGIC, rewrite, "compute the bits by subtraction"),
        repair(("BitwiseAnd",), conjunction, "take the bits apart by division"),
    ),
)
