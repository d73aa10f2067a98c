"""Whether a changed model still gives the original's numbers on the reference."""

from collections.abc import Sequence

from onnx import helper

from rocmfix.compare.comparator import Comparator
from rocmfix.compare.tolerance import Tolerance
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.targets.reference.reference import CannotRun, Reference


class Differs(Exception):
    """The text says how."""


class Baseline:
    """The original's outputs on several samples. The first must run; the graph may refuse the others."""

    def __init__(self, reference: Reference, model: Model, samples: Sequence[Feeds], tolerance: Tolerance) -> None:
        self._reference, seeded = reference, _seeded(model)
        results = reference.run_each(seeded, samples)
        if isinstance(results[0], CannotRun):
            raise results[0]
        self.comparators = [
            Comparator(reference, tolerance, seeded, feeds, outputs)
            for feeds, outputs in zip(samples, results, strict=True)
            if not isinstance(outputs, CannotRun)
        ]
        self.samples = [each.feeds for each in self.comparators]
        self.outputs = [each.expected for each in self.comparators]

    def check(self, changed: Model, *, approximate: bool = False) -> float:
        """The largest absolute difference. Raises Differs."""
        results, largest = self._reference.run_each(_seeded(changed), self.samples), 0.0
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


def _seeded(model: Model) -> Model:
    """With one seed in both, random operators draw the same numbers."""
    drawing = {*protos.RANDOM_OPS, "Dropout"} if model.opsets.get("", 0) >= 12 else protos.RANDOM_OPS
    if not any(node.op_type in drawing for node in protos.all_nodes(model.proto.graph)):
        return model
    proto = model.copy_proto()
    for node in protos.all_nodes(proto.graph):
        if node.op_type in drawing and "seed" not in protos.attributes(node):
            node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))
    return model.derive(proto)
