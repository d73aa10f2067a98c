"""A package's compiled programs, which stay in memory, and on disk between processes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import threading
from typing import IO, Any, Mapping, Optional, Sequence, Tuple

from .backend import Backend, Buffer, Shape
from .build import build_and_card, compile_variables
from .store import Store, path_of

Caches = Sequence[Tuple[str, Optional[int]]]
"""Folders, each with its size limit. All are read, and the first that can be written takes new entries."""


class Programs:
    """A new program is on trial, and nothing else can run it or find it until it has passed. So each entry has passed.

    A `digest` stands for the contents of a model's file, of its weights and of its test.
    """

    def __init__(self, backend: Backend, target: str, caches: Caches) -> None:
        self._backend, self._target, self._stores = backend, target, [Store(*each) for each in caches]
        self._build = build_and_card(backend, target), compile_variables(os.environ)
        self._loaded: dict[str, Any] = {}
        self._on_trial: Any = None
        self._trial_file: str | None = None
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

    def try_out_saved(self, file: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]:
        """As `try_out`, for a program that is compiled already."""
        with self._lock:
            self._end_trial()
            self._on_trial, self._trial_file = self._backend.load(file), file
            return self._backend.run(self._on_trial, feeds)

    def keep(self, digest: str) -> None:
        """The program that was just tried out has passed."""
        with self._lock:
            if self._on_trial is None:  # this worker is new, since the one that compiled it has died
                return
            for store in self._stores:
                with contextlib.suppress(Exception):  # a program that cannot be saved costs the next start its time
                    if store.put(self._key(digest), ".mxr", self._save_trial):
                        break
            self._loaded[digest], self._on_trial = self._on_trial, None

    def close(self) -> None:
        with self._lock:
            self._end_trial()
            while self._loaded:
                self._backend.release(self._loaded.popitem()[1])

    def _end_trial(self) -> None:
        program, self._on_trial, self._trial_file = self._on_trial, None, None
        if program is not None:
            self._backend.release(program)

    def _save_trial(self, entry: IO[bytes]) -> None:
        if self._trial_file:
            shutil.copyfile(self._trial_file, path_of(entry))
        else:
            self._backend.save(self._on_trial, path_of(entry))

    def _key(self, digest: str) -> str:
        return hashlib.sha256(ascii((digest, self._build)).encode()).hexdigest()[:32]

    def _cached(self, key: str) -> Any:
        for file in filter(None, (store.open(key, ".mxr") for store in self._stores)):
            with contextlib.suppress(Exception), file:
                return self._backend.load(path_of(file))
        return None
