"""The bodies of If, Loop and Scan as models of their own."""

from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np
from onnx import AttributeProto, GraphProto

from rocmfix.graph import protos, tensors
from rocmfix.graph.branches import branch_name
from rocmfix.graph.cut import hoist
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, Spec


@dataclass(frozen=True)
class Body:
    attribute: str
    model: Model
    """Its inputs are the body's own, as in the first iteration, then the run-time values that it captures."""
    feeds: Feeds
    """As many of those as have known values."""
    runs: bool
    """False for the branch that these values do not take, and for a Loop that makes no trip on them."""


def bodies(model: Model, values: Values, index: int, constants: Container[str] | None = None) -> Iterator[Body]:
    """Leaves out the branch that a constant condition never takes, since MIGraphX does not read it."""
    node = model.nodes[index]
    condition = values.array(node.input[0]) if node.op_type == "If" and node.input else None
    dead = None if condition is None or condition.size != 1 else branch_name(not condition.item())
    limits = map(values.array, filter(None, node.input[:2])) if node.op_type == "Loop" else ()
    makes_no_trip = any(each is not None and not (each > 0).any() for each in limits)
    for attribute in node.attribute:
        if attribute.type != AttributeProto.GRAPH or (attribute.name == dead and node.input[0] in model.constants):
            continue
        hoisted, own = hoist(model, values, attribute.g, constants), _first_iteration(model, values, index, attribute.g)
        feeds = {}
        for value in hoisted.proto.graph.input:
            spec, array = own.get(value.name) or (values.spec(value.name), values.array(value.name))
            if spec:
                value.CopyFrom(spec.value_info(value.name))
            if array is not None:
                feeds[value.name] = array
        yield Body(attribute.name, hoisted, feeds, runs=attribute.name != dead and not makes_no_trip)


def _first_iteration(
    model: Model, values: Values, index: int, body: GraphProto
) -> dict[str, tuple[Spec | None, Array | None]]:
    node = model.nodes[index]
    given = [(values.spec(name), values.array(name)) for name in node.input]
    if node.op_type == "Loop":
        given[:2] = [(tensors.spec_of(array), array) for array in (np.array(0, np.int64), np.array(True))]
    elif node.op_type == "Scan" and model.opsets.get("", 0) >= 9:
        attributes = protos.attributes(node)
        count = attributes.get("num_scan_inputs", 0)
        for position, axis in enumerate(attributes.get("scan_input_axes") or [0] * count, len(given) - count):
            spec, array = given[position]
            shape = list(spec.shape or ()) if spec else []
            if not spec or not -len(shape) <= axis < len(shape) or not shape.pop(axis):
                return {}
            first = None if array is None else np.asarray(array.take(0, axis))
            given[position] = Spec(spec.dtype, tuple(shape)), first
    else:
        return {}
    return {value.name: each for value, each in zip(body.input, given, strict=False)}
