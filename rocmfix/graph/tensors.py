"""Tensor types, and reading stored tensors wherever and however they are stored."""

import functools
import math
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from rocmfix.errors import InputError
from rocmfix.findings import Dim

Array = NDArray[Any]
Feeds = dict[str, Array]

MAX_GENERATED_BYTES = 4 << 30
"""The largest tensor that rocmfix makes up itself: a sample input or a densified constant."""
PARKED_PLACE = "/proc/"
_mapped: weakref.WeakValueDictionary[tuple[int, int, int], Array] = weakref.WeakValueDictionary()
_SUB_BYTE_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


@dataclass(frozen=True)
class Spec:
    """A tensor's type. `shape` is None where even the rank is unknown."""

    dtype: np.dtype[Any]
    shape: tuple[Dim, ...] | None

    @property
    def dims(self) -> tuple[int, ...] | None:
        """The shape, if it is fully known."""
        if self.shape is None:
            return None
        known = tuple(size for size in self.shape if isinstance(size, int))
        return known if len(known) == len(self.shape) else None

    @property
    def size(self) -> int:
        """The number of elements, with unknown dimensions taken as 1."""
        return math.prod(size for size in self.shape or () if isinstance(size, int))

    def value_info(self, name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, element_type(self.dtype), self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{shape_text(self.shape)}"


def shape_text(shape: tuple[Dim, ...] | None) -> str:
    return "[…]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def spec_of(array: Array) -> Spec:
    return Spec(array.dtype, array.shape)


def declared_spec(value_type: onnx.TypeProto) -> Spec | None:
    """None for anything but a tensor of a known element type. Exporters write -1 and '?' for an open size."""
    tensor = value_type.tensor_type
    dtype = numpy_type(tensor.elem_type)
    if dtype is None:
        return None
    return Spec(dtype, tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1", "None") else dim.dim_param


@functools.cache
def numpy_type(number: int) -> np.dtype[Any] | None:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(number))
    except KeyError:
        return None


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def peak(array: Array) -> float:
    """The largest magnitude. It is infinite where there is a NaN."""
    if not array.size or array.dtype.kind in "OSUc":
        return 0.0
    with np.errstate(all="ignore"):
        largest = max(float(array.max()), -float(array.min()))
    return math.inf if math.isnan(largest) else largest


def stored_bytes(tensor: TensorProto) -> int:
    """The size that its type and shape call for."""
    dtype = numpy_type(tensor.data_type)
    if dtype is None:
        return 0
    bits = _SUB_BYTE_BITS.get(TensorProto.DataType.Name(tensor.data_type), 8 * dtype.itemsize)
    return (math.prod(tensor.dims) * bits + 7) // 8


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def is_parked(tensor: TensorProto) -> bool:
    """Whether it is external only because a `Parking` has it. A user's model cannot name such a place."""
    return is_external(tensor) and external_place(tensor)[0].startswith(PARKED_PLACE)


def has_data_file(tensor: TensorProto) -> bool:
    return is_external(tensor) and not is_parked(tensor)


def point(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", stored_bytes(tensor))):
        tensor.external_data.add(key=key, value=str(value))


def external_place(tensor: TensorProto) -> tuple[str, int]:
    """The file and the offset in it."""
    keys = {entry.key: entry.value for entry in tensor.external_data}
    return keys.get("location", ""), int(keys.get("offset") or 0)


def external_bytes(tensor: TensorProto, folder: Path) -> Array:
    """Mapped, so that only what is looked at gets read. Each map takes a descriptor, so a file's tensors share one."""
    location, offset = external_place(tensor)
    if not (size := stored_bytes(tensor)):
        return np.zeros(0, np.uint8)
    status = (folder / location).stat()
    file = status.st_dev, status.st_ino, status.st_size
    if (whole := _mapped.get(file)) is None:
        whole = _mapped[file] = np.memmap(folder / location, np.uint8, "r")
    return whole[offset : offset + size]


def inline(tensor: TensorProto, folder: Path) -> None:
    """Move an external tensor's data into the proto."""
    if is_external(tensor):
        tensor.raw_data = external_bytes(tensor, folder).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def to_array(tensor: TensorProto | SparseTensorProto, folder: Path) -> Array:
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor, folder)
    if is_external(tensor):
        data, dtype = external_bytes(tensor, folder), numpy_type(tensor.data_type)
        if dtype is not None and data.size == math.prod(tensor.dims) * dtype.itemsize:
            return np.asarray(data).view(dtype).reshape(tuple(tensor.dims))
        tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"the stored tensor '{tensor.name}' is damaged: {error}") from None


def stored_spec(tensor: TensorProto | SparseTensorProto) -> Spec | None:
    dtype = numpy_type(tensor.values.data_type if isinstance(tensor, SparseTensorProto) else tensor.data_type)
    return None if dtype is None else Spec(dtype, tuple(tensor.dims))


def constant_tensor(node: NodeProto) -> TensorProto | SparseTensorProto | None:
    """What a Constant node holds, in any of its spellings."""
    if node.op_type != "Constant" or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    attribute = node.attribute[0]
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto | SparseTensorProto):
        return value
    kind = attribute.name.removeprefix("value_").removesuffix("s")
    if attribute.name != f"value_{onnx.AttributeProto.AttributeType.Name(attribute.type).lower()}":
        return None
    dtype = {"int": np.int64, "float": np.float32, "string": object}.get(kind)
    return numpy_helper.from_array(np.array(value, dtype)) if dtype else None


def check_generated_size(what: str, spec: Spec) -> None:
    size = spec.size * spec.dtype.itemsize
    if size > MAX_GENERATED_BYTES:
        limit = MAX_GENERATED_BYTES >> 30
        raise InputError(f"{what} would be {spec}, {size >> 30} GiB; rocmfix generates no tensor over {limit} GiB")


def _densify(sparse: SparseTensorProto, folder: Path) -> Array:
    values, indices = to_array(sparse.values, folder), to_array(sparse.indices, folder)
    check_generated_size(f"the sparse tensor '{sparse.values.name}'", Spec(values.dtype, tuple(sparse.dims)))
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError) as error:
        raise InputError(f"the sparse tensor '{sparse.values.name}' is damaged: {error}") from None
    return dense
