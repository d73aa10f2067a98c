"""Pads an array to a buffer's shape, and crops it again. A package's runner holds a copy, so it keeps to Python 3.8."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np


def pad(array: Any, shape: Sequence[int]) -> Any:
    """Zeros after the end of each axis. An array that has the shape is not copied."""
    if array.shape == tuple(shape):
        return array
    buffer = np.full(shape, "", object) if array.dtype.kind == "O" else np.zeros(shape, array.dtype)
    buffer[tuple(map(slice, array.shape))] = array
    return buffer


def crop(array: Any, axis: int, length: int) -> Any:
    """A view of the start of one axis."""
    return array[(*[slice(None)] * axis, slice(length))]
