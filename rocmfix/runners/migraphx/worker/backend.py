"""What the worker needs from either of MIGraphX's interfaces."""

from __future__ import annotations

import ctypes
from typing import Any, ContextManager, Dict, Mapping, Protocol, Tuple

Shape = Dict[str, Any]
"""`dtype` (a NumPy name or None), `lens` (None if dynamic) and `strides` in elements."""
Buffer = Any
"""Bytes, or a flat view of them. Python 3.8 has no name for that type."""
RawOutput = Tuple[Shape, int, int]
"""With its address, and its size in bytes."""

_STRIDED_VIEW = 0x1C  # PyBUF_RECORDS_RO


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
    def compile(self, program: Any, target: str, *, offload_copy: bool) -> None: ...
    def parameters(self, program: Any) -> dict[str, int]:
        """The size of each, in bytes."""

    def run(self, program: Any, addresses: Mapping[str, int]) -> ContextManager[list[RawOutput]]: ...
    def print(self, program: Any) -> None: ...
    def save(self, program: Any, path: str) -> None: ...
    def load(self, path: str) -> Any: ...
    def release(self, program: Any) -> None: ...


def address_of(data: Any) -> int:
    """Of any object with Python's buffer protocol. Its memory is not read, so that may be on a card."""
    view = (ctypes.c_void_p * 16)()  # room for a Py_buffer, which starts with the address
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(data), view, _STRIDED_VIEW)
    address = view[0] or 0
    ctypes.pythonapi.PyBuffer_Release(view)
    return address
