"""Cuts a piece out of a model, standing in for whatever fed it."""

from collections.abc import Container, Iterable

from onnx import GraphProto, ModelProto, SparseTensorProto, ValueInfoProto, numpy_helper

from rocmfix.graph import protos
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model


def can_stand_in(model: Model, values: Values, name: str) -> bool:
    spec = values.spec(name)
    return bool(spec and spec.dims is not None and (name not in model.constants or values.array(name) is not None))


def with_support(model: Model, values: Values, nodes: Iterable[int], barred: Container[int] = ()) -> list[int]:
    """The nodes, with the producers of their constants and of whatever cannot be stood in.

    A computed constant does not behave like a stored one in MIGraphX (it has strides, and can be empty), so folding
    it would invent some failures and hide others.
    """
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for index in found:
        for name in model.reads[index]:
            parent = model.producer.get(name)
            if parent is None or parent in seen or parent in barred:
                continue
            if name in model.constants or not can_stand_in(model, values, name):
                seen.add(parent)
                found.append(parent)
    return sorted(found)


def frontier(model: Model, nodes: Iterable[int]) -> list[str]:
    """What the nodes hand to the rest of the model. A node that nobody reads gives its first output."""
    inside, outputs = set(nodes), model.output_set
    names = []
    for index in sorted(inside):
        writes = model.writes[index]
        used = [name for name in writes if name in outputs or name in model.consumers]
        names += [n for n in used if n in outputs or not inside.issuperset(model.consumers[n])] if used else writes[:1]
    return names


def cut(
    model: Model,
    values: Values,
    nodes: Iterable[int],
    outputs: Iterable[str] | None = None,
    constants: Container[str] | None = None,
) -> Model:
    """Exactly these nodes. A constant from outside becomes an initializer, and any other value an input."""
    order = sorted(nodes)
    constants = model.constants if constants is None else constants
    wanted = frontier(model, order) if outputs is None else list(outputs)
    proto = ModelProto(ir_version=max(model.proto.ir_version, 4), opset_import=model.proto.opset_import)
    proto.functions.extend(model.proto.functions)
    graph = proto.graph
    graph.name = model.proto.graph.name or "piece"
    graph.node.extend(model.nodes[index] for index in order)
    made = {name for index in order for name in model.writes[index]}
    for name in dict.fromkeys([*(name for index in order for name in model.reads[index]), *wanted]):
        if name in made:
            continue
        stored = model.initializers.get(name)
        if isinstance(stored, SparseTensorProto):
            graph.sparse_initializer.append(stored)
        elif stored is not None:
            graph.initializer.append(stored)
        elif name in constants and (array := values.array(name)) is not None:
            graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            graph.input.append(_declaration(model, values, name))
    graph.output.extend(_declaration(model, values, name) for name in wanted)
    return model.derive(proto)


def hoist(model: Model, values: Values, body: GraphProto, constants: Container[str] | None = None) -> Model:
    """A body as a model of its own, with what it captures stood in."""
    proto = cut(model, values, [], protos.captured_names(body), constants).proto
    graph = proto.graph
    protos.replace_items(graph.input, [*body.input, *graph.input])
    protos.replace_items(graph.output, list(body.output))
    graph.node.extend(body.node)
    graph.initializer.extend(body.initializer)
    graph.sparse_initializer.extend(body.sparse_initializer)
    return model.derive(proto)


def _declaration(model: Model, values: Values, name: str) -> ValueInfoProto:
    spec = values.spec(name)
    return spec.value_info(name) if spec else model.inputs.get(name) or ValueInfoProto(name=name)
