"""What is known of each program, and its saved copy: on disk where that works, and else until the command ends."""

from __future__ import annotations

import contextlib
import json
import shutil
from dataclasses import dataclass, field
from typing import IO, Any

from rocmfix.runners.migraphx.cache_settings import users_cache
from rocmfix.runners.migraphx.outcome import Failure, Outcome, Output
from rocmfix.runners.migraphx.worker.store import Store, path_of
from rocmfix.runners.remembered import Remembered

_OPEN_FILES = 256


@dataclass(frozen=True)
class Record:
    outcome: Outcome
    """Of parsing, and of compiling if that was asked for."""
    is_confirmed: bool = True
    """A crash may be chance, so it has to be seen twice."""
    runs: dict[str, str] = field(default_factory=dict)
    """For digests of feeds, a digest of what the program gave as it came from the compiler."""


class ProgramCache:
    def __init__(self) -> None:
        self._store = Store(*users_cache())
        self._records: dict[str, Record] = {}
        # These files have no names, so that even a kill leaves nothing of them.
        self._unstored = Remembered[IO[bytes]](_OPEN_FILES)
        self.unsaved: dict[str, Failure] = {}
        """Why a program has no saved copy that can stand in for it."""

    def record(self, key: str) -> Record | None:
        if key not in self._records and (text := self._store.read(key, ".json")):
            with contextlib.suppress(ValueError, TypeError, KeyError):
                self._records[key] = _read_record(text)
        return self._records.get(key)

    def add_record(self, key: str, record: Record) -> None:
        self._records[key] = record
        self._store.put(key, ".json", lambda entry: entry.write(json.dumps(record, default=_fields).encode()))

    def saved(self, key: str) -> IO[bytes] | None:
        """The caller closes it."""
        if key in self.unsaved:
            return None
        if file := self._unstored.get(key):
            return open(path_of(file), "rb")
        return self._store.open(key, ".mxr")

    def add_saved(self, key: str, file: IO[bytes]) -> None:
        """The file stays the caller's."""
        if not self._store.put(key, ".mxr", lambda entry: shutil.copyfileobj(file, entry, 1 << 20)):
            self._unstored.put(key, open(path_of(file), "rb"), 1)  # noqa: SIM115 - closed when it is forgotten

    def distrust(self, key: str, why: Failure) -> None:
        self.unsaved[key] = why
        self._unstored.forget(key)
        self._store.remove(key, ".mxr")


def _fields(value: object) -> dict[str, Any]:
    return value.description() if isinstance(value, Output) else vars(value)


def _read_record(text: bytes) -> Record:
    record = json.loads(text)
    outcome = record["outcome"]
    if outcome["failure"]:
        outcome["failure"] = Failure(**outcome["failure"])
    if outcome["shapes"]:
        outcome["shapes"] = list(map(Output.described, outcome["shapes"]))
    return Record(Outcome(**outcome), record["is_confirmed"], record["runs"])
