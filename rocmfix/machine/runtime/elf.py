"""Which shared libraries a shared library needs."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

from rocmfix.errors import UnavailableError

_MAGIC_64_BIT_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NULL, _DT_NEEDED, _DT_STRTAB = 0, 1, 5


def needed_libraries(library: Path) -> list[str]:
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            return _needed(image)
    except (ValueError, struct.error, StopIteration):
        raise UnavailableError(f"{library.name} is not a 64-bit ELF library") from None


def _needed(image: mmap.mmap) -> list[str]:
    if image[:6] != _MAGIC_64_BIT_LITTLE_ENDIAN:
        raise ValueError
    table, entry_size, count = struct.unpack_from("<32xQ14xHH", image)
    segments = [struct.unpack_from("<I4xQQ8xQ", image, table + index * entry_size) for index in range(count)]
    dynamic = next(image[offset : offset + size] for kind, offset, _, size in segments if kind == _PT_DYNAMIC)
    entries = []
    for tag, value in struct.iter_unpack("<qQ", dynamic):
        if tag == _DT_NULL:
            break
        entries.append((tag, value))
    # The string table is given by its address in memory, not by its place in the file.
    address = next(value for tag, value in entries if tag == _DT_STRTAB)
    strings = next(
        offset + address - start
        for kind, offset, start, size in segments
        if kind == _PT_LOAD and start <= address < start + size
    )
    starts = [strings + value for tag, value in entries if tag == _DT_NEEDED]
    return [image[start : image.find(b"\0", start)].decode() for start in starts]
