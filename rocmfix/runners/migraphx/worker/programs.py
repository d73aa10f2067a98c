"""Compiled programs that stay in memory, and on disk between processes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import threading
import time
from pathlib import Path
from typing import IO, Any, Mapping, Sequence

from .backend import Backend, Buffer, Shape
from .card import CARD_VARIABLES, card_facts

_UNUSED_SECONDS = 30 * 24 * 3600
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}\.mxr|\.[0-9a-f]{32}-\w+\.partial")


class Programs:
    """An entry is KEY-CHECKSUM.mxr. The checksum is tested first, because MIGraphX can abort on a damaged file.

    A new program is on trial, and nothing else can run it or find it until it has passed. So each entry has passed.
    A `digest` stands for the contents of a model's file, of its weights and of its test.
    """

    def __init__(self, backend: Backend, target: str, folders: Sequence[str]) -> None:
        """All of `folders` are read, and the first that can be written takes new entries."""
        self._backend, self._target, self._folders = backend, target, [Path(each) for each in folders]
        backend.target(target)  # loads the libraries that the build is told by
        self._build = _build_and_card(backend, target)
        self._loaded: dict[str, Any] = {}
        self._on_trial: Any = None
        self._lock = threading.Lock()  # a program has one set of buffers

    def run(self, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        """None if the program has to be compiled first."""
        with self._lock:
            if digest not in self._loaded:
                program = self._cached(self._key(digest))
                if program is None:
                    return None
                self._loaded[digest] = program
            return self._backend.run(self._loaded[digest], feeds)

    def try_out(self, model: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]:
        """Compiles the model, and runs it once."""
        with self._lock:
            self._end_trial()
            self._on_trial = self._backend.parse(model, {})
            self._backend.compile(self._on_trial, self._target)
            return self._backend.run(self._on_trial, feeds)

    def keep(self, digest: str) -> None:
        """The program that was just tried out has passed."""
        with self._lock:
            program, self._on_trial = self._on_trial, None
            if program is None:  # this worker is new, since the one that compiled it has died
                return
            self._loaded[digest] = program
            for folder in self._folders:
                with contextlib.suppress(Exception):  # a read-only or full folder only costs the next start its time
                    self._save(program, folder, self._key(digest))
                    break

    def close(self) -> None:
        with self._lock:
            self._end_trial()
            while self._loaded:
                self._backend.release(self._loaded.popitem()[1])

    def _end_trial(self) -> None:
        program, self._on_trial = self._on_trial, None
        if program is not None:
            self._backend.release(program)

    def _key(self, digest: str) -> str:
        return hashlib.sha256(ascii((digest, self._build)).encode()).hexdigest()[:32]

    def _cached(self, key: str) -> Any:
        for entry in (each for folder in self._folders for each in _entries(folder) if each.name.startswith(key)):
            # Through the open file, in case another process removes the entry.
            with contextlib.suppress(Exception), open(entry, "rb") as file:
                if entry.stem == f"{key}-{sha256_of(file)[:16]}":
                    with contextlib.suppress(OSError):
                        entry.touch()
                    return self._backend.load(f"/proc/self/fd/{file.fileno()}")
        return None

    def _save(self, program: Any, folder: Path, key: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{key}-{os.urandom(6).hex()}.partial"
        try:
            with open(partial, "x+b") as file:
                self._backend.save(program, f"/proc/self/fd/{file.fileno()}")
                checksum = sha256_of(file)[:16]
            for entry in _entries(folder):
                with contextlib.suppress(OSError):
                    if entry.name.startswith(key) or entry.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                        entry.unlink()
            partial.replace(folder / f"{key}-{checksum}.mxr")
        finally:
            partial.unlink(missing_ok=True)


def sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(1 << 22):
        digest.update(chunk)
    return digest.hexdigest()


def _entries(folder: Path) -> list[Path]:
    try:
        return [each for each in folder.iterdir() if _ENTRY_NAME.fullmatch(each.name)]
    except OSError:
        return []


def _build_and_card(backend: Backend, target: str) -> list[object]:
    """All that a compiled program depends on, apart from its model."""
    with open("/proc/self/maps", errors="replace") as maps:
        libraries = sorted(set(re.findall(r" (/.*/lib(?:migraphx|amdhip|MIOpen)[^/ ]*)$", maps.read(), re.MULTILINE)))
    files = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in libraries if os.path.exists(path)]
    prefixes = ("MIGRAPHX_", "ROCMFIX_SIM_", *CARD_VARIABLES)
    variables = sorted(each for each in os.environ.items() if each[0].startswith(prefixes) and each[1])
    return [backend.version(), files, target, card_facts(), variables]
