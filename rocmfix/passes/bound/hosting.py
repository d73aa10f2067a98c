"""Bounding for a package. A node that is not bounded stays as it is, for the host, between a crop and a pad."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from rocmfix.graph import edit, protos
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import SELECTORS
from rocmfix.graph.tensors import Spec
from rocmfix.passes.bound.bounder import Bounder, Handler, Seen
from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.size import Number, Variable
from rocmfix.passes.bound.tensor import Tensor
from rocmfix.rules import Refusal, Value

_PADDED_AS_THEY_ARE = ("float16", "float32", "float64", "int32", "int64")
_Observed = tuple[int, ...]
"""The size of one axis in each of several runs of the original."""


@dataclass(frozen=True)
class Host:
    nodes: Collection[str]
    """These go to the host. So does each node that cannot be bounded."""
    observed: Callable[[str], Sequence[Spec | None]]
    """A tensor's type in several runs of the original. One is at the upper sizes."""
    decided_by_data: Callable[[str], Collection[int]]
    """The axes of a tensor that may differ between two runs on inputs of one size."""
    crops_outputs: bool = False
    """Whether the outputs have their true sizes. Otherwise the caller crops them."""


class HostingBounder(Bounder):
    """The sizes of a host node's outputs are guessed from runs. The graph tests each guess, as an overflow."""

    def __init__(
        self,
        model: Model,
        handlers: Mapping[str, Handler],
        domain: Domain,
        max_length: int | None,
        seen: Seen,
        host: Host,
    ) -> None:
        super().__init__(model, handlers, domain, max_length, seen)
        self._host = host
        self.unpadded: dict[str, Value] = {}
        """The tensors that the host has at their true sizes."""
        self.hosted: dict[str, str | None] = {}
        """Each host node's name, with why it could not be bounded."""
        self._most: dict[str, int] = {}

    def play_main(self) -> None:
        for proto in self._model.nodes:
            start = len(self.b.nodes)
            if proto.name in self._host.nodes:
                self._leave(proto, None)
            elif reason := self._try(proto):
                self._leave(proto, reason)
            self._credit(self.b.nodes[start:], proto)

    def counted(self, value: Value, most: int | None = None) -> Number:
        """A package can serve a longer tensor on the host, so --max-length also tightens a natural bound."""
        is_tighter = self._max_length is not None and most is not None and self._max_length < most
        return super().counted(value, None if is_tighter else most)

    def at_true_size(self, name: str) -> Value:
        if name not in self.unpadded:
            x, b = self.scope[name], self.b
            value = x.value
            if axes := x.ranged():
                ends = b.cast(b.concat([b.integer(x.sizes[axis]) for axis in axes], 0), np.int64)
                value = b.Slice(value, starts=b.const([0] * len(axes), np.int64), ends=ends, axes=axes)
            self.unpadded[name] = value
        return self.unpadded[name]

    def _try(self, proto: NodeProto) -> str | None:
        """Why the node cannot be bounded. All that the try has done is then undone, or is read by nothing."""
        restore, overflows, lengths = self.domain.checkpoint(), len(self.overflows), dict(self._lengths)
        loose = [name for name in protos.names_read(proto) if name not in self.scope]
        try:
            with self.b.writing(proto.name or proto.op_type):
                for name in loose:
                    self.scope[name] = self._bounded_again(name)
            self.play([proto])
        except Refusal as reason:
            restore()
            del self.overflows[overflows:]
            self._lengths = lengths
            for name in loose:
                self.scope.pop(name, None)
            return str(reason)
        return None

    def _leave(self, proto: NodeProto, reason: str | None) -> None:
        node = deepcopy(proto)
        with self.b.writing(proto.name or proto.op_type):
            if proto.op_type in SELECTORS:
                self._note_natural_bound(proto)
            names = {name: self.at_true_size(name).name for name in protos.names_read(proto)}
            names |= {name: self._fresh(name) for name in proto.output if name}
            edit.rename_bodies_apart(node, self.b.name)
            edit.rename_in_node(node, names)
            node.name = self.b.name(proto.op_type) if proto.name in self._named else proto.name
        self.b.nodes.append(node)
        self.hosted[node.name] = reason
        self.unpadded |= {name: Value(self.b, names[name], None) for name in proto.output if name}

    def _note_natural_bound(self, proto: NodeProto) -> None:
        is_suppression = proto.op_type == "NonMaxSuppression"
        if (source := self.scope.get(proto.input[1 if is_suppression else 0])) is None:
            return
        sizes = [self.domain.most(each) for each in source.sizes]
        if is_suppression and len(proto.input) > 2 and (limit := self._model.stored_array(proto.input[2])) is not None:
            sizes[-1] = min(sizes[-1], max(int(limit.item()), 0))
        self._most |= dict.fromkeys(proto.output, math.prod(sizes))

    def _bounded_again(self, name: str) -> Tensor:
        b, loose, specs = self.b, self.unpadded[name], self._host.observed(name)
        shapes = [spec.dims for spec in specs if spec and spec.dims is not None and spec.dtype.kind in "fiub"]
        if not specs[0] or len(shapes) < len(specs) or len(set(map(len, shapes))) > 1:
            raise Refusal(f"its input '{name}' is on the host, and is no tensor of numbers with a fixed rank")
        dtype, columns = specs[0].dtype, list(zip(*shapes, strict=True))
        if not columns:
            return Tensor.of(self._typed(b.reshape(loose, ()), dtype, ()))
        actual = self._typed(b.Reshape(b.Shape(loose), [len(columns)]), np.dtype(np.int64), (len(columns),))
        by_data, varying = self._host.decided_by_data(name), [len(set(each)) > 1 for each in columns]
        sizes: list[Number] = []
        for axis, seen in enumerate(columns):
            length = b.cast(b.slice(actual, 0, axis, axis + 1), np.int32)
            if varying[axis]:
                known = self._known_size(seen)
                sizes.append(self._new_size(name, length, seen, axis in by_data) if known is None else known)
            elif axis in by_data and not any(varying):
                sizes.append(self._new_size(name, length, seen, is_by_data=True))
            else:
                sizes.append(seen[0])
            self.overflows.append(b.Not(b.Equal(length, b.integer(sizes[-1]))))
        room = tuple(self.domain.most(each) for each in sizes)
        return Tensor.of(self._padded(loose, dtype, actual, room), sizes)

    def _known_size(self, seen: _Observed) -> Number | None:
        """That of a bounded tensor's axis which was as long in every run."""
        for name, tensor in self.scope.items():
            for axis in tensor.ranged():
                specs = self._host.observed(name)
                if tuple(each.dims[axis] for each in specs if each and each.dims) == seen:
                    return tensor.sizes[axis]
        return None

    def _new_size(self, name: str, length: Value, seen: _Observed, is_by_data: bool) -> Number:
        if not is_by_data:
            variable = Variable(f"a size of '{name}'", min(seen), max(seen))
            self.b.define(variable, self.b.clamp(length, variable.low, variable.high))
            return variable
        if name not in self._most and self._max_length is None:
            raise Refusal(f"data decides the length of its input '{name}', and nothing bounds that; pass --max-length")
        return self.counted(length, self._most.get(name))

    def _padded(self, loose: Value, dtype: np.dtype[np.generic], actual: Value, room: tuple[int, ...]) -> Value:
        """A negative amount crops, so the shape holds after an overflow too. The Reshape tells that to inference."""
        b = self.b
        if b.opset < 11:
            raise Refusal(f"opset {b.opset} cannot pad a tensor of the host; export with opset 11 or later")
        wide = dtype if dtype.name in _PADDED_AS_THEY_ARE else np.dtype(np.int64)
        pads = b.concat([b.const([0] * len(room), np.int64), b.const(room, np.int64) - actual], 0)
        value = b.Pad(b.cast(self._typed(loose, dtype, (None,) * len(room)), wide), pads)
        return b.cast(self._typed(b.Reshape(value, list(room)), wide, room), dtype)

    def _typed(self, value: Value, dtype: np.dtype[np.generic], shape: tuple[int | None, ...]) -> Value:
        return Value(self.b, value.name, Spec(dtype, shape))
