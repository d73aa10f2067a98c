"""Builds the native libraries with the simulator's own compiler."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocmfix.errors import UnavailableError
from rocmfix.runners.simulator.elf import needed_libraries
from rocmfix.runners.simulator.libraries import LIBRARIES, NATIVE, Library
from rocmfix.runners.simulator.toolchain import Toolchain

# No -DNDEBUG: MIGraphX's headers have to read as they did in Debian's build.
FLAGS = ("-std=c++20", "-O2", "-fPIC", "-pthread", "-D__HIP_PLATFORM_AMD__", "-Wall", "-Wextra")
_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


def build(
    toolchain: Toolchain,
    folder: Path,
    libraries: Sequence[Library] = LIBRARIES,
    on_compiled: Callable[[int, int], None] = lambda _done, _total: None,
) -> None:
    """Puts each library in `folder`. Objects are kept by content, so only what changed is compiled."""
    objects = toolchain.root / "objects"
    for each in (folder, objects):
        each.mkdir(parents=True, exist_ok=True)
    migraphx = toolchain.library("libmigraphx").name
    libraries = [library for library in libraries if library.only_for in (None, migraphx)]
    sources = sorted({source for library in libraries for source in sources_of(library)})
    compiled = {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda source: _compile(toolchain, source, objects), sources)
        for source, result in zip(sources, results, strict=True):
            compiled[source] = result
            on_compiled(len(compiled), len(sources))
    needed = needed_libraries(toolchain.library("libmigraphx_gpu"))
    sonames = {soname.partition(".so")[0]: soname for soname in needed}
    ours = {each.stem: folder / sonames.get(each.stem, f"{each.stem}.so") for each in LIBRARIES}
    for library in libraries:
        inputs = [compiled[source] for source in sources_of(library)]
        if library.is_program:
            inputs += map(toolchain.library, library.links)
            _run_compiler(toolchain, inputs, folder / library.stem, library.stem)
        else:
            inputs += [ours.get(stem) or toolchain.library(stem) for stem in library.links]
            _link(toolchain, library, inputs, ours[library.stem])
        for link in (folder / name for name in library.other_sonames):
            if not link.exists():
                link.symlink_to(ours[library.stem].name)


def sources_of(library: Library) -> list[Path]:
    return sorted(source for pattern in library.sources for source in NATIVE.glob(pattern))


def _compile(toolchain: Toolchain, source: Path, objects: Path) -> Path:
    digest = hashlib.sha256(repr(FLAGS).encode())
    for file in _with_headers(source):
        digest.update(file.read_bytes())
    result = objects / f"{source.stem}-{digest.hexdigest()[:16]}.o"
    if not result.exists():
        _run_compiler(toolchain, [*FLAGS, "-isystem", toolchain.migraphx_headers, "-c", source], result, source.name)
    return result


def _with_headers(source: Path) -> list[Path]:
    files = [source]
    for file in files:  # grows as it is walked
        named = ((file.parent / name.decode()).resolve() for name in _INCLUDE.findall(file.read_bytes()))
        files += [header for header in named if header not in files and header.is_file()]
    return files


def _link(toolchain: Toolchain, library: Library, inputs: list[Path], result: Path) -> None:
    flags = ["-shared", "-pthread", "-Wl,--no-undefined", f"-Wl,-soname,{result.name}"]
    if library.version_script:
        flags += ["-Xlinker", f"--version-script={NATIVE / library.version_script}"]
    _run_compiler(toolchain, [*flags, *inputs], result, result.name)


def _run_compiler(toolchain: Toolchain, arguments: Iterable[str | Path], result: Path, subject: str) -> None:
    """The result appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=result.parent) as scratch:
        partial = Path(scratch, result.name)
        command = [toolchain.compiler, *arguments, "-o", partial]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise UnavailableError(f"the simulator's {subject} does not build:\n{done.stderr.strip()[:4000]}")
        partial.replace(result)
