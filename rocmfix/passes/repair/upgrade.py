"""Moves a model to a newer opset, for the repairs whose operators its own opset lacks."""

from onnx import version_converter

from rocmfix.findings import Change
from rocmfix.graph import infer, protos
from rocmfix.graph.model import Model
from rocmfix.passes.onnxsim import trace_origins
from rocmfix.verify.baseline import Baseline, Differs

_OPSET = 17


def to_newer_opset(model: Model, baseline: Baseline, *, approximate: bool) -> tuple[Model, Change] | None:
    """None where it is new enough, or the converter fails or changes the numbers, as it does for some operators."""
    old = model.opsets.get("", _OPSET)
    if old >= _OPSET or model.proto.functions:
        return None
    # The converter wants typed outputs, and has no use for the weights.
    bare, static = infer.skeleton(model), infer.infer(model)
    bare.graph.output.extend(spec.value_info(name) for name in model.outputs if (spec := static.spec(name)))
    try:
        converted = version_converter.convert_version(bare, _OPSET)
    except (version_converter.ConvertError, *infer.INFERENCE_ERRORS):
        return None
    proto = model.copy_proto()
    declared = {value.name for value in bare.graph.input}
    weights = [node for node in model.nodes if node.op_type == "Constant" and node.output[0] in declared]
    protos.replace_items(proto.graph.node, [*weights, *converted.graph.node])
    protos.replace_items(proto.opset_import, list(converted.opset_import))
    proto.graph.initializer.extend(each for each in converted.graph.initializer if each.name not in model.initializers)
    proto.ir_version = max(proto.ir_version, 8)
    upgraded = trace_origins(model, proto)
    try:
        largest = baseline.check(upgraded, approximate=approximate)
    except Differs:
        return None
    description = f"upgrade the model from opset {old} to {_OPSET}"
    return upgraded, Change(
        node=None, rule="old-opset", description=description, exactness="exact", max_abs_difference=largest
    )
