"""Runs a decoder's long prompt in chunks. A package's runner holds a copy, so it keeps to Python 3.8."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Chunking:
    """Where a decoder has its positions. Each dict gives an axis for each tensor that it names."""

    length: int
    """The most tokens in one chunk."""
    tokens: dict[str, int]
    """The inputs that have one entry for each new token."""
    masks: dict[str, int]
    """The inputs that have one for each position, past or new."""
    joined: dict[str, int]
    """The outputs that have one for each new token. Every other output is the last chunk's."""
    caches: dict[str, str]
    """For each cache output, the input that it is fed back to."""

    def token_count(self, feeds: Mapping[str, Any]) -> int:
        name, axis = next(iter(self.tokens.items()))
        return int(feeds[name].shape[axis])

    def suits(self, feeds: Mapping[str, Any]) -> bool:
        """A token that is masked out can attend to later ones, so its outputs depend on the whole prompt."""
        count = self.token_count(feeds)
        is_one_length = all(feeds[name].shape[axis] == count for name, axis in self.tokens.items())
        return count > self.length and is_one_length and all(np.all(feeds[name]) for name in self.masks)

    def chunk(self, feeds: Mapping[str, Any], start: int) -> dict[str, Any]:
        """The inputs of the chunk that starts at this token, but for its caches."""
        result, end = dict(feeds), start + self.length
        later = max(self.token_count(feeds) - end, 0)
        for name, axis in self.tokens.items():
            result[name] = _between(result[name], axis, start, end)
        for name, axis in self.masks.items():
            result[name] = _between(result[name], axis, 0, max(feeds[name].shape[axis] - later, 0))
        return result

    def run(self, run_one: Callable[[dict[str, Any]], Mapping[str, Any]], feeds: Mapping[str, Any]) -> dict[str, Any]:
        rows: dict[str, list[Any]] = {name: [] for name in self.joined}
        caches: dict[str, Any] = {}
        for start in range(0, self.token_count(feeds), self.length):
            outputs = run_one({**self.chunk(feeds, start), **caches})
            caches = {source: outputs[name] for name, source in self.caches.items()}
            for name, each in rows.items():
                each.append(outputs[name])
        return {**outputs, **{name: np.concatenate(rows[name], axis) for name, axis in self.joined.items()}}


def _between(array: Any, axis: int, start: int, end: int) -> Any:
    return np.ascontiguousarray(np.asarray(array)[(*[slice(None)] * axis, slice(start, end))])
