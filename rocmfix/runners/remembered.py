"""What a runner keeps in memory, within a limit."""

from collections.abc import Hashable
from typing import Generic, TypeVar

ValueT = TypeVar("ValueT")


class Remembered(Generic[ValueT]):
    """The least recently used values go first. The newest stays, whatever its size."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._entries: dict[Hashable, tuple[ValueT, int]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable) -> ValueT | None:
        if key not in self._entries:
            return None
        self._entries[key] = self._entries.pop(key)
        return self._entries[key][0]

    def put(self, key: Hashable, value: ValueT, size: int) -> None:
        self.forget(key)
        self._room -= size
        while self._room < 0 and self._entries:
            self.forget(next(iter(self._entries)))
        self._entries[key] = value, size

    def forget(self, key: Hashable) -> None:
        if key in self._entries:
            self._room += self._entries.pop(key)[1]
