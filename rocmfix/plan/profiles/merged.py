"""A merged decoder is two models behind one If. Each gets its own profiles."""

from dataclasses import dataclass, field

import numpy as np
from onnx import numpy_helper

from rocmfix.graph import edit, protos
from rocmfix.graph.branches import branch, inlined
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.inputs.request import Request
from rocmfix.passes.draft import Draft
from rocmfix.passes.keep_outputs import without_inputs
from rocmfix.passes.sizes import with_model


@dataclass(frozen=True)
class Branch:
    request: Request
    """Its model has only the inputs that the branch reads."""
    pinned: Feeds = field(default_factory=dict)
    """The input that chooses it, with its value. Empty for a model that is not merged."""


def branches(request: Request) -> list[Branch]:
    model = request.model
    if not _is_merged(model):
        return [Branch(request)]
    switch = model.nodes[0].input[0]
    shape = request.sizes.known[switch]
    low, high = model.value_ranges.get(switch, (False, True))
    values = (np.full(shape, each) for each in (False, True) if low <= each <= high)
    whole = Draft(request=request, model=model)
    return [Branch(with_model(whole, _taking(model, each)).request, {switch: each}) for each in values]


def _is_merged(model: Model) -> bool:
    """It is one If on an input, and its branches need different inputs."""
    if [node.op_type for node in model.nodes] != ["If"] or model.nodes[0].input[0] not in model.input_specs:
        return False
    first, second = (model.inputs.keys() & protos.captured_names(branch(model.nodes[0], each)) for each in (0, 1))
    return first != second


def _taking(model: Model, value: Array) -> Model:
    proto, node = model.copy_proto(), model.nodes[0]
    graph = proto.graph
    outer = edit.Namer(protos.defined_names(graph))
    body = inlined(node, value.item(), outer, edit.Namer.for_graph(graph))
    protos.replace_items(graph.node, list(body.node))
    protos.keep_items(graph.input, lambda each: each.name != node.input[0])
    graph.initializer.extend([*body.initializer, numpy_helper.from_array(value, node.input[0])])
    graph.sparse_initializer.extend(body.sparse_initializer)
    proto.ir_version = max(proto.ir_version, 4)
    edit.prune(graph)
    for output in graph.output:  # the file declares one shape for both branches
        if output.type.HasField("tensor_type"):
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
    taken = model.derive(proto, {each.name: model.origin(0) for each in body.node if each.name not in model.origins})
    return without_inputs(taken, {name for name in taken.inputs if not taken.is_used(name)})
