"""The installs of MIGraphX on this machine, in the order that they are tried, and how each is started."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rocmfix.errors import InputError
from rocmfix.runners.migraphx.worker import places

SONAME = places.SONAME
BACKENDS = ("auto", "c", "python")
_LOADER_CACHE = Path("/etc/ld.so.cache")
_LOADER, _PYTHON, _RUNTIME = "the loader's path", "Python's path", "rocmfix's runtime"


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
        return self.loader is not None and not _holds(self.library_path, f"libmigraphx_{target}.so*")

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
    there = _under(named, found_by, _interpreter(python))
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


def searched(python: str | None = None) -> dict[str, list[str]]:
    """Where `discovered` looks, by the name that an install from there has as `found_by`."""
    return {
        **dict(places.search(_other(_interpreter(python)))),
        _LOADER: [],
        _PYTHON: [],
        _RUNTIME: [str(runtime_folder())],
    }


def _backends(backend: str, python: str | None) -> set[str]:
    if backend not in BACKENDS:
        raise InputError(f"--backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if python and backend == "c":
        raise InputError("--python chooses the interpreter for --backend python, so it cannot go with --backend c")
    return {"python"} if python else {"c", "python"} if backend == "auto" else {backend}


def _search(interpreter: str) -> Iterator[Install]:
    for found_by, folders in places.search(_other(interpreter)):
        for folder in folders:
            yield from _under(folder, found_by, interpreter)
    # Each try costs a process, so the two that plainly have nothing to find are left out.
    if _loader_may_find_it():
        yield Install(path=SONAME, found_by=_LOADER, speculative=True)
    if _other(interpreter) or _python_may_find_it():
        yield Install(path="migraphx", found_by=_PYTHON, backend="python", python=interpreter, speculative=True)
    yield from _under(str(runtime_folder()), _RUNTIME, interpreter)


def _loader_may_find_it() -> bool:
    try:
        if SONAME.encode() in _LOADER_CACHE.read_bytes():
            return True
    except OSError:
        return True
    return any(os.path.exists(os.path.join(folder, SONAME)) for folder in places.loader_folders())


def _python_may_find_it() -> bool:
    """A module for another Python counts, so that the user hears of it."""
    if "migraphx" in sys.modules or importlib.util.find_spec("migraphx"):
        return True
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return _holds(map(Path, listed), "migraphx.*", "migraphx/__init__.py")


def _under(place: str, found_by: str, interpreter: str) -> Iterator[Install]:
    for library in places.libraries_under(place):
        yield _library(Path(library), found_by)
    for module in places.modules_under(place, for_this_python=not _other(interpreter)):
        yield _module(Path(module), found_by, interpreter)


def _holds(folders: Iterable[Path], *patterns: str) -> bool:
    return any(glob.glob(pattern, root_dir=folder) for folder in folders for pattern in patterns)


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
        library_path=_library_path(library),
        loader=loader,
        preload=tuple(filter(Path.exists, preload)),
    )


def _module(module: Path, found_by: str, interpreter: str) -> Install:
    return Install(
        path=str(module),
        found_by=found_by,
        backend="python",
        library_path=_library_path(module),
        python=interpreter,
        module_path=(Path(places.module_folder(str(module))),),
    )


def _library_path(file: Path) -> tuple[Path, ...]:
    return tuple(map(Path, places.library_path(str(file))))


def _other(interpreter: str) -> str | None:
    return None if interpreter == sys.executable else interpreter


def _interpreter(python: str | None) -> str:
    found = shutil.which(os.path.expanduser(python)) if python else sys.executable
    if not found:
        raise InputError(f"--python names {python}, which is not a program that can be run")
    return found
