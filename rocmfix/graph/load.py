"""Reads a model, refuses what is not one, and records where each node came from."""

import heapq
import mmap
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import cast

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from rocmfix.errors import InputError
from rocmfix.findings import NodeRef
from rocmfix.graph import protos, tensors, text_forms
from rocmfix.graph.model import Model
from rocmfix.graph.parking import Parking
from rocmfix.graph.sniff import what_it_is

MAX_NESTING = 24
"""Bodies within bodies. Protobuf itself gives up at about 32."""
_MEASURED_BYTES = 16 << 20
_PARKED_BYTES = 8 << 20
_STACK_TRACE_KEY = "pkg.torch.onnx.stack_trace"

ModelSource = str | os.PathLike[str] | ModelProto


def load(source: ModelSource) -> Model:
    """External data stays on disk. A ModelProto is copied, never changed."""
    if isinstance(source, ModelProto):
        model, label = Model(Model(source).copy_proto()), "the model"
    else:
        path = Path(source)
        model, label = _read(path), str(path)
    try:
        _check_structure(model.proto)
        _check_tensors(model)
        origins = _name_nodes(model)
        for graph in reversed(list(protos.all_graphs(model.proto.graph))):
            sort_nodes(graph)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    return replace(model.derive(model.proto, origins), file=model.file)


def parked(model: Model) -> Model:
    """The same model, cheap to copy if it is large. `model` itself is used up."""
    stored = [each for each in model.stored.values() if isinstance(each, TensorProto)]
    if sum(map(tensors.stored_bytes, stored)) < _PARKED_BYTES or external_files(model):
        return model
    parking = Parking()
    parking.take(stored)
    # Protobuf frees nothing of a message until it frees all of it.
    return replace(model, proto=model.copy_proto(), parking=parking)


def inlined(model: Model) -> Model:
    """With its parked weights back in the proto."""
    if model.parking is None:
        return model
    proto = model.copy_proto()
    for tensor in filter(tensors.is_parked, protos.all_tensors(proto)):
        tensors.inline(tensor, model.folder)
    return replace(model, proto=proto, parking=None)


def external_files(model: Model) -> list[Path]:
    places = (tensors.external_place(each) for each in protos.all_tensors(model.proto) if tensors.has_data_file(each))
    return [model.folder / location for location in dict.fromkeys(location for location, _ in places)]


def sort_nodes(graph: GraphProto) -> bool:
    """Put each node after its producers, moving as little as possible. Returns whether any moved."""
    nodes = list(graph.node)
    producer = {name: index for index, node in enumerate(nodes) for name in node.output[:] if name}
    needs = [{producer[name] for name in protos.names_read(node) if name in producer} for node in nodes]
    if all(parent < index for index, parents in enumerate(needs) for parent in parents):
        return False
    users: list[list[int]] = [[] for _ in nodes]
    for index, parents in enumerate(needs):
        for parent in parents:
            users[parent].append(index)
    ready, order = [index for index, parents in enumerate(needs) if not parents], []
    while ready:
        order.append(heapq.heappop(ready))
        for user in users[order[-1]]:
            needs[user].discard(order[-1])
            if not needs[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        index, seen = next(index for index, parents in enumerate(needs) if parents), set()
        while index not in seen:
            seen.add(index)
            index = min(needs[index])
        raise InputError(f"the graph has a cycle through {nodes[index].op_type} '{nodes[index].name}'")
    protos.replace_items(graph.node, [nodes[index] for index in order])
    return True


def _read(path: Path) -> Model:
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the .onnx file in it")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file")
    try:
        with path.open("rb") as file:
            if kind := what_it_is(path, head := file.read(512)):
                raise InputError(f"{path} is not an ONNX model: it is {kind}.")
            if path.stat().st_size >= 1 << 31:
                raise InputError(f"{path} is over protobuf's 2 GB limit; export it with external data")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if form := text_forms.form_of(path, head):
        # MIGraphX cannot read this file, so the model has none.
        return Model(text_forms.parse(path, data[:], form), path.absolute().parent)
    try:
        return Model(_parse(data), path.absolute().parent, file=path)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InputError(f"{path}: subgraphs are nested deeper than the limit of {MAX_NESTING}") from None
        cause = "is cut off or corrupt; download or export it again" if data[0] == 0x08 else "is not an ONNX model"
        raise InputError(f"{path} {cause} ({len(data):,} bytes)") from None


def _parse(data: mmap.mmap) -> ModelProto:
    return ModelProto.FromString(cast(bytes, memoryview(data)))


def _check_structure(proto: ModelProto) -> None:
    if not proto.HasField("graph"):
        raise InputError("it holds no graph, so it is cut off or not an ONNX model")
    if not proto.graph.output:
        raise InputError("the graph has no outputs")
    if not proto.opset_import:
        raise InputError("it imports no opset, so it is cut off or was saved without one")
    level = [proto.graph]
    for _ in range(MAX_NESTING + 1):
        for graph in level:
            _check_text([graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *proto.opset_import])
        level = [body for graph in level for node in graph.node for body in protos.subgraphs(node)]
    if level:
        raise InputError(f"subgraphs are nested deeper than the limit of {MAX_NESTING}")


def _check_text(messages: list[Message]) -> None:
    """Protobuf hands back bytes for a string field that is not UTF-8."""
    for message in messages:
        texts = [getattr(message, name, "") for name in ("name", "domain")]
        if isinstance(message, NodeProto):
            attributes = message.attribute[:]
            texts += [message.op_type, *message.input[:], *message.output[:], *(each.name for each in attributes)]
            if any(not each.type or each.ref_attr_name for each in attributes):
                raise InputError(f"an attribute of node {message.name!r} has no type or no value")
        elif isinstance(message, onnx.ValueInfoProto):
            texts += [dim.dim_param for dim in message.type.tensor_type.shape.dim]
        for text in texts:
            if isinstance(text, bytes):
                raise InputError(f"the name {text[:60]!r} is not UTF-8, so the file is corrupt")


def _check_tensors(model: Model) -> None:
    stored = list(protos.all_tensors(model.proto))
    # Measuring a weight copies it. If the file is large enough to hold them all, one that is short shows when read.
    claimed = sum(tensors.stored_bytes(tensor) for tensor in stored if not tensors.is_external(tensor))
    has_room = model.file is not None and _MEASURED_BYTES < claimed <= model.file.stat().st_size
    for tensor in stored:
        if isinstance(tensor.name, bytes) or tensors.numpy_type(tensor.data_type) is None:
            raise InputError(f"the stored tensor {tensor.name!r} has a corrupt name or an unknown element type")
        if any(size < 0 for size in tensor.dims):
            raise InputError(f"the stored tensor '{tensor.name}' has a negative size")
        if tensors.is_external(tensor):
            _check_external(model, tensor)
        elif not tensor.HasField("raw_data"):
            tensors.to_array(tensor, model.folder)
        elif not (has_room and tensors.stored_bytes(tensor) > 1 << 16) and len(tensor.raw_data) != tensors.stored_bytes(
            tensor
        ):
            raise InputError(f"the stored tensor '{tensor.name}' is damaged: its data does not fit its shape")


def _check_external(model: Model, tensor: TensorProto) -> None:
    subject = f"the external data of '{tensor.name}'"
    try:
        location, offset = tensors.external_place(tensor)
        file = model.folder / location
        target = Path(os.path.realpath(file))
    except (ValueError, TypeError):
        raise InputError(f"{subject} has a malformed location or offset") from None
    # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    homes = [model.folder.resolve(), *([model.file.resolve().parent] if model.file else [])]
    climbs = os.path.normpath(location).split(os.sep)[0] == ".."
    if os.path.isabs(location) or climbs or not any(target.is_relative_to(home) for home in homes):
        raise InputError(f"{subject} points outside the model's folder ({location}); move it beside the model")
    if not os.path.isfile(file):
        raise InputError(f"{subject} is missing: {file}. Copy it along with the model")
    if not os.access(file, os.R_OK):
        raise InputError(f"{subject} cannot be read: {file}: permission denied")
    needed, size = offset + tensors.stored_bytes(tensor), file.stat().st_size
    if offset < 0 or needed > size:
        with file.open("rb") as stream:
            pointer = " It is a Git LFS pointer: run `git lfs pull`." if b"git-lfs" in stream.read(64) else ""
        raise InputError(f"{subject} is cut off: {file} is too short, at {size:,} bytes of {needed:,}.{pointer}")


def _name_nodes(model: Model) -> dict[str, NodeRef]:
    """Give each node a name of its own, which from here on is how it is traced back to the file."""
    functions = [node for function in model.proto.functions for node in function.node]
    counts = Counter(each.name for node in (*model.proto.graph.node, *functions) for each in protos.all_nodes_of(node))
    origins: dict[str, NodeRef] = {}

    def visit(nodes: list[NodeProto], parents: tuple[NodeRef, ...]) -> None:
        for index, node in enumerate(nodes):
            # A viewer finds a node by its output too. In a body, the node around it serves for that.
            output = "" if parents else next(filter(None, node.output), "")
            origin = NodeRef(
                name=node.name or output,
                op_type=node.op_type,
                index=index,
                parents=parents,
                domain=protos.domain_of(node),
                source=_source_line(node),
            )
            if not node.name or counts[node.name] > 1:
                name = f"{node.name or node.op_type}_{len(origins)}"
                while name in counts or name in origins:
                    name += "_"
                node.name = name
            origins[node.name] = origin
            for body in protos.subgraphs(node):
                visit(list(body.node), (*parents, origin))

    visit(list(model.proto.graph.node), ())
    for function in model.proto.functions:
        visit(list(function.node), ())
    return origins


def _source_line(node: NodeProto) -> str | None:
    """The innermost frame outside PyTorch itself. The dynamo exporter keeps a traceback, the old one a list."""
    trace = next((entry.value for entry in node.metadata_props[:] if entry.key == _STACK_TRACE_KEY), node.doc_string)
    if not trace or not isinstance(trace, str):
        return None
    dynamo = re.findall(r'File "([^"\n]+)", line (\d+)[^\n]*(?:\n(?!\s*File ")\s*([^\n]+))?', trace)[::-1]
    frames = dynamo or [(file, line, "") for file, line in re.findall(r"^(.+\.py)\((\d+)\): ", trace, re.MULTILINE)]
    if not frames:
        return None
    file, line, code = next((frame for frame in frames if "/torch/" not in frame[0]), frames[0])
    return f"{file}:{line}: {code.strip()}" if code else f"{file}:{line}"
