"""Where ONNX Runtime itself departs from the standard, and would raise a false alarm."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
import onnxruntime
from onnx import GraphProto, ModelProto, NodeProto

from rocmfix.graph import protos
from rocmfix.graph.tensors import Array

# For each operator, the positions of its integer weights and their zero points.
_INTEGER_WEIGHTS = {
    "MatMulInteger": ((1, 3),), "ConvInteger": ((1, 3),), "QLinearMatMul": ((3, 5),), "QLinearConv": ((3, 5),),
    "DynamicQuantizeMatMul": ((1, 3),), "MatMulIntegerToFloat": ((1, 5),), "QGemm": ((3, 5),), "QAttention": ((1, 7),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}  # fmt: skip

# Python 3.10 gets no release after 1.23. That one leaves a sequence of length 0 unwritten, and shifts by the
# amount modulo the width.
_IS_OLD = tuple(int(part) for part in onnxruntime.__version__.split(".")[:2]) <= (1, 23)
_WRONG_WHEN_OLD = ("ReverseSequence", "BitShift")
_REWRITTEN_POOLING_OPSET = 19


def is_unreliable(node: NodeProto) -> bool:
    """Whether to leave the node to onnx.reference."""
    if _IS_OLD and node.op_type in _WRONG_WHEN_OLD:
        return True
    if node.op_type not in ("AveragePool", "LpPool", "MaxPool", "Col2Im", "Resize", "Attention"):
        return False
    given = protos.attributes(node)
    if node.op_type == "Col2Im":
        return len(_numbers(given, "pads")) > 4 and any(_numbers(given, "pads"))
    if node.op_type == "Resize":
        keeps_aspect = given.get("keep_aspect_ratio_policy", "stretch") != "stretch"
        return keeps_aspect and min(_numbers(given, "axes"), default=0) < 0
    if node.op_type == "Attention":
        # It leaves the causal mask out of the attention scores that it returns.
        return not node.domain and len(node.output) > 3 and bool(given.get("is_causal"))
    return _is_unreliable_pool(given)


def may_hang(node: NodeProto) -> bool:
    """Whether its inputs have to be tested before each run. Old releases take an attention's lengths on trust."""
    return _IS_OLD and node.op_type == "GroupQueryAttention"


def fatal_input(node: NodeProto, value_of: Callable[[str], Any]) -> str | None:
    """What is wrong with the node's inputs, where ONNX Runtime may crash or hang in place of saying so."""
    if node.op_type in ("Div", "Mod"):
        divisor = value_of(node.input[-1])
        if isinstance(divisor, np.ndarray) and divisor.dtype.kind in "iu" and not divisor.all():
            return "an integer is divided by zero"
    if may_hang(node) and len(node.input) > 6:
        query, past, last, total = (value_of(node.input[at]) for at in (0, 3, 5, 6))
        new, room = query.shape[1], max(total.max(), 0 if past is None else past.shape[2])
        least = 0 if total.max() == new else new - 1
        if last.min() < least or last.max() >= room:
            return "seqlens_k is out of range for the new tokens and the cache"
    return None


def _is_unreliable_pool(given: dict[str, Any]) -> bool:
    is_same = str(given.get("auto_pad")).startswith("SAME")
    if _IS_OLD and is_same and given.get("count_include_pad"):
        return True  # it does not count the padding at the end
    # With dilations, its SAME padding and its divisor for an overhanging window both differ from ONNX's own tests.
    overhangs = given.get("ceil_mode") and given.get("count_include_pad")
    is_dilated = any(each != 1 for each in _numbers(given, "dilations"))
    return is_dilated and bool(is_same or overhangs)


def _numbers(given: dict[str, Any], name: str) -> list[int]:
    return given[name] if isinstance(given.get(name), list) else []


def use_newer_pooling(proto: ModelProto) -> bool:
    """Old releases count an overhanging window in full, but only in the kernel for opsets below 19.

    Returns False if the model needs that other kernel and is not one node, whose opset can simply be raised.
    """
    pools = (protos.attributes(node) for node in proto.graph.node if node.op_type == "AveragePool")
    if _IS_OLD and any(given.get("ceil_mode") and given.get("count_include_pad") for given in pools):
        for entry in proto.opset_import:
            if not protos.domain_of(entry) and entry.version < _REWRITTEN_POOLING_OPSET:
                if len(proto.graph.node) > 1:
                    return False
                entry.version = _REWRITTEN_POOLING_OPSET
    return True


def with_unsigned_weights(
    graph: GraphProto, value_of: Callable[[str], Array | None], signed: Container[str]
) -> dict[str, Array]:
    """On x86 without VNNI it adds uint8×int8 products in 16 bits, which saturate. uint8×uint8 is exact.

    Points the nodes at shifted weights and zero points, and returns those.
    """
    shifted = {}
    for node in graph.node:
        # With int8 data it is the other way round: int8 weights are exact, and uint8 ones are padded wrongly.
        if not node.input or node.input[0] in signed:
            continue
        for weights_at, zero_at in _INTEGER_WEIGHTS.get(node.op_type, ()):
            names = [node.input[at] if at < len(node.input) else "" for at in (weights_at, zero_at)]
            weights, zero = value_of(names[0]), value_of(names[1]) if names[1] else np.zeros((), np.int8)
            if weights is None or zero is None or not weights.dtype == zero.dtype == np.int8:
                continue
            node.input.extend([""] * (zero_at + 1 - len(node.input)))
            for at, array in ((weights_at, weights), (zero_at, zero)):
                node.input[at] = f"{node.name}/unsigned_{at}"
                shifted[node.input[at]] = np.asarray(array.view(np.uint8) ^ np.uint8(128))
    return shifted
