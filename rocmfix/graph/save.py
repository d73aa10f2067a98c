"""Writes a model atomically, with its external data beside it."""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, numpy_helper

from rocmfix import files
from rocmfix.graph import protos, tensors
from rocmfix.graph.load import inlined
from rocmfix.graph.model import Model

_PROTOBUF_LIMIT = (1 << 31) - (64 << 20)
_INLINE_BYTES = 1024
_ALIGNMENT = 64
_CHUNK = 16 << 20


def total_bytes(model: Model) -> int:
    """The size on disk, external data included."""
    outside = (tensors.stored_bytes(each) for each in protos.all_tensors(model.proto) if tensors.has_data_file(each))
    return (model.file.stat().st_size if model.file else inlined(model).proto.ByteSize()) + sum(outside)


def data_path(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def save(model: Model, path: Path, *, force: bool, protected: Iterable[Path] = ()) -> list[Path]:
    """Returns the files written. Weights that were external stay so, in one file, and are never all in memory."""
    if model.weight_bytes <= _PROTOBUF_LIMIT:
        model = inlined(model)
    stored = list(protos.all_tensors(model.proto))
    is_whole = not any(map(tensors.is_external, stored)) and sum(map(tensors.stored_bytes, stored)) <= _PROTOBUF_LIMIT
    proto = model.proto if is_whole else model.copy_proto()
    stored = list(protos.all_tensors(proto))
    for tensor in stored:
        if tensors.stored_bytes(tensor) <= _INLINE_BYTES:
            tensors.inline(tensor, model.folder)
    too_large = sum(tensors.stored_bytes(each) for each in stored if not tensors.is_external(each)) > _PROTOBUF_LIMIT
    large = (each for each in stored if tensors.stored_bytes(each) > _INLINE_BYTES)
    outside = [each for each in large if tensors.is_external(each) or (too_large and each.HasField("raw_data"))]
    written = [path, data_path(path)] if outside else [path]
    for each in written:
        files.check_writable(each, force=force, protected=protected)
    # The inner file is finished first, so the model never appears without its weights.
    with files.atomic_write(path) as stream, contextlib.ExitStack() as inner:
        if outside:
            data = inner.enter_context(files.atomic_write(data_path(path)))
            for tensor in outside:
                _move_out(tensor, model.folder, data, data_path(path).name)
        stream.write(proto.SerializeToString())
        stream.flush()
    return written


class SharedWeights:
    """One file for the weights of several models. Equal contents are stored once."""

    def __init__(self, stream: BinaryIO, location: str) -> None:
        self._stream, self._location, self._offsets = stream, location, dict[bytes, int]()

    def without_weights(self, model: Model) -> ModelProto:
        """A copy that points into the file."""
        proto = model.copy_proto()
        for tensor in protos.all_tensors(proto):
            if tensors.stored_bytes(tensor) <= _INLINE_BYTES or tensor.data_type == TensorProto.STRING:
                tensors.inline(tensor, model.folder)
                continue
            if not tensors.is_external(tensor) and not tensor.HasField("raw_data"):
                tensor.CopyFrom(numpy_helper.from_array(tensors.to_array(tensor, model.folder), tensor.name))
            data = tensors.external_bytes(tensor, model.folder).data if tensors.is_external(tensor) else tensor.raw_data
            if (digest := hashlib.sha256(data).digest()) not in self._offsets:
                self._stream.write(bytes(-self._stream.tell() % _ALIGNMENT))
                self._offsets[digest] = self._stream.tell()
                self._stream.write(data)
            tensor.ClearField("raw_data")
            tensors.point(tensor, self._location, self._offsets[digest])
        return proto


def order_external_keys(proto: ModelProto) -> bool:
    """MIGraphX reads the keys by position, as location, offset and length. Returns whether any was misread."""
    misread = False
    for tensor in filter(tensors.has_data_file, protos.all_tensors(proto)):
        keys = [entry.key for entry in tensor.external_data][:3]
        misread |= keys != ["location", "offset", "length"][: len(keys)]
        tensors.point(tensor, *tensors.external_place(tensor))
    return misread


def _move_out(tensor: TensorProto, folder: Path, data: BinaryIO, location: str) -> None:
    data.write(bytes(-data.tell() % _ALIGNMENT))
    start = data.tell()
    if tensors.is_external(tensor):
        source, offset = tensors.external_place(tensor)
        with (folder / source).open("rb") as file:
            file.seek(offset)
            size = tensors.stored_bytes(tensor)
            for done in range(0, size, _CHUNK):
                data.write(file.read(min(_CHUNK, size - done)))
    else:
        data.write(tensor.raw_data)
        tensor.ClearField("raw_data")
    tensors.point(tensor, location, start)
