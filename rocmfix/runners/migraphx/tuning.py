"""Keeps the results of MIGraphX's kernel tuning from one job to the next.

MIGraphX rewrites its file in place, and cannot compile once the file is damaged. So each job gets a copy.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from rocmfix.runners.migraphx.installs import cache_folder
from rocmfix.runners.migraphx.worker.store import Store

VARIABLE = "MIGRAPHX_PROBLEM_CACHE"
FOLDER = "tuning"
_LIMIT = 256 << 20


class TuningCache:
    def __init__(self, build_and_card: Iterable[object]) -> None:
        self._store = Store(cache_folder() / FOLDER, _LIMIT)
        self._key = hashlib.sha256(ascii(list(build_and_card)).encode()).hexdigest()[:32]

    def read(self) -> bytes:
        """In MIGraphX's format."""
        return self._store.read(self._key, ".json") or b"[]"

    def add(self, text: bytes) -> None:
        """Of two runs that add at the same moment one may lose its results, which only costs tuning again."""
        known = _solved(self.read())
        merged = {**_solved(text), **known}
        if len(merged) > len(known):
            self._store.put(self._key, ".json", lambda entry: entry.write(json.dumps(list(merged.values())).encode()))


def _solved(text: bytes) -> dict[str, Any]:
    """A problem with no solution is one whose tuning was cut short. MIGraphX would never try it again."""
    try:
        pairs = [(problem, solution) for problem, solution in json.loads(text) if isinstance(problem, dict)]
    except (ValueError, TypeError):
        return {}
    return {json.dumps(pair[0], sort_keys=True): pair for pair in pairs if pair[1] is not None}
