"""Buffers for a program's inputs and outputs: on the card, or on the host where MIGraphX wants them there."""

from __future__ import annotations

import ctypes
import mmap
from ctypes import c_size_t, c_void_p
from typing import Any, Tuple

from .backend import Buffer, CallFailed, InterfaceLacks, address_of
from .version import mapped_libraries

Rows = Tuple[int, int, int, int]
"""A part of a buffer, in bytes: its offset, a row's width, the step from row to row, and the number of rows."""

_BY_ADDRESS = 4  # hipMemcpyDefault: HIP tells the direction from the pointers


def all_of(size: int) -> Rows:
    return 0, size, size, 1


class Memory:
    """A buffer that is freed serves the next request of its size, because allocating on a card is slow."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}
        """By address."""
        self._spare: dict[int, list[int]] = {}

    def allocate(self, size: int) -> int:
        if self._spare.get(size):
            return self._spare[size].pop()
        address = self._new(max(size, 1))
        self.sizes[address] = size
        return address

    def free(self, address: int) -> None:
        self._spare.setdefault(self.sizes[address], []).append(address)

    def duplicate(self, source: int, size: int) -> int:
        address = self.allocate(size)
        if size:
            self._copy(address, size, source, size, size, 1)
        return address

    def write(self, address: int, rows: Rows, data: Buffer) -> None:
        offset, width, step, count = rows
        if len(data):
            self._copy(address + offset, step, address_of(data), width, width, count)

    def read(self, address: int, rows: Rows) -> bytearray:
        offset, width, step, count = rows
        data = bytearray(width * count)
        if data:
            self._copy(address_of(data), width, address + offset, step, width, count)
        return data

    def clear(self, address: int) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Until all work on the buffers has ended."""

    def close(self) -> None:
        raise NotImplementedError

    def _new(self, size: int) -> int:
        raise NotImplementedError

    def _copy(self, target: int, target_step: int, source: int, source_step: int, width: int, count: int) -> None:
        raise NotImplementedError


class HostMemory(Memory):
    """With offload_copy, MIGraphX registers each input with HIP, and remembers it by its address alone.

    So it never gets the caller's memory, where two inputs may start at one address. Each has pages of its own here.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pages: list[mmap.mmap] = []

    def clear(self, address: int) -> None:
        ctypes.memset(address, 0, self.sizes[address])

    def close(self) -> None:
        self._pages.clear()

    def _new(self, size: int) -> int:
        try:
            self._pages.append(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        except OSError:
            raise MemoryError from None
        return address_of(self._pages[-1])

    def _copy(self, target: int, target_step: int, source: int, source_step: int, width: int, count: int) -> None:
        for row in range(count):
            ctypes.memmove(target + row * target_step, source + row * source_step, width)


class CardMemory(Memory):
    """HIP is reached through MIGraphX's own GPU library, since vendors give it different names."""

    def __init__(self) -> None:
        super().__init__()
        libraries = mapped_libraries("libmigraphx_gpu")
        if not libraries:
            raise InterfaceLacks("this MIGraphX has loaded no libmigraphx_gpu, through which to reach the card")
        self._hip = ctypes.CDLL(libraries[0])
        self._hip.hipGetErrorString.restype = ctypes.c_char_p

    def clear(self, address: int) -> None:
        self._call("hipMemset", c_void_p(address), 0, c_size_t(self.sizes[address]))

    def wait(self) -> None:
        self._call("hipDeviceSynchronize")

    def close(self) -> None:
        while self.sizes:
            self._hip.hipFree(c_void_p(self.sizes.popitem()[0]))

    def _new(self, size: int) -> int:
        pointer = c_void_p()
        self._call("hipMalloc", ctypes.byref(pointer), c_size_t(size))
        return pointer.value or 0

    def _copy(self, target: int, target_step: int, source: int, source_step: int, width: int, count: int) -> None:
        if count == 1:  # a row of the other call has a greatest width
            self._call("hipMemcpy", c_void_p(target), c_void_p(source), c_size_t(width), _BY_ADDRESS)
        else:
            ends = c_void_p(target), c_size_t(target_step), c_void_p(source), c_size_t(source_step)
            self._call("hipMemcpy2D", *ends, c_size_t(width), c_size_t(count), _BY_ADDRESS)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._hip, name)(*arguments):
            raise CallFailed(f"{name} failed: {self._hip.hipGetErrorString(status).decode()}")


def memory_for(*, offload_copy: bool) -> Memory:
    """A program's target has to be loaded already."""
    return HostMemory() if offload_copy else CardMemory()
