"""What is known of each program, and its saved copy: on disk where that works, and else until the command ends."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import IO, Any

from rocmfix.graph import shelf
from rocmfix.runners.migraphx.cache_settings import users_cache
from rocmfix.runners.migraphx.outcome import Failure, Outcome, Output
from rocmfix.runners.migraphx.worker import wire
from rocmfix.runners.migraphx.worker.store import Store, path_of
from rocmfix.runners.remembered import Remembered

_OPEN_FILES = 256
_OUTPUT_BYTES = 256 << 20
_WITNESS_BYTES = 64 << 20


@dataclass(frozen=True)
class CacheEntry:
    outcome: Outcome
    """Of parsing, and of compiling if that was asked for."""
    is_confirmed: bool = True
    """A crash may be chance, so it has to be seen twice."""
    runs: dict[str, str] = field(default_factory=dict)
    """For digests of feeds, a digest of what the program gave as it came from the compiler."""


class ProgramCache:
    def __init__(self) -> None:
        self._store = Store(*users_cache())
        self._entries: dict[str, CacheEntry] = {}
        # These files have no names, so that even a kill leaves nothing of them.
        self._unstored = Remembered[IO[bytes]](_OPEN_FILES)
        self.unsaved: dict[str, Failure] = {}
        """Why a program has no saved copy that can stand in for it."""
        self.outcomes = Remembered[Outcome](_OUTPUT_BYTES)
        """Those of runs, and the failures that may be this machine's. Neither outlasts the command."""
        self.gaps: dict[Hashable, str] = {}
        self.witnesses = Remembered[dict[str, Any]](_WITNESS_BYTES)
        """For a program, feeds that it has run on and that its saved copy has not, by their digest."""

    def entry(self, key: str) -> CacheEntry | None:
        if key not in self._entries and (text := self._store.read(key, ".json")):
            with contextlib.suppress(ValueError, TypeError, KeyError):
                self._entries[key] = _read_entry(text)
        return self._entries.get(key)

    def add_entry(self, key: str, entry: CacheEntry) -> None:
        self._entries[key] = entry
        self._store.put(key, ".json", lambda file: file.write(json.dumps(entry, default=_fields).encode()))

    def saved(self, key: str) -> IO[bytes] | None:
        """The caller closes it."""
        if key in self.unsaved:
            return None
        if file := self._unstored.get(key):
            return open(path_of(file), "rb")
        return self._store.open(key, ".mxr")

    def add_saved(self, key: str, file: IO[bytes]) -> None:
        """The file stays the caller's."""
        if not self._store.put(key, ".mxr", lambda copy: shutil.copyfileobj(file, copy, 1 << 20)):
            self._unstored.put(key, open(path_of(file), "rb"), 1)  # noqa: SIM115 - closed when it is forgotten

    def outputs(self, key: str, feeds: str) -> list[Output] | None:
        if (file := self._store.open(_run_key(key, feeds), ".run")) is None:
            return None
        with file:
            header, blobs = wire.receive(file)
        return list(map(Output.described, header["outputs"], blobs))

    def add_outputs(self, key: str, feeds: str, outputs: list[Output]) -> None:
        header, blobs = {"outputs": [each.description() for each in outputs]}, [each.data for each in outputs]
        self._store.put(_run_key(key, feeds), ".run", lambda file: wire.send(file, header, blobs))
        shelf.let_go()

    def distrust(self, key: str, why: Failure) -> None:
        self.unsaved[key] = why
        self._unstored.forget(key)
        self._store.remove(key, ".mxr")


def _run_key(key: str, feeds: str) -> str:
    return f"{int(key, 16) ^ int(feeds, 16):032x}"


def _fields(value: object) -> dict[str, Any]:
    return value.description() if isinstance(value, Output) else vars(value)


def _read_entry(text: bytes) -> CacheEntry:
    entry = json.loads(text)
    outcome = entry["outcome"]
    if outcome["failure"]:
        outcome["failure"] = Failure(**outcome["failure"])
    if outcome["shapes"]:
        outcome["shapes"] = list(map(Output.described, outcome["shapes"]))
    return CacheEntry(Outcome(**outcome), entry["is_confirmed"], entry["runs"])
