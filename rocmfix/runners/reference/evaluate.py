"""Evaluates a model stretch by stretch, so that a node which no runner can do costs only that node.

Imported only in the child process.
"""

import contextlib
import ctypes
import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, ValueInfoProto, helper, numpy_helper

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.cut import StandIn, assemble
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.runners.reference import known_faults
from rocmfix.runners.reference.messages import CannotRun, EvaluateTask, Evaluation, NodeError
from rocmfix.runners.reference.runners import lacking, on_onnx_reference, on_onnxruntime, open_session
from rocmfix.runners.remembered import Remembered

# Only its words tell a bad index from a form that it lacks: the index may be read in a body, or in a fused operator.
_BAD_INDEX = re.compile("out of (data )?(bounds|range)|invalid (indice|.*sequence.len)", re.IGNORECASE)
_STRETCH_NODES = 256
_STRETCH_BYTES = 128 << 20
_MADE_UP_BYTES = 512 << 20
_ALWAYS_KEPT_BYTES = 1 << 16
_EMBEDDED_BYTES = 1 << 16
_SESSION_BYTES, _BYTES_A_NODE = 1 << 20, 4096
_sessions = Remembered[Any](64 << 20)

# Otherwise the C library asks the kernel for each large tensor anew, which takes as long as most operators do.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def evaluate(
    announce: Callable[[list[int]], None], task: EvaluateTask, samples: Iterable[Feeds]
) -> Iterator[Evaluation]:
    return map(_Evaluator(announce, task).run, samples)


class _Evaluator:
    def __init__(self, announce: Callable[[list[int]], None], task: EvaluateTask) -> None:
        self._announce, self._task, self._options = announce, task, task.options
        self._model = Model(ModelProto.FromString(task.model), Path(task.folder))
        self._outputs = set(self._model.outputs)
        task.isolate.update(index for index, node in enumerate(self._model.nodes) if known_faults.may_hang(node))
        self._stored = functools.cache(self._model.stored_array)

    def run(self, feeds: Feeds) -> Evaluation:
        model = self._model
        self._live: dict[str, Any] = dict(feeds)
        self._result, self._room = Evaluation(), self._options.keep_bytes
        pending = [index for index, writes in enumerate(model.writes) if writes and writes[0] not in model.stored]
        while pending:
            stretch = pending[: self._stretch_length(pending)]
            pending = pending[len(stretch) :]
            self._run_or_split(stretch)
            for name in [name for name in self._live if model.consumers.get(name, [-1])[-1] <= stretch[-1]]:
                del self._live[name]
        return self._result

    def _stretch_length(self, pending: list[int]) -> int:
        """Every tensor of a stretch is in memory at once. Unknown sizes are guessed from the largest live tensor."""
        if not self._options.every_tensor:
            return len(pending)
        guess = max((value.nbytes for value in self._live.values() if isinstance(value, np.ndarray)), default=0)
        total = 0
        for count, index in enumerate(pending[:_STRETCH_NODES], 1):
            specs = [self._task.specs.get(name) for name in self._model.writes[index]]
            total += sum(spec.size * spec.dtype.itemsize if spec else guess for spec in specs)
            if total > _STRETCH_BYTES:
                return count
        return _STRETCH_NODES

    def _run_or_split(self, stretch: list[int]) -> None:
        if len(stretch) == 1:
            self._run_alone(stretch[0])
            return
        if self._task.isolate.isdisjoint(stretch) and self._has_inputs(stretch):
            with contextlib.suppress(CannotRun):
                self._run(stretch, self._onnxruntime)
                return
        middle = len(stretch) // 2
        self._run_or_split(stretch[:middle])
        self._run_or_split(stretch[middle:])

    def _run_alone(self, index: int) -> None:
        error = self._task.skip.get(index)
        if error is None and self._has_inputs([index]):
            error = self._try_runners(index)
            if error is None:
                return
        if error is not None:
            self._result.errors[index] = error
        for name in self._model.writes[index]:
            spec = self._task.specs.get(name)
            if spec and name not in self._model.constants and not (error and error.rejected):
                self._make_up(name, spec)

    def _try_runners(self, index: int) -> NodeError | None:
        first, node = None, self._model.nodes[index]
        if problem := known_faults.fatal_input(node, self._value):
            return NodeError(problem, rejected=True)
        if index not in self._task.no_onnxruntime:
            try:
                self._run([index], self._onnxruntime)
                return None
            except CannotRun as refusal:
                first = refusal.error
        # onnx.reference checks little, so it would run what ONNX Runtime rightly refused as a wrong size or index.
        if first and (node.name in self._task.invalid or (first.rejected and _BAD_INDEX.search(first.text))):
            return NodeError(first.text, rejected=True)
        try:
            self._run([index], on_onnx_reference)
        except CannotRun as refusal:
            return first or refusal.error
        self._result.without_onnxruntime.add(index)
        return None

    def _onnxruntime(self, proto: ModelProto, feeds: dict[str, Any]) -> list[Any]:
        if any(map(known_faults.is_unreliable, proto.graph.node)) or not known_faults.use_newer_pooling(proto):
            raise lacking("ONNX Runtime gets this form of the operator wrong")
        unsigned = ModelProto()
        unsigned.CopyFrom(proto)
        if shifted := known_faults.with_unsigned_weights(unsigned.graph, self._value, self._task.signed):
            unsigned.graph.input.extend(tensors.spec_of(array).value_info(name) for name, array in shifted.items())
            # Some operators have no kernel for uint8 weights.
            try:
                return self._in_session(unsigned, feeds | shifted)
            except CannotRun as refusal:
                if refusal.error.rejected:
                    raise
        return self._in_session(proto, feeds)

    def _value(self, name: str) -> Any:
        return self._stored(name) if name in self._model.stored else self._live.get(name)

    def _in_session(self, proto: ModelProto, feeds: dict[str, Any]) -> list[Any]:
        """A session that draws random numbers would go on with other ones, so it serves only once."""
        data, optimized = proto.SerializeToString(), self._options.optimized
        key = hashlib.sha256(data).digest(), optimized
        session = _sessions.get(key) or open_session(proto, feeds, optimized=optimized)
        if not self._model.is_random:
            _sessions.put(key, session, len(data) + _SESSION_BYTES + _BYTES_A_NODE * len(proto.graph.node))
        return on_onnxruntime(session, feeds)

    def _make_up(self, name: str, spec: Spec) -> None:
        """Values of the right type, so that the nodes after one that cannot run are still examined."""
        if spec.dims is not None and spec.size * spec.dtype.itemsize <= _MADE_UP_BYTES and spec.dtype != object:
            self._result.made_up.add(name)
            self._store(name, np.asarray(np.random.default_rng(0).uniform(0.1, 1, spec.dims)).astype(spec.dtype))

    def _has_inputs(self, stretch: list[int]) -> bool:
        return all(name in self._live or name in self._model.stored for name in self._needs(stretch))

    def _needs(self, stretch: list[int]) -> list[str]:
        made = {name for index in stretch for name in self._model.writes[index]}
        return list(dict.fromkeys(name for index in stretch for name in self._model.reads[index] if name not in made))

    def _run(self, stretch: list[int], runner: Callable[[ModelProto, dict[str, Any]], list[Any]]) -> None:
        model, inside = self._model, set(stretch)
        wanted = [
            name
            for index in stretch
            for name in model.writes[index]
            if self._options.every_tensor
            or name in self._outputs
            or not inside.issuperset(model.consumers.get(name, ()))
        ]
        if not wanted:
            return
        outputs = (ValueInfoProto(name=name) for name in wanted)
        proto = assemble(model, (model.nodes[index] for index in stretch), outputs, self._stand_in)
        feeds = {value.name: self._value(value.name) for value in proto.graph.input}
        edit.drop_unused_imports(proto)
        for tensor in protos.all_tensors(proto):
            tensors.inline(tensor, model.folder)
        self._announce(stretch)
        results = runner(proto, feeds)
        if len(results) != len(wanted):
            raise lacking("it returned too few outputs")
        for name, value in zip(wanted, results, strict=True):
            self._store(name, value)

    def _stand_in(self, name: str) -> StandIn:
        value = self._value(name)
        if name in self._model.stored and value is not None and _embeds(value):
            return numpy_helper.from_array(value, name)
        if name in self._task.containers:
            return ValueInfoProto(name=name, type=TypeProto.FromString(self._task.containers[name]))
        if isinstance(value, np.ndarray):
            return tensors.spec_of(value).value_info(name)
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return helper.make_tensor_sequence_value_info(name, tensors.element_type(value[0].dtype), None)
        return ValueInfoProto(name=name)

    def _store(self, name: str, value: Any) -> None:
        self._live[name] = value
        if not isinstance(value, np.ndarray) or name in self._task.containers:
            self._result.containers[name] = value if name in self._outputs else None
            return
        self._result.specs[name] = tensors.spec_of(value)
        if self._options.every_tensor:
            self._result.peaks[name] = tensors.peak(value)
        if name in self._outputs or (self._options.every_tensor and value.nbytes <= _ALWAYS_KEPT_BYTES):
            self._result.arrays[name] = value
        elif self._options.every_tensor and value.nbytes <= self._room:
            self._room -= value.nbytes
            self._result.arrays[name] = value


def _embeds(value: Any) -> bool:
    """Weights are fed, which copies nothing. ONNX Runtime cannot be fed the types that NumPy lacks."""
    return bool(value.nbytes <= _EMBEDDED_BYTES or value.dtype.kind not in "fiub" or "float8" in value.dtype.name)
