"""Names a model by what it holds, weights included, so that no work on it is done twice."""

import functools
import hashlib
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from rocmfix.graph import protos, shelf, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds

_POSITIONAL_KEYS = ["location", "offset", "length"]
# A package rewrites these from lists of numbers to raw bytes. MIGraphX reads both alike, but not so for all types.
_READ_ALIKE = frozenset(
    TensorProto.DataType.Value(name)
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT16", "UINT16", "INT32", "INT64", "BOOL")
)
_CHUNK = 4 << 20
_initializers: weakref.WeakKeyDictionary[Model, list[object]] = weakref.WeakKeyDictionary()


def as_migraphx_reads(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Equal for two models that MIGraphX's parser cannot tell apart, given `shapes` for these inputs.

    It reads no node's name, no notes, no declared type but an input's, and does not care where a weight is stored.
    """
    proto, folder = model.proto, model.folder
    if model not in _initializers:
        _initializers[model] = _stored(proto.graph, folder)
    opsets = [(each.domain, each.version) for each in proto.opset_import]
    functions = [_function(each, folder) for each in proto.functions]
    return of_values(opsets, functions, _initializers[model], _wiring(proto.graph, folder, shapes))


def of_arithmetic(model: Model) -> str:
    """Equal for two models that compute the same from the same feeds, whatever sizes their inputs declare."""
    return as_migraphx_reads(model, dict.fromkeys(model.inputs, ()))


def of_declarations(model: Model) -> str:
    """The rest of a model: the names and the declared types, which inference and error messages use."""
    graphs = list(protos.all_graphs(model.proto.graph))
    declared = [
        each.SerializeToString() for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)
    ]
    names = [node.name for graph in graphs for node in graph.node]
    return of_values(model.proto.ir_version, names, declared)


def of_feeds(feeds: Feeds) -> str:
    return of_values([(name, _of_array(feeds[name])) for name in sorted(feeds)])


def of_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _stamp(file: Path) -> tuple[int, ...]:
    """Differs once the file has been changed or replaced."""
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _of_array(array: Any) -> object:
    if not isinstance(array, np.ndarray):
        return [_of_array(each) for each in array] if isinstance(array, list) else array
    if array.dtype.kind == "O":
        return array.tolist()
    return array.dtype.name, array.shape, shelf.checksum(shelf.bytes_of(array))


def _stored(graph: GraphProto, folder: Path) -> list[object]:
    dense = [(each.name, _tensor(each, folder)) for each in graph.initializer]
    sparse = [
        (each.values.name, each.dims[:], _tensor(each.values, folder), _tensor(each.indices, folder))
        for each in graph.sparse_initializer
    ]
    return [dense, sparse]


def _wiring(graph: GraphProto, folder: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[object]:
    inputs = [
        (each.name, each.type.tensor_type.elem_type, shapes[each.name])
        if each.name in shapes
        else (each.name, each.type.SerializeToString())
        for each in graph.input
    ]
    return [inputs, _nodes(graph.node, folder), [each.name for each in graph.output]]


def _nodes(nodes: Iterable[NodeProto], folder: Path) -> list[object]:
    return [
        (node.domain, node.op_type, node.overload, node.input[:], node.output[:], list(_attributes(node, folder)))
        for node in nodes
    ]


def _attributes(node: NodeProto, folder: Path) -> Iterator[object]:
    for attribute in node.attribute[:]:
        if attribute.HasField("t"):
            yield attribute.name, attribute.type, _tensor(attribute.t, folder)
        elif attribute.HasField("g"):
            body = attribute.g  # an error can quote its name
            yield attribute.name, attribute.type, body.name, _stored(body, folder), _wiring(body, folder, {})
        else:
            bare = AttributeProto()
            bare.CopyFrom(attribute)
            bare.ClearField("doc_string")
            yield bare.SerializeToString()


def _function(function: FunctionProto, folder: Path) -> list[object]:
    defaults = [each.SerializeToString() for each in function.attribute_proto]
    opsets = [(each.domain, each.version) for each in function.opset_import]
    signature = function.domain, function.name, function.overload, function.input[:], function.output[:]
    return [signature, defaults, opsets, _nodes(function.node, folder)]


def _tensor(tensor: TensorProto, folder: Path) -> object:
    return tensor.data_type, tensor.dims[:], _contents(tensor, folder)


def _contents(tensor: TensorProto, folder: Path) -> object:
    if tensors.is_parked(tensor):
        return bytes.fromhex(tensor.external_data[-1].value)
    if tensors.is_external(tensor):
        return _external(tensor, folder)
    if tensor.HasField("raw_data") and not tensor.external_data:
        return _hashed(tensor.raw_data)
    if tensor.data_type in _READ_ALIKE and not tensor.external_data:
        return _hashed(tensors.to_array(tensor, folder).tobytes())
    return "as listed", _hashed(tensor.SerializeToString())


def _external(tensor: TensorProto, folder: Path) -> object:
    """MIGraphX takes the keys by position. Where it so reads other bytes than the tensor's, the whole file counts."""
    location, offset = tensors.external_place(tensor)
    file, size = folder / location, tensors.stored_bytes(tensor)
    entries = [(each.key, each.value) for each in tensor.external_data]
    keys = [key for key, _ in entries][: len(_POSITIONAL_KEYS)]
    if keys == _POSITIONAL_KEYS[: len(keys)] and dict(entries).get("length", str(size)) == str(size):
        return _hashed_range(file, _stamp(file), offset, size)
    return entries, _hashed_range(file, _stamp(file), 0, file.stat().st_size)


@functools.lru_cache(maxsize=1 << 16)
def _hashed_range(file: Path, _version: object, offset: int, size: int) -> bytes:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for start in range(0, size, _CHUNK):
            digest.update(os.pread(stream.fileno(), min(_CHUNK, size - start), offset + start))
    return digest.digest()


def _hashed(data: Any) -> bytes:
    return hashlib.sha256(data).digest()
