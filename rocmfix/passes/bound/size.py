"""Arithmetic on true sizes. Sums and products have Python's own operators."""

from collections.abc import Sequence

import numpy as np

from rocmfix.graph.interval import Interval
from rocmfix.passes.bound.size_forms import Formula, Number, Size, Variable, compute, divide, ends_of, terms_of

__all__ = [
    "Number", "Size", "Variable", "compute", "divide", "either", "equal", "less", "maximum", "minimum", "negate",
    "product", "quotient", "where",
]  # fmt: skip


def equal(a: Number, b: Number) -> Number:
    return compute(np.equal, *_compared(a, b), op="Equal")


def less(a: Number, b: Number) -> Number:
    return compute(np.less, *_compared(a, b), op="Less")


def _compared(a: Number, b: Number) -> tuple[Number, Number]:
    """Without what the two share, so that `past + new` against `new` depends only on the past."""
    terms, constant = terms_of(difference := a - b)
    if all(times < 0 for _, times in terms):
        return constant, constant - difference
    return difference - constant, -constant


def either(a: Number, b: Number) -> Number:
    return compute(np.logical_or, a, b, op="Or")


def negate(a: Number) -> Number:
    return compute(np.logical_not, a, op="Not")


def where(condition: Number, a: Number, b: Number) -> Number:
    if not isinstance(condition, Size):
        return a if condition else b
    if isinstance(a, Size) and isinstance(b, Size) and a.key == b.key:
        return a
    is_whole = all(np.dtype(each.dtype if isinstance(each, Size) else type(each)).kind == "i" for each in (a, b))
    return compute(np.where, condition, a, b, op="Where" if is_whole else None)


def minimum(a: Number, b: Number) -> Number:
    return _with_ends(where(less(a, b), a, b), Interval(*map(min, ends_of(a), ends_of(b))))


def maximum(a: Number, b: Number) -> Number:
    return _with_ends(where(less(a, b), b, a), Interval(*map(max, ends_of(a), ends_of(b))))


def _with_ends(number: Number, ends: Interval) -> Number:
    """A Where by itself knows only the ends of both its choices."""
    if isinstance(number, Formula):
        number.ends = number.ends.clipped_to(ends)
    return number


def quotient(a: Number, b: Number) -> Number:
    """Rounds toward zero, as ONNX's Div does."""
    is_negative = less(a * b, 0)
    return where(is_negative, 0 - divide(0 - a, b), divide(a, b)) if is_negative else divide(a, b)


def product(numbers: Sequence[Number]) -> Number:
    result: Number = 1
    for each in numbers:
        result = result * each
    return result
