"""What the worker needs from either of MIGraphX's interfaces."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any, Dict, Mapping, Protocol

Shape = Dict[str, Any]
"""`dtype` (a NumPy name or None), `lens` (None if dynamic) and `strides` in elements."""
Buffer = Any
"""Bytes, or a flat view of them. Python 3.8 has no name for that type."""


class CallFailed(Exception):
    """MIGraphX reported an error. The C API has already written its text to stderr."""


class InterfaceLacks(Exception):
    """This interface cannot do the job, which says nothing about the model."""


class Backend(Protocol):
    def version(self) -> str | None: ...
    def location(self) -> str | None: ...
    def target(self, name: str) -> Any: ...
    def parse(self, model: bytes | str, shapes: dict[str, list[int]]) -> Any: ...
    def output_shapes(self, program: Any) -> list[Shape]: ...
    def to_fp16(self, program: Any, operators: list[str] | None) -> None: ...
    def compile(self, program: Any, target: str) -> None: ...
    def run(self, program: Any, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]: ...
    def print(self, program: Any) -> None: ...
    def save(self, program: Any, path: str) -> None: ...
    def load(self, path: str) -> Any: ...
    def release(self, program: Any) -> None: ...


class InputBuffers:
    """MIGraphX registers each input's memory with HIP, and remembers it by its address alone.

    So it never gets the caller's memory, where two inputs may start at one address. Each has pages of its own here.
    """

    def __init__(self) -> None:
        self._buffers: dict[tuple[str, int], mmap.mmap] = {}

    def filled(self, feeds: Mapping[str, Buffer], name: str, size: int) -> ctypes.Array[ctypes.c_char]:
        """MIGraphX reads `size` bytes whatever it is handed, so a mismatch must stop here."""
        if name not in feeds:
            raise CallFailed(f"the compiled program wants an input '{name}' that the model does not have")
        given = len(feeds[name])
        if given != size:
            raise CallFailed(f"the compiled program wants {size} bytes for input '{name}', which has {given}")
        if (name, size) not in self._buffers:
            self._buffers[name, size] = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
        buffer = self._buffers[name, size]
        buffer[:size] = feeds[name]
        return (ctypes.c_char * size).from_buffer(buffer)
