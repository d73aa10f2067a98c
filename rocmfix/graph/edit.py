"""In-place edits of a graph: renaming and pruning."""

from collections.abc import Callable, Iterable, Mapping

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from rocmfix.graph import protos


class Namer:
    """Hands out names that nothing in a model has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    @classmethod
    def for_graph(cls, graph: GraphProto) -> "Namer":
        values = (name for each in protos.all_graphs(graph) for name in protos.defined_names(each))
        return cls([*values, *(node.name for node in protos.all_nodes(graph))])

    def __call__(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self._taken.add(name)
        return name


def rename_in_node(node: NodeProto, names: Mapping[str, str]) -> None:
    """Rename a node's inputs and outputs, and what its bodies capture."""
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for body in protos.subgraphs(node):
        rename_in_graph(body, {name: names[name] for name in protos.captured_names(body) if name in names})


def rename_in_graph(graph: GraphProto, names: Mapping[str, str]) -> None:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    for items in (graph.input, graph.output, graph.value_info, graph.initializer, sparse):
        for item in items:
            if item.name in names:
                item.name = names[item.name]
    for node in graph.node:
        rename_in_node(node, names)


def rename_bodies_apart(node: NodeProto, fresh: Callable[[str], str]) -> None:
    """Give everything that the node's bodies define a name from `fresh`."""
    for body in protos.subgraphs(node):
        rename_in_graph(body, {name: fresh(name) for name in sorted(protos.defined_names(body))})
        for inner in body.node:
            rename_bodies_apart(inner, fresh)


def prune(graph: GraphProto) -> None:
    """Drop the nodes, initializers and type notes that no output depends on."""
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(protos.names_read(node))
    needed.update(value.name for value in graph.input)
    protos.keep_items(graph.initializer, lambda tensor: tensor.name in needed)
    protos.keep_items(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
    protos.keep_items(graph.value_info, lambda value: value.name in needed)


def raise_ir_version(proto: ModelProto) -> None:
    """As far as the initializers of a rewrite need."""
    has_four_bits = any(each.data_type == TensorProto.UINT4 for each in proto.graph.initializer)
    proto.ir_version = max(proto.ir_version, 10 if has_four_bits else 4)


def add_imports(proto: ModelProto, opsets: Mapping[str, int]) -> None:
    present = set(map(protos.domain_of, proto.opset_import))
    for domain in opsets.keys() - present:
        proto.opset_import.add(domain=domain, version=opsets[domain])


def drop_unused_imports(proto: ModelProto) -> list[str]:
    """Drop the functions that nothing calls and the opsets that no node uses. Returns the domains dropped."""
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    nodes, called = list(protos.all_nodes(proto.graph)), set()
    for node in nodes:
        key = (node.domain, node.op_type, node.overload)
        if key in functions and key not in called:
            called.add(key)
            nodes += protos.all_nodes(GraphProto(node=functions[key].node))
    used = {"", *map(protos.domain_of, nodes)}
    dropped = [entry.domain for entry in proto.opset_import if protos.domain_of(entry) not in used]
    protos.keep_items(proto.functions, lambda each: (each.domain, each.name, each.overload) in called)
    if len(dropped) < len(proto.opset_import):
        protos.keep_items(proto.opset_import, lambda entry: protos.domain_of(entry) in used)
    return dropped
