"""Whether a changed model still gives the original's numbers on the reference."""

from collections.abc import Sequence

from rocmfix.compare.comparator import Comparator
from rocmfix.compare.tolerance import Tolerance
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import seeded
from rocmfix.graph.tensors import Feeds
from rocmfix.targets.reference.reference import CannotRun, Reference


class Differs(Exception):
    """The text says how."""


class Baseline:
    """The original's outputs on several samples. The first must run; the graph may refuse the others."""

    def __init__(self, reference: Reference, model: Model, samples: Sequence[Feeds], tolerance: Tolerance) -> None:
        self._reference, original = reference, seeded(model)
        results = reference.run_each(original, samples)
        if isinstance(results[0], CannotRun):
            raise results[0]
        self.comparators = [
            Comparator(reference, tolerance, original, feeds, outputs)
            for feeds, outputs in zip(samples, results, strict=True)
            if not isinstance(outputs, CannotRun)
        ]
        self.samples = [each.feeds for each in self.comparators]
        self.outputs = [each.expected for each in self.comparators]

    def check(self, changed: Model, *, approximate: bool = False) -> float:
        """The largest absolute difference. Raises Differs."""
        results, largest = self._reference.run_each(seeded(changed), self.samples), 0.0
        for number, (got, comparator) in enumerate(zip(results, self.comparators, strict=True)):
            if isinstance(got, CannotRun):
                problem = f"the reference cannot run it: {got}"
            else:
                comparison = comparator.compare_rewritten(got, is_made_up=number > 0)
                if not comparison.is_different or (approximate and comparison.is_close):
                    largest = max(largest, comparison.largest_gap)
                    continue
                problem = comparison.summary
            # The first two samples are in the range that the user gave; an approximation promises no more.
            if not approximate or number < 2:
                raise Differs(problem)
        return largest
