"""The forms of a true size: a variable, an affine sum, a formula, or a table."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rocmfix.graph.interval import Interval
from rocmfix.graph.tensors import Array
from rocmfix.inputs.ranges import MOST_SIZES
from rocmfix.rules import Refusal

_FEW_CASES = 1 << 16
_numbers = itertools.count()

Grid = dict[bytes, Any]
"""Values by the key of their size. Those of the variables are given, in shapes that broadcast."""


class Size:
    """A number that depends on the sizes of a run. Two with one `key` are equal."""

    key: bytes
    variables: tuple[Variable, ...]
    ends: Interval
    """It is within these at every value of its variables."""
    op: str | None = None
    """The ONNX operator that computes it from `operands`."""
    operands: tuple[Number, ...] = ()

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.asarray(self.at({each.key: each.low for each in self.variables})).dtype

    @property
    def steps(self) -> range:
        """Every whole number that it may be."""
        return range(int(self.ends.low), int(self.ends.high) + 1)

    def at(self, grid: Grid) -> Any:
        if self.key not in grid:
            grid[self.key] = self._evaluated(grid)
        return grid[self.key]

    def _evaluated(self, grid: Grid) -> Any:
        raise NotImplementedError

    def __add__(self, other: Number) -> Number:
        return combined([(self, 1), (other, 1)])

    def __sub__(self, other: Number) -> Number:
        return combined([(self, 1), (other, -1)])

    def __rsub__(self, other: Number) -> Number:
        return combined([(other, 1), (self, -1)])

    def __mul__(self, other: Number) -> Number:
        (own_scale, own), (other_scale, others) = _factored(self), _factored(other)
        return _product(own_scale * other_scale, [*own, *others])

    def __floordiv__(self, other: Number) -> Number:
        return divide(self, other)

    def __rfloordiv__(self, other: Number) -> Number:
        return divide(other, self)

    __radd__, __rmul__ = __add__, __mul__


Number = Size | int
"""Shape arithmetic can also hold floats and booleans, as tables and as constants."""


@dataclass(eq=False)
class Variable(Size):
    """A ranged dimension of the inputs, or a length that data decides."""

    name: str
    low: int
    high: int
    step: int = 1
    number: int = field(default_factory=lambda: next(_numbers))

    def __post_init__(self) -> None:
        self.key, self.variables, self.ends = _key(self.number), (self,), Interval(self.low, self.high)
        require_room([self])

    @property
    def steps(self) -> range:
        return range(self.low, self.high + 1, self.step)


class Affine(Size):
    """A constant, plus whole multiples of sizes that are not affine themselves."""

    def __init__(self, terms: Sequence[tuple[Size, int]], constant: int) -> None:
        self.terms, self.constant = terms, constant
        self.key = _key(constant, sorted((term.key, times) for term, times in terms))
        self.variables = variables_of(term for term, _ in terms)
        self.ends = ends_of_sum(self, lambda term: term.ends)

    def _evaluated(self, grid: Grid) -> Any:
        return sum(term.at(grid) * times for term, times in self.terms) + self.constant


class Formula(Size):
    """An operator on sizes, which needs no table."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[Number], op: str) -> None:
        self._function, self.operands, self.op = function, tuple(operands), op
        keys = [each.key if isinstance(each, Size) else each for each in operands]
        self.key = _key(op, sorted(keys) if op == "Mul" else keys)
        self.variables = variables_of(operands)
        self.ends = self.ends_given([ends_of(each) for each in operands])

    def ends_given(self, operands: Sequence[Interval]) -> Interval:
        """Each operator has its extremes at the ends of its operands. Only Equal has one where the two meet."""
        probes = [list(each) for each in operands]
        if self.op == "Equal":
            probes = [[*own, *other.clipped_to(own)] for own, other in zip(operands, operands[::-1], strict=True)]
        return Interval.around(np.asarray(self._function(*each)).item() for each in itertools.product(*probes))

    def _evaluated(self, grid: Grid) -> Any:
        return self._function(*(value_at(each, grid) for each in self.operands))


class Tabled(Size):
    """Its value at each value of its `axes`. With no `op`, the graph has to look it up."""

    def __init__(self, axes: Sequence[Size], table: Array, op: str | None, operands: Sequence[Number]) -> None:
        self.axes, self.table, self.op, self.operands = tuple(axes), table, op, tuple(operands)
        self.key = _key([each.key for each in axes], table.dtype.name, hashlib.sha256(table.tobytes()).digest())
        self.variables, self.ends = variables_of(axes), Interval.of_array(table)

    def _evaluated(self, grid: Grid) -> Any:
        return self.table[tuple(position(each, each.at(grid)) for each in self.axes)]


def _key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def ends_of(number: Number) -> Interval:
    return number.ends if isinstance(number, Size) else Interval(number, number)


def value_at(number: Number, grid: Grid) -> Any:
    return number.at(grid) if isinstance(number, Size) else number


def position(axis: Size, value: Any) -> Any:
    """Along that axis of a table."""
    return (value - axis.steps.start) // axis.steps.step


def variables_of(numbers: Iterable[Number]) -> tuple[Variable, ...]:
    found = {variable for each in numbers if isinstance(each, Size) for variable in each.variables}
    return tuple(sorted(found, key=lambda each: each.number))


def grid_of(values: Mapping[Any, Array]) -> Grid:
    """Every combination of these sizes' values, with one axis for each size."""
    return dict(zip((each.key for each in values), np.ix_(*values.values()), strict=True))


def values_of(axis: Size) -> Array:
    return np.arange(axis.steps.start, axis.steps.stop, axis.steps.step)


def cases(axes: Sequence[Size]) -> int:
    return math.prod(len(each.steps) for each in axes)


def has_few_cases(variables: Sequence[Variable]) -> bool:
    """Whether a table over them is cheap, or the only way to keep them."""
    return len(variables) < 2 or cases(variables) <= _FEW_CASES


def require_room(axes: Sequence[Size]) -> None:
    if (count := cases(axes)) > MOST_SIZES:
        names = ", ".join(each.name for each in variables_of(axes))
        raise Refusal(f"a size depends on {names}, which give {count:,} cases; narrow a range, or fix one of them")


def terms_of(number: Number) -> tuple[Sequence[tuple[Size, int]], int]:
    """And the constant."""
    if isinstance(number, Affine):
        return number.terms, number.constant
    return ([(number, 1)], 0) if isinstance(number, Size) else ([], number)


def ends_of_sum(number: Number, ends_of_term: Callable[[Size], Interval]) -> Interval:
    terms, constant = terms_of(number)
    scaled = [Interval.around(end * times for end in ends_of_term(term)) for term, times in terms]
    return Interval(constant + sum(each.low for each in scaled), constant + sum(each.high for each in scaled))


def combined(parts: Iterable[tuple[Number, int]]) -> Number:
    """The sum of these multiples."""
    terms: dict[bytes, tuple[Size, int]] = {}
    constant = 0
    for number, scale in parts:
        own_terms, own_constant = terms_of(number)
        constant += int(own_constant * scale)
        for term, times in own_terms:
            before = terms[term.key][1] if term.key in terms else 0
            terms[term.key] = term, before + int(times * scale)
    kept = [(term, times) for term, times in terms.values() if times]
    if not kept:
        return constant
    if len(kept) == 1 and kept[0][1] == 1 and not constant:
        return kept[0][0]
    result = Affine(kept, constant)
    if len(kept) > 1 and any(isinstance(term, Tabled) for term, _ in kept) and has_few_cases(result.variables):
        # Roundings can cancel, as in n - n // 2 - (n + 1) // 2.
        tabled = tabulated(lambda each: each, [result])
        return result if isinstance(tabled, Tabled) else tabled
    return result


def _factored(number: Number) -> tuple[int, list[Size]]:
    """A whole number, and the sizes that it is multiplied by."""
    terms, constant = terms_of(number)
    if not terms:
        return constant, []
    if len(terms) == 1 and not constant:
        term, times = terms[0]
        is_product = isinstance(term, Formula) and term.op == "Mul"
        return times, [each for each in term.operands if isinstance(each, Size)] if is_product else [term]
    scale = math.gcd(constant, *(times for _, times in terms))
    return scale, [Affine([(term, times // scale) for term, times in terms], constant // scale)]


def _product(scale: int, factors: Sequence[Size]) -> Number:
    if not factors:
        return scale
    whole = factors[0] if len(factors) == 1 else Formula(lambda *each: math.prod(each), factors, "Mul")
    return combined([(whole, scale)])


def divide(a: Number, b: Number) -> Number:
    """Rounds down, which is what ONNX's Div does while nothing is negative."""
    (scale, factors), (divisor, cancelled) = _factored(a), _factored(b)
    is_positive = ends_of(b).low >= 1
    for each in list(cancelled):
        if (twin := next((own for own in factors if own.key == each.key), None)) is not None:
            factors.remove(twin)
            cancelled.remove(each)
    if is_positive and not cancelled and scale % divisor == 0:
        return _product(scale // divisor, factors)
    return compute(np.floor_divide, a, b, op="Div" if is_positive and ends_of(a).low >= 0 else None)


def compute(function: Callable[..., Any], *operands: Number, op: str | None = None) -> Number:
    """A constant, if the result is seen to be the same at every size. For `op`, see `Formula.ends_given`."""
    if op and variables_of(operands):
        formula = Formula(function, operands, op)
        if formula.ends.low == formula.ends.high:
            return int(formula.ends.low) if formula.dtype.kind == "i" else bool(formula.ends.low)
        if not has_few_cases(formula.variables):
            return formula
    return tabulated(function, operands, op)


def tabulated(function: Callable[..., Any], operands: Sequence[Number], op: str | None = None) -> Number:
    sizes = [each for each in operands if isinstance(each, Size)]
    axes = _axes(sizes)
    require_room(axes)
    grid = grid_of({each: values_of(each) for each in axes})
    with np.errstate(all="ignore"):
        table = np.asarray(function(*(value_at(each, grid) for each in operands)))
    table = np.broadcast_to(table, [len(each.steps) for each in axes])
    for axis in reversed(range(len(axes))):
        if (table == table.take([0], axis)).all():
            table = table.take(0, axis)
            del axes[axis]
    if not axes:
        constant: int = table.item()
        return constant
    if affine := _as_affine(axes, table):
        return affine
    result = Tabled(axes, table, op, operands)
    return next((each for each in sizes if each.key == result.key), result)


def _axes(operands: Sequence[Size]) -> list[Size]:
    """The variables, or the operands where that takes less room: `past + new` has far fewer values than its terms."""
    variables = variables_of(operands)
    if has_few_cases(variables):
        return list(variables)
    own = {axis.key: axis for each in operands for axis in (each.axes if isinstance(each, Tabled) else [each])}
    return list(own.values()) if cases(list(own.values())) < cases(variables) else list(variables)


def _as_affine(axes: Sequence[Size], table: Array) -> Number | None:
    if table.dtype.kind != "i":
        return None
    parts: list[tuple[Number, int]] = [(int(table.flat[0]), 1)]
    for at, axis in enumerate(axes):
        rises = np.diff(table, axis=at)
        times, rest = divmod(int(rises.flat[0]), axis.steps.step)
        if rest or (rises != rises.flat[0]).any() or axis.dtype.kind != "i":
            return None
        parts += [(axis, times), (axis.steps.start, -times)]
    return combined(parts)
