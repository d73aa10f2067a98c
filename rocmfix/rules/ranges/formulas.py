"""The range of one operator's result, from those of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from rocmfix.graph.interval import INT32, UNBOUNDED, Interval
from rocmfix.graph.operator_classes import CASTS, MOVES, PLAIN_LAYERS, ROUNDINGS, SCATTERS, UNROUNDED
from rocmfix.rules.builder import Value

if TYPE_CHECKING:
    from rocmfix.rules.site import Site

LARGEST_FLOAT = {2: 65504, 4: 3.4e38, 8: math.inf}
INDICES = {"ArgMax": 0, "ArgMin": 0, "TopK": 1, "MaxPool": 1, "NonZero": 0, "NonMaxSuppression": 0, "Size": 0}
"""The operators that count or locate elements, each with the output that holds the result."""
_BLENDS = frozenset({"GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin"})
"""Their results lie between the values of their first input."""
_LARGEST_EXPONENT = 700
_EXACT = UNROUNDED | ROUNDINGS | SCATTERS | {"Hardmax"}
_ROUNDED_ONCE = frozenset({"Add", "Cast", "CastLike", "Div", "HardSigmoid", "Mul", "Sigmoid", "Sqrt", "Sub", "Tanh"})


def rounding(op: str, dtype: np.dtype[Any]) -> float:
    """The factor by which a float result may lie outside its true range. A GPU computes float64 as float32."""
    if op in _EXACT:
        return 1
    return 1 + 1e-6 if op in _ROUNDED_ONCE and dtype.itemsize >= 4 else 1.01


def operands(site: Site) -> list[str]:
    """The inputs whose values bound the outputs."""
    op, inputs = site.op_type, [name for name in site.node.input if name]
    if op in MOVES | _BLENDS | PLAIN_LAYERS or op in ("ReduceSum", "CumSum", "Pow", "TopK", "Cast", "CastLike"):
        return inputs[:1]
    if op == "Where":
        return inputs[1:]
    if op == "Pad":
        return [name for name in site.node.input[:3:2] if name]
    if op in ("ScatterElements", "ScatterND"):
        return inputs[::2]
    return inputs if op in _FORMULAS or op in ("Clip", "Div", "Mod", "BitShift") else []


def range_of(site: Site, position: int, given: list[Interval]) -> Interval | None:
    op = site.op_type
    if INDICES.get(op) == position:
        return Interval(0, _most_elements(site))
    if op in MOVES or op in ("Where", "TopK") or (op in _BLENDS and all(site.input(0).shape)):
        return Interval.joined(*given)
    if op == "Sub" and _subtracts_its_maximum(site):
        return Interval(given[0].low - given[0].high, 0)
    if op in _FORMULAS_OF_THE_NODE:
        return None if position else _FORMULAS_OF_THE_NODE[op](site, *given)
    return _FORMULAS[op](*given) if op in _FORMULAS else _BOUNDED.get(op)


def _scattered(site: Site, *given: Interval) -> Interval | None:
    return Interval.joined(*given) if site.attr("reduction", "none") in ("none", "max", "min") else None


def _normalized(site: Site) -> Interval:
    count = math.prod(site.input(0).shape[site.attr("axis") :])
    return Interval.within(math.sqrt(count) * _constant_peak(site, 1) + _constant_peak(site, 2))


def _cast(site: Site, x: Interval) -> Interval | None:
    kind = site.output().dtype.kind
    if kind not in "iu":
        return x if kind == "f" else None
    largest = LARGEST_FLOAT[2] if site.input(0).dtype == np.float16 else math.inf  # infinity has no integer
    return Interval(int(max(x.low, -largest)), int(min(x.high, largest)))


def _power(site: Site, x: Interval) -> Interval | None:
    is_rising = site.output().dtype.kind == "f" and site.input(1).scalar > 0
    return Interval.within(x.peak ** site.input(1).scalar) if is_rising else None


def _shifted(site: Site, x: Interval, amount: Interval) -> Interval | None:
    if site.attr("direction") == "RIGHT":
        bits = int(min(amount.low, 64)) if amount.low > 0 else 0
        return Interval(min(int(x.low) >> bits, 0), max(int(x.high) >> bits, 0))
    return _FORMULAS["Mul"](x, Interval(0, 1 << max(int(amount.high), 0))) if amount.high < 64 else None


def _subtracts_its_maximum(site: Site) -> bool:
    maker = site.producer(site.input(1))
    return bool(
        maker and maker.op_type == "ReduceMax" and maker.attr("keepdims") and maker.node.input[0] == site.node.input[0]
    )


def _sizes(value: Value) -> list[int]:
    """An open size is taken to fit int32, as MIGraphX's kernels need it to."""
    shape = value.spec.shape if value.rank and value.spec and value.spec.shape else ()
    return [size if isinstance(size, int) else int(INT32.high) for size in shape]


def _sum(site: Site, x: Interval) -> Interval:
    sizes, stated = _sizes(site.input(0)), site.optional(1)
    axes = site.attr("axes", []) if stated is None else stated.constant
    summed = sizes if axes is None or not np.size(axes) else [sizes[axis] for axis in np.ravel(axes)]
    return _FORMULAS["Mul"](x, Interval(0, math.prod(summed)))


def _most_elements(site: Site) -> int:
    """No index that the node gives is larger."""
    sizes = _sizes(site.input(site.op_type == "NonMaxSuppression"))
    if site.op_type in ("Size", "MaxPool"):
        return math.prod(sizes)
    return max((sizes[site.attr("axis", -1)] if site.op_type[:3] in ("Arg", "Top") else max(sizes, default=0)) - 1, 0)


def _constant_peak(site: Site, position: int) -> float:
    value = site.optional(position)
    return 0 if value is None else Interval.of_array(value.array).peak


def _weighted_sum(site: Site, x: Interval) -> Interval:
    """With constant weights. They are read only where the input has a bound."""
    if math.isinf(x.peak):
        return UNBOUNDED
    weights = np.abs(site.input(1).array, dtype=np.float64)
    if site.op_type == "Conv" or site.attr("transB", 0):
        sums = weights.reshape(len(weights), -1).sum(1)
    else:
        sums = weights.sum(max(weights.ndim - 2, 0))
    products = x.peak * Interval.of_array(sums).peak * abs(site.attr("alpha", 1))
    peak = products + _constant_peak(site, 2) * abs(site.attr("beta", 1))
    return Interval.within(math.ceil(peak) if site.output().dtype.kind in "iu" else peak)


def _corners(formula: Callable[..., float]) -> Callable[..., Interval]:
    """For a formula that only rises or only falls in each operand."""
    return lambda *given: Interval.around(formula(*corner) for corner in product(*given))


def _largest(*given: Interval) -> Interval:
    return Interval(max(each.low for each in given), max(each.high for each in given))


def _smallest(*given: Interval) -> Interval:
    return Interval(min(each.low for each in given), min(each.high for each in given))


def _clipped(site: Site, *given: Interval) -> Interval:
    found, *limits = given
    for position, key, limited in ((1, "min", _largest), (2, "max", _smallest)):
        if site.optional(position):
            found = limited(found, limits.pop(0))
        elif key in site.given:
            found = limited(found, Interval(site.given[key], site.given[key]))
    return found


def _quotient(site: Site, x: Interval, divisor: Interval) -> Interval | None:
    is_integer = site.output().dtype.kind in "iu"
    if divisor.low <= 0 <= divisor.high:
        return Interval(0 if min(x.low, divisor.low) >= 0 else -x.peak, x.peak) if is_integer else None
    return _corners(lambda a, b: (a // b if a * b >= 0 else -(-a // b)) if is_integer else a / b)(x, divisor)


def _remainder(site: Site, x: Interval, divisor: Interval) -> Interval | None:
    if site.output().dtype.kind not in "iu":
        return None
    if site.attr("fmod"):
        return Interval(max(min(x.low, 0), 1 - divisor.peak), min(max(x.high, 0), divisor.peak - 1))
    return Interval(min(divisor.low + 1, 0), max(divisor.high - 1, 0))


def _any_bits(*given: Interval) -> Interval:
    size = 1 << max(int(max(~int(each.low), each.high, 0)).bit_length() for each in given)
    return Interval(0 if all(each.low >= 0 for each in given) else -size, size - 1)


def _common_bits(*given: Interval) -> Interval:
    masks = [each.high for each in given if each.low >= 0]
    return Interval(0, min(masks)) if masks else _any_bits(*given)


_BOUNDED = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax"), Interval(0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Erf", "Softsign", "Sign"), Interval(-1, 1)),
}
_FORMULAS: dict[str, Callable[..., Interval]] = {
    "Add": _corners(lambda a, b: a + b),
    "Sub": _corners(lambda a, b: a - b),
    "Mul": _corners(lambda a, b: a * b),
    "Neg": _corners(lambda a: -a),
    "Abs": lambda x: Interval(max(x.low, -x.high, 0), x.peak),
    "Relu": _corners(lambda a: max(a, 0)),
    "Exp": lambda x: Interval(0, math.exp(x.high) if x.high < _LARGEST_EXPONENT else math.inf),
    "Softplus": lambda x: Interval(0, max(x.high, 0) + math.log(2)),
    "Sqrt": lambda x: Interval(0, math.sqrt(max(x.high, 0))),
    "Log": lambda x: Interval(*(math.log(end) if end > 0 else -math.inf for end in x)),
    "Max": _largest,
    "Min": _smallest,
    "Concat": Interval.joined,
    "Sum": lambda *given: Interval(sum(each.low for each in given), sum(each.high for each in given)),
    "Range": lambda start, limit, _step: Interval.joined(start, limit),
    "Floor": _corners(lambda a: float(np.floor(a))),
    "Ceil": _corners(lambda a: float(np.ceil(a))),
    "Round": _corners(lambda a: float(np.round(a))),
    "BitwiseNot": _corners(lambda a: -1 - a),
    "BitwiseAnd": _common_bits,
    "BitwiseOr": _any_bits,
    "BitwiseXor": _any_bits,
}
_FORMULAS_OF_THE_NODE: dict[str, Callable[..., Interval | None]] = {
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(PLAIN_LAYERS, _weighted_sum),
    **dict.fromkeys(("CumSum", "ReduceSum"), _sum),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scattered),
    "BitShift": _shifted,
    "Clip": _clipped,
    "Div": _quotient,
    "LayerNormalization": _normalized,
    "Mod": _remainder,
    "Pad": lambda site, *given: Interval.around([site.attr("value", 0)]).joined(*given),
    "Pow": _power,
    "Shape": lambda site: Interval(0, max(_sizes(site.input(0)), default=0)),
}
"""These also read attributes, shapes or constants. They are about the first output."""
