"""How an option is declared: as a field of a dataclass, with a `Flag` in its annotation.

The command line, the API's keywords and the commands that a report suggests are all made from these fields.
"""

import math
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, get_args

from rocmfix.errors import InputError
from rocmfix.findings import ChosenSizes

StrPath = str | os.PathLike[str]


class HelpGroup(Enum):
    """The sections of a command's --help, in their order."""

    COMMON = "Common options"
    OWN = "Options of this command"
    INPUTS = "More on inputs and outputs"
    TARGET = "Which MIGraphX to use"
    JUDGING = "What counts as an error"
    LIMITS = "Time limits"


@dataclass(frozen=True)
class Allowed:
    """The numbers that an option takes."""

    wording: str
    holds_for: Callable[[Any], bool]


POSITIVE = Allowed("a number, more than 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Allowed("a number, 0 or more", lambda value: 0 <= value < math.inf)


def whole_numbers(least: int, most: float = math.inf) -> Allowed:
    wording = f"a whole number, {least} or more" if most == math.inf else f"a whole number from {least} to {most}"
    return Allowed(wording, lambda value: isinstance(value, numbers.Integral) and least <= int(value) <= most)


@dataclass(frozen=True)
class Flag:
    usage: str
    """Its names, and then what its value looks like: "--jobs -j N". A switch may have two sides: "--a/--no-a"."""
    help: str
    group: HelpGroup = HelpGroup.OWN
    allowed: Allowed | None = None

    @property
    def names(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def metavar(self) -> str | None:
        return next((word for word in self.usage.split() if not word.startswith("-")), None)

    def spell(self, value: Any) -> list[str]:
        name = self.names[0]
        if isinstance(value, bool):
            on, _, off = name.partition("/")
            return [on if value else off]
        if isinstance(value, numbers.Real):
            return [name, f"{value:.15g}"]
        return [word for each in texts(value) for word in (name, each)]

    def check(self, value: Any) -> None:
        if self.allowed and not (isinstance(value, numbers.Real) and self.allowed.holds_for(value)):
            raise InputError(f"{self.names[0]} must be {self.allowed.wording}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Options:
    progress: Callable[[str], None] = lambda _message: None
    on_chosen_sizes: Callable[[ChosenSizes], None] = lambda _sizes: None
    """Is told them at once, long before there is a report."""
    ask: Callable[[str], str] | None = None
    """Puts a question to the user, where there is a terminal."""

    def __post_init__(self) -> None:
        for name, flag in self.declared().items():
            if (value := getattr(self, name)) is not None:
                flag.check(value)

    @classmethod
    def declared(cls) -> dict[str, Flag]:
        """The flag of each field that has one."""
        return {each.name: note for each in fields(cls) for note in get_args(each.type) if isinstance(note, Flag)}

    def flags(self, *names: str) -> list[str]:
        """The named fields as words of a command line. Those that have their default need none."""
        declared, words = self.declared(), []
        for name in names:
            if (value := getattr(self, name)) not in (None, getattr(type(self), name)):
                words += declared[name].spell(value)
        return words


def texts(option: Sequence[StrPath] | StrPath) -> list[str]:
    """A repeatable option, which a caller may give as one item."""
    return [os.fspath(each) for each in ([option] if isinstance(option, str | os.PathLike) else option)]
