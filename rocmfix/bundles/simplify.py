"""Changes that make a reproducer easier to read and to run. Each is kept only if the fault stays."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from rocmfix.bundles.case import Case
from rocmfix.bundles.oracle import Oracle
from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.bodies import bodies
from rocmfix.search.minimize import minimize

_SMALL_BODY = 4
_LARGEST_STUB = 1 << 16


def without_unused_imports(oracle: Oracle, case: Case) -> Case:
    proto = case.model.copy_proto()
    if edit.drop_unused_imports(proto) and oracle.accepts(fewer := case.with_proto(proto)):
        return fewer
    return case


def without_empty_inputs(oracle: Oracle, case: Case) -> Case:
    """MIGraphX reads a declared size of 0 as 1, so such a file would fail only when loaded with a shape override."""
    empty = [name for name, array in case.feeds.items() if not array.size]
    return next(filter(oracle.accepts, _other_empties(case, empty)), case) if empty else case


def with_small_bodies(oracle: Oracle, case: Case) -> Case:
    """The bodies of If, Loop, Scan and local functions can hold most of a network."""
    if len(_inner_nodes(case.model.proto)) <= _SMALL_BODY or oracle.is_too_slow(case):
        return case
    for node_name, attribute, output, stub in list(_stubs(oracle, case)):
        stubbed = _stubbed(case, node_name, attribute, output, stub)
        case = stubbed if oracle.accepts(stubbed) else case
    names = [node.name for node in _inner_nodes(case.model.proto)]
    if len(names) <= _SMALL_BODY:
        return case
    needed = minimize(names, lambda kept: oracle.accepts(_bypassed(case, set(names) - set(kept))))
    return _bypassed(case, set(names) - set(needed)) if len(needed) < len(names) else case


def _other_empties(case: Case, empty: list[str]) -> Iterator[Case]:
    """The inputs with one element along those axes; as empty constants; and sliced down to nothing."""
    for way in ("filled", "constant", "sliced"):
        proto, feeds = case.model.copy_proto(), dict(case.feeds)
        graph, fresh = proto.graph, edit.Namer.for_graph(proto.graph)
        protos.keep_items(graph.input, lambda value: value.name not in empty)
        for name in empty:
            array = feeds.pop(name)
            if way == "constant":
                graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            source = name if way == "filled" else fresh(f"{name}_whole")
            feeds[source] = np.ones([size or 1 for size in array.shape], array.dtype)
            graph.input.append(tensors.spec_of(feeds[source]).value_info(source))
            if way == "sliced":
                axes = [axis for axis, size in enumerate(array.shape) if not size]
                graph.node.insert(0, _slice_to_nothing(graph, fresh, source, name, axes, case.model.opsets))
        yield replace(case.with_proto(proto), feeds=feeds)


def _slice_to_nothing(
    graph: GraphProto, fresh: edit.Namer, source: str, result: str, axes: list[int], opsets: dict[str, int]
) -> NodeProto:
    zeros = [0] * len(axes)
    if opsets.get("", 0) < 10:
        return helper.make_node("Slice", [source], [result], fresh("empty"), starts=zeros, ends=zeros, axes=axes)
    bound, along = (numpy_helper.from_array(np.array(each, np.int64), fresh("bounds")) for each in (zeros, axes))
    graph.initializer.extend([bound, along])
    return helper.make_node("Slice", [source, bound.name, bound.name, along.name], [result], fresh("empty"))


def _inner_nodes(proto: ModelProto) -> list[NodeProto]:
    nested = [inner for node in proto.graph.node for inner in protos.inner_nodes(node)]
    called = [inner for each in proto.functions for node in each.node for inner in protos.all_nodes_of(node)]
    return [*nested, *called]


def _stubs(oracle: Oracle, case: Case) -> Iterator[tuple[str, str, str, tensors.Array]]:
    """For each output of a branch, a constant of its type and shape."""
    model, trace = case.model, oracle.trace(case)
    choices = {index: node for index, node in enumerate(model.nodes) if node.op_type == "If"}
    for index, node in choices.items():
        for body in bodies(model, trace, index):
            inner = oracle.harness.reference.trace(body.model, body.feeds)
            for name in body.model.outputs:
                spec = inner.spec(name) if name in body.model.producer else None
                if spec and spec.dims is not None and spec.size <= _LARGEST_STUB and spec.dtype.kind != "O":
                    yield node.name, body.attribute, name, np.zeros(spec.dims, spec.dtype)


def _stubbed(case: Case, node_name: str, attribute: str, output: str, stub: tensors.Array) -> Case:
    proto = case.model.copy_proto()
    fresh = edit.Namer.for_graph(proto.graph)
    node = next(each for each in proto.graph.node if each.name == node_name)
    body, name = protos.bodies(node)[attribute], fresh("stub")
    body.node.append(helper.make_node("Constant", [], [name], fresh("Stub"), value=numpy_helper.from_array(stub)))
    for value in body.output:
        value.name = name if value.name == output else value.name
    edit.prune(body)
    return _tidied(case, proto)


def _bypassed(case: Case, names: set[str]) -> Case:
    """With the first input of each of these inner nodes in place of its result."""
    proto = case.model.copy_proto()
    for function in proto.functions:
        outputs = [helper.make_empty_tensor_value_info(name) for name in function.output]
        graph = GraphProto(node=function.node, output=outputs)
        for each in reversed(list(protos.all_graphs(graph))):
            _bypass(each, names)
        protos.replace_items(function.node, list(graph.node))
    for body in reversed(list(protos.all_graphs(proto.graph))[1:]):
        _bypass(body, names)
    return _tidied(case, proto)


def _bypass(graph: GraphProto, names: set[str]) -> None:
    outputs, sources = {value.name for value in graph.output}, dict[str, str]()
    for node in graph.node:
        read = {name: sources[name] for name in protos.names_read(node) if name in sources}
        edit.rename_in_node(node, read)
        if node.name in names and len(node.output) == 1 and node.input and node.input[0]:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], list(node.output), node.name))
            if node.output[0] not in outputs:
                sources[node.output[0]] = node.input[0]
    edit.prune(graph)


def _tidied(case: Case, proto: ModelProto) -> Case:
    """Without the inputs and initializers that only the removed nodes read."""
    graph = proto.graph
    read = {name for node in graph.node for name in protos.names_read(node)} | {each.name for each in graph.output}
    protos.keep_items(graph.input, lambda value: value.name in read)
    protos.keep_items(graph.initializer, lambda tensor: tensor.name in read)
    protos.keep_items(graph.sparse_initializer, lambda tensor: tensor.values.name in read)
    feeds = {name: array for name, array in case.feeds.items() if name in read}
    return replace(case.with_proto(proto), feeds=feeds)
