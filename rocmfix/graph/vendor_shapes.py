"""Lets ONNX's inference see through the operators of ONNX Runtime that every layer of a language model has."""

from onnx import GraphProto, NodeProto, TensorProto, helper

from rocmfix.graph import edit, protos

_LIKE_THE_INPUT = {
    ("", "SimplifiedLayerNormalization"): (0,),
    ("com.microsoft", "SkipLayerNormalization"): (0, 3),
    ("com.microsoft", "SkipSimplifiedLayerNormalization"): (0, 3),
    **{("com.microsoft", name): (0,) for name in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")},
}
"""For each operator, the outputs that have the type and the shape of its first input."""
_PACKED_PRODUCT = "com.microsoft", "MatMulNBits"


def use_look_alikes(graph: GraphProto) -> None:
    """Replaces such nodes by standard ones whose outputs have the same types and shapes, but other values."""
    if not any(map(_has_look_alike, graph.node)):
        return
    fresh, nodes = edit.Namer.for_graph(graph), list[NodeProto]()
    replaced = {name for node in filter(_has_look_alike, graph.node) for name in node.output}
    for node in graph.node:
        if not _has_look_alike(node):
            nodes.append(node)
        elif _operator(node) == _PACKED_PRODUCT:
            columns = helper.make_tensor_value_info(fresh("columns"), TensorProto.INT64, [protos.attributes(node)["N"]])
            graph.input.append(columns)
            nodes.append(helper.make_node("Gather", [node.input[0], columns.name], node.output, node.name, axis=-1))
        else:
            nodes += [helper.make_node("Identity", node.input[:1], [name], node.name) for name in node.output if name]
    protos.replace_items(graph.node, nodes)
    protos.keep_items(graph.value_info, lambda value: value.name not in replaced)


def _operator(node: NodeProto) -> tuple[str, str]:
    return protos.domain_of(node), node.op_type


def _has_look_alike(node: NodeProto) -> bool:
    if _operator(node) == _PACKED_PRODUCT:
        return bool(node.input) and isinstance(protos.attributes(node).get("N"), int)
    alike = _LIKE_THE_INPUT.get(_operator(node))
    return alike is not None and all(position in alike for position, name in enumerate(node.output) if name)
