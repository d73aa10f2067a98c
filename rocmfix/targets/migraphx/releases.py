"""Which ONNX operators each ROCm release's MIGraphX parses, from the `operators()` lists in its source."""

import functools
import json
import re
from importlib import resources
from typing import Any

from rocmfix.errors import InputError

UNRELEASED = "develop"


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(resources.files(__package__).joinpath("operators.json").read_bytes())
    return table


def newest() -> str:
    return [release for release in _table() if release != UNRELEASED][-1]


def parse(text: str) -> str:
    """Accepts 6.2, 6.2.4 and rocm-6.2.4."""
    match = re.fullmatch(r"(?:rocm)?[- ]?v?(\d+\.\d+)(?:\.\d+)*", text.strip().lower())
    release = match[1] if match else text
    if release not in _table():
        raise InputError(f"--rocm: there is no operator table for {text!r}; choose one of {', '.join(_table())}")
    return release


def of_version(version: str | None) -> str | None:
    """The ROCm release of a MIGraphX version such as 2.14.0; None for a vendor's own numbering."""
    short = ".".join((version or "").split(".")[:2])
    return next((release for release, entry in _table().items() if entry["migraphx"] == short), None)


@functools.cache
def operators(release: str) -> frozenset[str]:
    releases = list(_table())
    return frozenset(op for each in releases[: releases.index(release) + 1] for op in _table()[each]["adds"])


def first_support(op_type: str) -> str | None:
    return next((release for release, entry in _table().items() if op_type in entry["adds"]), None)


def support_sentence(op_type: str) -> str:
    first = first_support(op_type)
    if first is None:
        return f"No release up to ROCm {newest()} has it."
    return "Only the development branch has it." if first == UNRELEASED else f"ROCm {first} is the first to have it."
