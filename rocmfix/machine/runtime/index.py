"""Debian's control format, and the package index written in it."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_FIELD = re.compile(r"^([^\s:#]+):[ \t]*(.*(?:\n[ \t].*)*)", re.MULTILINE)
_NAME = re.compile(r"^Package: *(\S+)", re.MULTILINE)


def paragraphs(text: str) -> list[str]:
    return [each for each in re.split(r"\n[ \t]*\n", text) if each and not each.isspace()]


def fields(paragraph: str) -> dict[str, str]:
    """Keyed in lower case, as field names ignore case."""
    return {name.lower(): value.strip() for name, value in _FIELD.findall(paragraph)}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    depends: tuple[str, ...]
    """Every alternative of every dependency, without versions: one suite holds only what fits together."""
    provides: tuple[str, ...]
    filename: str
    size: int
    sha256: str
    replaces: tuple[str, ...] = ()
    is_transitional: bool = False
    """An empty package under an old name, which depends on the new one."""


class Index:
    """Parses a paragraph only when asked for it, since a suite has some 75,000."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries: dict[str, list[str]] = {}
        for entry in entries:
            if name := _NAME.search(entry):
                self._entries.setdefault(name[1], []).append(entry)

    def find(self, name: str) -> Package | None:
        """The newest package of that name, else one that provides the name."""
        if name in self._entries:
            found = [_package(entry) for entry in self._entries[name]]
        else:
            found = [each for each in self._mentioning("Provides", name) if name in each.provides]
        return max(found, key=lambda package: version_key(package.version), default=None)

    def matching(self, pattern: str) -> list[Package]:
        """The packages whose whole name matches."""
        return [
            package for name in filter(re.compile(pattern).fullmatch, self._entries) if (package := self.find(name))
        ]

    def successor(self, name: str) -> Package | None:
        """What a package that is gone is called now: Debian may say so, or the name may be much the same."""
        stem, suffix = re.findall(r"(?:lib)?(.*?)(\d*-(?:dev|serial))?$", name)[0]
        # A number at the very end is a version that matters, as in clang-21.
        numbered = rf"[\d.-]*(t64)?-{suffix.rpartition('-')[2]}" if suffix else ""
        alike = self.matching(rf"(lib)?{re.escape(stem)}{numbered}(t64|v\d+)?")
        replacing = [each for each in self._mentioning("Replaces", name) if name in each.replaces]
        same_kind = [each for each in replacing if each.name.endswith("-dev") == name.endswith("-dev")]
        return max(alike or same_kind, key=lambda package: version_key(package.version), default=None)

    def _mentioning(self, field: str, name: str) -> Iterator[Package]:
        entries = itertools.chain.from_iterable(self._entries.values())
        return (_package(entry) for entry in entries if f" {name}" in entry and f"\n{field}:" in entry)


def _package(entry: str) -> Package:
    values = fields(entry)
    size = values.get("size", "")
    return Package(
        name=values["package"],
        version=values.get("version", "0"),
        depends=_names(values.get("pre-depends", "")) + _names(values.get("depends", "")),
        provides=_names(values.get("provides", "")),
        filename=values.get("filename", ""),
        size=int(size) if size.isdecimal() else 0,
        sha256=values.get("sha256", ""),
        replaces=_names(values.get("replaces", "")),
        is_transitional="transitional" in values.get("description", "").partition("\n")[0].lower(),
    )


def _names(relations: str) -> tuple[str, ...]:
    return tuple(re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9+.-]*)", relations))


def version_key(version: str) -> tuple[object, ...]:
    """Sorts as dpkg does: by epoch, upstream version, then revision."""
    epoch, _, rest = version.partition(":") if re.match(r"\d+:", version) else ("0", "", version)
    upstream, _, revision = rest.rpartition("-") if "-" in rest else (rest, "", "")
    return int(epoch), _part_key(upstream), _part_key(revision)


def _part_key(part: str) -> list[tuple[list[int], int]]:
    runs = itertools.chain((run for run in re.findall(r"(\D*)(\d*)", part or "0") if any(run)), [("", "")])
    return [([*map(_rank, text), 0], int(number or 0)) for text, number in runs]


def _rank(character: str) -> int:
    """A tilde sorts before the end of the text, and letters before other signs."""
    return -1 if character == "~" else ord(character) + (0 if character.isalpha() else 256)
