"""The sizes at which the original can run, and what a size can be there."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rocmfix.graph.interval import Interval
from rocmfix.graph.tensors import Array
from rocmfix.inputs.ranges import MOST_SIZES
from rocmfix.passes.bound import size_forms as forms
from rocmfix.passes.bound.size import Number, Size, Variable, equal
from rocmfix.passes.bound.size_limits import Limit, estimate, limits_of, within
from rocmfix.rules import Refusal

_LEAST, _MOST = 0, 1
_Choices = Mapping[Variable, Array]


@dataclass(frozen=True)
class _Required:
    conditions: tuple[Size, ...] = ()
    limits: tuple[Limit, ...] = ()
    tables: Mapping[tuple[Variable, ...], Array] = field(default_factory=dict)
    """Where the conditions on just these variables hold. Those that have too many cases are left out."""
    answers: dict[tuple[bytes, int], Any] = field(default_factory=dict)


class Domain:
    """It narrows as the nodes state what they need.

    An answer may allow more than is really possible, and never less. Conditions on other variables are taken one at
    a time, and a size with too many cases for a table is only estimated.
    """

    def __init__(self) -> None:
        self._required = _Required()

    @property
    def requirements(self) -> tuple[Size, ...]:
        """The conditions that narrowed it."""
        return self._required.conditions

    def require(self, condition: Number, what: str = "its inputs' shapes do not fit together") -> None:
        if self.always(condition):
            return
        if not isinstance(condition, Size) or not self.most(condition):
            raise Refusal(f"{what} at any size in the range")
        before, limits, variables = self._required, limits_of(condition), condition.variables
        tables = dict(before.tables)
        if forms.has_few_cases(variables) or (not limits and forms.cases(variables) <= MOST_SIZES):
            holds = condition.at(forms.grid_of({each: forms.values_of(each) for each in variables}))
            tables[variables] = tables.get(variables, True) & holds
        self._required = _Required((*before.conditions, condition), (*before.limits, *limits), tables)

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
        required = self._required

        def restore() -> None:
            self._required = required

        return restore

    def always(self, condition: Number) -> bool:
        return bool(self._extreme(condition, _LEAST))

    def same(self, a: Number, b: Number) -> bool:
        return self.always(equal(a, b))

    def least(self, number: Number) -> int:
        return int(self._extreme(number, _LEAST))

    def most(self, number: Number) -> int:
        return int(self._extreme(number, _MOST))

    def settled(self, number: Number) -> Number:
        """A constant, if it has only one value at the sizes that can run."""
        least: int = self._extreme(number, _LEAST)
        return least if least == self._extreme(number, _MOST) else number

    def values(self, variable: Variable, given: Mapping[Variable, int] | None = None) -> Array:
        """What it can be, if other variables have the `given` values."""
        fixed = {each: np.array([value]) for each, value in (given or {}).items()}
        return self._results(variable, {**fixed, variable: self._limited(variable)})

    def _extreme(self, number: Number, end: int) -> Any:
        if not isinstance(number, Size):
            return number
        answers = self._required.answers
        if (number.key, end) not in answers:
            answers[number.key, end] = self._found(number, end)
        return answers[number.key, end]

    def _found(self, number: Size, end: int) -> Any:
        """An estimate is exact if some sizes reach it. Those at the ends of the ranges usually do."""
        if not forms.has_few_cases(number.variables):
            bound = estimate(number, self._required.limits, self._ends_of_leaf)[end]
            if forms.cases(number.variables) > MOST_SIZES:
                return bound
            if bound in self._results(number, {each: _near_the_ends(self.values(each)) for each in number.variables}):
                return bound
        results = self._results(number, {each: self._limited(each) for each in number.variables})
        if not results.size:
            raise Refusal("its inputs' shapes do not fit together at any size in the range")
        return Interval.of_array(results)[end]

    def _ends_of_leaf(self, leaf: Size) -> Interval:
        if not forms.has_few_cases(leaf.variables):
            return leaf.ends
        return Interval(self._extreme(leaf, _LEAST), self._extreme(leaf, _MOST))

    def _limited(self, variable: Variable) -> Array:
        low, high = within(variable, self._required.limits, lambda term: term.ends)
        values = forms.values_of(variable)
        return values[np.searchsorted(values, low) : np.searchsorted(values, high, side="right")]

    def _results(self, number: Size, choices: _Choices) -> Array:
        """At each combination of the choices that the conditions allow."""
        grid = forms.grid_of(choices)
        allowed = np.ones([each.size for each in choices.values()], bool)
        for condition in self._required.conditions:
            if choices.keys() >= set(condition.variables):
                allowed &= condition.at(copy(grid))
        for variables, table in self._required.tables.items():
            others = tuple(axis for axis, each in enumerate(variables) if each not in choices)
            if 0 < len(others) < len(variables):
                at = (forms.position(each, grid[each.key]) for each in variables if each in choices)
                allowed &= np.asarray(table.any(others))[tuple(at)]
        results: Array = np.broadcast_to(number.at(grid), allowed.shape)[allowed]
        return results


def _near_the_ends(values: Array) -> Array:
    return np.union1d(values[:3], values[-3:])
