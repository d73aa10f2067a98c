"""Arrays in .npy, .npz and .pb files. Sizes are checked before anything is allocated, and nothing is unpickled."""

import contextlib
import lzma
import math
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto

from rocmfix.errors import InputError
from rocmfix.files import read_bytes, reading
from rocmfix.graph import tensors
from rocmfix.graph.tensors import Array, Spec

NPY_MAGIC = b"\x93NUMPY"
MAX_INPUT_BYTES = 4 << 30
_MAX_HEADER_BYTES = 10_000
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, OverflowError, EOFError, IndexError, RuntimeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


def read_npy(path: Path) -> Array:
    with _reading(path, ".npy", "numpy.save"), path.open("rb") as stream:
        return _array(stream, path.stat().st_size, str(path))


def read_npz(path: Path, wanted: Container[str] | None = None) -> dict[str, Array]:
    """An array that is not wanted is not read, so it may be of any kind and size."""
    arrays = {}
    with _archive(path) as (archive, members):
        chosen = {name: member for name, member in members.items() if wanted is None or name in wanted}
        check_size(str(path), sum(member.file_size for member in chosen.values()))
        for name, member in chosen.items():
            with archive.open(member) as stream:
                arrays[name] = _array(stream, member.file_size, f"{name!r} in {path}")
    return arrays


def npz_names(path: Path) -> list[str]:
    with _archive(path) as (_, members):
        return list(members)


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    with _reading(path, ".npz", "numpy.savez"), zipfile.ZipFile(path) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist() if not each.is_dir()}
        if any(member.filename.endswith(".pkl") for member in members.values()):
            raise InputError(f"{path} is a PyTorch file; save the tensors with numpy.savez(file, NAME=x.numpy())")
        yield archive, members


def read_pb(path: Path) -> tuple[str, Array]:
    """The tensor's own name, which may be empty, and its data."""
    damaged = f"{path} is not an ONNX TensorProto, or is damaged; write it with onnx.numpy_helper.from_array"
    try:
        tensor = TensorProto.FromString(read_bytes(path))
    except DecodeError:
        raise InputError(damaged) from None
    unknown_type = tensors.numpy_type(tensor.data_type) is None
    if unknown_type or isinstance(tensor.name, bytes) or any(size < 0 for size in tensor.dims):
        raise InputError(damaged)
    if tensors.is_external(tensor):
        raise InputError(f"{path} keeps its data in another file; save the tensor whole, or as .npy")
    check_size(str(path), tensors.stored_bytes(tensor))
    try:
        return tensor.name, tensors.to_array(tensor, path.parent)
    except (InputError, *_DAMAGE):
        raise InputError(damaged) from None


def check_size(subject: str, size: int) -> None:
    if size > MAX_INPUT_BYTES:
        limit = MAX_INPUT_BYTES >> 30
        raise InputError(f"{subject} declares {size:,} bytes, over the limit of {limit} GiB; give a smaller sample")


@contextlib.contextmanager
def _reading(path: Path, kind: str, writer: str) -> Iterator[None]:
    try:
        with reading(path), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except _DAMAGE:
        raise InputError(f"{path} is cut off, damaged or not a {kind} file; save it again with {writer}") from None


def _array(stream: IO[bytes], size: int, subject: str) -> Array:
    major, _ = np.lib.format.read_magic(stream)
    start = stream.tell()
    if int.from_bytes(stream.read(2 if major == 1 else 4), "little") > _MAX_HEADER_BYTES:
        raise ValueError("header too long")
    stream.seek(start)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{subject} holds pickled Python objects, which are never loaded; save plain arrays with "
            "numpy.savez(file, NAME=array), and strings as array.astype(str)"
        )
    if any(length < 0 for length in shape) or not dtype.itemsize:
        raise ValueError("impossible shape")
    needed, held = math.prod(shape) * dtype.itemsize, size - stream.tell()
    if needed > held:
        raise InputError(
            f"{subject} is cut off: {Spec(dtype, shape)} needs {needed:,} bytes, and it has {held:,}; save it again"
        )
    check_size(subject, needed)
    array = np.frombuffer(stream.read(needed), dtype).reshape(shape, order="F" if fortran_order else "C")
    return np.array(array, dtype.newbyteorder("="), order="C")
