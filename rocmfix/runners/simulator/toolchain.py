"""The Debian packages that the simulator is built with and runs on, unpacked under one root."""

from __future__ import annotations

import functools
import shlex
from dataclasses import dataclass
from pathlib import Path

from rocmfix.errors import UnavailableError

# The tools need Debian's glibc, so a script starts each through Debian's loader. It names no absolute path,
# because the root is renamed when it is published.
_LAUNCHER = """#!/bin/sh
root="${{0%/*}}/.."
{prologue}
exec "$root"/{loader} --library-path "$root"/{libraries} --argv0 "$0" "$root"/{program} "$@"
"""
# clang starts itself again with -cc1, which has to stay the first argument.
_CLANG_PROLOGUE = """unset CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH COMPILER_PATH CCC_OVERRIDE_OPTIONS
case "$1" in -cc1*) ;; *) set -- -no-canonical-prefixes --no-default-config --sysroot="$root" \\
    -resource-dir "$root"/{resources} --start-no-unused-arguments \\
    -fuse-ld=lld --ld-path="$root/bin/ld.lld" --end-no-unused-arguments "$@" ;;
esac"""


@dataclass(frozen=True)
class Toolchain:
    root: Path

    @property
    def compiler(self) -> Path:
        """A C++ compiler and linker that sees no header or library of the host."""
        return self.root / "bin/clang++"

    @functools.cached_property
    def loader(self) -> Path:
        return self.find("usr/lib/*-linux-gnu/ld*.so.[0-9]")

    @functools.cached_property
    def library_path(self) -> tuple[Path, ...]:
        folder = self.loader.parent
        return folder, folder / "migraphx/lib", folder / "openblas-serial"

    @property
    def migraphx_headers(self) -> Path:
        return self.loader.parent / "migraphx/include"

    def library(self, stem: str) -> Path:
        """One of Debian's libraries, under its soname."""
        found = [file for folder in self.library_path for file in folder.glob(f"{stem}.so.*")]
        if not found:
            raise self._lacks(stem)
        return min(found, key=lambda file: len(file.name))

    def find(self, pattern: str) -> Path:
        if found := sorted(self.root.glob(pattern)):
            return found[-1]
        raise self._lacks(pattern)

    def write_launchers(self) -> None:
        clang = self.find("usr/lib/llvm-*/bin/clang")
        resources = self.find(f"{clang.parents[1].relative_to(self.root)}/lib/clang/*/include").parent
        prologue = _CLANG_PROLOGUE.format(resources=self._word(resources))
        self._write_launcher(self.compiler, clang, prologue)
        self._write_launcher(self.compiler.with_name("ld.lld"), self.find("usr/lib/llvm-*/bin/lld"), "")
        # The linker scripts of glibc name files through the links that a Debian system has here.
        for name in ("lib", "lib64"):
            if not (self.root / name).is_symlink():
                (self.root / name).symlink_to(f"usr/{name}")

    def _write_launcher(self, script: Path, program: Path, prologue: str) -> None:
        words = {"loader": self.loader, "libraries": self.loader.parent, "program": program}
        script.parent.mkdir(exist_ok=True)
        script.write_text(_LAUNCHER.format(prologue=prologue, **{key: self._word(words[key]) for key in words}))
        script.chmod(0o755)

    def _word(self, path: Path) -> str:
        return shlex.quote(str(path.relative_to(self.root)))

    def _lacks(self, what: str) -> UnavailableError:
        return UnavailableError(f"the simulator in {self.root} has no {what}")
