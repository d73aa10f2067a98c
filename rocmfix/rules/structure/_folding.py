"""Evaluates the counter arithmetic of a body, which decides when a loop ends and which item it reads."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto

from rocmfix.graph import protos
from rocmfix.graph.operator_classes import ARITHMETIC, COMPARISONS, LOGIC, RESHAPES, SHAPE_OPS
from rocmfix.graph.tensors import Array
from rocmfix.rules import Value
from rocmfix.rules.shapes.layout import sizes

_MOST_ELEMENTS = 1024
# None of these can make a large tensor from small ones.
_FOLDED = RESHAPES | ARITHMETIC | COMPARISONS | LOGIC | {
    "Cast", "Ceil", "Concat", "Floor", "Gather", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Slice", "Where",
}  # fmt: skip


def fold(node: NodeProto, inputs: Sequence[Value | None], opset: int) -> Array | None:
    """The node's result, if it is small and the same for every input."""
    if protos.domain_of(node):
        return None
    if node.op_type in SHAPE_OPS:
        shape, given = sizes(inputs[0]), protos.attributes(node)
        if shape is None:
            return None
        picked = np.array(shape[given.get("start") : given.get("end")], np.int64)
        return picked if node.op_type == "Shape" else np.array(picked.prod())
    present = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
    if node.op_type not in _FOLDED or any(not v.spec or v.spec.size > _MOST_ELEMENTS for v in present.values()):
        return None
    if any(value.constant is None for value in present.values()):
        return None
    results = run_node(node, {name: value.array for name, value in present.items()}, {"": opset})
    return None if results is None else results[0]


def run_node(node: NodeProto, arrays: Mapping[str, Array], opsets: dict[str, int]) -> list[Array] | None:
    # Slow to import, and most runs fold nothing.
    from onnx.reference import ReferenceEvaluator

    graph = GraphProto(node=[node], output=[ValueInfoProto(name=name) for name in node.output if name])
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in ReferenceEvaluator(graph, opsets=opsets).run(None, dict(arrays))]
    except Exception:  # It raises anything; the values then stay unknown.
        return None
