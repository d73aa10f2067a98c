"""What a model should compute."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from rocmfix.graph import infer, shelf, tensors
from rocmfix.graph.cut import cut
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, Spec, spec_of
from rocmfix.runners.reference.child import Child
from rocmfix.runners.reference.messages import CannotRun as CannotRun
from rocmfix.runners.reference.messages import EvaluateOptions, Evaluation, NodeError
from rocmfix.runners.reference.program import ReferenceProgram
from rocmfix.runners.remembered import Remembered
from rocmfix.runners.runner import Runner

_KEPT_BYTES = 256 << 20
_REMEMBERED_BYTES = 256 << 20
_LARGE_TENSOR_BYTES = 128 << 20


class Reference(Runner[EvaluateOptions, Evaluation]):
    """ONNX Runtime as a runner, with onnx.reference for what it lacks."""

    def __init__(self, child: Child | None = None, timeout: float = 300) -> None:
        self.child, self.timeout = child or Child("rocmfix.runners.reference.evaluate"), timeout
        self.evaluations = Remembered[Evaluation](_REMEMBERED_BYTES)
        self.large_tensors = Remembered[Array](_LARGE_TENSOR_BYTES)
        """All traces share this room, since a repair has one for each sample."""

    def compile(self, model: Model, options: EvaluateOptions) -> ReferenceProgram:
        return ReferenceProgram(self, model, options)

    def trace(self, model: Model, feeds: Feeds, *, keep_large: bool = True) -> Trace:
        """Every tensor of the main graph, computed when first asked for."""
        return Trace(self, model, feeds, _KEPT_BYTES if keep_large else 0)

    def traces(self, model: Model, samples: Sequence[Feeds]) -> list[Trace]:
        """They are evaluated at once, in one job."""
        self.compile(model, EvaluateOptions(every_tensor=True)).run_each(samples)
        return [self.trace(model, each) for each in samples]

    def run(self, model: Model, feeds: Feeds, *, optimized: bool = False) -> list[Any]:
        """The model's outputs. Raises CannotRun."""
        result = _outputs(model, feeds, self.compile(model, EvaluateOptions(optimized=optimized)).run(feeds))
        if isinstance(result, CannotRun):
            raise result
        return result

    def run_each(self, model: Model, samples: Sequence[Feeds]) -> list[list[Any] | CannotRun]:
        results = self.compile(model, EvaluateOptions()).run_each(samples)
        return [_outputs(model, feeds, result) for feeds, result in zip(samples, results, strict=True)]

    def close(self) -> None:
        self.child.close()


def _outputs(model: Model, feeds: Feeds, result: Evaluation) -> list[Any] | CannotRun:
    known = {**feeds, **result.containers, **result.arrays}
    missing = [name for name in model.outputs if name not in known and name not in model.stored]
    if not missing:
        return [known[name] if name in known else model.stored_array(name) for name in model.outputs]
    needed = set(model.ancestors(model.producer[name] for name in missing if name in model.producer))
    node = min(needed.intersection(result.errors), default=None)
    unknown = NodeError(f"nothing computes '{missing[0]}'", rejected=False)
    return CannotRun(unknown if node is None else result.errors[node], node)


class Trace:
    """The tensors of one model on one sample. Those too large to keep are computed again on demand."""

    def __init__(self, reference: Reference, model: Model, feeds: Feeds, keep_bytes: int) -> None:
        self._keep_bytes = keep_bytes
        self.reference, self.model, self.feeds = reference, model, feeds
        self._key = object()

    @cached_property
    def static(self) -> infer.StaticValues:
        return infer.infer(self.model)

    @cached_property
    def evaluation(self) -> Evaluation:
        """With no large tensor, since most traces are never asked for one. A random model is evaluated only once."""
        return self._evaluate(self._keep_bytes if self.model.is_random else 0)

    def _evaluate(self, keep_bytes: int) -> Evaluation:
        options = EvaluateOptions(every_tensor=True, keep_bytes=keep_bytes)
        return self.reference.compile(self.model, options).run(self.feeds)

    @property
    def is_evaluated(self) -> bool:
        return "evaluation" in self.__dict__

    @property
    def errors(self) -> dict[int, NodeError]:
        return self.evaluation.errors

    @property
    def outputs(self) -> list[Array] | None:
        """None where the reference cannot give them all as tensors."""
        arrays = [] if self.errors else [each for each in map(self.array, self.model.outputs) if each is not None]
        return arrays if len(arrays) == len(self.model.outputs) else None

    def has_value(self, name: str) -> bool:
        return name in self.feeds or name in self.model.stored or name in self.evaluation.specs

    def is_true(self, name: str) -> bool:
        """Whether the value was computed, as against made up or unknown."""
        return self.has_value(name) and name not in self.evaluation.made_up

    def spec(self, name: str) -> Spec | None:
        if name in self.feeds:
            return spec_of(self.feeds[name])
        if name in self.model.stored:
            return self.static.spec(name)
        return self.evaluation.specs.get(name) or self.static.spec(name)

    def array(self, name: str) -> Array | None:
        if name in self.feeds:
            return self.feeds[name]
        if name in self.model.stored:
            return self.model.stored_array(name)
        if name in self.evaluation.specs and name not in self.evaluation.arrays:
            return self._large(name)
        return self.evaluation.arrays.get(name)

    def peak(self, name: str) -> float:
        return tensors.peak(self.feeds[name]) if name in self.feeds else self.evaluation.peaks.get(name, 0.0)

    def overflows(self, names: Iterable[str], first: Trace) -> bool:
        """Whether one holds an infinity or a NaN only on this sample. A mask or padding has them on the `first` too."""
        return any(self.peak(name) == math.inf and first.peak(name) < math.inf for name in names)

    def arrays(self, names: Iterable[str]) -> Feeds | None:
        """None if one is unknown."""
        arrays = {name: self.array(name) for name in names}
        known = {name: array for name, array in arrays.items() if array is not None}
        return known if len(known) == len(arrays) else None

    def feeds_for(self, piece: Model) -> Feeds | None:
        return self.arrays(piece.inputs)

    def _large(self, name: str) -> Array | None:
        """Where all fit, one run gets them, because a search that asks for one will ask for others."""
        if not self._is_kept(name):
            keep_bytes, self._keep_bytes = self._keep_bytes, 0
            if not self.model.is_random and self._large_bytes() <= keep_bytes:
                self._keep(self._evaluate(keep_bytes).arrays)
        return self.reference.large_tensors.get((self._key, name)) if self._is_kept(name) else self._recompute(name)

    def _large_bytes(self) -> int:
        specs, known = self.evaluation.specs, self.evaluation.arrays
        return sum(spec.size * spec.dtype.itemsize for name, spec in specs.items() if name not in known)

    def _is_kept(self, name: str) -> bool:
        return name in self.evaluation.arrays or (self._key, name) in self.reference.large_tensors

    def _keep(self, arrays: Feeds) -> None:
        for name, array in arrays.items():
            if name not in self.evaluation.arrays:
                self.reference.large_tensors.put((self._key, name), array, shelf.burden([array.nbytes]))

    def _recompute(self, name: str) -> Array | None:
        """It also keeps what later nodes read of this work, so that a walk through the model costs one run in all."""
        model, specs = self.model, self.evaluation.specs
        done = {index for index, writes in enumerate(model.writes) if all(map(self._is_kept, writes))}
        nodes = model.ancestors([model.producer[name]], done)
        passed = done.union(nodes)
        made = (each for index in nodes for each in model.writes[index] if each in specs and each != name)
        ahead = [each for each in made if not passed.issuperset(model.consumers.get(each, ()))]
        piece = cut(model, self, nodes, [*ahead, name], constants=())
        try:
            arrays = dict(zip(piece.outputs, self.reference.run(piece, self.feeds_for(piece) or {}), strict=True))
        except CannotRun:
            return None
        self._keep(arrays)
        value: Array = arrays[name]
        return value
