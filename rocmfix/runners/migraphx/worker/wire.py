"""The message format between rocmfix and its worker: a JSON header, then the binary blobs that it counts."""

from __future__ import annotations

import json
import struct
from typing import IO, Any, Sequence

PICKLE_PROTOCOL = 5
"""The two sides may have different Pythons. Each from 3.8 on reads this one."""
_LENGTH = struct.Struct("<Q")


def send(stream: IO[bytes], header: dict[str, Any], blobs: Sequence[bytes | memoryview] = ()) -> None:
    text = json.dumps({**header, "blobs": [len(blob) for blob in blobs]}).encode()
    stream.write(_LENGTH.pack(len(text)) + text)
    for blob in blobs:
        stream.write(blob)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    """The next message. Raises EOFError when the other side has gone."""
    (length,) = _LENGTH.unpack(_read(stream, _LENGTH.size))
    header = json.loads(_read(stream, length))
    return header, [_read(stream, size) for size in header.pop("blobs")]


def _read(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise EOFError
    return data
