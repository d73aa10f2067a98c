"""Lets ONNX's inference see through the operators of ONNX Runtime that every layer of a language model has."""

from collections.abc import Callable

import numpy as np
from onnx import GraphProto, NodeProto, helper

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.tensors import Spec

_LIKE_THE_INPUT = {
    ("", "SimplifiedLayerNormalization"): (0,),
    ("com.microsoft", "SkipLayerNormalization"): (0, 3),
    ("com.microsoft", "SkipSimplifiedLayerNormalization"): (0, 3),
    **{("com.microsoft", name): (0,) for name in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")},
}
"""For each operator, the outputs that have the type and the shape of its first input."""
_PACKED_PRODUCT = "com.microsoft", "MatMulNBits"
_DEQUANTIZER = "com.microsoft", "DequantizeLinear"


def use_look_alikes(graph: GraphProto) -> None:
    """Replaces such nodes by standard ones whose outputs have the same types and shapes, but other values."""
    known = {*_LIKE_THE_INPUT, _PACKED_PRODUCT, _DEQUANTIZER}
    if known.isdisjoint(map(_operator, graph.node)):
        return
    fresh, nodes, replaced = edit.Namer.for_graph(graph), list[NodeProto](), set[str]()
    specs = {each.name: tensors.declared_spec(each.type) for each in graph.input}
    specs |= {each.name: tensors.stored_spec(each) for each in graph.initializer}

    def new_input(spec: Spec) -> str:
        graph.input.append(spec.value_info(fresh("look_alike")))
        return str(graph.input[-1].name)

    for node in graph.node:
        look_alikes = _look_alikes(node, specs, new_input) if node.input and node.output else []
        nodes += look_alikes or [node]
        replaced.update(each.output[0] for each in look_alikes)
    protos.replace_items(graph.node, nodes)
    protos.keep_items(graph.value_info, lambda value: value.name not in replaced)


def _operator(node: NodeProto) -> tuple[str, str]:
    return protos.domain_of(node), node.op_type


def _look_alikes(node: NodeProto, specs: dict[str, Spec | None], new_input: Callable[[Spec], str]) -> list[NodeProto]:
    operator, x = _operator(node), node.input[0]
    if operator == _PACKED_PRODUCT and isinstance(width := protos.attributes(node).get("N"), int):
        columns = new_input(Spec(np.dtype(np.int64), (width,)))
        return [helper.make_node("Gather", [x, columns], node.output, node.name, axis=-1)]
    if (
        operator == _DEQUANTIZER
        and len(node.input) > 1
        and (levels := specs.get(x))
        and (scale := specs.get(node.input[1]))
    ):
        return [helper.make_node("Identity", [new_input(Spec(scale.dtype, levels.shape))], node.output, node.name)]
    wanted = {position: name for position, name in enumerate(node.output) if name}
    if wanted.keys() <= set(_LIKE_THE_INPUT.get(operator, ())):
        return [helper.make_node("Identity", [x], [name], node.name) for name in wanted.values()]
    return []
