"""Which shapes depend on the values that a model is fed, and so stay open however the inputs are frozen."""

from dataclasses import dataclass

from onnx import NodeProto

from rocmfix.graph import protos, tensors
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model, is_random
from rocmfix.graph.operator_classes import SELECTORS, SHAPE_OPS

SIZING_INPUTS = {
    "AffineGrid": (1,), "BlackmanWindow": (0,), "CenterCropPad": (1,), "Col2Im": (1, 2), "Compress": (1,),
    "ConstantOfShape": (0,), "DFT": (1, 2), "Expand": (1,), "HammingWindow": (0,), "HannWindow": (0,),
    "ImageDecoder": (0,), "MaxUnpool": (2,), "MelWeightMatrix": (0, 1), "NonMaxSuppression": (0, 1, 2, 3, 4),
    "NonZero": (0,), "OneHot": (1,), "Pad": (1, 3), "Range": (0, 1, 2), "Reshape": (1,), "Resize": (2, 3),
    "SequenceErase": (1,), "Slice": (1, 2, 3, 4), "Split": (1,), "SplitToSequence": (1,), "Squeeze": (1,),
    "STFT": (1, 3), "StringNormalizer": (0,), "StringSplit": (0,), "Tile": (1,), "TopK": (1,), "Unique": (0,),
    "Unsqueeze": (1,), "Upsample": (1,),
}  # fmt: skip
"""For each operator, the inputs whose values set its output's shape."""
_MOST_TRIPS = 1 << 16


@dataclass(frozen=True)
class Dependence:
    roots: dict[int, list[str]]
    """The nodes where it certainly starts, each with the run-time values that size its output."""
    unsure: frozenset[str]
    """Tensors whose shape may differ between two runs on inputs of the same shapes."""
    fixed: frozenset[str]
    """Tensors whose value is the same in every such run, and so may be folded."""


def sizing_inputs(node: NodeProto) -> list[str]:
    positions = SIZING_INPUTS.get(node.op_type, ())
    if node.op_type.startswith("Reduce") or (node.op_type == "Resize" and len(node.input) == 2):
        positions = (1,)
    return [node.input[each] for each in positions if each < len(node.input) and node.input[each]]


def analyse(model: Model, static: Values, *, inputs_fixed: bool = True) -> Dependence:
    """`static` must come from inference, not from a run. Without `inputs_fixed`, open input sizes count as unsure."""
    fixed, roots = set(model.initializers), {}
    unsure = set() if inputs_fixed else {name for name in model.inputs if not _is_static(static, name)}
    from_shapes = set(fixed)
    for index, node in enumerate(model.nodes):
        reads, writes = model.reads[index], model.writes[index]
        is_shape = node.op_type in SHAPE_OPS
        if is_shape or from_shapes.issuperset(reads):
            from_shapes.update(writes)
        if (is_shape and unsure.isdisjoint(reads)) or (fixed.issuperset(reads) and not is_random(node, model)):
            fixed.update(writes)
            continue
        open_outputs = [name for name in writes if not _is_static(static, name)]
        causes = [name for name in _sizing_values(node) if name not in from_shapes]
        if causes and open_outputs:
            roots[index] = causes
        if any(name not in fixed for name in sizing_inputs(node)) or not unsure.isdisjoint(reads) or _may_vary(node):
            unsure.update(open_outputs)
        elif node.op_type in ("SequenceAt", "SequenceInsert") and node.input[-1] not in fixed:
            unsure.update(open_outputs if len(node.input) == 2 + (node.op_type == "SequenceInsert") else ())
        elif node.op_type in ("If", "Loop") and not has_fixed_course(node, fixed):
            unsure.update(open_outputs)
    return Dependence(roots, frozenset(unsure), frozenset(fixed))


def has_trip_limit(loop: NodeProto, model: Model) -> bool:
    """Exporters give a while loop the largest count that there is."""
    count = model.stored_array(loop.input[0]) if loop.input else None
    return count is not None and bool((count <= _MOST_TRIPS).all())


def _is_static(static: Values, name: str) -> bool:
    spec = static.spec(name)
    return spec is not None and spec.dims is not None


def _sizing_values(node: NodeProto) -> list[str]:
    if node.op_type == "Loop" and len(node.output) > len(node.input) - 2:
        return [name for name in node.input[:2] if name]
    if node.op_type == "If":
        declared = [[tensors.declared_spec(value.type) for value in body.output] for body in protos.subgraphs(node)]
        shapes = [{spec.dims for spec in specs if spec} - {None} for specs in zip(*declared, strict=False)]
        return list(node.input[:1]) if any(len(each) > 1 for each in shapes) else []
    return sizing_inputs(node)


def _may_vary(node: NodeProto) -> bool:
    """Whether a body holds an operator that might size its output by data."""
    return any(each.op_type in SELECTORS | {"Range"} for each in protos.inner_nodes(node))


def has_fixed_course(node: NodeProto, fixed: set[str]) -> bool:
    """Whether the same branch runs, or the same number of trips, whatever the data."""
    if not fixed.issuperset(filter(None, node.input[: 1 if node.op_type == "If" else 2])):
        return False
    body = next(protos.subgraphs(node), None)
    if node.op_type == "If" or body is None or len(body.input) < 2 or not body.output:
        return node.op_type == "If"
    steady = {body.input[0].name, body.input[1].name, *fixed, *(tensor.name for tensor in body.initializer)}
    for inner in body.node:
        if steady.issuperset(protos.names_read(inner)) and not is_random(inner):
            steady.update(inner.output)
    return body.output[0].name in steady
