"""Variants of a quantized model, which show what its quantizers alone can do to the outputs."""

from collections.abc import Callable, Iterator

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from rocmfix.graph import edit, protos
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model
from rocmfix.graph.quantization import QUANTIZING, ROUNDING_STEPS, Pair, PairScope
from rocmfix.graph.tensors import Array

_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
# What a sum before a quantizer may be off by, as a share of the tensor's largest value.
_SUM_ERROR = {"float32": 2.0**-18, "float16": 2.0**-11}
_LEVELS = 256
# DynamicQuantizeLinear's range is the tensor's. What a Round gets is divided already.
_IMPLIED_SCALES = {"DynamicQuantizeLinear": np.array(np.inf, np.float32), "Round": np.array(1, np.float32)}


class _Nodes:
    """Adds nodes to a graph in any order."""

    def __init__(self, scope: PairScope, fresh: edit.Namer) -> None:
        self._graph, self.fresh = scope.graph, fresh

    def __call__(self, op_type: str, *inputs: str, **attributes: object) -> str:
        return self.add(helper.make_node(op_type, inputs, [""], **attributes))  # type: ignore[arg-type]

    def add(self, node: NodeProto, output: str | None = None) -> str:
        node.name, node.output[0] = self.fresh("variant"), output or self.fresh("variant_out")
        self._graph.node.append(node)
        return str(node.output[0])

    def constant(self, array: Array) -> str:
        return self("Constant", value=numpy_helper.from_array(array))


def tipped(model: Model) -> Iterator[Model]:
    """Each quantizer rounds up, and then down, the values that are all but halfway between two levels."""
    if not quantizes(model):
        return
    for sign in (1, -1):
        proto = model.copy_proto()
        fresh = edit.Namer.for_graph(proto.graph)
        for scope in list(PairScope(proto.graph, model.folder).with_bodies()):
            op = _Nodes(scope, fresh)
            for node in [each for each in scope.graph.node if _is_quantizer(model, each)]:
                scale = scope.stored(node.input[1]) if len(node.input) > 1 else _IMPLIED_SCALES[node.op_type]
                if scale is not None and scale.size and scale.dtype.name in _SUM_ERROR:
                    peak = op("ReduceMax", op("Abs", node.input[0]), keepdims=0)
                    # A value far outside the range, such as a mask's, must not move the others by whole steps.
                    with np.errstate(over="ignore"):
                        peak = op("Min", peak, op.constant(np.asarray(scale.max() * _LEVELS, scale.dtype)))
                    share = op.constant(np.array(sign * _SUM_ERROR[scale.dtype.name], scale.dtype))
                    node.input[0] = op("Add", node.input[0], op("Mul", peak, share))
        yield _sorted(model, proto)


def without_pairs(model: Model) -> Model | None:
    """As the GPU pipeline is expected to leave it. None where that is no change."""
    return _with_pairs_as(model, lambda _op, pair, _kept: pair.quantize.input[0])


def without_rounding(model: Model) -> Model | None:
    """The pairs that the GPU pipeline is expected to delete only clip. None where there are none."""
    return _with_pairs_as(model, _only_clipped)


def _only_clipped(op: _Nodes, pair: Pair, kept: str) -> str:
    x, step = pair.quantize.input[0], NodeProto()
    # Ones, dequantized, give each element's step, whichever way the scales are laid out.
    step.CopyFrom(pair.dequantize)
    ones = op("ConstantOfShape", op("Shape", x), value=numpy_helper.from_array(np.ones(1, np.int8)))
    step.input[:] = [ones, step.input[1]]
    moved = op("Cast", op("Abs", op("Div", op("Sub", x, kept), op.add(step))), to=TensorProto.FLOAT)
    return op("Where", op("Less", moved, op.constant(np.array(ROUNDING_STEPS, np.float32))), x, kept)


def _with_pairs_as(model: Model, result: Callable[[_Nodes, Pair, str], str]) -> Model | None:
    if not quantizes(model):
        return None
    proto = model.copy_proto()
    fresh, scopes = edit.Namer.for_graph(proto.graph), PairScope(proto.graph, model.folder).with_bodies()
    found = [(_Nodes(scope, fresh), pair) for scope in scopes for pair in scope.deleted_pairs()]
    for op, pair in found:
        name, kept = pair.dequantize.output[0], fresh("kept")
        for node in (pair.dequantize, *pair.integer_readers):
            edit.rename_in_node(node, {name: kept})
        op.add(helper.make_node("Identity", [result(op, pair, kept)], [""]), name)
    return _sorted(model, proto) if found else None


def _sorted(model: Model, proto: ModelProto) -> Model:
    for graph in reversed(list(protos.all_graphs(proto.graph))):
        sort_nodes(graph)
    return model.derive(proto)


def quantizes(model: Model) -> bool:
    return any(_is_quantizer(model, node) for node in protos.all_nodes(model.proto.graph))


def _is_quantizer(model: Model, node: NodeProto) -> bool:
    """A repair may have written one out, with a Round. The user's own Round gets no such excuse."""
    if node.op_type == "Round" and (origin := model.origins.get(node.name)):
        return origin.op_type in QUANTIZING or origin.op_type.startswith("DynamicQuantize")
    return node.op_type in _QUANTIZERS
