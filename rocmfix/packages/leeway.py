"""How far each output of a right program may be from the reference's, on one input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocmfix.compare.tolerance import Tolerance
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, is_float
from rocmfix.packages.runner.self_test import Bands
from rocmfix.packages.shaking import shaken
from rocmfix.runners.reference.reference import CannotRun, Reference

_MARGIN = 4
_JUMP = 0.05
"""An element that moves by this share of its tensor's range was chosen by a comparison, and not just rounded."""
_MOVED_PER_SPARE = 20


@dataclass
class Movement:
    """The least and the greatest value that some elements of one output take, in the shaken variants of a model."""

    output: Array
    places: Array
    least: Array
    most: Array
    changes_shape: bool = False

    @classmethod
    def none_yet(cls, output: Array, places: Array) -> "Movement":
        values = _comparable(output.reshape(-1)[places])
        return cls(output, places, values, values)

    def add(self, output: Array) -> None:
        if output.shape != self.output.shape:
            self.changes_shape = True
            return
        values = _comparable(output.reshape(-1)[self.places])
        self.least, self.most = np.minimum(self.least, values), np.maximum(self.most, values)

    def bands(self, tolerance: Tolerance) -> Bands:
        """Elements that can be NaN are left out."""
        expected = _comparable(self.output.reshape(-1)[self.places])
        if expected.dtype.kind != "f":
            slack, is_moved = np.zeros_like(expected), self.least != self.most
            is_chosen = is_moved
        else:
            with np.errstate(all="ignore"):
                slack, is_moved, is_chosen = self._slack(expected, tolerance)
        # What was chosen among near equals may be any of them, but nothing outside the tensor's range.
        lowest, highest = _ends(self.output, self.least, self.most)
        low = np.where(is_chosen, np.minimum(lowest, self.least), expected) - slack
        high = np.where(is_chosen, np.maximum(highest, self.most), expected) + slack
        kept = low <= high
        spare = -(-int(np.count_nonzero(is_moved)) // _MOVED_PER_SPARE)
        return Bands(self.places[kept], low[kept], high[kept], spare)

    def _slack(self, expected: Array, tolerance: Tolerance) -> tuple[Array, Array, Array]:
        """Each element's slack, whether the shaking has set it, and whether the element has jumped."""
        dtype, is_finite = self.output.dtype, np.isfinite(self.most - self.least)
        spread = np.where(is_finite, np.maximum(self.most - expected, expected - self.least), 0)
        plain = tolerance.allowed(expected, dtype) if is_float(dtype) else np.zeros_like(expected)
        # A few variants miss some elements' worst case, so the typical movement counts for all.
        size = np.where(is_finite, np.abs(expected), 0)
        typical = np.maximum(_median(spread[size > 0]), _median((spread / size)[size > 0]) * size)
        lowest, highest = _ends(self.output)
        has_jumped = spread > np.maximum(_JUMP * (highest - lowest), plain + _MARGIN * typical)
        shaken_slack = _MARGIN * np.maximum(np.where(has_jumped, 0, spread), typical)
        has_jumped |= ~is_finite & (self.least < self.most)
        return plain + shaken_slack, has_jumped | (shaken_slack > plain), has_jumped


def movements(
    reference: Reference, model: Model, feeds: Feeds, tested: Mapping[str, tuple[Array, Array]], variants: int
) -> dict[str, Movement]:
    """`tested` has the reference's value of each output that is asked for, and the flat places in it."""
    found = {name: Movement.none_yet(*each) for name, each in tested.items()}
    trace = reference.trace(model, feeds, keep_large=False)
    for seed in range(variants):
        (outputs,) = reference.run_each(shaken(trace, seed), [feeds])
        if isinstance(outputs, CannotRun):
            continue
        for name, output in zip(model.outputs, outputs, strict=True):
            if name in found:
                found[name].add(output)
    return found


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc"


def _comparable(values: Array) -> Array:
    """Wide integers are indices or ids, and stay exact. Narrow ones are mostly quantized values."""
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    return values if values.dtype.kind in "iu" and values.itemsize > 2 else values.astype(np.float64)


def _ends(*arrays: Array) -> Sequence[Any]:
    """The least and the greatest finite value."""
    finite = [_comparable(each[np.isfinite(each)]) for each in arrays]
    filled = [each for each in finite if each.size]
    return (min(each.min() for each in filled), max(each.max() for each in filled)) if filled else (0, 0)


def _median(values: Array) -> float:
    return float(np.median(values)) if values.size else 0.0
