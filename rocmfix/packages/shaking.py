"""Variants of a model that round and break ties in other ways, as another card or another MIGraphX may."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from rocmfix.graph import edit, protos
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import SCATTERS, UNROUNDED
from rocmfix.graph.tensors import Array, Spec
from rocmfix.runners.reference.reference import Trace

# Twice a rounding of the half types. In float32 the order of a long sum matters more than one rounding does.
_RELATIVE_NOISE = {"float64": 2.0**-40, "float32": 2.0**-16, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_SINGLE = np.dtype(np.float32)
_QUANTIZES = re.compile("^(Dynamic)?QuantizeLinear$|^QLinear|^QGemm$")
_LEVEL_NOISE = 4 / 3
"""Cut to a whole number, a draw up to this size moves a quarter of the values by one level."""
_LARGE_ELEMENTS, _POOL_STARTS = 1 << 15, 1 << 18
_OPSET_WITH_RUN_TIME_SLICES = 10


def shaken(trace: Trace, seed: int) -> Model:
    """The traced model, with noise after each node that rounds. Each seed gives other noise and other orders."""
    model, shaker = trace.model, _Shaker(trace, seed)
    for node, writes in zip(model.nodes, model.writes, strict=True):
        if model.constants.issuperset(writes):
            shaker.nodes.append(node)
        else:
            shaker.add(node)
    proto = model.copy_proto()
    protos.replace_items(proto.graph.node, shaker.nodes)
    return model.derive(proto)


class _Shaker:
    def __init__(self, trace: Trace, seed: int) -> None:
        self._trace, self._rng, self._reverses = trace, np.random.default_rng(seed), seed == 0
        self._fresh = edit.Namer.for_graph(trace.model.proto.graph)
        self._pools: dict[float, str] = {}
        self.nodes: list[NodeProto] = []

    def add(self, original: NodeProto) -> None:
        node = NodeProto()
        node.CopyFrom(original)
        if node.op_type == "TopK":
            self._add_top_k(node)
            return
        if node.op_type in SCATTERS:
            self._reorder_updates(node)
        self.nodes.append(node)
        if node.op_type in UNROUNDED:
            return
        for position, name in enumerate(original.output):
            spec = self._trace.spec(name) if name else None
            if spec and spec.dtype.name in _RELATIVE_NOISE:
                self._op("Identity", self._rounded(self._taken_over(node, position), spec), output=name)
            elif spec and spec.dtype.kind in "iu" and position == 0 and _QUANTIZES.match(node.op_type):
                self._op("Identity", self._requantized(self._taken_over(node, position), spec), output=name)

    def _rounded(self, name: str, spec: Spec) -> str:
        """Whole numbers stay, since they are often sizes or positions, and every runtime gets those exactly."""
        wide = np.dtype(np.float64 if spec.dtype == np.float64 else np.float32)
        x, single = self._cast(name, spec.dtype, wide), self._cast(name, spec.dtype, _SINGLE)
        has_fraction = self._is_less(single, self._op("Ceil", single))
        noise = self._op("Mul", self._noise(single, spec, _RELATIVE_NOISE[spec.dtype.name]), has_fraction)
        moved = self._op("Mul", x, self._op("Exp", self._cast(noise, _SINGLE, wide)))
        return self._cast(moved, wide, spec.dtype)

    def _cast(self, name: str, source: np.dtype[Any], target: np.dtype[Any]) -> str:
        return name if source == target else self._op("Cast", name, to=helper.np_dtype_to_tensor_dtype(target))

    def _requantized(self, name: str, spec: Spec) -> str:
        """Values at the ends of the type were most likely clipped, and stay."""
        x, ends = self._op("Cast", name, to=TensorProto.FLOAT), np.iinfo(spec.dtype)
        low, high = (self._constant(np.array(each, np.float32)) for each in (ends.min, ends.max))
        is_inside = self._op("Mul", self._is_less(low, x), self._is_less(x, high))
        levels = self._op("Cast", self._noise(x, spec, _LEVEL_NOISE), to=TensorProto.INT32)
        moved = self._op("Add", x, self._op("Mul", self._op("Cast", levels, to=TensorProto.FLOAT), is_inside))
        return self._op("Cast", moved, to=helper.np_dtype_to_tensor_dtype(spec.dtype))

    def _add_top_k(self, node: NodeProto) -> None:
        """Equal values come in another order. So do all values, where the node asks for no order."""
        attributes, names = protos.attributes(node), list(node.output)
        axis = attributes.get("axis", -1)
        given, chosen = self._dims(node.input[0]), self._dims(names[0] or names[1])
        if not given or not chosen:
            self.nodes.append(node)
            return
        order = self._order(given[axis])
        node.input[0] = self._op("Gather", node.input[0], order, axis=axis)
        values, places = self._taken_over(node, 0), self._taken_over(node, 1)
        self.nodes.append(node)
        ranks = np.arange(chosen[axis], dtype=np.int64)
        listed = self._constant(ranks if attributes.get("sorted", 1) else np.roll(ranks, self._rng.integers(1, 64)))
        self._op("Gather", values, listed, axis=axis, output=names[0])
        self._op("Gather", self._op("Gather", order, places), listed, axis=axis, output=names[1])

    def _reorder_updates(self, node: NodeProto) -> None:
        """Of two updates to one place, either may win."""
        dims = self._dims(node.input[1])
        if not dims:
            return
        axes = range(len(dims) - 1) if node.op_type == "ScatterND" else [protos.attributes(node).get("axis", 0)]
        for axis in axes:
            order = self._order(dims[axis])
            node.input[1:] = [self._op("Gather", name, order, axis=axis) for name in node.input[1:]]

    def _dims(self, name: str) -> Sequence[int]:
        spec = self._trace.spec(name)
        return (spec and spec.dims) or ()

    def _order(self, length: int) -> str:
        order = np.arange(length)[::-1] if self._reverses else self._rng.permutation(length)
        return self._constant(order.astype(np.int64))

    def _taken_over(self, node: NodeProto, position: int) -> str:
        """The node writes this output under a new name, which frees the old one."""
        node.output[position] = self._fresh("unshaken")
        return str(node.output[position])

    def _noise(self, like: str, spec: Spec, size: float) -> str:
        """A draw takes longer than most operators, so each large tensor takes another stretch of one long draw."""
        if spec.size < _LARGE_ELEMENTS or self._trace.model.opsets.get("", 0) < _OPSET_WITH_RUN_TIME_SLICES:
            return self._op("RandomUniformLike", like, **self._draw(size))
        if size not in self._pools:
            specs = map(self._trace.spec, self._trace.model.producer.keys() - self._trace.model.constants)
            length = max(each.size for each in specs if each) + 2 * _POOL_STARTS
            self._pools[size] = self._op("RandomUniform", shape=[length], **self._draw(size))
        start = self._constant(self._rng.integers(_POOL_STARTS, size=1))
        stretch = self._op("Slice", self._pools[size], start, self._op("Add", start, self._op("Size", like)))
        return self._op("Reshape", stretch, self._op("Shape", like))

    def _draw(self, size: float) -> dict[str, Any]:
        return {"low": -size, "high": size, "seed": float(self._rng.integers(1, 1 << 23))}

    def _is_less(self, left: str, right: str) -> str:
        return self._op("Cast", self._op("Less", left, right), to=TensorProto.FLOAT)

    def _constant(self, array: Array) -> str:
        return self._op("Constant", value=numpy_helper.from_array(array))

    def _op(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self._fresh("shaken")
        self.nodes.append(helper.make_node(op_type, inputs, [output], self._fresh("shaker"), **attributes))
        return output
