"""Unpacks just the packages that MIGraphX's CPU libraries load.

Debian's dependencies also pull in gigabytes of GPU libraries, so they only say where to look.
The libraries' own lists of what they link decide what is taken.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from rocmfix.errors import UnavailableError
from rocmfix.machine.runtime import deb, progress, tested
from rocmfix.machine.runtime.index import Package
from rocmfix.machine.runtime.sources import Source
from rocmfix.runners.migraphx.installs import SONAME
from rocmfix.runners.simulator.elf import needed_libraries

_C_API = SONAME.rpartition(".")[0]
"""With no version, so that a newer one is tried. A tiny model has to run before it is kept."""
# Targets are loaded by name at run time, so nothing links to this one.
_REF_TARGET = "libmigraphx_ref.so"
_GPU_CODE = re.compile(r"libmigraphx_(gpu|device)\b")
_OWN_PACKAGE = r"(?!python).*migraphx.*(?<!-dev)(?<!-doc)(?<!-dbgsym)(?<!-tests)"
_LARGEST_GUESS = 3_000_000
"""In bytes. Without a limit, the search for a library that no package holds would download every GPU library."""


class UnsuitableError(UnavailableError):
    """The packages lack something, or do not work on this machine. Trying again would not help."""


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
        named = index.matching(_name_pattern(SONAME)) or index.matching(r"libmigraphx-c\d.*")
        if not named and not index.matching(_OWN_PACKAGE):
            raise UnavailableError(
                f"{self._source.name} has no package of {SONAME}, MIGraphX's C API, for this machine. "
                f"{tested.HOW_TO_GO_BACK}"
            )
        if named:
            self._take(min(named, key=lambda package: len(package.name)))
        self.take_libraries([_C_API, _REF_TARGET])

    def take_named(self, name: str) -> Package:
        """The package that holds the files now, if Debian has renamed it."""
        index = self._source.index
        package = index.find(name) or index.successor(name)
        if package is None:
            raise self.failure(f"{self._source.name} has no package {name}, and none that replaces it")
        if package in self.packages:
            return package
        self._take(package)
        return self.take_named(package.depends[0]) if package.is_transitional and package.depends else package

    def failure(self, what: str) -> UnsuitableError:
        return UnsuitableError(what + tested.differences(self.packages))

    def take_libraries(self, sonames: list[str]) -> None:
        """These, and all that they link, from the dependencies of the packages taken so far."""
        while missing := self._missing(sonames):
            self._take(self._likeliest_holder(missing))

    def take_library(self, soname: str) -> None:
        """Without what it links."""
        while soname in self._missing([soname]):
            self._take(self._likeliest_holder({soname: "rocmfix"}))

    def _take(self, package: Package) -> None:
        file = self._source.file(package)
        with progress.step(f"Unpacking {package.name}"):
            deb.unpack(file, self._root, self._wanted)
        self.packages.append(package)

    def _missing(self, sonames: list[str]) -> dict[str, str]:
        """Each with what needs it."""
        present = {file.name: file for file in self._root.rglob("*.so*") if file.is_file()}
        # A name with no version stands for whichever version there is.
        wanted = [min((name for name in present if name.startswith(each)), default=each) for each in sonames]
        needed_by = dict.fromkeys(wanted, "rocmfix")
        for name in wanted:  # grows as it is walked
            for each in needed_libraries(present[name]) if name in present else ():
                if each not in needed_by:
                    needed_by[each] = name
                    wanted.append(each)
        return {name: user for name, user in needed_by.items() if name not in present}

    def _likeliest_holder(self, missing: dict[str, str]) -> Package:
        # Some of these are never unpacked, so no download could supply them.
        hopeless = [name for name in missing if not self._wanted(PurePosixPath("usr/lib", name))]
        listed = ", ".join(f"{name} (which {missing[name]} needs)" for name in hopeless or missing)
        if hopeless:
            raise self.failure(f"this MIGraphX no longer loads without its GPU code: {listed}")
        for choices in self._choices(list(missing)):
            if untried := [each for each in choices if each not in self.packages]:
                return untried[0]
        raise self.failure(f"no package in {self._source.name} that MIGraphX depends on holds {listed}")

    def _choices(self, missing: list[str]) -> Iterator[list[Package]]:
        """From the surest sign to a guess. Where no name gives it away, a wrong guess should cost least."""
        index, near = self._source.index, list(self._dependencies())
        yield [each for each in near if _holds_any(each, missing)]
        near.sort(key=lambda package: package.size)
        yield [each for each in near if "migraphx" in each.name]
        yield index.matching("|".join(map(_name_pattern, missing)))
        if any("migraphx" in name for name in missing):
            yield sorted(index.matching(_OWN_PACKAGE), key=lambda package: package.size)
        words = [word[1] for name in missing if (word := re.match(r"lib([a-z]{4,})", name.lower()))]
        yield [each for each in near if any(word in each.name for word in words)]
        yield [each for each in near if each.size <= _LARGEST_GUESS]

    def _dependencies(self) -> Iterator[Package]:
        for name in dict.fromkeys(name for package in self.packages for name in package.depends):
            if (package := self._source.index.find(name)) and package not in self.packages:
                yield package


def policy_name(soname: str) -> str:
    """What Debian's policy calls the package of a library: libfoo.so.1 is in libfoo1, libfoo2.so.1 in libfoo2-1."""
    stem, _, version = soname.lower().replace("_", "-").partition(".so.")
    return f"{stem}-{version}" if stem[-1:].isdigit() else stem + version


def _holds_any(package: Package, sonames: list[str]) -> bool:
    return any(
        re.fullmatch(_name_pattern(each), name) for name in (package.name, *package.provides) for each in sonames
    )


def _name_pattern(soname: str) -> str:
    """A transition adds a suffix to the name, as in libprotobuf32t64, and LLVM leaves out its minor version."""
    names = (policy_name(soname), re.sub(r"\.\d+$", "", policy_name(soname)))
    return f"({'|'.join(map(re.escape, names))})([a-z][a-z0-9]*)?"
