"""Small questions about ONNX protos: subgraphs, captured names, attributes."""

import functools
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

# Read once: each look-up of an enum value goes through protobuf, and these are in every walk of a graph.
_GRAPH, _GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS
_TENSOR, _TENSORS, _SPARSE_TENSOR = AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.SPARSE_TENSOR


def domain_of(item: NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    # Slicing is quicker than protobuf's own iteration, and every walk of a graph comes here for each node.
    for attribute in node.attribute[:]:
        if (kind := attribute.type) == _GRAPH:
            yield attribute.g
        elif kind == _GRAPHS:
            yield from attribute.graphs


def bodies(node: NodeProto) -> dict[str, GraphProto]:
    """By the names of their attributes."""
    return {each.name: each.g for each in node.attribute if each.type == _GRAPH}


def nesting(node: NodeProto) -> int:
    """How many levels of bodies it holds."""
    return max((1 + max(map(nesting, body.node), default=0) for body in subgraphs(node)), default=0)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for each in all_graphs(graph):
        yield from each.node


def inner_nodes(node: NodeProto) -> Iterator[NodeProto]:
    """Those in its bodies, at any depth."""
    for body in subgraphs(node):
        for inner in body.node:
            yield from all_nodes_of(inner)


def all_nodes_of(node: NodeProto) -> Iterator[NodeProto]:
    yield node
    yield from inner_nodes(node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor: initializers and attributes, in bodies and functions too."""
    in_functions = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(body for node in in_functions for body in subgraphs(node))]
    graphs = [graph for root in roots for graph in all_graphs(root)]
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in (*in_functions, *(node for graph in graphs for node in graph.node)):
        for attribute in node.attribute[:]:
            if (kind := attribute.type) == _TENSOR and attribute.HasField("t"):
                yield attribute.t
            elif kind == _SPARSE_TENSOR:
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            elif kind == _TENSORS:
                yield from attribute.tensors


def given_names(graph: GraphProto) -> set[str]:
    """The names that a graph has before any of its nodes runs."""
    return {
        *(value.name for value in graph.input),
        *(tensor.name for tensor in graph.initializer),
        *(sparse.values.name for sparse in graph.sparse_initializer),
    }


def defined_names(graph: GraphProto) -> set[str]:
    return given_names(graph) | {name for node in graph.node for name in node.output if name}


def captured_names(graph: GraphProto) -> list[str]:
    """The names that a body takes from the graphs around it."""
    defined = defined_names(graph)
    used = [*(name for node in graph.node for name in names_read(node)), *(value.name for value in graph.output)]
    return [name for name in dict.fromkeys(used) if name not in defined]


def names_read(node: NodeProto) -> list[str]:
    """A node's inputs, and what its bodies capture."""
    captured = (name for body in subgraphs(node) for name in captured_names(body))
    return [name for name in dict.fromkeys((*node.input[:], *captured)) if name]


def attributes(node: NodeProto) -> dict[str, Any]:
    """Attribute values, with strings decoded."""
    return {each.name: _decoded(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def default_of(node: NodeProto, opsets: dict[str, int], name: str, otherwise: Any) -> Any:
    """The default that ONNX's schema gives an attribute."""
    schema = find_schema(node, opsets)
    formal = schema and schema.attributes.get(name)
    if not formal or not formal.default_value.type:
        return otherwise
    return _decoded(onnx.helper.get_attribute_value(formal.default_value))


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return [_decoded(item) for item in value] if isinstance(value, list) else value


def find_schema(node: NodeProto, opsets: dict[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(node)
    return _schema(node.op_type, opsets[domain], domain) if domain in opsets else None


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (TypeError, onnx.defs.SchemaError):
        return None


def replace_items(container: Any, items: list[Any]) -> None:
    """Set a repeated field. The items may come from the field itself."""
    del container[:]
    container.extend(items)


def keep_items(container: Any, keep: Any) -> None:
    """Filter a repeated field in place, so that large tensors are not copied."""
    for index in reversed(range(len(container))):
        if not keep(container[index]):
            del container[index]
