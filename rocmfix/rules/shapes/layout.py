"""Keeps MIGraphX's idea of a tensor in step with ONNX's: it has strides where ONNX has none, and no rank 0."""

from collections.abc import Sequence

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Value
from rocmfix.rules.barriers import gathered


def packed(b: Builder, value: Value, shape: Sequence[int] | None = None) -> Value:
    """With no `shape`, the same tensor with plain strides. With one, a Reshape, which ends a broadcast or a scalar.

    From MIGraphX 2.16 a Reshape keeps the order of its input's axes in memory, so only a copy undoes a Transpose.
    """
    if shape is None:
        if _may_be_transposed(value):
            return gathered(b, value)
        shape = sizes(value)
        if shape is None:
            return b.Reshape(value, [0] * value.rank)
    if 0 in shape:
        return b.reshape(value, shape)
    return b.Reshape(value, list(shape)) if shape else b.Squeeze(b.Reshape(value, [1]), axes=[0])


def _may_be_transposed(value: Value) -> bool:
    shape = value.spec.shape if value.spec else None
    long_axes = [size for size in shape or () if size != 1]
    return len(long_axes) > 1 and not is_empty(value) and value.constant is None


def sizes(value: Value | None) -> tuple[int, ...] | None:
    """The shape where it is fixed. It never refuses, so `detect` can use it."""
    return value.spec.dims if value and value.spec else None


def is_empty(value: Value | None) -> bool:
    return bool(value and value.spec and 0 in (value.spec.shape or ()))


def numbered(axis: int, size: int, rank: int) -> Array:
    """0, 1, … along one axis of a tensor of that rank, ready to broadcast."""
    return np.arange(size, dtype=np.int64).reshape([size if each == axis else 1 for each in range(rank)])


def from_start(b: Builder, indices: Value, size: int | Sequence[int]) -> Value:
    """As int64, with the negative ones counted from the start of an axis of that size."""
    indices = b.cast(indices, "int64")
    return indices + b.cast(b.Less(indices, 0), "int64") * size
