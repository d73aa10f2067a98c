"""A node and its tensors, as a report shows them."""

from collections.abc import Mapping
from typing import Any

from onnx import GraphProto, SparseTensorProto, TensorProto, ValueInfoProto

from rocmfix.findings import ModelInfo, NearbyNode, TensorInfo
from rocmfix.graph import protos, save, tensors
from rocmfix.graph.infer import Values
from rocmfix.graph.model import Model

_SHOWN_VALUES = 8
_SHOWN_INPUTS = 32
_NEARBY_BEFORE = 7
_NEARBY_AFTER = 4


def model_info(model: Model, path: str, size: int | None = None) -> ModelInfo:
    return ModelInfo(
        path=path,
        nodes=len(model.nodes),
        opset=model.opsets.get(""),
        bytes=save.total_bytes(model) if size is None else size,
        inputs=tuple(map(_declared, model.inputs.values())),
        outputs=tuple(map(_declared, model.proto.graph.output)),
    )


def node_label(model: Model, index: int) -> str:
    origin = model.origin(index)
    return (
        f"{origin.op_type} '{origin.name}'"
        if origin.name
        else f"the unnamed {origin.op_type} (node {origin.index + 1})"
    )


def node_details(model: Model, values: Values, index: int) -> Mapping[str, Any]:
    """The fields of a Finding that show its node."""
    node = model.nodes[index]
    before = model.ancestors([index], limit=1 + _NEARBY_BEFORE)
    after = [user for name in model.writes[index] for user in model.consumers.get(name, ())][:_NEARBY_AFTER]
    return {
        "node": model.origin(index),
        "attributes": {name: _attribute_text(value) for name, value in protos.attributes(node).items()},
        "inputs": tuple(_input(model, values, name) for name in node.input[:_SHOWN_INPUTS]),
        "nearby": tuple(
            NearbyNode(
                name=model.origin(each).name,
                op_type=model.nodes[each].op_type,
                inputs=tuple(_tensor(model, values, name) for name in model.reads[each][:_SHOWN_VALUES]),
                outputs=tuple(_tensor(model, values, name) for name in model.writes[each][:_SHOWN_VALUES]),
                blamed=each == index,
            )
            for each in sorted({*before, *after})
        ),
    }


def _declared(value: ValueInfoProto) -> TensorInfo:
    spec = tensors.declared_spec(value.type)
    if spec is None:
        return TensorInfo(name=value.name, note=(value.type.WhichOneof("value") or "unknown").removesuffix("_type"))
    return TensorInfo(name=value.name, dtype=str(spec.dtype), shape=spec.shape)


def _tensor(model: Model, values: Values, name: str, note: str | None = None) -> TensorInfo:
    spec = values.spec(name)
    if name in model.stored:
        producer = "constant"
    else:
        producer = node_label(model, model.producer[name]) if name in model.producer else "model input"
    dtype, shape = (str(spec.dtype), spec.shape) if spec else (None, None)
    return TensorInfo(name=name, dtype=dtype, shape=shape, producer=producer, note=note)


def _input(model: Model, values: Values, name: str) -> TensorInfo:
    if not name:
        return TensorInfo(name="", note="left blank")
    spec, note = values.spec(name), None
    if spec and name in model.constants:
        if spec.dims is not None and not spec.size:
            note = "an empty constant, which MIGraphX reads as rank 0"
        elif spec.size <= _SHOWN_VALUES and spec.dtype.kind in "iu" and (array := values.array(name)) is not None:
            note = f"= {array.tolist()}"
    return _tensor(model, values, name, note)


def _attribute_text(value: Any) -> str:
    if isinstance(value, GraphProto):
        return f"a graph of {len(value.node)} nodes"
    if isinstance(value, TensorProto | SparseTensorProto):
        return f"a tensor, {tensors.stored_spec(value)}"
    if isinstance(value, list):
        more = f", … ({len(value)} in all)" if len(value) > _SHOWN_VALUES else ""
        return f"[{', '.join(map(_attribute_text, value[:_SHOWN_VALUES]))}{more}]"
    return f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())[:200]
