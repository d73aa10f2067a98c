"""What a model should compute."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from onnx import ModelProto, TensorProto

from rocmfix.graph import infer, tensors
from rocmfix.graph.cut import cut
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, Spec, spec_of
from rocmfix.runners.reference.child import Child, ChildFailed
from rocmfix.runners.reference.messages import Evaluation, NodeError, Request

_KEPT_BYTES = 512 << 20
_MAX_CRASHES = 12
_LARGE_BYTES = 1 << 16
_PLAIN_WEIGHTS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)


class CannotRun(Exception):
    def __init__(self, node: int | None, error: NodeError) -> None:
        super().__init__(error.text)
        self.node, self.error = node, error


class Reference:
    def __init__(self, child: Child | None = None, timeout: float = 300) -> None:
        self._child = child or Child("rocmfix.runners.reference.evaluate")
        self._timeout = timeout

    def warm_up(self) -> None:
        self._child.start()

    def trace(self, model: Model, feeds: Feeds, *, keep_large: bool = True) -> Trace:
        """Every tensor of the main graph, computed when first asked for."""
        return Trace(self, model, feeds, _KEPT_BYTES if keep_large else 0)

    def run(self, model: Model, feeds: Feeds, *, optimized: bool = False) -> list[Any]:
        """The model's outputs. Raises CannotRun."""
        (result,) = self.run_each(model, [feeds], optimized=optimized)
        if isinstance(result, CannotRun):
            raise result
        return result

    def run_each(
        self, model: Model, samples: Sequence[Feeds], *, optimized: bool = False
    ) -> list[list[Any] | CannotRun]:
        results = self.evaluate(model, samples, every_tensor=False, optimized=optimized)
        return [_outputs(model, feeds, result) for feeds, result in zip(samples, results, strict=True)]

    def evaluate(
        self,
        model: Model,
        samples: Sequence[Feeds],
        *,
        every_tensor: bool,
        optimized: bool = False,
        keep_bytes: int = 0,
    ) -> list[Evaluation]:
        static = infer.infer(model)
        specs = {name: static.spec(name) for name in model.producer} if every_tensor else {}
        graph, weights = _without_weights(model)
        request = Request(
            model=graph,
            weights=weights,
            folder=str(model.folder.absolute()),
            samples=[{name: feeds[name] for name in model.inputs if name in feeds} for feeds in samples],
            every_tensor=every_tensor,
            keep_bytes=keep_bytes,
            optimized=optimized,
            specs={name: spec for name, spec in specs.items() if spec and spec.dims is not None},
            containers={
                name: kind.SerializeToString()
                for name, kind in static.types.items()
                if kind.WhichOneof("value") not in (None, "tensor_type", "sparse_tensor_type")
            },
            invalid=set(static.complaints),
            signed={
                *(name for name, kind in static.types.items() if kind.tensor_type.elem_type == TensorProto.INT8),
                *(name for name in model.stored if (spec := static.spec(name)) and spec.dtype == "int8"),
            },
        )
        for attempt in range(_MAX_CRASHES):
            try:
                evaluations: list[Evaluation] = self._child.call("evaluate", request, timeout=self._timeout)
                return evaluations
            except ChildFailed as failure:
                error = NodeError(f"the reference failed: {failure}", rejected=False)
                if failure.progress:
                    _route_around(request, failure, error)
                elif attempt or failure.hung:
                    break
        return [Evaluation(errors={0: error} if model.nodes else {}) for _ in samples]

    def close(self) -> None:
        self._child.close()


def _without_weights(model: Model) -> tuple[bytes, Feeds]:
    source = model.proto
    proto = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
    proto.graph.node.extend(model.nodes)
    proto.graph.output.extend(source.graph.output)
    proto.graph.sparse_initializer.extend(source.graph.sparse_initializer)
    weights = {}
    for tensor in source.graph.initializer:
        is_plain = tensor.data_type in _PLAIN_WEIGHTS and not tensors.is_external(tensor)
        if is_plain and tensors.stored_bytes(tensor) > _LARGE_BYTES:
            weights[tensor.name] = tensors.to_array(tensor, model.folder)
            proto.graph.initializer.add(name=tensor.name)
        else:
            proto.graph.initializer.append(tensor)
    return proto.SerializeToString(), weights


def _outputs(model: Model, feeds: Feeds, result: Evaluation) -> list[Any] | CannotRun:
    known = {**feeds, **result.containers, **result.arrays}
    missing = [name for name in model.outputs if name not in known and name not in model.stored]
    if not missing:
        return [known[name] if name in known else model.stored_array(name) for name in model.outputs]
    needed = set(model.ancestors(model.producer[name] for name in missing if name in model.producer))
    node = min(needed.intersection(result.errors), default=None)
    unknown = NodeError(f"nothing computes '{missing[0]}'", rejected=False)
    return CannotRun(node, unknown if node is None else result.errors[node])


def _route_around(request: Request, failure: ChildFailed, error: NodeError) -> None:
    """After a crash, try the nodes one by one; then the other runner; then go on without the node."""
    stretch = failure.progress
    if len(stretch) > 1:
        request.isolate.update(stretch)
    elif failure.hung or stretch[0] in request.no_onnxruntime:
        request.skip[stretch[0]] = error
        request.isolate.add(stretch[0])
    else:
        request.no_onnxruntime.add(stretch[0])
        request.isolate.add(stretch[0])


class Trace:
    """The tensors of one model on one sample. Those too large to keep are computed again on demand."""

    def __init__(self, reference: Reference, model: Model, feeds: Feeds, keep_bytes: int) -> None:
        self._keep_bytes = keep_bytes
        self.reference, self.model, self.feeds = reference, model, feeds
        self._recomputed: dict[str, Array] = {}

    @cached_property
    def static(self) -> infer.StaticValues:
        return infer.infer(self.model)

    @cached_property
    def evaluation(self) -> Evaluation:
        return self.reference.evaluate(self.model, [self.feeds], every_tensor=True, keep_bytes=self._keep_bytes)[0]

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
            return self._recompute(name)
        return self.evaluation.arrays.get(name)

    def peak(self, name: str) -> float:
        return tensors.peak(self.feeds[name]) if name in self.feeds else self.evaluation.peaks.get(name, 0.0)

    def overflows(self, names: Iterable[str], first: Trace) -> bool:
        """Whether one holds an infinity or a NaN only on this sample. A mask or padding has them on the `first` too."""
        return any(self.peak(name) == math.inf and first.peak(name) < math.inf for name in names)

    def feeds_for(self, piece: Model) -> Feeds | None:
        """The inputs of a piece of this model, or None if one is unknown."""
        arrays = {name: self.array(name) for name in piece.inputs}
        known = {name: array for name, array in arrays.items() if array is not None}
        return known if len(known) == len(arrays) else None

    def _recompute(self, name: str) -> Array | None:
        if name not in self._recomputed:
            model, kept = self.model, {**self.evaluation.arrays, **self._recomputed}
            done = {index for index, writes in enumerate(model.writes) if all(each in kept for each in writes)}
            piece = cut(model, self, model.ancestors([model.producer[name]], done), [name], constants=())
            try:
                (value,) = self.reference.run(piece, self.feeds_for(piece) or {})
            except CannotRun:
                return None
            while self._recomputed and sum(each.nbytes for each in self._recomputed.values()) > _KEPT_BYTES // 2:
                del self._recomputed[next(iter(self._recomputed))]
            self._recomputed[name] = value
        return self._recomputed[name]
