"""Keeps the results of MIGraphX's kernel tuning from one job to the next.

MIGraphX rewrites its file in place, and cannot compile once the file is damaged. So each job gets a copy.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from rocmfix.errors import InputError
from rocmfix.files import atomic_write
from rocmfix.runners.migraphx.installs import cache_folder

VARIABLE = "MIGRAPHX_PROBLEM_CACHE"
FOLDER = "tuning"


class TuningCache:
    def __init__(self, build_and_card: Iterable[object]) -> None:
        self._file = cache_folder() / FOLDER / f"{_digest(repr(list(build_and_card)).encode()).decode()[:16]}.txt"

    def read(self) -> str:
        """In MIGraphX's format. A missing or damaged file holds nothing."""
        with contextlib.suppress(OSError):
            checksum, _, text = self._file.read_bytes().partition(b"\n")
            if checksum == _digest(text):
                return text.decode()
        return "[]"

    def add(self, text: str) -> None:
        """Of two runs that add at the same moment one may lose its results, which only costs tuning again."""
        known = _solved(self.read())
        merged = {**_solved(text), **known}
        if len(merged) > len(known):
            data = json.dumps(list(merged.values())).encode()
            with contextlib.suppress(InputError), atomic_write(self._file) as stream:
                stream.write(_digest(data) + b"\n" + data)


def _solved(text: str) -> dict[str, Any]:
    """A problem with no solution is one whose tuning was cut short. MIGraphX would never try it again."""
    try:
        pairs = [(problem, solution) for problem, solution in json.loads(text) if isinstance(problem, dict)]
    except (ValueError, TypeError):
        return {}
    return {json.dumps(pair[0], sort_keys=True): pair for pair in pairs if pair[1] is not None}


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
