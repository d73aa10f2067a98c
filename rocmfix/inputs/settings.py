"""The options that the commands share. This module stays light: it is imported before the work starts."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from rocmfix.errors import InputError
from rocmfix.runners.migraphx.engine import EngineOptions

StrPath = str | os.PathLike[str]
Size = int | range | str
"""A size, or a range of sizes: "1..64" is range(1, 65)."""
Assignments = Mapping[str, Any] | Sequence[str] | str
"""Values by input name, or as the flag spells them."""


class Options(TypedDict, total=False):
    """The keyword arguments of the functions that take a model. Each is the command-line flag of that name."""

    shapes: Mapping[str, Sequence[Size]] | Sequence[str] | str
    shapes_file: StrPath | None
    dims: Mapping[str, Size] | Sequence[str] | str
    inputs: Mapping[str, Any] | Sequence[StrPath] | StrPath
    values: Assignments
    max_length: int | None
    keep_outputs: Sequence[str] | str
    target: str
    arch: str | None
    device: int | None
    timeout: float | None
    time_limit: float | None
    optimize: bool
    migraphx: StrPath | None
    backend: str
    python: str | None
    rocm: str | None
    ignore: Sequence[str]
    rtol: float | None
    atol: float | None
    budget: float
    progress: Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Settings:
    shapes: Mapping[str, Sequence[Size]] | Sequence[str] | str = ()
    shapes_file: StrPath | None = None
    dims: Mapping[str, Size] | Sequence[str] | str = ()
    inputs: Mapping[str, Any] | Sequence[StrPath] | StrPath = ()
    values: Assignments = ()
    max_length: int | None = None
    keep_outputs: Sequence[str] | str = ()
    target: str = "auto"
    arch: str | None = None
    device: int | None = None
    timeout: float | None = None
    time_limit: float | None = None
    optimize: bool = False
    migraphx: StrPath | None = None
    backend: str = "auto"
    python: str | None = None
    rocm: str | None = None
    ignore: Sequence[str] = ()
    rtol: float | None = None
    atol: float | None = None
    budget: float = 20.0
    fail_fast: bool = False
    strict: bool = False
    progress: Callable[[str], None] = lambda _message: None
    ask: Callable[[str], str] | None = None
    """Puts a question to the user, where there is a terminal."""

    def __post_init__(self) -> None:
        if self.max_length is not None and not (isinstance(self.max_length, int) and 0 < self.max_length < 1 << 24):
            raise InputError(f"--max-length must be a whole number from 1 to {(1 << 24) - 1}, not {self.max_length}")
        for name in ("timeout", "time_limit", "budget", "rtol", "atol"):
            value, least = getattr(self, name), "0 or more" if name.endswith("tol") else "more than 0"
            if value is not None and not (
                math.isfinite(value) and (value > 0 or (value == 0 and name.endswith("tol")))
            ):
                raise InputError(f"--{name.replace('_', '-')} must be a number, {least}, not {value}")

    @property
    def engine(self) -> EngineOptions:
        return EngineOptions(
            migraphx=None if self.migraphx is None else os.fspath(self.migraphx),
            backend=self.backend,
            python=self.python,
            target=self.target,
            arch=self.arch,
            device=self.device,
            timeout=self.timeout,
            optimize=self.optimize,
        )


def texts(option: Sequence[StrPath] | StrPath) -> list[str]:
    """A repeatable option, which a caller may give as one item."""
    return [os.fspath(each) for each in ([option] if isinstance(option, str | os.PathLike) else option)]
