"""Checks a run's inputs, pads them for a profile, and crops its outputs."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Dict, Mapping, Sequence

import numpy as np

from rocmfix.errors import InputError, UnavailableError
from rocmfix.graph.chunks import Chunking
from rocmfix.packages.runner.manifest import Package, Port, StoredProfile
from rocmfix.packages.runner.on_device import DeviceArray, for_host

Tensors = Dict[str, Any]


@functools.lru_cache(maxsize=None)
def numpy_dtype(name: str) -> Any:
    try:
        return np.dtype(getattr(np, name + "_", None) or getattr(np, name, None) or _narrow_type(name))
    except (ImportError, AttributeError):
        raise UnavailableError(f"a tensor of {name} needs the package ml_dtypes; install it with pip") from None


def _narrow_type(name: str) -> Any:
    return getattr(importlib.import_module("ml_dtypes"), name)


def checked_inputs(package: Package, given: Mapping[str, Any]) -> Tensors:
    if not isinstance(given, Mapping):
        raise InputError(f"the inputs must be a dict of arrays by name, not a {type(given).__name__}")
    names = [each.name for each in package.inputs]
    unknown = [name for name in given if name not in names]
    missing = [name for name in names if name not in given and name not in package.pinned]
    if unknown or missing:
        problem = f"the model has no input {unknown[0]!r}" if unknown else f"the input {missing[0]!r} is missing"
        raise InputError(f"{problem}. Its inputs: {', '.join(names) or 'none'}")
    return {
        port.name: _checked(port, given[port.name] if port.name in given else package.pinned[port.name])
        for port in package.inputs
    }


def _checked(port: Port, value: Any) -> Any:
    if port.dtype is None:
        return value
    dtype = numpy_dtype(port.dtype)
    array = value if isinstance(value, DeviceArray) else _given_array(port, value, dtype)
    if array.dtype != dtype:
        raise InputError(f"input {port.name!r}: the model takes {port.dtype}, and this is {array.dtype}")
    if port.shape is not None:
        if len(port.shape) != array.ndim:
            both = f"rank {len(port.shape)}, as in {port.shape}, and this has rank {array.ndim}"
            raise InputError(f"input {port.name!r}: the model takes {both}")
        for axis, size in enumerate(port.shape):
            if isinstance(size, int) and size != array.shape[axis]:
                raise InputError(f"input {port.name!r}: axis {axis} must be {size}, not {array.shape[axis]}")
    return array


def _given_array(port: Port, value: Any, dtype: Any) -> Any:
    try:
        is_typed = isinstance(value, (np.ndarray, np.generic)) and np.asarray(value).dtype.kind != "U"
        return np.asarray(value, None if is_typed or (dtype.kind != "O" and hasattr(value, "dtype")) else dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"input {port.name!r} cannot be made an array of {port.dtype}: {error}") from None


def true_sizes(profile: StoredProfile, feeds: Tensors) -> Tensors | None:
    """The profile's size inputs. None if these inputs do not fit it."""
    wanted, sizes = {name: list(shape) for name, shape in profile.shapes.items()}, {}
    if any(feeds[name].ndim != len(shape) for name, shape in wanted.items()):
        return None
    if any(for_host(feeds[name]).tolist() != value for name, value in profile.pinned.items()):
        return None
    for span in profile.ranges:
        size = span.size_in(feeds)
        if size not in range(span.low, span.high + 1, span.step):
            return None
        sizes[span.input] = np.array([size], np.int32)
        for name, axis in span.places:
            wanted[name][axis] = size
    return sizes if all(list(feeds[name].shape) == shape for name, shape in wanted.items()) else None


def chunking_for(profiles: Sequence[StoredProfile], feeds: Tensors) -> Chunking | None:
    """For a prompt that is longer than a decoder's programs."""
    for profile in reversed(profiles):
        chunking = profile.chunking
        if chunking and chunking.suits(feeds) and true_sizes(profile, chunking.chunk(feeds, 0)) is not None:
            return chunking
    return None


def empty_outputs(package: Package, profile: StoredProfile) -> Tensors:
    ports = (each for each in package.outputs if each.name in profile.empty_outputs)
    return {each.name: np.zeros(profile.empty_outputs[each.name], numpy_dtype(each.dtype)) for each in ports}
