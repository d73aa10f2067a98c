"""Where MIGraphX may be on this machine, in the order that it is tried."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from rocmfix.errors import InputError

SONAME = "libmigraphx_c.so.3"
BACKENDS = ("auto", "c", "python")
_OPT = Path("/opt")
_LOADER_CACHE = Path("/etc/ld.so.cache")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu", "usr/lib", "usr/lib64", "usr/lib/*-linux-gnu")


@dataclass(frozen=True, kw_only=True)
class Install:
    path: str
    """The C library (a bare soname leaves the search to the loader), or the Python module."""
    found_by: str
    backend: str = "c"
    library_path: tuple[Path, ...] = ()
    loader: Path | None = None
    """The dynamic loader of an install that brings its own glibc."""
    preload: tuple[Path, ...] = ()
    python: str | None = None
    module_path: tuple[Path, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    required_target: str | None = None
    """The install is of no use unless this target's library loads."""
    speculative: bool = False
    """Nothing was seen on disk, so a failure to find it is no news."""

    def surely_lacks(self, target: str) -> bool:
        """An install with its own loader has all its libraries in its own folders, so no process need be started."""
        return self.loader is not None and _first(list(self.library_path), f"libmigraphx_{target}.so*") is None

    @property
    def identity(self) -> tuple[str, str]:
        """Equal for one install reached by two paths."""
        return self.backend, os.path.realpath(self.path)


def cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("rocmfix")


def runtime_folder() -> Path:
    """Where `rocmfix runtime install` keeps its MIGraphX."""
    return cache_folder() / "runtime"


def named_place(migraphx: str | None) -> str | None:
    return migraphx or os.environ.get("ROCMFIX_MIGRAPHX")


def candidates(migraphx: str | None = None, backend: str = "auto", python: str | None = None) -> Iterator[Install]:
    """An install that the user names is the only one tried: falling back would test another MIGraphX."""
    named = named_place(migraphx)
    if not named:
        yield from discovered(backend, python)
        return
    wanted = _backends(backend, python)
    found_by = "--migraphx" if migraphx else "ROCMFIX_MIGRAPHX"
    there = _under(Path(os.path.expanduser(named)), found_by, _interpreter(python))
    found = [each for each in there if each.backend in wanted]
    if not found:
        what = " or ".join({"c": SONAME, "python": "migraphx module"}[each] for each in sorted(wanted))
        raise InputError(f"{found_by} names {named}, but there is no {what} there")
    yield from found


def discovered(backend: str = "auto", python: str | None = None) -> Iterator[Install]:
    """The installs in the usual places, each once."""
    wanted, seen = _backends(backend, python), set()
    for install in _search(_interpreter(python)):
        if install.backend in wanted and install.identity not in seen:
            seen.add(install.identity)
            yield install


def prefixes(opt: Path, family: str) -> list[Path]:
    """The folders of one family, `rocm` or `dtk`, the preferred one first."""
    names = [name for name in glob.glob(f"{family}*", root_dir=opt) if not name.startswith("rocmfix")]
    return sorted((opt / name for name in sorted(names)), key=_newest_first)


def _backends(backend: str, python: str | None) -> set[str]:
    if backend not in BACKENDS:
        raise InputError(f"--backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if python and backend == "c":
        raise InputError("--python chooses the interpreter for --backend python, so it cannot go with --backend c")
    return {"python"} if python else {"c", "python"} if backend == "auto" else {backend}


def _search(interpreter: str) -> Iterator[Install]:
    if rocm_path := os.environ.get("ROCM_PATH"):
        yield from _under(Path(rocm_path), "ROCM_PATH", interpreter)
    for family in ("rocm", "dtk"):
        for prefix in prefixes(_OPT, family):
            yield from _under(prefix, f"/opt/{family}*", interpreter)
    # Each try costs a process, so the two that plainly have nothing to find are left out.
    if _loader_may_find_it():
        yield Install(path=SONAME, found_by="the loader's path", speculative=True)
    if interpreter != sys.executable or _python_may_find_it():
        yield Install(path="migraphx", found_by="Python's path", backend="python", python=interpreter, speculative=True)
    yield from _under(runtime_folder(), "rocmfix's runtime", interpreter)


def _loader_may_find_it() -> bool:
    try:
        if SONAME.encode() in _LOADER_CACHE.read_bytes():
            return True
    except OSError:
        return True
    listed = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
    defaults = [folder for root in ("/", sys.base_prefix) for folder in _library_folders(Path(root))]
    return any(os.path.exists(os.path.join(folder, SONAME)) for folder in [*listed, *defaults])


def _python_may_find_it() -> bool:
    """A module for another Python counts, so that the user hears of it."""
    if "migraphx" in sys.modules or importlib.util.find_spec("migraphx"):
        return True
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return _first([Path(folder) for folder in listed], "migraphx.*", "migraphx/__init__.py") is not None


def _newest_first(prefix: Path) -> tuple[bool, list[int]]:
    """The name with no version is the administrator's choice."""
    numbers = [-int(number) for number in re.findall(r"\d+", prefix.name)]
    return bool(numbers), [*numbers, 1]


def _under(place: Path, found_by: str, interpreter: str) -> Iterator[Install]:
    """`place` is a library, a module, their folder, an install prefix or an unpacked root."""
    place = place.absolute()
    if os.path.isfile(place):
        is_module = place.name.startswith("migraphx.")
        yield _module(place, found_by, interpreter) if is_module else _library(place, found_by)
        return
    if not os.path.isdir(place):
        return
    folders = _library_folders(place)
    if library := _first(folders, SONAME, "libmigraphx_c.so*"):
        yield _library(library, found_by)
    own_build = [f"migraphx{EXTENSION_SUFFIXES[0]}"] if interpreter == sys.executable else []
    if module := _first(folders, *own_build, "migraphx.*.so", "migraphx.so", "migraphx.py"):
        yield _module(module, found_by, interpreter)


def _library_folders(place: Path) -> list[Path]:
    # glob.glob, unlike Path.glob, passes over a folder that may not be read.
    found = (sorted(glob.glob(pattern, root_dir=place)) for pattern in _LIBRARY_FOLDERS)
    return [place, *(place / name for names in found for name in names)]


def _first(folders: list[Path], *patterns: str) -> Path | None:
    matches = (
        folder / name
        for folder in folders
        for pattern in patterns
        for name in sorted(glob.glob(pattern, root_dir=folder))
    )
    return next(filter(os.path.isfile, matches), None)


def _library(library: Path, found_by: str) -> Install:
    folder = library.parent
    loader = next(folder.glob("ld-linux*.so.*"), None)
    if loader and re.fullmatch(r"(/usr)?/lib(64|/[^/]+-linux-gnu)?", str(folder.resolve())):
        loader = None
    # An interpreter's RPATH (conda's) outranks the library path, and may hold an older C++ library.
    preload = [folder / name for name in ("libgcc_s.so.1", "libstdc++.so.6")] if loader else []
    return Install(
        path=str(library),
        found_by=found_by,
        library_path=_library_path(folder),
        loader=loader,
        preload=tuple(filter(Path.exists, preload)),
    )


def _module(module: Path, found_by: str, interpreter: str) -> Install:
    return Install(
        path=str(module),
        found_by=found_by,
        backend="python",
        library_path=_library_path(module.parent),
        python=interpreter,
        module_path=(module.parent,),
    )


def _library_path(folder: Path) -> tuple[Path, ...]:
    # Since ROCm 6.2 most libraries sit in migraphx/lib, which the loader does not always search.
    return tuple(filter(os.path.isdir, (folder, folder / "migraphx/lib")))


def _interpreter(python: str | None) -> str:
    found = shutil.which(os.path.expanduser(python)) if python else sys.executable
    if not found:
        raise InputError(f"--python names {python}, which is not a program that can be run")
    return found
