"""Takes away MatMulNBits's leave to round its activations."""

from onnx import NodeProto

from rocmfix.graph import protos
from rocmfix.passes.draft import Draft
from rocmfix.passes.sizes import with_model

_LEVEL = "accuracy_level"
_FULL = 1
_NOTE = (
    "The model lets MatMulNBits round its activations (accuracy_level), and MIGraphX does not round them. "
    "So all results are computed and compared without that rounding, which ONNX Runtime does on a CPU."
)


def at_full_accuracy(draft: Draft) -> Draft:
    """The level is only the least accuracy that a runtime may use, so the model means the same without it.

    With it, the reference is too noisy to show a fault: one rounding step early in a deep model tips thousands of later
    roundings, and moves the logits as far as all the rounding does.
    """
    if not any(map(_may_round, protos.all_nodes(draft.model.proto.graph))):
        return draft
    proto = draft.model.copy_proto()
    for node in filter(_may_round, protos.all_nodes(proto.graph)):
        protos.keep_items(node.attribute, lambda each: each.name != _LEVEL)
    return with_model(draft, draft.model.derive(proto)).adding(notes=[_NOTE])


def _may_round(node: NodeProto) -> bool:
    return node.op_type == "MatMulNBits" and any(each.name == _LEVEL and each.i > _FULL for each in node.attribute)
