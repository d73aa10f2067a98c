"""The cheapest way to put things on two sides, where a link across the sides has a price. It is a minimum cut."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable


class TwoSides:
    def __init__(self, first: Hashable, second: Hashable) -> None:
        """These two stand for the sides, and may be named wherever an item may."""
        self._source, self._sink = first, second
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))

    def charge(self, on_first: Hashable, on_second: Hashable, price: float = math.inf) -> None:
        """The price is due if the two items are on these sides."""
        self._room[on_first][on_second] += price

    def charge_if_apart(self, items: Iterable[Hashable], price: float) -> None:
        """The price is due once, unless all the items are on one side."""
        entry, way_out = object(), object()
        self.charge(entry, way_out, price)
        for item in items:
            self.charge(item, entry)
            self.charge(way_out, item)

    def first_side(self) -> set[Hashable]:
        """Of the cheapest choices, the one with the fewest items there. It is Dinic's algorithm."""
        while self._sink in (levels := self._levels()):
            onward = {
                place: [to for to in self._room[place] if levels.get(to) == level + 1]
                for place, level in levels.items()
            }
            while path := self._path(onward):
                steps = list(itertools.pairwise(path))
                flow = min(self._room[place][to] for place, to in steps)
                assert flow < math.inf, "no choice avoids an infinite price"
                for place, to in steps:
                    self._room[place][to] -= flow
                    self._room[to][place] += flow
        return set(levels)

    def _levels(self) -> dict[Hashable, int]:
        levels, queue = {self._source: 0}, [self._source]
        for place in queue:
            for to, room in self._room[place].items():
                if room > 0 and to not in levels:
                    levels[to] = levels[place] + 1
                    queue.append(to)
        return levels

    def _path(self, onward: dict[Hashable, list[Hashable]]) -> list[Hashable]:
        """A step that is full, or that leads nowhere, is taken out of `onward`."""
        path = [self._source]
        while path and path[-1] != self._sink:
            choices = onward[path[-1]]
            if not choices:
                path.pop()
                if path:
                    onward[path[-1]].pop()
            elif self._room[path[-1]][choices[-1]] > 0:
                path.append(choices[-1])
            else:
                choices.pop()
        return path
