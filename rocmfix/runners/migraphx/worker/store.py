"""A folder of cached files, which any number of processes may use at once."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import time
from pathlib import Path
from typing import IO, Callable

_UNUSED_SECONDS = 30 * 24 * 3600
_LEAST_ENTRY_BYTES = 1 << 16
"""What the smallest entry counts as, which keeps their number down too."""
_SWEEPS_A_LIMIT = 16
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}\.(mxr|json|run|npz|partial)")


class Store:
    """An entry is KEY-CHECKSUM.SUFFIX. The checksum is tested first, because MIGraphX can abort on a damaged file.

    A folder that is read-only, full or damaged only costs time.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int | None) -> None:
        """`limit` is in bytes, and 0 turns the store off. A package's own folder has none, and is as open as it is."""
        self._folder, self._limit = Path(folder), limit
        self._written_since_sweep: int | None = None

    def open(self, key: str, suffix: str) -> IO[bytes] | None:
        """The open file stays whole, even if another process removes the entry."""
        for entry in self._versions(key, suffix):
            with contextlib.suppress(OSError), contextlib.ExitStack() as unless_whole:
                file = unless_whole.enter_context(entry.open("rb"))
                if entry.stem == f"{key}-{sha256_of(file)[:16]}":
                    with contextlib.suppress(OSError):
                        os.utime(entry)
                    file.seek(0)
                    unless_whole.pop_all()
                    return file
        return None

    def read(self, key: str, suffix: str) -> bytes | None:
        file = self.open(key, suffix)
        if file is None:
            return None
        with file:
            return file.read()

    def put(self, key: str, suffix: str, write: Callable[[IO[bytes]], object]) -> bool:
        """Returns whether the entry was kept. It appears whole or not at all."""
        if self._limit == 0:
            return False
        partial = self._folder / key[:2] / f"{key}-{os.urandom(8).hex()}.partial"
        try:
            return self._put(key, suffix, write, partial)
        except OSError:
            return False
        finally:
            _remove(partial)

    def remove(self, key: str, suffix: str) -> None:
        for entry in self._versions(key, suffix):
            _remove(entry)

    def _put(self, key: str, suffix: str, write: Callable[[IO[bytes]], object], partial: Path) -> bool:
        mode = 0o777 if self._limit is None else 0o700
        self._folder.mkdir(mode, parents=True, exist_ok=True)
        partial.parent.mkdir(mode, exist_ok=True)
        with open(partial, "x+b", opener=lambda path, flags: os.open(path, flags, mode & 0o666)) as file:
            write(file)
            file.seek(0)
            checksum, size = sha256_of(file)[:16], file.tell()
        if self._limit and size > self._limit:
            return False
        self.remove(key, suffix)
        entry = partial.with_name(f"{key}-{checksum}{suffix}")
        partial.replace(entry)
        self._sweep_if_due(entry, max(size, _LEAST_ENTRY_BYTES))
        return True

    def _versions(self, key: str, suffix: str) -> list[Path]:
        with contextlib.suppress(OSError):
            if self._limit != 0:
                return list((self._folder / key[:2]).glob(f"{key}-*{suffix}"))
        return []

    def _sweep_if_due(self, newest: Path, size: int) -> None:
        """A sweep reads the whole folder, so it makes room for many small entries at once."""
        slack = (self._limit or 0) // _SWEEPS_A_LIMIT
        if self._written_since_sweep is not None and self._written_since_sweep + size <= slack:
            self._written_since_sweep += size
            return
        self._written_since_sweep, total = 0, slack + size
        for used, length, entry in sorted(self._entries(), reverse=True):
            if entry != newest:
                total += max(length, _LEAST_ENTRY_BYTES)
                if used < time.time() - _UNUSED_SECONDS or (self._limit and total > self._limit):
                    _remove(entry)

    def _entries(self) -> list[tuple[float, int, Path]]:
        """Each with its last use and its size. The folder may hold other files, which are not touched."""
        found = []
        for entry in (*self._folder.glob("*"), *self._folder.glob("??/*")):
            with contextlib.suppress(OSError):
                if _ENTRY_NAME.fullmatch(entry.name):
                    status = entry.stat()
                    found.append((status.st_mtime, status.st_size, entry))
        return found


def sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest()


def path_of(file: IO[bytes]) -> str:
    """MIGraphX takes only paths. This one leads to an open file, also from another process of the same user."""
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


def _remove(entry: Path) -> None:
    with contextlib.suppress(OSError):
        entry.unlink()
