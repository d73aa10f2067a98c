"""Tensors that stay on MIGraphX's device, and cross to or from it only as far as they have to."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Protocol, Sequence

import numpy as np

from rocmfix.errors import RocmfixError
from rocmfix.packages.runner.slabs import Slab, corner, slab_around, slab_between
from rocmfix.runners.migraphx.worker.backend import Buffer, CallFailed, RawOutput, Shape
from rocmfix.runners.migraphx.worker.memory import Rows

AFTER_A_FORK = (
    "this session was opened before a fork, and neither a GPU nor its threads survive one. Open a session "
    "in each process, and with `multiprocessing` use the start method 'spawn'"
)


class Device(Protocol):
    """The worker's `Programs`, in this process or in another."""

    def generation(self) -> int: ...
    def has(self, digest: str) -> bool: ...
    def run(self, digest: str, inputs: Mapping[str, int]) -> list[RawOutput]: ...
    def write(self, size: int, base: int | None, rows: Rows, data: Buffer) -> int: ...
    def read(self, address: int, rows: Rows) -> Buffer: ...
    def free(self, addresses: Sequence[int]) -> None: ...
    def try_out(self, model: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]: ...
    def try_out_cached(self, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None: ...
    def keep(self, digest: str) -> None: ...
    def close(self) -> None: ...


class DeviceBuffer:
    """A tensor in plain order. It never changes, so any number of runs and callers may hold it."""

    def __init__(self, owner: DeviceTensors, address: int, dtype: Any, shape: tuple[int, ...]) -> None:
        self.owner, self._generation, self._address = owner, owner.generation, address
        self.dtype, self.shape = dtype, shape
        self._on_host: Any = None

    def __del__(self) -> None:
        self.owner.dropped.append((self._generation, self._address))

    @property
    def address(self) -> int:
        if self._generation != self.owner.generation:
            raise RocmfixError("a value on the device was lost, because MIGraphX ended after the run that gave it")
        return self._address

    def read(self, slab: Slab) -> Any:
        if self._on_host is not None:
            return self._on_host[slab.index].copy()
        with self.owner.using() as device:
            return np.ndarray(slab.shape, self.dtype, device.read(self.address, slab.rows(self.dtype.itemsize)))

    def on_host(self) -> Any:
        """For the runner's own use. A caller gets a copy."""
        if self._on_host is None:
            self._on_host = self.read(Slab(self.shape))
        return self._on_host


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """The start of each axis of a buffer. NumPy can read it, and gets a copy."""

    buffer: DeviceBuffer
    shape: tuple[int, ...]
    has_zero_padding: bool = True
    origin: weakref.ref[Mirror] | None = None
    """An input that is known to be the start of this array."""

    @property
    def dtype(self) -> Any:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.buffer.owner.fetch(self), dtype)


@dataclass(frozen=True, eq=False)
class Mirror:
    """An input as it is on the device. The caller never sees `host`, so it still tells that after any edit."""

    name: str
    host: Any
    """The same bytes as the buffer, with the padding."""
    buffer: DeviceBuffer
    shape: tuple[int, ...]


def for_host(value: Any) -> Any:
    """A value that is not to be changed, or given to the caller."""
    return corner(value.buffer.on_host(), value.shape) if isinstance(value, DeviceArray) else value


def delivered(value: Any) -> Any:
    """An output as the caller gets it."""
    return np.asarray(value) if isinstance(value, DeviceArray) else value


def bytes_of(array: Any) -> Buffer:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class DeviceTensors:
    def __init__(self, device: Device) -> None:
        self._device: Device | None = device
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._mirrors: dict[str, Mirror] = {}
        self.generation = 0
        self.dropped: list[tuple[int, int]] = []
        """The generation and address of each buffer to be freed. A finalizer can come at any moment, so it waits."""

    @contextlib.contextmanager
    def using(self) -> Iterator[Device]:
        """Gives the device to one thread at a time."""
        if os.getpid() != self._process:
            raise RocmfixError(AFTER_A_FORK)
        with self._lock:
            if self._device is None:
                raise RocmfixError("the session is closed")
            if (generation := self._device.generation()) != self.generation:
                self.generation, self._mirrors = generation, {}
            dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
            if unused := [address for made_in, address in dropped if made_in == generation]:
                self._device.free(unused)
            try:
                yield self._device
            except CallFailed as error:
                raise RocmfixError(str(error) or "it has printed the cause") from None

    def close(self) -> None:
        with self._lock:
            device, self._device, self._mirrors = self._device, None, {}
            if device:
                device.close()

    def send(self, name: str, value: Any, padded: tuple[int, ...]) -> DeviceArray:
        """The value in a buffer of that shape, with zeros after it."""
        if isinstance(value, DeviceArray) and value.has_zero_padding and self._is_here(value.buffer, padded):
            return value
        array = for_host(value)
        with self.using() as device:
            mirror = self._mirrors[name] = self._mirrored(device, name, array, padded)
            return DeviceArray(mirror.buffer, mirror.shape, origin=weakref.ref(mirror))

    def fetch(self, array: DeviceArray) -> Any:
        """Of a cache, only the new positions cross. It then takes its input's place, since it will be fed back."""
        buffer = array.buffer
        with self.using():
            old = array.origin() if array.origin else None
            appended = slab_between(old.shape, array.shape, buffer.shape) if old else None
            if old is None or appended is None or self._mirrors.get(old.name) is not old:
                slab = slab_around(array.shape, buffer.shape, buffer.dtype.itemsize)
                return np.asarray(corner(buffer.read(slab), array.shape), order="C")
            del self._mirrors[old.name]  # an interruption must not leave one that is half changed
            old.host[appended.index] = buffer.read(appended)
            self._mirrors[old.name] = Mirror(old.name, old.host, buffer, array.shape)
            return corner(old.host, array.shape).copy()

    def _is_here(self, buffer: DeviceBuffer, padded: tuple[int, ...]) -> bool:
        return buffer.owner is self and buffer.shape == padded

    def _mirrored(self, device: Device, name: str, array: Any, padded: tuple[int, ...]) -> Mirror:
        """An array that only grew or shrank since the last run is sent only that far. Any other is sent whole."""
        old, base = self._mirrors.pop(name, None), None
        slab = slab_around(array.shape, padded, array.itemsize)
        if old is None or (old.host.shape, old.host.dtype) != (padded, array.dtype):
            host = np.zeros(padded, array.dtype)
            corner(host, array.shape)[...] = array
        else:
            host, change = old.host, slab_between(old.shape, array.shape, padded)
            if old.shape == array.shape and _have_same_bits(host, array, array.shape):
                return old
            if change and _have_same_bits(host, array, [*map(min, old.shape, array.shape)]):
                slab, base = change, old.buffer.address
            if old.shape != array.shape:
                corner(host, old.shape)[slab.index if base else ...] = 0
            corner(host, array.shape)[slab.index] = array[slab.index]
        size = math.prod(padded) * array.itemsize
        address = device.write(size, base, slab.rows(array.itemsize), bytes_of(host[slab.index]))
        return Mirror(name, host, DeviceBuffer(self, address, array.dtype, padded), array.shape)


def _have_same_bits(first: Any, second: Any, shape: Sequence[int]) -> bool:
    """Not the same values: a NaN differs from itself, and the two zeros do not differ."""
    bits = f"u{first.itemsize}"
    return np.array_equal(corner(first, shape).view(bits), corner(second, shape).view(bits))
