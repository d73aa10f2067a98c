"""Keeps the provider from the bodies of a node. They then run where that node runs: on the CPU, or inside MIGraphX."""

from collections.abc import Callable, Iterator

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from rocmfix.graph import edit, infer, protos
from rocmfix.graph.model import Model
from rocmfix.runners.provider import habits


def add_rejected_nodes(graph: GraphProto, seed: str, fresh: Callable[[str], str]) -> None:
    """One too many. They read `seed`, which must be no constant, and nothing reads them."""
    for _ in range(habits.MOST_REJECTED + 1):
        name = fresh("rocmfix/rejected")
        graph.node.append(helper.make_node(habits.REJECTED_OPERATOR, [seed], [name], name))
        seed = name


def hide(body: GraphProto, seed: str, fresh: Callable[[str], str]) -> None:
    """With the bodies inside it."""
    for graph in list(protos.all_graphs(body)):
        add_rejected_nodes(graph, seed, fresh)


def with_hidden_bodies(model: Model) -> Model:
    """For a static model that is meant to be one partition."""
    if not any(any(protos.subgraphs(node)) for node in model.nodes):
        return model
    proto, fresh, nodes = model.copy_proto(), edit.Namer.for_graph(model.proto.graph), []
    for node in proto.graph.node:
        for name in _shared_captures(model, node):
            if (spec := infer.infer(model).spec(name)) and spec.dims:
                shape, copy = fresh("rocmfix/shape"), fresh(name)
                proto.graph.initializer.append(numpy_helper.from_array(np.array(spec.dims, np.int64), shape))
                nodes.append(helper.make_node(habits.KEEPING_OPERATOR, [name, shape], [copy], fresh("rocmfix/copy")))
                for body in protos.subgraphs(node):
                    edit.rename_in_graph(body, {name: copy})
        captured = [name for name in _captures(node) if name not in model.constants]
        for body in protos.subgraphs(node):
            if seeds := [*(value.name for value in body.input), *captured]:
                hide(body, seeds[0], fresh)
        nodes.append(node)
    protos.replace_items(proto.graph.node, nodes)
    return model.derive(proto)


def may_crash(partition: Model) -> bool:
    """Whether a body captures a tensor that has other readers too. The provider then reads past the end of a list."""
    return any(any(_shared_captures(partition, node)) for node in partition.nodes)


def _captures(node: NodeProto) -> list[str]:
    return list(dict.fromkeys(name for body in protos.subgraphs(node) for name in protos.captured_names(body)))


def _shared_captures(model: Model, node: NodeProto) -> Iterator[str]:
    for name in (each for each in _captures(node) if each in model.producer):
        siblings = model.writes[model.producer[name]]
        readers = {index for each in siblings for index in model.consumers.get(each, ())}
        reads = [each for index in readers for each in (*model.nodes[index].input, *_captures(model.nodes[index]))]
        if sum(each in siblings for each in reads) > len(siblings):
            yield name
