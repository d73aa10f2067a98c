"""Keeps the results of MIGraphX's kernel tuning from one job to the next.

MIGraphX rewrites its file in place, and cannot compile once the file is damaged. So each job gets a copy.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from rocmfix.runners.migraphx.installs import cache_folder
from rocmfix.runners.migraphx.worker.store import Store

_FILE_VARIABLE, _OPTIONS_VARIABLE = "MIGRAPHX_PROBLEM_CACHE", "MIGRAPHX_GPU_OPTIONS"
_OPTION = "problem_cache_files"
FOLDER = "tuning"
_LIMIT = 256 << 20

Solutions = dict[tuple[str | None, str], Any]
"""By the device and the problem, each as JSON. Older releases name no device."""


def is_kept_by_user(environment: Mapping[str, str]) -> bool:
    return _FILE_VARIABLE in environment or _OPTION in environment.get(_OPTIONS_VARIABLE, "")


def variables_for(path: str, environment: Mapping[str, str]) -> dict[str, str]:
    """MIGraphX reads the first variable until 2.17, and the second from 2.18. The user's own options stay."""
    own = environment.get(_OPTIONS_VARIABLE, "").strip().removeprefix("{").removesuffix("}").strip()
    options = filter(None, [own, f'"{_OPTION}":{json.dumps([path])}'])
    return {_FILE_VARIABLE: path, _OPTIONS_VARIABLE: "{" + ",".join(options) + "}"}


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
            self._store.put(self._key, ".json", lambda entry: entry.write(json.dumps(_listed(merged)).encode()))


def _solved(text: bytes) -> Solutions:
    """A problem with no solution is one whose tuning was cut short. MIGraphX would never try it again."""
    found: Solutions = {}
    try:
        for key, value in json.loads(text):
            device, pairs = (None, [(key, value)]) if "problem" in key else (json.dumps(key, sort_keys=True), value)
            found |= {(device, json.dumps(problem, sort_keys=True)): solution for problem, solution in pairs}
    except (ValueError, TypeError):
        return {}
    return {key: solution for key, solution in found.items() if solution is not None}


def _listed(solutions: Solutions) -> list[Any]:
    by_device: dict[str | None, list[Any]] = {}
    for (device, problem), solution in solutions.items():
        by_device.setdefault(device, []).append([json.loads(problem), solution])
    plain = by_device.pop(None, [])
    return plain + [[json.loads(device), pairs] for device, pairs in by_device.items() if device]
