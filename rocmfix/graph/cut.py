"""Cuts a piece out of a model, standing in for whatever fed it."""

from collections.abc import Callable, Container, Iterable

from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto, numpy_helper

from rocmfix.graph import protos
from rocmfix.graph.infer import Values, infer
from rocmfix.graph.model import Model

StandIn = ValueInfoProto | TensorProto | SparseTensorProto
"""An input or an initializer."""


def can_stand_in(model: Model, values: Values, name: str) -> bool:
    spec = values.spec(name)
    return bool(spec and spec.dims is not None and (name not in model.constants or values.array(name) is not None))


def with_support(model: Model, values: Values, nodes: Iterable[int], barred: Container[int] = ()) -> list[int]:
    """The nodes, with the producers of their constants and of whatever cannot be stood in.

    A computed constant does not behave like a stored one in MIGraphX (it has strides, and can be empty), so folding
    it would invent some failures and hide others.
    """

    def needs_its_maker(name: str) -> bool:
        return name in model.constants or not can_stand_in(model, values, name)

    return sorted(model.ancestors(nodes, barred, through=needs_its_maker))


def frontier(model: Model, nodes: Iterable[int]) -> list[str]:
    """What the nodes hand to the rest of the model. A node that nobody reads gives its first output."""
    inside, outputs = set(nodes), model.output_set
    names = []
    for index in sorted(inside):
        writes = model.writes[index]
        used = [name for name in writes if name in outputs or name in model.consumers]
        names += [n for n in used if n in outputs or not inside.issuperset(model.consumers[n])] if used else writes[:1]
    return names


def assemble(
    model: Model,
    nodes: Iterable[NodeProto],
    outputs: Iterable[ValueInfoProto],
    stand_in: Callable[[str], StandIn | None],
    own: Iterable[StandIn] = (),
) -> ModelProto:
    """The nodes, under `model`'s opsets and functions. `stand_in` gives whatever they read and `own` lacks."""
    source = model.proto
    proto = ModelProto(
        ir_version=max(source.ir_version, 4), opset_import=source.opset_import, functions=source.functions
    )
    graph = proto.graph
    graph.name = source.graph.name or "piece"
    graph.node.extend(nodes)
    graph.output.extend(outputs)
    _add(graph, own)
    _add(graph, map(stand_in, protos.captured_names(graph)))
    return proto


def _add(graph: GraphProto, items: Iterable[StandIn | None]) -> None:
    for each in items:
        if isinstance(each, ValueInfoProto):
            graph.input.append(each)
        elif isinstance(each, TensorProto):
            graph.initializer.append(each)
        elif each is not None:
            graph.sparse_initializer.append(each)


def cut(
    model: Model,
    values: Values,
    nodes: Iterable[int],
    outputs: Iterable[str] | None = None,
    constants: Container[str] | None = None,
) -> Model:
    """Exactly these nodes. A constant from outside becomes an initializer, and any other value an input."""
    order = sorted(nodes)
    wanted = [declaration(model, values, name) for name in (frontier(model, order) if outputs is None else outputs)]
    return hoist(model, values, GraphProto(node=[model.nodes[index] for index in order], output=wanted), constants)


def hoist(model: Model, values: Values, body: GraphProto, constants: Container[str] | None = None) -> Model:
    """A graph that reads the model's tensors, as a model of its own."""
    known = model.constants if constants is None else constants

    def stand_in(name: str) -> StandIn:
        if name in model.initializers:
            return model.initializers[name]
        array = values.array(name) if name in known else None
        return declaration(model, values, name) if array is None else numpy_helper.from_array(array, name)

    own: list[StandIn] = [*body.input, *body.initializer, *body.sparse_initializer]
    return model.derive(assemble(model, body.node, body.output, stand_in, own))


def declaration(model: Model, values: Values, name: str) -> ValueInfoProto:
    """As `values` knows the tensor, else as the file or inference types it."""
    if spec := values.spec(name):
        return spec.value_info(name)
    return model.inputs.get(name) or ValueInfoProto(name=name, type=infer(model).types.get(name))
