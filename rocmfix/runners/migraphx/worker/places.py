"""Where MIGraphX lives on a machine, and where the libraries that it needs are. Nothing here imports rocmfix."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Iterable, Iterator

SONAME = "libmigraphx_c.so.3"
OPT = "/opt"
WHEELS = "AMD's pip wheels"
_WHEEL = "migraphx_libs"
_HIP = "libamdhip64.so*"
_SYSTEM_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu", "usr/lib", "usr/lib64", "usr/lib/*-linux-gnu")
_SITE_FOLDERS = ("lib/python3*/site-packages", "lib64/python3*/site-packages")
_ROCM_FOLDERS = ("lib", "lib/rocm_sysdeps/lib", "lib/host-math/lib", "lib/llvm/lib")


def libraries() -> Iterator[str]:
    """Each C library that exists, the best first. The loader's cache may know one more, as `SONAME`."""
    found = (library for _, folders in search() for place in folders for library in libraries_under(place))
    yield from _each_once(found, (os.path.join(folder, SONAME) for folder in loader_folders()))


def module_folders() -> Iterator[str]:
    """Each folder to import `migraphx` from, the best first. Its module may be for another Python."""
    return _each_once(module_folder(each) for _, folders in search() for one in folders for each in modules_under(one))


def libraries_under(place: str) -> Iterator[str]:
    """`place` is a library, its folder, an install prefix, an unpacked root or a virtual environment."""
    return _under(place, (SONAME, "libmigraphx_c.so*"), modules=False)


def modules_under(place: str, *, for_this_python: bool = True) -> Iterator[str]:
    own_build = [f"migraphx{EXTENSION_SUFFIXES[0]}"] if for_this_python else []
    names = (*own_build, "migraphx.*.so", "migraphx.so", "migraphx.py", "migraphx/__init__.py")
    return _under(place, names, modules=True)


def module_folder(module: str) -> str:
    folder, name = os.path.split(module)
    return os.path.dirname(folder) if name == "__init__.py" else folder


def search(python: str | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each kind of place with its folders here, in the order to try. `python` is another interpreter to be used."""
    yield "MIGRAPHX_PATH", _variable("MIGRAPHX_PATH")
    yield "ROCM_PATH", [each for rocm in _variable("ROCM_PATH") for each in (rocm, *_extras_beside(rocm))]
    yield WHEELS, [site for site in site_folders(python) if os.path.isdir(os.path.join(site, _WHEEL))]
    for family in ("rocm", "dtk"):
        yield f"/opt/{family}*", prefixes(OPT, family)


def prefixes(opt: str, family: str) -> list[str]:
    """The folders of one family, `rocm` or `dtk`, the preferred one first."""
    return [each for each in _by_version(opt, f"{family}*") if not os.path.basename(each).startswith("rocmfix")]


def with_cores(prefix: str) -> list[str]:
    """After 7.2, ROCm itself is in a folder such as core-10.1, and MIGraphX in one such as extras-10."""
    return [prefix, *_by_version(prefix, "core", "core-*")]


def site_folders(python: str | None = None) -> list[str]:
    """Where pip puts wheels. The active environment counts too, since a tool is often installed outside it."""
    other = [os.path.dirname(os.path.dirname(os.path.abspath(python)))] if python else []
    active = [*_variable("VIRTUAL_ENV"), *_variable("CONDA_PREFIX")]
    own = filter(os.path.isabs, sys.path)
    return list(_each_once(_matching(other, _SITE_FOLDERS), own, _matching(active, _SITE_FOLDERS)))


def loader_folders() -> list[str]:
    """Where the dynamic loader looks without its cache."""
    return [*_listed_folders(), *_matching(["/", sys.base_prefix], _SYSTEM_FOLDERS)]


def library_path(file: str) -> list[str]:
    """The folders that must be on LD_LIBRARY_PATH for a library or a module, and for the compilers that it starts."""
    folder = module_folder(os.path.abspath(file))
    own = [folder, *_matching([folder], [_WHEEL])]
    # Since ROCm 6.2 most libraries sit in a private folder, which the loader does not always search.
    private = map(os.path.dirname, _matching(own, ("migraphx*/libmigraphx.so*", "migraphx*/lib*/libmigraphx.so*")))
    return list(_each_once(own, private, _matching(_rocm_for(own[-1]), _ROCM_FOLDERS)))


def preload(file: str) -> None:
    """`library_path` for a process that has started already, whose loader no longer reads the variable.

    Call it before loading `file`. What cannot be loaded is left for that load to report.
    """
    folders = library_path(file)
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(dict.fromkeys([*folders, *_listed_folders()]))
    # MIGraphX loads a target's library by its name alone, and that finds one which is loaded already.
    for stem in ("c", "onnx", "tf", "ref", "gpu"):
        for library in _files(folders, [f"libmigraphx_{stem}.so*"])[:1]:
            with contextlib.suppress(OSError):
                _load(library, folders, set())


def _load(library: str, folders: list[str], tried: set[str]) -> None:
    while True:
        try:
            ctypes.CDLL(library)
            return
        except OSError as error:
            missing = str(error).partition(": ")[0]
            found = [] if missing in tried or "/" in missing else _files(folders, [glob.escape(missing)])
            if not found:
                raise
        tried.add(missing)
        _load(found[0], folders, tried)


def _under(place: str, names: Iterable[str], *, modules: bool) -> Iterator[str]:
    place = os.path.abspath(os.path.expanduser(place))
    if os.path.isfile(place):
        is_module = os.path.basename(place).startswith("migraphx.") or place.endswith("migraphx/__init__.py")
        return iter([place] if is_module == modules else [])
    roots = [place, *_by_version(place, "extras-*"), *with_cores(place)[1:]]
    return _each_once(each for root in roots for each in _files(_library_folders(root), names)[:1])


def _library_folders(prefix: str) -> list[str]:
    sites = [prefix, *_matching([prefix], _SITE_FOLDERS)]
    return [prefix, *_matching([prefix], _SYSTEM_FOLDERS), *_matching(sites, [_WHEEL]), *sites[1:]]


def _extras_beside(rocm: str) -> list[str]:
    parent, name = os.path.split(os.path.realpath(rocm))
    core = re.fullmatch(r"core-(\d+)[\d.]*", name)
    return _matching([parent], [f"extras-{core[1]}"]) if core else []


def _rocm_for(folder: str) -> list[str]:
    """The prefixes of the ROCm for a MIGraphX that is installed apart from it."""
    folder = os.path.realpath(folder)
    extras = re.match(r"(.*)/extras-(\d+)[^/]*(/|$)", folder)
    is_named = any(f"{folder}/".startswith(f"{os.path.realpath(each)}/") for each in _variable("MIGRAPHX_PATH"))
    if os.path.basename(folder) == _WHEEL:
        if wheels := _matching([os.path.dirname(folder)], ("_rocm_sdk_core", "_rocm_sdk_libraries*")):
            return wheels
        nearby = [each for prefix in prefixes(OPT, "rocm") for each in with_cores(prefix)]
    elif extras:
        nearby = [*_by_version(extras[1], f"core-{extras[2]}", f"core-{extras[2]}.*"), extras[1]]
    elif is_named:
        nearby = []
    else:
        return []
    if _files([folder], ["ld-linux*.so.*"]) or _files([folder, *_listed_folders()], [_HIP]):
        return []  # it brings its own, or the user has chosen one
    return [each for each in (*_variable("ROCM_PATH"), *nearby) if _files([each], [f"lib/{_HIP}"])][:1]


def _variable(name: str) -> list[str]:
    return [os.environ[name]] if os.environ.get(name) else []


def _listed_folders() -> list[str]:
    return list(filter(None, re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))))


def _by_version(folder: str, *patterns: str) -> list[str]:
    """The name with no version is the administrator's choice. The newest comes next."""

    def order(path: str) -> tuple[bool, list[int]]:
        numbers = [-int(number) for number in re.findall(r"\d+", os.path.basename(path))]
        return bool(numbers), [*numbers, 1]

    return sorted(filter(os.path.isdir, _matching([folder], patterns)), key=order)


def _matching(folders: Iterable[str], patterns: Iterable[str]) -> list[str]:
    # glob.glob, unlike Path.glob, passes over a folder that may not be read.
    whole = (os.path.join(glob.escape(folder), pattern) for folder in folders for pattern in patterns)
    return [path for pattern in whole for path in sorted(glob.glob(pattern))]


def _files(folders: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return list(filter(os.path.isfile, _matching(folders, patterns)))


def _each_once(*groups: Iterable[str]) -> Iterator[str]:
    """The paths that exist, less those that lead to an earlier one."""
    seen = set()
    for path in (each for group in groups for each in group):
        real = os.path.realpath(path)
        if real not in seen and os.path.exists(real):
            seen.add(real)
            yield path
