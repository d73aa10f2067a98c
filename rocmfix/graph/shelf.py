"""Keeps large tensors in mapped temporary files, so that memory does not grow with the number of samples.

A shelved tensor is an ordinary read-only array. It takes memory only from when it is read until the next `let_go`.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rocmfix.graph.tensors import Array, Feeds

LEAST_BYTES = 1 << 16
_FILE_BYTES = 256 << 20
_ALIGNMENT = 64
_DISK_PER_MEMORY = 8
"""A cache has this many times more room for what is shelved."""


class FileRange(NamedTuple):
    """Another process of the same user can read it, for as long as the tensor lives."""

    path: str
    offset: int
    size: int


class _File(mmap.mmap):
    """It has no name, so even a kill leaves nothing of it. It lasts as long as a tensor in it does."""

    descriptor: int
    address: int
    end: int
    checksums: dict[FileRange, bytes]

    @classmethod
    def new(cls, size: int) -> _File:
        with tempfile.TemporaryFile(buffering=0) as stream:
            stream.truncate(size)
            file = cls(stream.fileno(), size, access=mmap.ACCESS_READ)
            file.descriptor = os.dup(stream.fileno())
        weakref.finalize(file, os.close, file.descriptor)
        file.address, file.end, file.checksums = _address(file), 0, {}
        return file


class _Shelf:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.files = weakref.WeakSet[_File]()
        self.newest: _File | None = None

    def add(self, data: memoryview) -> memoryview:
        """Raises OSError. It writes, since a store into a map would kill the process on a full disk."""
        with self.lock:
            if self.newest is None or self.newest.end + len(data) > len(self.newest):
                self.newest = _File.new(max(len(data), _FILE_BYTES))
                self.files.add(self.newest)
            file, start, written = self.newest, self.newest.end, 0
            while written < len(data):
                written += os.pwrite(file.descriptor, data[written:], start + written)
            file.end += len(data) + -len(data) % _ALIGNMENT
        return memoryview(file)[start : start + len(data)]

    def holder(self, data: Any) -> tuple[_File, FileRange] | None:
        if len(data) < LEAST_BYTES:
            return None
        address = _address(data)
        with self.lock:
            for file in self.files:
                if 0 <= (offset := address - file.address) < len(file):
                    return file, FileRange(f"/proc/{os.getpid()}/fd/{file.descriptor}", offset, len(data))
        return None


_shelf = _Shelf()
# Two processes must not write to the end of one file.
os.register_at_fork(after_in_child=lambda: _Shelf.__init__(_shelf))


def put_bytes(data: bytes | memoryview) -> bytes | memoryview:
    """What is small stays where it is, and so does what the disk has no room for."""
    if len(data) < LEAST_BYTES or _shelf.holder(data):
        return data
    try:
        return _shelf.add(memoryview(data))
    except OSError:
        return data


def put(array: Array) -> Array:
    """As `put_bytes`. Feeds may hold sequences too, and those stay."""
    import numpy as np

    if not isinstance(array, np.ndarray) or array.nbytes < LEAST_BYTES or array.dtype.hasobject:
        return array
    data = bytes_of(array)
    shelved = put_bytes(data)
    return array if shelved is data else np.ndarray(array.shape, array.dtype, shelved)


def put_all(feeds: Mapping[str, Array]) -> Feeds:
    return {name: put(array) for name, array in feeds.items()}


def bytes_of(array: Array) -> memoryview:
    """In C order. They are copied only if the array has another."""
    import numpy as np

    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def range_of(array: Any) -> FileRange | None:
    """None for what is not shelved."""
    held = _shelf.holder(bytes_of(array)) if getattr(array, "nbytes", 0) >= LEAST_BYTES else None
    return held[1] if held else None


def checksum(data: bytes | memoryview) -> bytes:
    """SHA-256. What is shelved never changes, so it is read only once."""
    if (held := _shelf.holder(data)) is None:
        return hashlib.sha256(data).digest()
    file, place = held
    if place not in file.checksums:
        file.checksums[place] = hashlib.sha256(data).digest()
        file.madvise(mmap.MADV_DONTNEED)
    return file.checksums[place]


def burden(sizes: Iterable[int]) -> int:
    """What tensors of these sizes count as in a cache, once they are put here."""
    return sum(size if size < LEAST_BYTES else size // _DISK_PER_MEMORY for size in sizes)


def let_go() -> None:
    """Gives back the memory of all that was read. The files keep it."""
    with _shelf.lock:
        for file in _shelf.files:
            file.madvise(mmap.MADV_DONTNEED)


def _address(data: Any) -> int:
    import numpy as np  # the child processes start while NumPy is being imported

    return int(np.frombuffer(data, np.uint8).ctypes.data)
