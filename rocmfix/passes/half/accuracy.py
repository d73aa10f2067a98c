"""The inputs that a half-precision model is tried on, and how far its outputs may be from the float32 ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rocmfix.compare.tolerance import Tolerance, largest_gap, output_form_difference, relative_error
from rocmfix.graph import tensors
from rocmfix.graph.buffers import crop
from rocmfix.graph.interval import UNBOUNDED
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import seeded
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.passes.bound.interface import place_of
from rocmfix.passes.half.operators import MASK_SIZE
from rocmfix.passes.half.survey import finite_peak
from rocmfix.runners.migraphx.outcome import Outcome
from rocmfix.runners.reference.reference import CannotRun, Reference
from rocmfix.verify.sample import Sample, Samples, without_repeats

HEADROOM = 4
"""Inputs may be this many times as large as the sample's."""
_L2, _RELATIVE, _OF_TYPICAL, _FLIPPED = 0.01, 0.01, 0.04, 0.01
_SLACK_ON_OTHERS = 2


@dataclass(frozen=True)
class HalfTolerance(Tolerance):
    """Rounding in the layers before an output scales with all its values, and not with each one."""

    typical: float = 0.0
    """A size that the output is known to have on another input."""

    def for_tensor(self, expected: Array, dtype: np.dtype[Any]) -> tuple[float, float]:
        rtol = _RELATIVE if self.rtol is None else self.rtol
        atol = _OF_TYPICAL * max(self.typical, _typical(expected)) if self.atol is None else self.atol
        return rtol, atol


class Deviation(NamedTuple):
    """How far the outputs of one run are from the float32 ones."""

    excess: float
    """As a multiple of what is allowed."""
    sample: Sample
    what: str = "the outputs cannot be computed"
    """About the worst output."""
    relative: float = math.inf
    """The largest of any float output, as is `largest`."""
    largest: float = math.inf
    flipped: float = 0.0
    """The largest share of an integer or boolean output that differs."""

    @property
    def summary(self) -> str:
        return f"{self.what} {self.sample.words}"


def samples_for(model: Model, samples: Samples) -> list[Sample]:
    """The sample, a bounded model's other sizes, and then other values by their worth, marked as extreme."""
    first, stated, others = samples.first, model.value_ranges, samples.suite or ()
    floats = _varied_floats(first, others)
    ranged = {name: stated[name] for name in floats if math.isfinite(stated.get(name, UNBOUNDED).peak)}
    unranged = [name for name in floats if name not in ranged]

    def is_promised(sample: Sample) -> bool:
        return all(finite_peak(sample.feeds[name]) <= HEADROOM * finite_peak(first[name]) for name in unranged)

    def at_ends(end: int) -> Feeds:
        return first | {name: np.full_like(first[name], each[end]) for name, each in ranged.items()}

    with np.errstate(over="ignore"):
        larger = {name: np.asarray(first[name] * HEADROOM, first[name].dtype) for name in unranged}
    found = [
        Sample(f"when the inputs are {HEADROOM} times as large as in the sample", first | larger),
        Sample("when the inputs are at the top of their range", at_ends(1)),
        Sample("when the inputs are at the bottom of their range", at_ends(0)),
        *filter(is_promised, others),
    ]
    extremes = (replace(each, is_extreme=True) for each in without_repeats(first, found))
    return [Sample.first(first), *samples.true_sizes, *extremes]


def _varied_floats(first: Feeds, others: Sequence[Sample]) -> list[str]:
    """The suite leaves alone an input that may decide a size or the end of a Loop."""
    extremes = [each.feeds for each in others if each.is_extreme]
    floats = [name for name, array in first.items() if tensors.is_float(array.dtype)]
    return [name for name in floats if not all(np.array_equal(each[name], first[name]) for each in extremes)]


class Accuracy:
    """What a float32 model gives on each sample. It drops the made-up ones that leave the model's domain."""

    def __init__(self, reference: Reference, model: Model, samples: Sequence[Sample], tolerance: Tolerance) -> None:
        self._reference, self._names, self._first = reference, model.outputs, samples[0]
        self.tolerance = HalfTolerance(tolerance.rtol, tolerance.atol)
        self._expected = self._outputs(model, samples)
        first = self._expected.get(samples[0], [])
        self._typical = [_typical(each) if each.dtype.kind == "f" else 0.0 for each in self._unpadded(first)]
        self.samples = [
            sample
            for sample, outputs in self._expected.items()
            if first and not (sample.is_extreme and any(map(_is_newly_infinite, outputs, first)))
        ]
        """Empty if the model does not run on the first."""

    def on_reference(self, model: Model, samples: Sequence[Sample] | None = None) -> list[Deviation]:
        samples = self.samples if samples is None else samples
        results = self._outputs(model, samples)
        return [self.deviation(each, results.get(each)) for each in samples]

    def on_target(self, sample: Sample, outcome: Outcome) -> Deviation:
        expected = self._expected[sample]
        if outcome.failure or outcome.outputs is None or len(outcome.outputs) != len(expected):
            return Deviation(math.inf, sample)
        arrays = []
        for name, got, wanted in zip(self._names, outcome.outputs, expected, strict=True):
            array = got.array() if wanted.size else wanted
            if array is None or output_form_difference(name, got, tensors.spec_of(wanted)):
                return Deviation(math.inf, sample, f"'{name}' has another shape or type")
            arrays.append(array.reshape(wanted.shape))
        return self.deviation(sample, arrays)

    def _outputs(self, model: Model, samples: Sequence[Sample]) -> dict[Sample, list[Array]]:
        results = zip(samples, self._reference.run_each(seeded(model), [each.feeds for each in samples]), strict=True)
        return {sample: list(_flattened(each)) for sample, each in results if not isinstance(each, CannotRun)}

    def _unpadded(self, outputs: Sequence[Array]) -> list[Array]:
        """A bounded model's padding would make the values seem smaller than they are."""
        if len(outputs) != len(self._names):
            return list(outputs)
        named = dict(zip(self._names, outputs, strict=True))
        for name, length in named.items():
            place = place_of(name)
            if place and place[0] in named and length.shape == (1,):
                named[place[0]] = crop(named[place[0]], place[1], int(length[0]))
        return [named[name] for name in self._names]

    def deviation(self, sample: Sample, outputs: Sequence[Any] | None) -> Deviation:
        expected, found = self._expected[sample], [Deviation(0.0, sample, "the outputs are the same", 0.0, 0.0)]
        arrays = list(_flattened(outputs or ()))
        if outputs is None or len(arrays) != len(expected):
            return Deviation(math.inf, sample)
        for at, (got, wanted) in enumerate(zip(self._unpadded(arrays), self._unpadded(expected), strict=True)):
            found.append(self._of_output(sample, at, got, wanted))
        return worst(found)._replace(
            relative=max(each.relative for each in found),
            largest=max(each.largest for each in found),
            flipped=max(each.flipped for each in found),
        )

    def _of_output(self, sample: Sample, at: int, got: Array, expected: Array) -> Deviation:
        name = self._names[min(at, len(self._names) - 1)]
        if tensors.spec_of(got) != tensors.spec_of(expected):
            return Deviation(math.inf, sample, f"'{name}' has another shape or type")
        if not tensors.is_float(expected.dtype) or not expected.size:
            flipped = float(np.count_nonzero(got != expected) / max(expected.size, 1))
            what = f"{flipped:.1%} of the values of '{name}' differ"
            return Deviation(flipped / _FLIPPED, sample, what, 0.0, 0.0, flipped)
        excess = self._excess(got, expected, self._typical[at] if at < len(self._typical) else 0.0)
        if sample is not self._first:
            excess /= _SLACK_ON_OTHERS
        relative, largest = relative_error(got, expected), largest_gap(got, expected)
        what = f"'{name}' is off by up to {largest:.3g} (a relative L2 error of {relative:.2g})"
        if largest == math.inf:
            what = f"'{name}' has NaNs or infinities"
        return Deviation(excess, sample, what, relative, largest)

    def _excess(self, got: Array, expected: Array, typical: float) -> float:
        ours, theirs = got.astype(np.float64), expected.astype(np.float64)
        with np.errstate(all="ignore"):
            gaps = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.abs(ours - theirs))
            if not np.isfinite(gaps).all():
                return math.inf
            allowed = replace(self.tolerance, typical=typical).allowed(theirs, expected.dtype)
            excess = float(np.where(gaps, gaps / allowed, 0).max())
        size = max(typical, _typical(theirs))
        if self.tolerance.is_automatic and size:
            return max(excess, _typical(gaps[np.abs(theirs) < MASK_SIZE]) / size / _L2)
        return excess


def worst(found: Iterable[Deviation]) -> Deviation:
    return max(found, key=lambda each: each.excess)


def _typical(array: Array) -> float:
    """The root mean square. Attention masks say nothing of scale."""
    values = array.astype(np.float64)
    ordinary = values[np.abs(values) < MASK_SIZE]
    return float(np.sqrt(np.mean(ordinary**2))) if ordinary.size else 0.0


def _is_newly_infinite(array: Array, on_sample: Array) -> bool:
    if array.dtype.kind != "f":
        return False
    return bool(np.isnan(array).any() or (np.isinf(array).any() and not np.isinf(on_sample).any()))


def _flattened(values: Iterable[Any]) -> Iterator[Array]:
    """An output may be a sequence, an optional or a map."""
    for value in values:
        if isinstance(value, list):
            yield from _flattened(value)
        elif value is not None:
            yield np.asarray(list(value.values()) if isinstance(value, dict) else value)
