"""Unpacks just the packages that MIGraphX's CPU libraries load.

Debian's dependencies also pull in gigabytes of GPU libraries, so they only say where to look.
The libraries' own lists of what they link decide what is taken.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from rocmfix.errors import UnavailableError
from rocmfix.machine.runtime import deb, progress
from rocmfix.machine.runtime.index import Package
from rocmfix.machine.runtime.sources import Source
from rocmfix.targets.migraphx.installs import SONAME
from rocmfix.targets.simulator.elf import needed_libraries

# Targets are loaded by name at run time, so nothing links to this one.
_REF_TARGET = "libmigraphx_ref.so"
_GPU_CODE = re.compile(r"libmigraphx_(gpu|device)\b")
_LARGEST_GUESS = 3_000_000
"""In bytes. Without a limit, the search for a library that no package holds would download every GPU library."""


def unpack_runtime(source: Source, root: Path) -> list[Package]:
    """Returns the packages that it took, the C API's first."""
    tree = Unpacker(source, root, _is_wanted)
    tree.take_migraphx()
    return tree.packages


def _is_wanted(path: PurePosixPath) -> bool:
    is_library = re.search(r"\.so(\.|$)", path.name) and {"lib", "lib64"} & set(path.parts)
    return path.name == "copyright" or bool(is_library and not _GPU_CODE.match(path.name))


class Unpacker:
    """Unpacks the wanted files of packages under one root."""

    def __init__(self, source: Source, root: Path, wanted: Callable[[PurePosixPath], bool]) -> None:
        self.packages: list[Package] = []
        self._source, self._root, self._wanted = source, root, wanted

    def take_migraphx(self) -> None:
        index = self._source.index
        named = (name for name in index.names() if _is_named_for(name, SONAME))
        first = index.find(min(named, key=len, default=policy_name(SONAME)))
        if first is None:
            raise UnavailableError(
                f"{self._source.name} has no package of {SONAME}, MIGraphX's C API, for this machine"
            )
        self._take(first)
        self.take_libraries([SONAME, _REF_TARGET])

    def take_named(self, name: str) -> Package:
        package = self._source.index.find(name)
        if package is None:
            raise UnavailableError(f"{self._source.name} has no package {name}")
        if package not in self.packages:
            self._take(package)
        return package

    def take_libraries(self, sonames: list[str]) -> None:
        """These, and all that they link, from the dependencies of the packages taken so far."""
        while missing := self._missing(sonames):
            self._take(self._likeliest_holder(missing))

    def _take(self, package: Package) -> None:
        file = self._source.file(package)
        with progress.step(f"Unpacking {package.name}"):
            deb.unpack(file, self._root, self._wanted)
        self.packages.append(package)

    def _missing(self, sonames: list[str]) -> list[str]:
        present = {file.name: file for file in self._root.rglob("*.so*") if file.is_file()}
        # A name with no version stands for whichever version there is.
        wanted = [min((name for name in present if name.startswith(each)), default=each) for each in sonames]
        for name in wanted:  # grows as it is walked
            if name in present:
                wanted += [each for each in needed_libraries(present[name]) if each not in wanted]
        return [name for name in wanted if name not in present]

    def _likeliest_holder(self, missing: list[str]) -> Package:
        choices = list(self._dependencies())
        if named := next((each for each in choices if _holds_any(each, missing)), None):
            return named
        choices = [each for each in choices if "migraphx" in each.name or each.size <= _LARGEST_GUESS]
        if not choices:
            raise UnavailableError(
                f"no package in {self._source.name} that MIGraphX depends on holds {', '.join(missing)}"
            )
        # No name gives it away. Look in MIGraphX's own packages first, then where a wrong guess costs least.
        return min(choices, key=lambda package: ("migraphx" not in package.name, package.size))

    def _dependencies(self) -> Iterator[Package]:
        for name in dict.fromkeys(name for package in self.packages for name in package.depends):
            if (package := self._source.index.find(name)) and package not in self.packages:
                yield package


def policy_name(soname: str) -> str:
    """What Debian's policy calls the package of a library: libfoo.so.1 is in libfoo1, libfoo2.so.1 in libfoo2-1."""
    stem, _, version = soname.lower().replace("_", "-").partition(".so.")
    return f"{stem}-{version}" if stem[-1:].isdigit() else stem + version


def _holds_any(package: Package, sonames: list[str]) -> bool:
    return any(_is_named_for(name, soname) for name in (package.name, *package.provides) for soname in sonames)


def _is_named_for(package: str, soname: str) -> bool:
    """A transition adds a suffix to the name, as in libprotobuf32t64, and LLVM leaves out its minor version."""
    names = {policy_name(soname), re.sub(r"\.\d+$", "", policy_name(soname))}
    return any(re.fullmatch(re.escape(name) + r"([a-z][a-z0-9]*)?", package) for name in names)
