"""A package's compiled programs, which stay in memory, and on disk between processes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from typing import IO, Any, Mapping, Optional, Sequence, Tuple

from .backend import Backend, Buffer, RawOutput, Shape
from .build import build_and_card, compile_variables
from .dumps import leaving_no_dump
from .memory import Rows, memory_for
from .runs import run_on_bytes, running
from .store import Store, path_of

Caches = Sequence[Tuple[str, Optional[int]]]
"""Folders, each with its size limit. All are read, and the first that can be written takes new entries."""


class Programs:
    """A new program is on trial, and nothing else can run it until it has passed. So is one from the cache.

    A `digest` stands for the contents of a model's file, of its weights and of its test. A buffer is known by its
    address, and never changes until it is freed. The caller makes one call at a time.
    """

    def __init__(self, backend: Backend, target: str, caches: Caches) -> None:
        self._backend, self._target, self._stores = backend, target, [Store(*each) for each in caches]
        self._offload_copy = target != "gpu"
        self._build = build_and_card(backend, target), compile_variables(os.environ), self._offload_copy
        self._memory = memory_for(offload_copy=self._offload_copy)
        self._loaded: dict[str, Any] = {}
        self._handed_on: dict[str, list[str]] = {}
        """For each program that has run: the inputs in which an output lay."""
        self._on_trial: Any = None
        self._trial_file: str | None = None
        self._is_trial_cached = False

    def generation(self) -> int:
        """It changes when all buffers are lost. In one process they never are."""
        return 0

    def has(self, digest: str) -> bool:
        return digest in self._loaded

    def run(self, digest: str, inputs: Mapping[str, int]) -> list[RawOutput]:
        """Each output is in a new buffer.

        MIGraphX's GroupQueryAttention writes into an input and hands that on. So a program gets a copy of each input
        that it hands on, and in its first run of all its inputs.
        """
        memory, owned = self._memory, []
        at_risk = self._handed_on.get(digest, inputs)
        copies = {name: memory.duplicate(inputs[name], memory.sizes[inputs[name]]) for name in at_risk}
        with running(self._backend, memory, self._loaded[digest], {**inputs, **copies}) as (outputs, unclaimed):
            unclaimed.update(copies.values())
            places = {address for _, address, _ in outputs}
            self._handed_on[digest] = [name for name, address in copies.items() if address in places]
            for shape, address, size in outputs:
                if address in unclaimed and memory.sizes[address] == size:
                    unclaimed.remove(address)
                    owned.append((shape, address, size))
                else:
                    owned.append((shape, memory.duplicate(address, size), size))
        return owned

    def write(self, size: int, base: int | None, rows: Rows, data: Buffer) -> int:
        """A new buffer with the data in those rows. The rest is as in `base`, or else zeros."""
        address = self._memory.allocate(size) if base is None else self._memory.duplicate(base, size)
        if base is None and len(data) < size:
            self._memory.clear(address)
        self._memory.write(address, rows, data)
        return address

    def read(self, address: int, rows: Rows) -> Buffer:
        return self._memory.read(address, rows)

    def free(self, addresses: Sequence[int]) -> None:
        for address in addresses:
            self._memory.free(address)

    def try_out(self, model: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]:
        """Compiles the model, and runs it once."""
        self._end_trial()
        self._on_trial = self._backend.parse(model, {})
        with leaving_no_dump():
            self._backend.compile(self._on_trial, self._target, offload_copy=self._offload_copy)
        return run_on_bytes(self._backend, self._memory, self._on_trial, feeds)

    def try_out_saved(self, file: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        """None if this copy does not load or run. Loading loses the order of the values that a Loop carries."""
        self._end_trial()
        with contextlib.suppress(Exception):
            self._on_trial, self._trial_file = self._backend.load(file), file
            return run_on_bytes(self._backend, self._memory, self._on_trial, feeds)
        return None

    def try_out_cached(self, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        for file in filter(None, (store.open(self._key(digest), ".mxr") for store in self._stores)):
            with file:
                results = self.try_out_saved(path_of(file), feeds)
            if results is not None:
                self._is_trial_cached = True
                return results
        return None

    def keep(self, digest: str) -> None:
        """The program that was just tried out has passed."""
        if self._on_trial is None:  # this worker is new, since the one that compiled it has died
            return
        if not self._is_trial_cached:
            self._store_trial(self._key(digest))
        self._loaded[digest], self._on_trial = self._on_trial, None

    def close(self) -> None:
        self._end_trial()
        while self._loaded:
            self._backend.release(self._loaded.popitem()[1])
        self._memory.close()

    def _end_trial(self) -> None:
        program, self._on_trial = self._on_trial, None
        self._trial_file, self._is_trial_cached = None, False
        if program is not None:
            self._backend.release(program)

    def _store_trial(self, key: str) -> None:
        for store in self._stores:
            with contextlib.suppress(Exception):  # a program that cannot be saved costs the next start its time
                if store.put(key, ".mxr", self._save_trial):
                    return

    def _save_trial(self, entry: IO[bytes]) -> None:
        if self._trial_file:
            shutil.copyfile(self._trial_file, path_of(entry))
        else:
            self._backend.save(self._on_trial, path_of(entry))

    def _key(self, digest: str) -> str:
        return hashlib.sha256(ascii((digest, self._build)).encode()).hexdigest()[:32]
