"""onnxsim, with its traps closed."""

import tempfile
from typing import Any

from onnx import ModelProto, TensorProto

from rocmfix.graph import edit, infer, protos, tensors
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model
from rocmfix.rules import Refusal
from rocmfix.runners.migraphx.worker.store import path_of
from rocmfix.runners.reference.child import Child, ChildFailed

ATTEMPTS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("onnxsim", {"tensor_size_threshold": "256KB"}),
    ("onnxsim without its optimizer", {"tensor_size_threshold": "1KB", "perform_optimization": False}),
)
_SECONDS = 600
_SHOWN_BYTES = 1 << 16
_LARGE_MODEL_BYTES = 1 << 30
_ALLOWED_GROWTH = 1.25
_ALLOWED_EXTRA_BYTES = 2 << 20


def simplify(child: Child, model: Model, options: dict[str, Any]) -> Model:
    """Not yet verified. A Refusal says why its result is of no use.

    Weights that are external, or that onnxsim has no use for, are shown to it as inputs.
    """
    proto, hidden = _with_hidden_weights(model)
    _declare_outputs(proto, model)
    given = proto.SerializeToString()
    if model.is_random:
        # It would take two draws for one, and a comparison with one seed for both cannot show that.
        options = {**options, "skipped_optimizers": ["eliminate_common_subexpression"]}
    try:
        with tempfile.TemporaryFile() as file:
            child.call("simplify", given, options, path_of(file), timeout=_SECONDS)
            returned = file.read()
    except ChildFailed as failure:
        raise Refusal(str(failure).splitlines()[0][:200]) from None
    size = len(given) + sum(map(tensors.stored_bytes, filter(tensors.is_parked, protos.all_tensors(proto))))
    if len(returned) > _ALLOWED_GROWTH * size + _ALLOWED_EXTRA_BYTES:
        raise Refusal(f"it grew the model from {size:,} to {len(returned):,} bytes")
    result = ModelProto.FromString(returned)
    graph = result.graph
    if [value.name for value in graph.output] != model.outputs:
        raise Refusal("it changed the outputs")
    if {protos.domain_of(node) for node in protos.all_nodes(graph)} - model.opsets.keys():
        raise Refusal("it brought in operators of another domain")
    graph.initializer.extend(hidden)
    _restore_interface(result, model.proto)
    sort_nodes(graph)
    edit.prune(graph)
    simplified = trace_origins(model, result)
    if infer.infer(simplified).complaints and not infer.infer(model).complaints:
        raise Refusal("its result is not valid ONNX")
    return simplified


def trace_origins(source: Model, proto: ModelProto) -> Model:
    """A tool's result, each node tied to the source's node that made the same tensor, or else has the same name."""
    nodes = list(protos.all_nodes(source.proto.graph))
    by_output = {name: node for node in nodes for name in node.output if name}
    operators = {node.name: node.op_type for node in nodes}
    fresh, seen = edit.Namer([*source.origins, *(node.name for node in protos.all_nodes(proto.graph))]), set[str]()
    reader: dict[str, str] = {}
    origins = dict(source.origins)
    for node in reversed(list(protos.all_nodes(proto.graph))):
        if operators.get(node.name) != node.op_type or node.name in seen:
            makers = [by_output[name].name for name in node.output if name in by_output]
            kin = [*makers, node.name, *(reader[name] for name in node.output if name in reader)]
            origin = next((origins[name] for name in kin if name in origins), None)
            if not node.name or node.name in origins or node.name in seen:
                node.name = fresh(node.name or node.op_type)
            if origin:
                origins[node.name] = origin
        seen.add(node.name)
        reader.update(dict.fromkeys(node.input, node.name))
    return source.derive(proto, origins)


def _declare_outputs(proto: ModelProto, model: Model) -> None:
    """It insists on a shape for each output, and believes a stale one."""
    for value in proto.graph.output:
        spec = infer.infer(model).spec(value.name)
        if spec and (spec.shape is not None or not value.type.tensor_type.HasField("shape")):
            value.type.CopyFrom(tensors.Spec(spec.dtype, (None,) * len(spec.shape or ())).value_info("").type)


def _with_hidden_weights(model: Model) -> tuple[ModelProto, list[TensorProto]]:
    source = model.proto
    too_large = model.weight_bytes > _LARGE_MODEL_BYTES
    hidden = {
        tensor.name: tensor
        for tensor in model.proto.graph.initializer
        if (too_large or tensors.has_data_file(tensor) or _is_of_no_use(model, tensor.name))
        and tensors.stored_bytes(tensor) > _SHOWN_BYTES
    }
    proto = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
    graph = proto.graph
    graph.name = source.graph.name
    for field in ("node", "input", "output", "value_info"):
        getattr(graph, field).extend(getattr(source.graph, field))
    graph.initializer.extend(tensor for tensor in source.graph.initializer if tensor.name not in hidden)
    graph.input.extend(spec.value_info(name) for name, each in hidden.items() if (spec := tensors.stored_spec(each)))
    for tensor in filter(tensors.has_data_file, protos.all_tensors(proto)):
        tensors.inline(tensor, model.folder)
    return proto, list(hidden.values())


def _is_of_no_use(model: Model, weight: str) -> bool:
    """Nothing is folded into an embedding table, or into a matrix that run-time values are multiplied by."""
    users = model.consumers.get(weight, ())
    plain = ("Gather", "MatMul", "MatMulNBits")
    return all(model.nodes[n].op_type in plain and model.constants.isdisjoint(model.writes[n]) for n in users)


def _restore_interface(result: ModelProto, source: ModelProto) -> None:
    protos.replace_items(result.graph.input, list(source.graph.input))
    protos.replace_items(result.graph.output, list(source.graph.output))
    protos.replace_items(result.metadata_props, list(source.metadata_props))
    protos.replace_items(result.graph.metadata_props, list(source.graph.metadata_props))
    del result.graph.value_info[:]
    for field in ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string"):
        setattr(result, field, getattr(source, field))
    result.graph.name, result.graph.doc_string = source.graph.name, source.graph.doc_string
    # Its optimizer drops the model's functions, and leaves their calls.
    if not result.functions:
        result.functions.extend(source.functions)
    edit.add_imports(result, {protos.domain_of(entry): entry.version for entry in source.opset_import})
