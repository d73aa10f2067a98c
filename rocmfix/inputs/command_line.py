"""Writes the words of a command so that a shell, and then rocmfix, read them back as they were meant."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmfix.graph.model import Model
from rocmfix.inputs import sizes
from rocmfix.inputs.ranges import Extent, Extents

_MANY_INPUTS = 4


def size_flags(model: Model, shapes: Extents, named: Mapping[str, Extent]) -> tuple[str, ...]:
    """The shapes, with the names that the user gave. Other names are used where many inputs share them."""
    places = sizes.named_axes(model, shapes)
    shared = {label: set(at.values()) for label, at in places.items() if len(at) >= _MANY_INPUTS}
    dims = {label: stated.pop() for label, stated in shared.items() if len(stated) == 1} | dict(named)
    implied = sizes.resolve(model, {}, dims).extents
    needed = {name: shape for name, shape in shapes.items() if implied.get(name) != shape}
    return (*dim_flags(dims), *shape_flags(needed))


def shape_flags(shapes: Extents) -> list[str]:
    return [word for name, shape in shapes.items() for word in ("--shape", f"{name}={sizes_text(shape)}")]


def dim_flags(dims: Mapping[str, Extent]) -> list[str]:
    return [word for name, size in dims.items() for word in ("--dim", f"{name}={size}")]


def sizes_text(shape: Sequence[Extent]) -> str:
    return ",".join(map(str, shape))


def join(words: Sequence[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """A control character is spelled out, so that the command survives being shown and copied."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (each if each.isalnum() else "".join(f"\\x{byte:02x}" for byte in os.fsencode(each)) for each in word)
    return f"$'{''.join(spelled)}'"


def argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
