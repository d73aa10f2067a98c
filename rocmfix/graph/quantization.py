"""The QuantizeLinear and DequantizeLinear pairs that MIGraphX's GPU pipeline is expected to delete.

This only says where to look. Whether a pair was deleted is always asked of MIGraphX.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import GraphProto, NodeProto

from rocmfix.graph import protos, tensors
from rocmfix.graph.operator_classes import PLAIN_LAYERS
from rocmfix.graph.tensors import Array

# MIGraphX reads each of these as a float operator between DequantizeLinear and QuantizeLinear.
REQUANTIZING = tuple(
    f"QLinear{name}"
    for name in ("Add", "AveragePool", "Concat", "Conv", "GlobalAveragePool", "LeakyRelu", "MatMul", "Mul", "Sigmoid")
)
QUANTIZING, DEQUANTIZING = ("QuantizeLinear", *REQUANTIZING), ("DequantizeLinear", *REQUANTIZING)
# MIGraphX's own list of what may lie between a DequantizeLinear and the integer product that it forms.
_SKIPPED = ("Cast", "Expand", "Identity", "Reshape", "Transpose")
_ELEMENTWISE = ("Add", "Clip", "Div", "Max", "Min", "Mul", "Relu", "Sigmoid", "Sub", "Tanh")
ROUNDING_STEPS = 0.625
"""The most that rounding moves a value: half a step, and what float16 adds to that at the last level."""


def clips(given: Array, result: Array, scale: Array | None) -> bool:
    """Whether a pair moved some value further than its largest step rounds."""
    if scale is None or given.shape != result.shape:
        return False
    with np.errstate(all="ignore"):
        return bool((np.abs(given.astype(np.float32) - result) > ROUNDING_STEPS * tensors.peak(scale)).any())


@dataclass(frozen=True)
class Pair:
    quantize: NodeProto
    dequantize: NodeProto
    integer_readers: tuple[NodeProto, ...]
    """They go on reading the quantized values. All other readers get the pair's input."""


class PairScope:
    """One graph, with what it sees of the graphs around it."""

    def __init__(self, graph: GraphProto, folder: Path, outer: PairScope | None = None) -> None:
        self.graph, self._folder, self._outer = graph, folder, outer
        self._outputs = {value.name for value in graph.output}
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in protos.names_read(node):
                self._readers[name].append(node)

    def with_bodies(self) -> Iterator[PairScope]:
        yield self
        for body in (body for node in self.graph.node for body in protos.subgraphs(node)):
            yield from PairScope(body, self._folder, self).with_bodies()

    def deleted_pairs(self) -> Iterator[Pair]:
        for node in self.graph.node:
            source = self._source(node.input[0], ("Identity",)) if node.op_type == "DequantizeLinear" else None
            if source is None or source.op_type != "QuantizeLinear" or not self._is_undone_by(source, node):
                continue
            readers = self._readers[name := node.output[0]]
            integer = tuple(each for each in readers if self._is_integer(each, name))
            others = [each.op_type for each in readers if each not in integer]
            if name in self._outputs:
                others.append("output")
            # MIGraphX puts the pair back for one elementwise reader beside one product: a residual connection.
            is_put_back = len(integer) == len(others) == 1 and others[0] in _ELEMENTWISE
            if others and not is_put_back:
                yield Pair(source, node, integer)

    def feeds_only_integer_products(self, name: str) -> bool:
        """Whether these are all that read the tensor, through any DequantizeLinear and change of layout."""
        return name not in self._outputs and all(self._is_integer(each, name) for each in self._readers[name])

    def stored(self, name: str) -> Array | None:
        node = self._producers.get(name)
        tensor = self._initializers.get(name) if node is None else tensors.constant_tensor(node)
        if tensor is not None:
            return tensors.to_array(tensor, self._folder)
        return self._outer.stored(name) if self._outer and node is None else None

    def _source(self, name: str, through: tuple[str, ...]) -> NodeProto | None:
        node = self._producers.get(name)
        if node is None:
            return self._outer._source(name, through) if self._outer else None
        return self._source(node.input[0], through) if node.op_type in through else node

    def _is_undone_by(self, quantize: NodeProto, dequantize: NodeProto) -> bool:
        def is_same(first: str, second: str) -> bool:
            ours, theirs = self.stored(first), self.stored(second)
            return ours is not None and theirs is not None and np.array_equal(ours.ravel(), theirs.ravel())

        ours, theirs = quantize.input[1:], dequantize.input[1:]
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))

    def _is_integer(self, reader: NodeProto, name: str) -> bool:
        if reader.op_type in (*_SKIPPED, "DequantizeLinear"):
            return reader.input[0] == name and self.feeds_only_integer_products(reader.output[0])
        operands = reader.input[:2] if reader.op_type in PLAIN_LAYERS else []
        return name in operands and all(map(self._is_signed_byte, operands))

    def _is_signed_byte(self, name: str) -> bool:
        """MIGraphX multiplies uint8 in float, and so it does where the zero point is left out."""
        node = self._source(name, _SKIPPED)
        if node is None or node.op_type != "DequantizeLinear" or len(node.input) < 3:
            return False
        zero = self.stored(node.input[2])
        return zero is not None and zero.dtype.name.startswith(("int8", "float8"))
