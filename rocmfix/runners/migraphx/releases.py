"""ROCm's releases: the MIGraphX and the package of each, and the ONNX operators that it parses.

`tools/operator_tables.py` writes the tables from MIGraphX's source.
"""

import functools
import json
import re
from importlib import resources
from typing import Any

from rocmfix.errors import InputError

UNRELEASED = "develop"
_DOCUMENTED = {"7.14": "2.16", "10.0": "2.17", "10.1": "2.18", "10.2": "2.19"}
"""The MIGraphX of the releases that are known from AMD's documentation, with or without a table."""
_ADDED_AFTER_THE_TABLES = {"ArrayFeatureExtractor": "7.14", "FusedMatMul": "7.14"}
"""Operators that MIGraphX's changelog lists, each with its first release."""


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(resources.files(__package__).joinpath("operators.json").read_bytes())
    return table


def _versions() -> dict[str, str]:
    """Each known release's MIGraphX, the oldest first."""
    versions = _DOCUMENTED | {each: entry["migraphx"] for each, entry in _table().items() if each != UNRELEASED}
    return {release: versions[release] for release in sorted(versions, key=_number)}


def _number(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def is_at_least(release: str, first: str) -> bool:
    """A release with no patch number, such as 7.2, counts as its first patch."""
    return release == UNRELEASED or _number(release) >= _number(first)


def newest() -> str:
    """The newest release that has a table of its own."""
    return [release for release in _table() if release != UNRELEASED][-1]


def named_in(text: str) -> str | None:
    """The release in 6.2, 6.2.4-83, rocm-6.2.4 or 7.14.0a20260601."""
    match = re.fullmatch(r"(?:rocm)?[- ]?v?([0-9]{1,3})\.([0-9]{1,3})(?:[-.+~][\w.+~-]+)?", text.strip().lower())
    return f"{int(match[1])}.{int(match[2])}" if match else None


def parse(text: str) -> str:
    """A release that is newer than any known is taken too, but not a version of DTK or of MIGraphX itself."""
    if text.strip().lower() == UNRELEASED:
        return UNRELEASED
    release, known = named_in(text), list(_versions())
    majors = [_number(each)[0] for each in known]
    if release is None or _number(release)[0] not in (*majors, majors[-1] + 1):
        meant = of_version(release)
        hint = f"MIGraphX {release} is in ROCm {meant}" if meant else f"choose one of {', '.join(known)}, {UNRELEASED}"
        raise InputError(f"--rocm: {text!r} is not a ROCm release; {hint}")
    return release


def of_version(version: str | None) -> str | None:
    """The ROCm release of a MIGraphX version such as 2.14.0; None for a vendor's own numbering."""
    short = ".".join((version or "").split(".")[:2])
    return next((release for release, migraphx in _versions().items() if migraphx == short), None)


def version_in(release: str) -> str | None:
    return _versions().get(release)


def package(release: str) -> str:
    """AMD's name for the deb and the rpm of MIGraphX."""
    number = _number(release)
    if number <= (7, 2):
        return "migraphx"
    return "amdrocm-migraphx" if number < (10, 1) else f"amdrocm{number[0]}-migraphx"


def table_for(release: str) -> str:
    """Its own table, or else the last one before it, since releases add operators and seldom drop one."""
    if release in _table():
        return release
    earlier = [each for each in _versions() if _number(each) <= _number(release)] or [next(iter(_table()))]
    version = _number(_versions()[earlier[-1]])
    fitting = [each for each, entry in _table().items() if _number(entry["migraphx"]) <= version]
    return earlier[-1] if earlier[-1] in _table() else fitting[-1]


def notes(release: str | None) -> list[str]:
    """What a report says of a release that borrows another's table."""
    if release is None or (table := table_for(release)) == release:
        return []
    version = version_in(release)
    known = f"MIGraphX {version}" if version else "a release that rocmfix does not know"
    source = "the development branch" if table == UNRELEASED else f"ROCm {table}"
    return [
        f"ROCm {release} ({known}) has no operator table of its own, so the nearest is used: that of {source} "
        f"at MIGraphX {_table()[table]['migraphx']}. Its real list may differ."
    ]


@functools.cache
def operators(release: str) -> frozenset[str]:
    tables, found = list(_table()), frozenset[str]()
    for each in tables[: tables.index(table_for(release)) + 1]:
        found = found.union(_table()[each]["adds"]).difference(_table()[each].get("removes", ()))
    return found.union(name for name, first in _ADDED_AFTER_THE_TABLES.items() if is_at_least(release, first))


def first_support(op_type: str) -> str | None:
    listed = (release for release, entry in _table().items() if op_type in entry["adds"])
    return next(listed, _ADDED_AFTER_THE_TABLES.get(op_type))


def support_sentence(op_type: str) -> str:
    first = first_support(op_type)
    if first is None:
        return f"No release up to ROCm {newest()} has it."
    if first == UNRELEASED:
        return f"It was added after ROCm {newest()}, for MIGraphX {_table()[first]['migraphx']}."
    return f"ROCm {first} is the first to have it."
