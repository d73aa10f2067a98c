"""Writes reports in the format asked for."""

from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from rocmfix.errors import InputError
from rocmfix.findings import Report

FORMATS = ("text", "json", "markdown", "sarif", "html")


def write(reports: Sequence[Report], format: str, stream: TextIO, *, several: bool = False) -> None:
    """`several` asks for the many-model form even of one report, so that a folder always gives the same layout."""
    if format not in FORMATS:
        raise InputError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}")
    import_module(f"rocmfix.report.{format}").write(reports, stream, several=several or len(reports) != 1)
    stream.flush()
