"""Whether rounding or a tie, and nothing else, explains outputs that are out of tolerance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocmfix.compare.comparator import Comparator
from rocmfix.packages import leeway

_VARIANTS = 16


def is_right(comparator: Comparator, outputs: Sequence[Any], *, allows_a_few: bool = False) -> bool:
    """Only the elements that really move with other rounding, or with another order of ties, may differ.

    `allows_a_few` is for a chain of parts that are each right, where one choice can lead to others that no variant has.
    """
    comparison = comparator.compare_package(outputs)
    if not comparison.is_different:
        return True
    if not comparator.tolerance.is_automatic:
        return False
    return comparator.is_within_noise_floor(comparison) or _is_within_leeway(comparator, outputs, allows_a_few)


def _is_within_leeway(comparator: Comparator, outputs: Sequence[Any], allows_a_few: bool) -> bool:
    model = comparator.model
    tested, got = {}, dict(zip(model.outputs, outputs, strict=True))
    for name, expected in zip(model.outputs, comparator.expected, strict=True):
        if leeway.is_numeric(expected) and leeway.is_numeric(got[name]) and got[name].dtype == expected.dtype:
            tested[name] = expected, np.arange(expected.size)
        elif not isinstance(expected, np.ndarray) or not np.array_equal(got[name], expected):
            return False
    moved = leeway.movements(comparator.reference, model, comparator.feeds, tested, _VARIANTS)
    return all(_fits(got[name], each, comparator, allows_a_few) for name, each in moved.items())


def _fits(got: np.ndarray[Any, Any], movement: leeway.Movement, comparator: Comparator, allows_a_few: bool) -> bool:
    expected = movement.output
    if got.shape != expected.shape:
        return movement.changes_shape
    if not expected.size:
        return True
    if (np.isnan(got) != np.isnan(expected)).any():
        return False
    bands = movement.bands(comparator.tolerance)
    return (bands if allows_a_few else replace(bands, spare=0)).fault(got) is None
