"""Finds the line of a log that matters, and the kind of failure that it shows."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rocmfix.crashlog.kinds import KINDS
from rocmfix.crashlog.kinds.kind import Kind, LogStage
from rocmfix.crashlog.kinds.program import PASS_NAME
from rocmfix.crashlog.lines import quote
from rocmfix.errors import InputError
from rocmfix.runners.simulator.cards import CARDS, DEFAULT_ARCH, find_card

# What a program prints as it enters a stage, or what a traceback shows of it.
_STAGE_MARKS: dict[LogStage | None, str] = {
    "parse": r"parse_onnx|src.onnx.\w{1,60}\.cpp",
    "compile": r"migraphx_program_compile|migraphx_quantize|\.compile\(|Model Compile: Begin|Compiling \.\.\.",
    "run": r"migraphx_program_run|Model Compile: Complete|Allocating params|Running performance|Run instruction: ",
    # Older drivers announce the compile first. Then they read the model, and compile it without another word.
    None: r"Reading: ",
}
_STAGE_MARK = re.compile("|".join(f"({pattern})" for pattern in _STAGE_MARKS.values()))
_PASS = re.compile(
    rf"Error ({PASS_NAME}|gpu::\w{{1,40}}|schedule): |: ([\w:]{{1,60}}) pass produces invalid|[/\\]({PASS_NAME})\.cpp:"
)
_ARCH = re.compile(r"\bgfx(?:9[0-9][0-9a]|1[0-9]{3})\b")


@dataclass(frozen=True)
class Sighting:
    kind: Kind
    line: str
    at: int

    @property
    def quote(self) -> str:
        return quote(self.line, self.at)


def sightings(lines: Sequence[str]) -> list[Sighting]:
    """The first line of each row of the table, with the one that explains the log first."""
    found: dict[int, Sighting] = {}
    text = "\n".join(lines)
    possible = [(row, pattern) for row, pattern in enumerate(_patterns()) if _fits(KINDS[row], text)]
    for line in lines:
        plain = line.replace("\\", "/")
        for row, pattern in possible:
            if (match := pattern.search(plain)) and (line is lines[-1] or not KINDS[row].is_last):
                found.setdefault(row, Sighting(KINDS[row], line, match.start()))
                break
    return [found[row] for row in sorted(found, key=lambda row: (KINDS[row].is_weak, row))]


def _fits(kind: Kind, text: str) -> bool:
    if kind.unless and re.search(kind.unless, text):
        return False
    return kind.needs is None or re.search(kind.needs, text) is not None


@functools.cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile("|".join(kind.signs)) for kind in KINDS]


def stage_at(text: str, line: str) -> LogStage | None:
    """The last stage that the log shows before the end of this line."""
    end = text.find(line[-60:])
    marks = [mark.lastindex or 0 for mark in _STAGE_MARK.finditer(text if end < 0 else text[: end + 60])]
    return list(_STAGE_MARKS)[marks[-1] - 1] if marks else None


def compiler_pass(line: str) -> str | None:
    return next(filter(None, match.groups())) if (match := _PASS.search(line)) else None


def architecture(line: str, lines: Sequence[str]) -> str | None:
    """The one that the failure names, else the one that the log names most."""
    named = _ARCH.findall(line)[:1] or [arch for each in lines for arch in _ARCH.findall(each)]
    if any("unknown warning option" in each for each in lines):
        named = [arch for arch in named if arch != "gfx900"]  # MIGraphX tries options on it, whatever the card
    return Counter(named).most_common(1)[0][0] if named else None


def nearest_card(arch: str | None) -> str:
    """What `--arch` accepts for it."""
    try:
        return arch if arch and find_card(arch) else DEFAULT_ARCH
    except InputError:
        # The last digit tells the cards of one family apart.
        return next((known for known in CARDS if known[:-1] == (arch or "")[:-1]), DEFAULT_ARCH)
