"""The values that a tensor can hold on any input, from the graph alone."""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rocmfix.graph import tensors
from rocmfix.rules import Refusal, Site, Value

MOVES = frozenset({
    "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
})  # fmt: skip
"""Their outputs hold only values of their first input."""
_ROUNDING = 1.01
_LARGEST_FLOAT = {2: 65504, 4: 3.4e38, 8: math.inf}
INDICES = {"ArgMax": 0, "ArgMin": 0, "TopK": 1, "MaxPool": 1, "NonZero": 0, "NonMaxSuppression": 0, "Size": 0}
"""The operators that count or locate elements, each with the output that holds the result."""


class Range(NamedTuple):
    """Both ends are included. NaN is left out: ONNX does not say which integer it becomes."""

    low: float
    high: float

    @classmethod
    def of_type(cls, dtype: np.dtype[Any]) -> "Range":
        if dtype.kind in "iu":
            return cls(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return cls(0, 1) if dtype.kind == "b" else cls(-math.inf, math.inf)

    @classmethod
    def around(cls, numbers: Iterable[float]) -> "Range":
        listed = list(numbers)
        return cls(-math.inf, math.inf) if any(each != each for each in listed) else cls(min(listed), max(listed))

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def fits_int32(self) -> bool:
        return self.is_within(INT32)

    def is_within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high


INT32 = Range.of_type(np.dtype(np.int32))


class Ranges:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._found: dict[str, Range] = {}

    def __getitem__(self, name: str) -> Range:
        pending = [name]
        while pending:  # a chain can be longer than Python's stack
            value = self._site.value(pending[-1])
            maker = None if value.constant is not None else self._site.producer(value)
            reads = _operands(maker) if maker else []
            if missing := [each for each in reads if each not in self._found]:
                pending += missing
            else:
                self._found[pending.pop()] = self._clamped(value, maker)
        return self._found[name]

    def wraps(self, maker: Site) -> bool:
        """Whether the node's true result may lie outside its type."""
        self[maker.node.output[0]]
        return not self._true_range(maker, 0).is_within(Range.of_type(maker.output().dtype))

    def _clamped(self, value: Value, maker: Site | None) -> Range:
        if value.spec is None or value.dtype.kind not in "biuf":
            return Range(-math.inf, math.inf)
        if (array := value.constant) is not None:
            return Range.around([np.min(array).item(), np.max(array).item()] if array.size else [0])
        whole = Range.of_type(value.dtype)
        found = self._true_range(maker, list(maker.node.output).index(value.name)) if maker else whole
        if tensors.is_float(value.dtype):
            found = Range.around(end * factor for end in found for factor in (_ROUNDING, 1 / _ROUNDING))
            largest = _LARGEST_FLOAT.get(value.dtype.itemsize, 0)
            return Range(
                found.low if found.low > -largest else -math.inf, found.high if found.high < largest else math.inf
            )
        return found if found.is_within(whole) else whole

    def _true_range(self, maker: Site, position: int) -> Range:
        given = [self._found[each] for each in _operands(maker)]
        try:
            found = None if maker.domain else _range_of(maker, position, given)
        except (Refusal, OverflowError):  # a type, a size or an end is not known
            found = None
        return found or Range(-math.inf, math.inf)


def _operands(site: Site) -> list[str]:
    """The inputs whose values bound the outputs."""
    op, inputs = site.op_type, [name for name in site.node.input if name]
    if op in MOVES or op in ("ReduceMax", "ReduceMin", "ReduceSum", "CumSum", "TopK", "Cast", "CastLike"):
        return inputs[:1]
    if op == "Where":
        return inputs[1:]
    return inputs if op in _FORMULAS or op in ("Clip", "Div", "Mod", "BitShift") else []


def _range_of(site: Site, position: int, given: list[Range]) -> Range | None:
    op = site.op_type
    if op == "Shape":
        return Range(0, max(_sizes(site.input(0)), default=0))
    if INDICES.get(op) == position:
        return Range(0, _most_elements(site))
    if op in MOVES or op in ("Where", "TopK") or (op in ("ReduceMax", "ReduceMin") and all(site.input(0).shape)):
        return _union(*given)
    if op in _BOUNDED:
        return _BOUNDED[op]
    dtype = site.output().dtype
    if op in ("Cast", "CastLike"):
        if dtype.kind not in "iu":
            return given[0] if dtype.kind == "f" else None
        largest = _LARGEST_FLOAT[2] if site.input(0).dtype == np.float16 else math.inf  # infinity has no integer
        return Range(int(max(given[0].low, -largest)), int(min(given[0].high, largest)))
    if op in ("ReduceSum", "CumSum") and dtype.kind in "iu":
        shape = site.input(0).shape
        count = max(shape) if op == "CumSum" else math.prod(shape) // max(math.prod(site.output().shape), 1)
        return _FORMULAS["Mul"](given[0], Range(0, count))
    if op == "Clip":
        return _clipped(site, given)
    if op == "Div":
        return _quotient(*given, is_integer=dtype.kind in "iu")
    if op == "Mod" and dtype.kind in "iu":
        return _remainder(*given, truncates=site.attr("fmod"))
    if op == "BitShift" and site.attr("direction") == "RIGHT":
        bits = int(min(given[1].low, 64)) if given[1].low > 0 else 0
        return Range(min(int(given[0].low) >> bits, 0), max(int(given[0].high) >> bits, 0))
    if op == "BitShift" and given[1].high < 64:
        return _FORMULAS["Mul"](given[0], Range(0, 1 << max(int(given[1].high), 0)))
    return _FORMULAS[op](*given) if op in _FORMULAS else None


def _sizes(value: Value) -> list[int]:
    """An open size is taken to fit int32, as MIGraphX's kernels need it to."""
    shape = value.spec.shape if value.rank and value.spec and value.spec.shape else ()
    return [size if isinstance(size, int) else int(INT32.high) for size in shape]


def _most_elements(site: Site) -> int:
    """No index that the node gives is larger."""
    sizes = _sizes(site.input(site.op_type == "NonMaxSuppression"))
    if site.op_type in ("Size", "MaxPool"):
        return math.prod(sizes)
    return max((sizes[site.attr("axis", -1)] if site.op_type[:3] in ("Arg", "Top") else max(sizes, default=0)) - 1, 0)


def _union(*given: Range) -> Range:
    return Range.around(end for each in given for end in each)


def _corners(formula: Callable[..., float]) -> Callable[..., Range]:
    """For a formula that only rises or only falls in each operand."""
    return lambda *given: Range.around(formula(*corner) for corner in product(*given))


def _largest(*given: Range) -> Range:
    return Range(max(each.low for each in given), max(each.high for each in given))


def _smallest(*given: Range) -> Range:
    return Range(min(each.low for each in given), min(each.high for each in given))


def _clipped(site: Site, given: list[Range]) -> Range:
    found, *limits = given
    for position, key, limited in ((1, "min", _largest), (2, "max", _smallest)):
        if site.optional(position):
            found = limited(found, limits.pop(0))
        elif key in site.given:
            found = limited(found, Range(site.given[key], site.given[key]))
    return found


def _quotient(x: Range, divisor: Range, *, is_integer: bool) -> Range | None:
    if divisor.low <= 0 <= divisor.high:
        return Range(0 if min(x.low, divisor.low) >= 0 else -x.peak, x.peak) if is_integer else None
    return _corners(lambda a, b: (a // b if a * b >= 0 else -(-a // b)) if is_integer else a / b)(x, divisor)


def _remainder(x: Range, divisor: Range, *, truncates: bool) -> Range:
    if truncates:
        return Range(max(min(x.low, 0), 1 - divisor.peak), min(max(x.high, 0), divisor.peak - 1))
    return Range(min(divisor.low + 1, 0), max(divisor.high - 1, 0))


def _any_bits(*given: Range) -> Range:
    size = 1 << max(int(max(~int(each.low), each.high, 0)).bit_length() for each in given)
    return Range(0 if all(each.low >= 0 for each in given) else -size, size - 1)


def _common_bits(*given: Range) -> Range:
    masks = [each.high for each in given if each.low >= 0]
    return Range(0, min(masks)) if masks else _any_bits(*given)


_BOUNDED = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax"), Range(0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Erf", "Softsign", "Sign"), Range(-1, 1)),
}
_FORMULAS: dict[str, Callable[..., Range]] = {
    "Add": _corners(lambda a, b: a + b),
    "Sub": _corners(lambda a, b: a - b),
    "Mul": _corners(lambda a, b: a * b),
    "Neg": _corners(lambda a: -a),
    "Abs": lambda x: Range(max(x.low, -x.high, 0), x.peak),
    "Relu": _corners(lambda a: max(a, 0)),
    "Max": _largest,
    "Min": _smallest,
    "Concat": _union,
    "Range": lambda start, limit, _step: _union(start, limit),
    **dict.fromkeys(("Floor", "Ceil", "Round"), lambda x: Range(x.low - 1, x.high + 1)),
    "BitwiseNot": _corners(lambda a: -1 - a),
    "BitwiseAnd": _common_bits,
    "BitwiseOr": _any_bits,
    "BitwiseXor": _any_bits,
}
