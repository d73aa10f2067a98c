"""True sizes. Each is a table with its value at every size of the inputs, so questions about it have exact answers."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.inputs.ranges import MOST_SIZES
from rocmfix.rules import Refusal

_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Variable:
    """A ranged dimension of the inputs, or a length that data decides."""

    name: str
    low: int
    high: int
    step: int = 1
    number: int = field(default_factory=lambda: next(_numbers))

    @property
    def count(self) -> int:
        return self.position(self.high) + 1

    def position(self, value: int) -> int:
        """Along its axis of a table."""
        return (value - self.low) // self.step

    @cached_property
    def size(self) -> Size:
        _require_room([self])
        return Size((self,), np.arange(self.low, self.high + 1, self.step))


@dataclass(frozen=True, eq=False)
class Size:
    variables: tuple[Variable, ...]
    table: Array
    """It has one axis for each variable."""
    op: str | None = None
    """The ONNX operator that computes it from `operands`. With none, the graph has to look it up."""
    operands: tuple[Number, ...] = ()

    @cached_property
    def key(self) -> tuple[object, ...]:
        return self.variables, self.table.dtype, self.table.tobytes()

    def over(self, variables: Sequence[Variable]) -> Array:
        """The table, ready to broadcast over more variables."""
        return self.table.reshape([each.count if each in self.variables else 1 for each in variables])

    def __add__(self, other: Number) -> Number:
        return compute(np.add, self, other, op="Add")

    def __sub__(self, other: Number) -> Number:
        return compute(np.subtract, self, other, op="Sub")

    def __rsub__(self, other: Number) -> Number:
        return compute(np.subtract, other, self, op="Sub")

    def __mul__(self, other: Number) -> Number:
        return compute(np.multiply, self, other, op="Mul")

    def __floordiv__(self, other: Number) -> Number:
        return divide(self, other)

    def __rfloordiv__(self, other: Number) -> Number:
        return divide(other, self)

    __radd__, __rmul__ = __add__, __mul__


Number = Size | int
"""Shape arithmetic can also hold floats and booleans, as tables and as constants."""


def compute(function: Callable[..., Any], *operands: Number, op: str | None = None) -> Number:
    """A constant, if the result is the same at every size."""
    sizes = [each for each in operands if isinstance(each, Size)]
    variables = sorted({variable for each in sizes for variable in each.variables}, key=lambda each: each.number)
    _require_room(variables)
    with np.errstate(all="ignore"):
        table = np.asarray(function(*(each.over(variables) if isinstance(each, Size) else each for each in operands)))
    for axis in reversed(range(len(variables))):
        if (table == table.take([0], axis)).all():
            table = table.take(0, axis)
            del variables[axis]
    if not variables:
        constant: int = table.item()
        return constant
    result = Size(tuple(variables), table, op, operands)
    return next((each for each in sizes if each.key == result.key), result)


def divide(a: Number, b: Number) -> Number:
    """Rounds down, which is what ONNX's Div does while nothing is negative."""
    is_plain = all(np.min(each.table if isinstance(each, Size) else each) >= least for each, least in ((a, 0), (b, 1)))
    return compute(np.floor_divide, a, b, op="Div" if is_plain else None)


def equal(a: Number, b: Number) -> Number:
    return True if a is b else compute(np.equal, a, b, op="Equal")


def less(a: Number, b: Number) -> Number:
    return compute(np.less, a, b, op="Less")


def either(a: Number, b: Number) -> Number:
    return compute(np.logical_or, a, b, op="Or")


def negate(a: Number) -> Number:
    return compute(np.logical_not, a, op="Not")


def where(condition: Number, a: Number, b: Number) -> Number:
    return compute(np.where, condition, a, b, op="Where") if isinstance(condition, Size) else a if condition else b


def minimum(a: Number, b: Number) -> Number:
    return where(less(a, b), a, b)


def maximum(a: Number, b: Number) -> Number:
    return where(less(a, b), b, a)


def product(numbers: Sequence[Number]) -> Number:
    result: Number = 1
    for each in numbers:
        result = result * each
    return result


class Domain:
    """The sizes at which the original can run. It narrows as the nodes state what they need."""

    def __init__(self) -> None:
        self._conditions: dict[tuple[Variable, ...], Array] = {}
        self.requirements: list[Size] = []
        """The conditions that narrowed it."""

    def require(self, condition: Number, what: str = "its inputs' shapes do not fit together") -> None:
        holds = self.values(condition)
        if not holds.any():
            raise Refusal(f"{what} at any size in the range")
        if isinstance(condition, Size) and not holds.all():
            self._conditions[condition.variables] = self._conditions.get(condition.variables, True) & condition.table
            self.requirements.append(condition)

    @contextlib.contextmanager
    def assuming(self, condition: Number) -> Iterator[None]:
        """What is required inside is forgotten afterwards."""
        restore = self.checkpoint()
        self.require(condition)
        try:
            yield
        finally:
            restore()

    def checkpoint(self) -> Callable[[], None]:
        """The function forgets what is required from now on."""
        conditions, requirements = dict(self._conditions), list(self.requirements)

        def restore() -> None:
            self._conditions, self.requirements = conditions, requirements

        return restore

    def values(self, number: Number, given: Mapping[Variable, int] | None = None) -> Array:
        """What it can be. Conditions are taken one at a time, so this may hold more than is really possible."""
        if not isinstance(number, Size):
            return np.array([number])
        allowed = np.ones(number.table.shape, bool)
        for variables, table in self._conditions.items():
            if shared := tuple(each for each in variables if each in number.variables):
                known = {each: each.position(value) for each, value in (given or {}).items() if each not in shared}
                at = [slice(known[v], known[v] + 1) if v in known else slice(None) for v in variables]
                others = tuple(axis for axis, each in enumerate(variables) if each not in shared)
                allowed &= Size(shared, np.asarray(table[tuple(at)].any(others))).over(number.variables)
        values: Array = number.table[allowed]
        return values

    def always(self, condition: Number) -> bool:
        return bool(self.values(condition).all())

    def same(self, a: Number, b: Number) -> bool:
        return self.always(equal(a, b))

    def most(self, number: Number) -> int:
        return int(self.values(number).max())

    def settled(self, number: Number) -> Number:
        """A constant, if it has only one value at the sizes that can run."""
        values = self.values(number)
        return values[0].item() if (values == values[0]).all() else number


def _require_room(variables: Sequence[Variable]) -> None:
    if (count := math.prod(each.count for each in variables)) > MOST_SIZES:
        names = ", ".join(each.name for each in variables)
        raise Refusal(f"a size depends on {names}, which give {count:,} cases; narrow a range, or fix one of them")
