"""A model on the reference. It is evaluated once for each input."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from onnx import TensorProto

from rocmfix.graph import digest, infer
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners import log
from rocmfix.runners.reference.child import ChildFailed
from rocmfix.runners.reference.messages import EvaluateOptions, EvaluateTask, Evaluation, NodeError
from rocmfix.runners.runner import Program

if TYPE_CHECKING:
    from rocmfix.runners.reference.reference import Reference

_MAX_CRASHES = 12
_LARGEST_REMEMBERED = 128 << 20
_TENSOR_KINDS = (None, "tensor_type", "sparse_tensor_type")


class ReferenceProgram(Program[Evaluation]):
    def __init__(self, reference: Reference, model: Model, options: EvaluateOptions) -> None:
        self._reference, self._model, self._options = reference, model, options
        self._key = digest.of_values(digest.of_arithmetic(model), options)

    def run(self, feeds: Feeds) -> Evaluation:
        return self.run_each([feeds])[0]

    def run_each(self, samples: Sequence[Feeds]) -> list[Evaluation]:
        """Those that are not known yet go into one job."""
        start, inputs = time.perf_counter(), list(map(self._own_inputs, samples))
        names = list(map(digest.of_feeds, inputs))
        known = {name: evaluation for name in names if (evaluation := self._recall(name))}
        missing = {name: feeds for name, feeds in zip(names, inputs, strict=True) if name not in known}
        if missing:
            for name, evaluation in zip(missing, self._evaluate(list(missing.values())), strict=True):
                known[name] = evaluation
                self._remember(name, evaluation)
        self._log(len(missing or known), time.perf_counter() - start if missing else None)
        return [known[name] for name in names]

    def _recall(self, feeds: str) -> Evaluation | None:
        remembered = self._reference.evaluations
        return remembered.get((self._key, feeds)) or remembered.get((self._key, feeds, self._declarations))

    def _remember(self, feeds: str, evaluation: Evaluation) -> None:
        """What a model declares counts only where ONNX Runtime could not run it all."""
        has_trouble = evaluation.errors or evaluation.made_up or evaluation.without_onnxruntime
        key = (self._key, feeds, self._declarations) if has_trouble else (self._key, feeds)
        if evaluation.size <= _LARGEST_REMEMBERED:
            self._reference.evaluations.put(key, evaluation, evaluation.size)

    @cached_property
    def _declarations(self) -> str:
        return digest.of_declarations(self._model)

    def _own_inputs(self, feeds: Feeds) -> Feeds:
        return {name: feeds[name] for name in self._model.inputs if name in feeds}

    def _log(self, count: int, seconds: float | None) -> None:
        inputs = "1 input" if count == 1 else f"{count} inputs"
        wanted = "every tensor" if self._options.every_tensor else "the outputs"
        log.Line("reference", self._key, log.subject(self._model, inputs), seconds, wanted).write()

    def _evaluate(self, samples: list[Feeds]) -> list[Evaluation]:
        task, reference = self._task(), self._reference
        for attempt in range(_MAX_CRASHES):
            try:
                return reference.child.call_each("evaluate", task, items=samples, timeout=reference.timeout)
            except ChildFailed as failure:
                error = NodeError(f"the reference failed: {failure}", rejected=False)
                if failure.progress:
                    _route_around(task, failure, error)
                elif attempt or failure.hung:
                    break
        return [Evaluation(errors={0: error} if self._model.nodes else {}) for _ in samples]

    def _task(self) -> EvaluateTask:
        model, static = self._model, infer.infer(self._model)
        specs = {name: static.spec(name) for name in model.producer} if self._options.every_tensor else {}
        others = {name: kind for name, kind in static.types.items() if kind.WhichOneof("value") not in _TENSOR_KINDS}
        return EvaluateTask(
            model=model.proto.SerializeToString(),
            folder=str(model.folder.absolute()),
            options=self._options,
            specs={name: spec for name, spec in specs.items() if spec and spec.dims is not None},
            containers={name: kind.SerializeToString() for name, kind in others.items()},
            invalid=set(static.complaints),
            signed=_signed(static),
        )


def _signed(static: infer.StaticValues) -> set[str]:
    computed = {name for name, kind in static.types.items() if kind.tensor_type.elem_type == TensorProto.INT8}
    return computed | {name for name in static.model.stored if (spec := static.spec(name)) and spec.dtype == "int8"}


def _route_around(task: EvaluateTask, failure: ChildFailed, error: NodeError) -> None:
    """After a crash, try the nodes one by one; then the other runner; then go on without the node."""
    stretch = failure.progress
    task.isolate.update(stretch)
    if len(stretch) > 1:
        return
    if failure.hung or stretch[0] in task.no_onnxruntime:
        task.skip[stretch[0]] = error
    else:
        task.no_onnxruntime.add(stretch[0])
