"""The original's outputs on the suite, and the one way to hold other results against them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.compare.tolerance import Tolerance
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import seeded
from rocmfix.runners.reference.reference import CannotRun, Reference
from rocmfix.verify.sample import Sample, Samples

Judge = Callable[[Sample, Comparator, Sequence[Any]], Comparison | None]
"""Compares one sample's results. None passes the sample over."""


class Differs(Exception):
    """The text says how."""


def as_a_rewrite(sample: Sample, comparator: Comparator, results: Sequence[Any]) -> Comparison:
    return comparator.compare_rewritten(results, is_made_up=sample.is_extreme)


def as_a_repaired_model(sample: Sample, comparator: Comparator, results: Sequence[Any]) -> Comparison:
    """Each repair was exact on its own inputs. But one that rounds otherwise tips the quantizers behind it."""
    return comparator.compare_rewritten(results, is_made_up=sample.is_extreme, may_tip=True)


class Baseline:
    """The first sample must run, or CannotRun is raised. The graph may refuse the others, and they are dropped."""

    def __init__(self, reference: Reference, model: Model, samples: Sequence[Sample], tolerance: Tolerance) -> None:
        self._reference, original = reference, seeded(model)
        results = reference.run_each(original, [each.feeds for each in samples])
        if isinstance(results[0], CannotRun):
            raise results[0]
        self.samples: list[Sample] = []
        self.comparators: list[Comparator] = []
        for sample, outputs in zip(samples, results, strict=True):
            if not isinstance(outputs, CannotRun):
                allowed = tolerance.coarse() if sample.is_extreme else tolerance
                self.samples.append(sample)
                self.comparators.append(Comparator(reference, allowed, original, sample.feeds, outputs))
        self.outputs = [each.expected for each in self.comparators]

    def check(self, changed: Model, judge: Judge = as_a_rewrite, *, approximate: bool = False) -> float:
        """`verify`, for a changed model on the reference."""
        results = self._reference.run_each(seeded(changed), [each.feeds for each in self.samples])
        return self.verify(results, judge, approximate=approximate)

    def verify(
        self, results: Sequence[Sequence[Any] | CannotRun], judge: Judge = as_a_rewrite, *, approximate: bool = False
    ) -> float:
        """`results` has the outputs for each sample. Gives the largest absolute difference, or raises Differs."""
        largest = 0.0
        for sample, comparator, got in zip(self.samples, self.comparators, results, strict=True):
            if approximate and sample.is_extreme:
                continue  # an approximation promises nothing outside the sample's range
            where = f" {sample.words}" if sample is not self.samples[0] else ""
            if isinstance(got, CannotRun):
                raise Differs(f"the reference cannot run it{where}: {got}")
            if (comparison := judge(sample, comparator, got)) is None:
                continue
            if comparison.is_different and not (approximate and comparison.is_close):
                raise Differs(f"{comparison.summary}{where and ','}{where}")
            # Larger inputs have larger errors, which say nothing of those that the user will see.
            largest = largest if sample.is_extreme else max(largest, comparison.largest_gap)
        return largest


def with_outputs(reference: Reference, model: Model, samples: Samples) -> Samples:
    """Each gains the model's outputs. Those that it refuses are left out. Raises CannotRun for the first."""
    first = Sample.first(samples.first)
    baseline = Baseline(reference, model, [first, *samples.others], Tolerance())
    known = {
        sample: replace(sample, feeds=sample.feeds | dict(zip(model.outputs, outputs, strict=True)))
        for sample, outputs in zip(baseline.samples, baseline.outputs, strict=True)
    }
    true_sizes = [known[each] for each in samples.true_sizes if each in known]
    return Samples(known[first].feeds, true_sizes, [known[each] for each in samples.suite or () if each in known])
