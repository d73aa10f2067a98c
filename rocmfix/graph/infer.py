"""What can be known of a model's tensors without running it."""

import contextlib
import re
from dataclasses import dataclass
from typing import Protocol

import onnx
from onnx import ModelProto, SparseTensorProto, TensorProto, TypeProto

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.memo import once_each
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, Spec
from rocmfix.graph.vendor_shapes import use_look_alikes

_SMALL_BYTES = 4096
_COMPLAINT = re.compile(r"\(op_type:[^,\n]*, node name: (.*?)\): (?:\[\w+\] )?(?!.*\(op_type:)(.*)")
INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    ValueError,
    IndexError,
)
_Inferred = tuple[bytes, dict[str, TypeProto], dict[str, str], dict[str, Spec | None]]


class Values(Protocol):
    """What is known of each tensor in a model's main graph."""

    def spec(self, name: str) -> Spec | None: ...
    def array(self, name: str) -> Array | None: ...


@dataclass(frozen=True)
class StaticValues:
    """The types that shape inference gives, and the stored tensors."""

    model: Model
    skeleton: bytes
    types: dict[str, TypeProto]
    complaints: dict[str, str]
    """What strict inference objects to, by node name."""
    specs: dict[str, Spec | None]
    """Those of `types` that have been read so far."""

    def spec(self, name: str) -> Spec | None:
        if name in self.model.stored:
            return tensors.stored_spec(self.model.stored[name])
        if name not in self.specs:
            self.specs[name] = tensors.declared_spec(self.types[name]) if name in self.types else None
        return self.specs[name]

    def array(self, name: str) -> Array | None:
        return self.model.stored_array(name)


@dataclass(frozen=True)
class WithFeeds:
    """What is known without a run, and the sample itself."""

    static: StaticValues
    feeds: Feeds

    def spec(self, name: str) -> Spec | None:
        return self.static.spec(name)

    def array(self, name: str) -> Array | None:
        return self.feeds[name] if name in self.feeds else self.static.array(name)


def skeleton(model: Model) -> ModelProto:
    """The model with its weights as inputs and no stale shapes: small, whatever the model's size."""
    source = model.proto
    proto = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
    proto.functions.extend(source.functions)
    graph = proto.graph
    graph.name = source.graph.name or "graph"
    graph.input.extend(spec_or_declared(model, name) for name in model.inputs)
    light = {name for name, tensor in model.stored.items() if _is_light(tensor)}
    for name, tensor in model.stored.items():
        if name not in light and (spec := tensors.stored_spec(tensor)):
            graph.input.append(spec.value_info(name))
    graph.initializer.extend(tensor for tensor in source.graph.initializer if tensor.name in light)
    heavy = model.stored.keys() - light
    graph.node.extend(node for node in model.nodes if node.op_type != "Constant" or heavy.isdisjoint(node.output))
    for tensor in protos.all_tensors(proto):
        tensors.inline(tensor, model.folder)
    # Inference has nothing to say about a custom operator, so there the exporter's word is kept.
    custom = {name for node in graph.node if not protos.find_schema(node, model.opsets) for name in node.output}
    declared = (*source.graph.value_info, *source.graph.output)
    graph.value_info.extend(value for value in declared if value.name in custom)
    return proto


def spec_or_declared(model: Model, name: str) -> onnx.ValueInfoProto:
    """An input's declaration, with -1 and '?' spelled as ONNX spells an open size."""
    return model.input_specs[name].value_info(name) if name in model.input_specs else model.inputs[name]


def infer(model: Model) -> StaticValues:
    return StaticValues(model, *_inferred(model))


@once_each
def _inferred(model: Model) -> _Inferred:
    bare = skeleton(model)
    found = _infer(bare.SerializeToString())
    if not any("already exists" in text for text in found[2].values()):
        return found
    # Two bodies may use the same name, but onnx keeps the values that it propagates in one table.
    fresh = edit.Namer.for_graph(bare.graph)
    for node in bare.graph.node:
        edit.rename_bodies_apart(node, fresh)
    return _infer(bare.SerializeToString())


def _infer(bare: bytes) -> _Inferred:
    proto = ModelProto.FromString(bare)
    use_look_alikes(proto.graph)
    graph, standard, complaints = proto.graph, proto.SerializeToString(), {}
    try:
        graph = onnx.shape_inference.infer_shapes(standard, check_type=True, strict_mode=True, data_prop=True).graph
    except INFERENCE_ERRORS as error:
        complaints = {name: text.strip() for name, text in _COMPLAINT.findall(str(error))}
        with contextlib.suppress(*INFERENCE_ERRORS):
            graph = onnx.shape_inference.infer_shapes(standard, data_prop=True).graph
    return bare, {value.name: value.type for value in (*graph.input, *graph.value_info)}, complaints, {}


def _is_light(tensor: TensorProto | SparseTensorProto) -> bool:
    return isinstance(tensor, TensorProto) and tensors.stored_bytes(tensor) <= _SMALL_BYTES
