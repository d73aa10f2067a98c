"""Lines for a terminal or a pipe. All text passes through here, so a name can never act as an escape sequence."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import TextIO

from rocmfix.report.escape import columns, encodable, encoding_of, pasteable, printable, prose

_STYLES = {"bold": "1", "dim": "2", "bad": "1;31", "good": "1;32", "doubt": "1;33", "command": "36"}
_WIDEST_PROSE = 120
_WIDEST_PADDING = 60


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def terminal_width(stream: TextIO) -> int:
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except (OSError, ValueError):
        return 80


def aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Cells padded into columns. A row's last cell is free to run on, and widens no column."""
    trimmed = [list(row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]) for row in rows]
    widths: dict[int, int] = {}
    for row in rows:
        for at, cell in enumerate(row[:-1]):
            widths[at] = max(widths.get(at, 0), min(columns(cell), _WIDEST_PADDING))
    return [
        [cell + " " * (widths[at] - columns(cell)) for at, cell in enumerate(row[:-1])] + row[-1:] for row in trimmed
    ]


def labelled(rows: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Each row as its padded label and the rest. Neighbours with as many cells share their columns."""
    width = max((columns(row[0]) for row in rows), default=0)
    runs: list[list[Sequence[str]]] = []
    for row in rows:
        if runs and len(runs[-1][0]) == len(row) - 1:
            runs[-1].append(row[1:])
        else:
            runs.append([row[1:]])
    texts = ["  ".join(cells) for run in runs for cells in aligned(run)]
    return [(row[0] + " " * (width - columns(row[0])), text) for row, text in zip(rows, texts, strict=True)]


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._encoding = stream, encoding_of(stream)
        self._colour = is_terminal(stream) and not os.environ.get("NO_COLOR")
        # A pipe gets whole sentences, which grep can find.
        self._width = min(terminal_width(stream), _WIDEST_PROSE) if stream.isatty() else None
        self._started = self._gap = False

    def gap(self) -> None:
        """One blank line before whatever comes next."""
        self._gap = self._started

    def line(self, *spans: str | tuple[str, str]) -> None:
        """Each span is a text, or a text and its style."""
        pieces = []
        for span in spans:
            text, style = (span, "") if isinstance(span, str) else span
            text = self._safe(text)
            pieces.append(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and text and self._colour else text)
        if self._gap:
            self._stream.write("\n")
        self._stream.write("".join(pieces).rstrip(" ") + "\n")
        self._started, self._gap = True, False

    def paragraph(self, text: str, indent: str = "", style: str = "") -> None:
        lines = [self._safe(prose(text))]
        if self._width:
            room = max(self._width - len(indent) - 1, 30)
            lines = textwrap.wrap(lines[0], room, break_long_words=False, break_on_hyphens=False)
        for line in lines:
            self.line(indent, (line, style))

    def command(self, command: str) -> None:
        self.line("  ", (pasteable(command, self._encoding), "command"))

    def details(self, rows: Sequence[Sequence[str]]) -> None:
        for label, text in labelled([[self._safe(cell) for cell in row] for row in rows]):
            self.line("  ", (label, "dim"), "  ", text)

    def table(self, rows: Sequence[Sequence[str]], styles: Mapping[str, str]) -> None:
        """`styles` gives the style of a cell by its text."""
        for row in aligned([[self._safe(cell) for cell in row] for row in rows]):
            self.line(*(span for cell in row for span in ("  ", (cell, styles.get(cell.rstrip(), "")))))

    def _safe(self, text: str) -> str:
        return encodable(printable(text), self._encoding)
