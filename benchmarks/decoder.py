"""A decoder in the style of Llama, with random weights and any number of layers.

It has the operators that PyTorch exports for one: RMS normalization, rotary positions, grouped attention over a
cache, and a gated feed-forward layer.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TOKENS, PAST, VOCABULARY = 8, 24, 512
HEADS, CACHED_HEADS, HEAD_SIZE, HIDDEN = 6, 2, 32, 512
WIDTH = HEADS * HEAD_SIZE


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._random = np.random.default_rng(0)

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, values: np.ndarray | np.generic) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def integers(self, *values: int) -> str:
        return self.constant(np.int64(values))

    def weights(self, *shape: int) -> str:
        return self.constant(np.float32(self._random.normal(size=shape) / np.sqrt(shape[0])))

    def input(self, name: str, element_type: int, shape: Sequence[int]) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def output(self, name: str, shape: Sequence[int]) -> str:
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name


def write_decoder(path: Path, layers: int) -> dict[str, str]:
    """Returns the shape of each input."""
    graph = _Graph()
    tokens = graph.input("tokens", TensorProto.INT64, [1, TOKENS])
    mask = graph.input("mask", TensorProto.FLOAT, [1, 1, TOKENS, PAST + TOKENS])
    angles = graph.input("angles", TensorProto.FLOAT, [1, 1, TOKENS, HEAD_SIZE])
    turn = graph.node("Cos", angles), graph.node("Sin", angles)
    state = graph.node("Gather", graph.weights(VOCABULARY, WIDTH), tokens)
    for layer in range(layers):
        state = graph.node("Add", state, _attend(graph, _normalize(graph, state), layer, turn, mask))
        state = graph.node("Add", state, _feed_forward(graph, _normalize(graph, state)))
    logits = graph.node("MatMul", _normalize(graph, state), graph.weights(WIDTH, VOCABULARY))
    graph.output(logits, [1, TOKENS, VOCABULARY])
    whole = helper.make_graph(graph.nodes, "decoder", graph.inputs, graph.outputs, graph.constants)
    onnx.save(helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    sizes = {each.name: [str(dim.dim_value) for dim in each.type.tensor_type.shape.dim] for each in graph.inputs}
    return {name: ",".join(shape) for name, shape in sizes.items()}


def _normalize(graph: _Graph, state: str) -> str:
    power = graph.node("ReduceMean", graph.node("Pow", state, graph.constant(np.float32(2))), axes=[-1])
    size = graph.node("Sqrt", graph.node("Add", power, graph.constant(np.float32(1e-5))))
    scaled = graph.node("Mul", state, graph.node("Div", graph.constant(np.float32(1)), size))
    return graph.node("Mul", graph.weights(WIDTH), scaled)


def _attend(graph: _Graph, state: str, layer: int, turn: tuple[str, str], mask: str) -> str:
    queries = _rotate(graph, _heads(graph, state, HEADS), turn)
    keys = _with_past(graph, _rotate(graph, _heads(graph, state, CACHED_HEADS), turn), f"keys{layer}")
    values = _with_past(graph, _heads(graph, state, CACHED_HEADS), f"values{layer}")
    scale = graph.constant(np.float32(HEAD_SIZE**-0.25))
    keys = graph.node("Mul", graph.node("Transpose", keys, perm=[0, 1, 3, 2]), scale)
    scores = graph.node("Add", graph.node("MatMul", graph.node("Mul", queries, scale), keys), mask)
    mixed = graph.node("MatMul", graph.node("Softmax", scores, axis=-1), values)
    joined = graph.node("Reshape", graph.node("Transpose", mixed, perm=[0, 2, 1, 3]), graph.integers(1, TOKENS, WIDTH))
    return graph.node("MatMul", joined, graph.weights(WIDTH, WIDTH))


def _heads(graph: _Graph, state: str, count: int) -> str:
    projected = graph.node("MatMul", state, graph.weights(WIDTH, count * HEAD_SIZE))
    split = graph.node("Reshape", projected, graph.integers(1, TOKENS, count, HEAD_SIZE))
    return graph.node("Transpose", split, perm=[0, 2, 1, 3])


def _rotate(graph: _Graph, heads: str, turn: tuple[str, str]) -> str:
    cosine, sine = turn
    first, second = (
        graph.node("Slice", heads, graph.integers(start), graph.integers(start + HEAD_SIZE // 2), graph.integers(3))
        for start in (0, HEAD_SIZE // 2)
    )
    swapped = graph.node("Concat", graph.node("Neg", second), first, axis=-1)
    return graph.node("Add", graph.node("Mul", heads, cosine), graph.node("Mul", swapped, sine))


def _with_past(graph: _Graph, heads: str, name: str) -> str:
    """Each cached head is then repeated for the queries that share it."""
    length = PAST + TOKENS
    past = graph.input(name, TensorProto.FLOAT, [1, CACHED_HEADS, PAST, HEAD_SIZE])
    present = graph.output(graph.node("Concat", past, heads, axis=2), [1, CACHED_HEADS, length, HEAD_SIZE])
    grouped = graph.integers(1, CACHED_HEADS, HEADS // CACHED_HEADS, length, HEAD_SIZE)
    repeated = graph.node("Expand", graph.node("Unsqueeze", present, graph.integers(2)), grouped)
    return graph.node("Reshape", repeated, graph.integers(1, HEADS, length, HEAD_SIZE))


def _feed_forward(graph: _Graph, state: str) -> str:
    gate, signal = (graph.node("MatMul", state, graph.weights(WIDTH, HIDDEN)) for _ in range(2))
    gated = graph.node("Mul", graph.node("Mul", gate, graph.node("Sigmoid", gate)), signal)
    return graph.node("MatMul", gated, graph.weights(HIDDEN, WIDTH))
