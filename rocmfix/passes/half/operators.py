"""Which of a node's tensors may change between float32 and float16."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto, TensorProto, defs

from rocmfix.graph import protos
from rocmfix.graph.operator_classes import CASTS, CONVOLUTIONS, COPIES, PRODUCTS, RESIZES, SHAPE_OPS

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT
MASK_SIZE = 1e8
"""A value this large is taken for an attention mask."""
Types = Mapping[str, int]
"""The element type of each tensor, where it is known."""

NO_ARITHMETIC = COPIES | CASTS
"""They do no arithmetic, so they work in either precision."""
HEAVY = frozenset({
    *CONVOLUTIONS, *PRODUCTS, "Attention", "Einsum", "GRU", "GroupQueryAttention", "LSTM", "MultiHeadAttention", "RNN",
})  # fmt: skip
# Their floats are counts, sizes or scales, which three digits cannot hold.
EXACT = frozenset({
    "BitCast", "ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "NonMaxSuppression",
    "OneHot", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Range",
})  # fmt: skip
# onnx has no schema for these operators of ONNX Runtime. All the floats of each have one type.
_UNIFORM = frozenset({
    "Attention", "BiasGelu", "FastGelu", "FusedMatMul", "Gelu", "GroupQueryAttention", "MultiHeadAttention",
    "QuickGelu", "RotaryEmbedding",
})  # fmt: skip


class Slots(NamedTuple):
    """Positions among a node's inputs and outputs. They change their type together."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def float_slots(node: NodeProto, opsets: dict[str, int], types: Types) -> Slots | None:
    """None for a node that has no floats, or must keep their types."""
    if node.op_type in EXACT or node.op_type in SHAPE_OPS or any(protos.subgraphs(node)):
        return None
    if not all(name in types for name in (*node.input, *node.output) if name):
        return None
    inputs, outputs = (
        tuple(at for at, name in enumerate(names) if types.get(name) in (HALF, SINGLE))
        for names in (node.input, node.output)
    )
    is_uniform = node.domain == "com.microsoft" and node.op_type in _UNIFORM
    if is_uniform or (node.op_type == "Cast" and not protos.domain_of(node)):
        return Slots(inputs, outputs) if inputs or outputs else None
    if not (schema := protos.find_schema(node, opsets)):
        return None
    return _of_one_type(node, schema, inputs, outputs)


def _of_one_type(node: NodeProto, schema: defs.OpSchema, inputs: Sequence[int], outputs: Sequence[int]) -> Slots | None:
    """Of these floats, those whose type the schema lets be float16."""
    halvable = {each.type_param_str for each in schema.type_constraints if "tensor(float16)" in each.allowed_type_strs}
    inputs = tuple(at for at in inputs if _parameter(schema.inputs, at) in halvable)
    if node.op_type in RESIZES:
        inputs = (0,) if 0 in inputs else ()
    bound = {_parameter(schema.inputs, at) for at in inputs}
    following = tuple(at for at in outputs if _parameter(schema.outputs, at) in bound)
    return Slots(inputs, following) if inputs and following[:1] == tuple(outputs[:1]) else None


def _parameter(formals: Sequence[defs.OpSchema.FormalParameter], position: int) -> str:
    """The last one may be variadic."""
    return formals[min(position, len(formals) - 1)].type_str
