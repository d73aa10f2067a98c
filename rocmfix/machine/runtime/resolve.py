"""Unpacks just the packages that MIGraphX's CPU libraries load.

Debian's dependencies also pull in gigabytes of GPU libraries, so they only say where to look.
The libraries' own lists of what they link decide what is taken.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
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


def unpack_runtime(source: Source, root: Path) -> list[Package]:
    """Returns the packages that it took, the C API's first."""
    packages: list[Package] = []
    while missing := _missing_libraries(root):
        package = _next_package(source, packages, missing)
        file = source.file(package)
        with progress.step(f"Unpacking {package.name}"):
            deb.unpack(file, root, _is_wanted)
        packages.append(package)
    return packages


def _is_wanted(path: PurePosixPath) -> bool:
    is_library = re.search(r"\.so(\.|$)", path.name) and {"lib", "lib64"} & set(path.parts)
    return path.name == "copyright" or bool(is_library and not _GPU_CODE.match(path.name))


def _missing_libraries(root: Path) -> list[str]:
    present = {file.name: file for file in root.rglob("*.so*") if file.is_file()}
    if SONAME not in present:
        return [SONAME]
    wanted = [SONAME, min((name for name in present if name.startswith(_REF_TARGET)), default=_REF_TARGET)]
    for name in wanted:  # grows as it is walked
        if name in present:
            wanted += [each for each in needed_libraries(present[name]) if each not in wanted]
    return [name for name in wanted if name not in present]


def _next_package(source: Source, taken: list[Package], missing: list[str]) -> Package:
    index = source.index
    if not taken:
        named = (name for name in index.names() if _is_named_for(name, SONAME))
        if first := index.find(min(named, key=len, default=_policy_name(SONAME))):
            return first
        raise UnavailableError(f"{source.name} has no package of {SONAME}, MIGraphX's C API, for this machine")
    choices = list(_dependencies(source, taken))
    for package in choices:
        if any(_is_named_for(name, soname) for name in (package.name, *package.provides) for soname in missing):
            return package
    if not choices:
        raise UnavailableError(f"no package in {source.name} that MIGraphX depends on holds {', '.join(missing)}")
    # No name gives it away. Look in MIGraphX's own packages first, then where a wrong guess costs least.
    return min(choices, key=lambda package: ("migraphx" not in package.name, package.size))


def _dependencies(source: Source, taken: list[Package]) -> Iterator[Package]:
    for name in dict.fromkeys(name for package in taken for name in package.depends):
        if (package := source.index.find(name)) and package not in taken:
            yield package


def _policy_name(soname: str) -> str:
    """What Debian's policy calls the package of a library: libfoo.so.1 is in libfoo1, libfoo2.so.1 in libfoo2-1."""
    stem, _, version = soname.lower().replace("_", "-").partition(".so.")
    return f"{stem}-{version}" if stem[-1:].isdigit() else stem + version


def _is_named_for(package: str, soname: str) -> bool:
    """A transition adds a suffix to the name, as in libprotobuf32t64."""
    return re.fullmatch(re.escape(_policy_name(soname)) + r"([a-z][a-z0-9]*)?", package) is not None
