"""Tells the constants that give a graph its form (shapes, axes, pads) from the ones that were learned."""

import numpy as np
from onnx import GraphProto, NodeProto

from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import ARITHMETIC, RESHAPES
from rocmfix.graph.tensors import Array, is_float

LARGEST = 64
SIZE_ROLES = {"shape", "sizes", "size", "split", "ends", "starts", "K", "image_shape", "output_shape", "limit"}
"""The roles whose values are sizes of tensors, and so shrink with those."""
# A role is ONNX's own name for an operator's input.
_FLOAT_ROLES = {
    "scales", "roi", "start", "limit", "delta", "depth", "iou_threshold", "score_threshold", "lower_edge_hertz",
    "upper_edge_hertz",
}  # fmt: skip
_ROLES = SIZE_ROLES | _FLOAT_ROLES | {
    "axes", "axis", "steps", "pads", "repeats", "k", "M", "cond", "dft_length", "frame_step", "frame_length",
    "position", "block_shape", "max_output_boxes_per_class", "training_mode", "num_mel_bins", "sample_rate",
}  # fmt: skip
# Elsewhere these words name attention keys and quantization scales.
_ONLY_IN = {"K": ("TopK",), "scales": ("Resize", "Upsample")}
_SHAPE_ARITHMETIC = RESHAPES | ARITHMETIC | {
    "Cast", "Concat", "ConstantOfShape", "Equal", "Expand", "Gather", "Slice", "Transpose", "Where",
}  # fmt: skip
_ROUND_NUMBERS = (0, 0.5, 1, 2, 3, 4, 6, 255, np.inf)
_INDIRECT = "indirect"


def roles(model: Model) -> dict[str, str]:
    """For each tensor that says what form a result has: the input that it is, or "indirect" if it leads to one."""
    functions = {(each.domain, each.name): each for each in model.proto.functions}
    graphs = [model.proto.graph, *(GraphProto(node=each.node) for each in functions.values())]
    nodes = [node for graph in graphs for node in protos.all_nodes(graph)]
    found = {name: role for node in nodes for name, role in _input_roles(node, model.opsets) if name}
    count = None
    while count != len(found):
        count = len(found)
        for node in reversed(nodes):
            if function := functions.get((node.domain, node.op_type)):
                passed = zip(node.input, function.input, strict=False)
                found |= {name: found[formal] for name, formal in passed if formal in found}
            elif node.op_type in _SHAPE_ARITHMETIC and node.output and node.output[0] in found:
                role = found[node.output[0]] if node.op_type in ("Concat", "Identity") else _INDIRECT
                found |= {name: role for name in node.input if name not in found}
    return found


def is_structural(role: str | None, array: Array) -> bool:
    if role is None or array.size > LARGEST or array.ndim > 2:
        return False
    return array.dtype.kind in "iub" or (role in _FLOAT_ROLES and is_float(array.dtype) and array.size <= 16)


def is_commonplace(array: Array) -> bool:
    """Whether a constant says nothing of training: a few small indices or flags, or one round number throughout."""
    if array.dtype.name in ("int32", "int64", "bool") and array.ndim <= 1 and array.size <= 8:
        return bool((np.abs(array.astype(np.float64)) <= 1 << 12).all())
    if not array.size or array.dtype.kind in "OSUc":
        return False
    first = array.reshape(-1)[0]
    return abs(float(first)) in _ROUND_NUMBERS and bool((array == first).all())


def _input_roles(node: NodeProto, opsets: dict[str, int]) -> list[tuple[str, str]]:
    if node.op_type == "ConstantOfShape":
        return [(name, "shape") for name in node.input]
    schema = protos.find_schema(node, opsets)
    formal = [each.name for each in schema.inputs] if schema else []
    pairs = zip(node.input, formal, strict=False)
    return [
        (name, role) for name, role in pairs if role in _ROLES and node.op_type in _ONLY_IN.get(role, [node.op_type])
    ]
