"""Whether a changed model still gives the original's numbers on the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from rocmfix.compare import noise
from rocmfix.compare.tolerance import Tolerance, largest_gap, relative_error, value_difference
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, is_float, spec_of
from rocmfix.targets.reference.reference import CannotRun, Reference

APPROXIMATE_ERROR = 0.1
"""The relative L2 error past which an approximate repair is no repair."""


class Differs(Exception):
    """The text says how."""


class Baseline:
    """The original's outputs on several samples. The first must run; the graph may refuse the others."""

    def __init__(self, reference: Reference, model: Model, samples: Sequence[Feeds], tolerance: Tolerance) -> None:
        self._reference, self._model, self._tolerance = reference, _seeded(model), tolerance
        results = reference.run_each(self._model, samples)
        if isinstance(results[0], CannotRun):
            raise results[0]
        kept = [(feeds, each) for feeds, each in zip(samples, results, strict=True) if not isinstance(each, CannotRun)]
        self.samples = [feeds for feeds, _ in kept]
        self.outputs = [outputs for _, outputs in kept]
        self._noises: dict[int, list[Array | None]] = {}

    def check(self, changed: Model, *, approximate: bool = False) -> float:
        """The largest absolute difference. Raises Differs."""
        results = self._reference.run_each(_seeded(changed), self.samples)
        largest = 0.0
        for number, (got, expected) in enumerate(zip(results, self.outputs, strict=True)):
            try:
                if isinstance(got, CannotRun):
                    raise Differs(f"the reference cannot run it: {got}")
                for position, pair in enumerate(zip(got, expected, strict=True)):
                    for ours, theirs in _arrays(*pair):
                        largest = max(largest, self._compare(number, position, ours, theirs, approximate))
            except Differs:
                # The first two samples are in the range that the user gave; an approximation promises no more.
                if not approximate or number < 2:
                    raise
        return largest

    def _compare(self, number: int, position: int, got: Array, expected: Array, approximate: bool) -> float:
        name = self._model.outputs[position]
        if spec_of(got) != spec_of(expected):
            raise Differs(f"'{name}' is {spec_of(got)} and should be {spec_of(expected)}")
        if number and is_float(expected.dtype):
            # A made-up sample can leave an operator's domain, where any answer will do.
            got = np.where(np.isfinite(expected.astype(np.float64)), got, expected)
        difference = value_difference(name, got, expected, self._tolerance)
        if difference and approximate:
            if not relative_error(got, expected) <= APPROXIMATE_ERROR:
                raise Differs(f"in '{name}', {difference.summary}")
        elif difference and (
            not self._tolerance.is_automatic
            or value_difference(name, got, expected, self._tolerance, self.noise(number)[position])
        ):
            raise Differs(f"in '{name}', {difference.summary}")
        return largest_gap(got, expected)

    def noise(self, number: int) -> list[Array | None]:
        if number not in self._noises:
            self._noises[number] = noise.noise(self._reference, self._model, self.samples[number], self.outputs[number])
        return self._noises[number]


def _arrays(got: Any, expected: Any) -> list[tuple[Array, Array]]:
    """An output may be a sequence, an optional or a map."""
    if isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
        return [pair for each in zip(got, expected, strict=True) for pair in _arrays(*each)]
    if isinstance(got, dict) and isinstance(expected, dict) and got.keys() == expected.keys():
        return [(np.array([got[key] for key in expected]), np.array(list(expected.values())))]
    if isinstance(got, np.ndarray) and isinstance(expected, np.ndarray):
        return [(got, expected)]
    if got is None and expected is None:
        return []
    raise Differs("an output is another kind of value")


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
