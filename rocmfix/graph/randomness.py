"""Versions of a random model that can be compared."""

from onnx import helper

from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import RANDOM_OPS

_STEADY = {"Normal": {"mean": 0.5, "scale": 1e-30}, "Uniform": {"low": 0.5, "high": 0.5}}


def seeded(model: Model) -> Model:
    """With one seed in two models, random operators draw the same numbers."""
    drawing = {*RANDOM_OPS, "Dropout"} if model.opsets.get("", 0) >= 12 else RANDOM_OPS
    if not any(node.op_type in drawing for node in protos.all_nodes(model.proto.graph)):
        return model
    proto = model.copy_proto()
    for node in protos.all_nodes(proto.graph):
        if node.op_type in drawing and "seed" not in protos.attributes(node):
            node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))
    return model.derive(proto)


def steady(model: Model) -> Model:
    """The numbers depend on a tensor's shape even with one seed, so noise becomes a constant. The rest is seeded."""
    if not model.is_random:
        return model
    proto = model.copy_proto()
    for node in protos.all_nodes(proto.graph):
        if constant := _STEADY.get(node.op_type.removeprefix("Random").removesuffix("Like")):
            protos.keep_items(node.attribute, lambda each: each.name in ("dtype", "shape"))
            node.attribute.extend(helper.make_attribute(*each) for each in constant.items())
    return seeded(model.derive(proto))
