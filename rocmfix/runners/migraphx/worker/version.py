"""MIGraphX has no version call, so the version is read from the files that got loaded."""

from __future__ import annotations

import os
import re


def loaded_libraries() -> list[str]:
    return mapped_libraries("libmigraphx(?:_c)?")


def mapped_libraries(stem: str) -> list[str]:
    """`stem` is a regular expression."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return sorted(set(re.findall(rf" (/.*/{stem}\.so[.\d]*)$", maps.read(), re.MULTILINE)))
    except OSError:
        return []


def loaded_version() -> str | None:
    return version_of(loaded_libraries())


def version_of(libraries: list[str]) -> str | None:
    return next(filter(None, [*map(from_file_name, libraries), *map(_from_header, libraries)]), None)


def from_file_name(path: str) -> str | None:
    """`libmigraphx.so.2014000` is 2.14.0; before ROCm 6.1 the name was `libmigraphx.so.2.8`."""
    packed = re.search(r"libmigraphx\.so\.(\d+)(\d{3})(\d{3})(?:\.|$)", path)
    if packed:
        return ".".join(str(int(part)) for part in packed.groups())
    dotted = re.search(r"libmigraphx\.so\.(\d+)\.(\d+)(?:\.(\d{1,3})(?:\.|$))?", path)
    return ".".join(part or "0" for part in dotted.groups()) if dotted else None


def _from_header(library: str) -> str | None:
    for relative in ("../include", "migraphx/include", "../../include"):
        try:
            with open(os.path.join(os.path.dirname(library), relative, "migraphx/version.h")) as header:
                parts = dict(re.findall(r"MIGRAPHX_VERSION_(MAJOR|MINOR|PATCH)\s+(\d+)", header.read()))
        except (OSError, UnicodeError):
            continue
        if "MAJOR" in parts:
            return ".".join(parts.get(part, "0") for part in ("MAJOR", "MINOR", "PATCH"))
    return None
