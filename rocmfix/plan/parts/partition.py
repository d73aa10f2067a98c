"""Divides a graph between the host and a device, by cost. It knows nothing of ONNX, or of why a node is refused.

Work and prices have one unit: what the host takes for a multiply-add, which is about what a copy takes for a byte.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rocmfix.search.min_cut import TwoSides

_HOST, _DEVICE, _EARLY, _LATE = "host", "device", "early", "late"
_CROSSING_PRICE = 200_000
"""For the wait that a copy takes, whatever its size."""
_CALL_CROSSINGS = 4
"""The price of one more host part, in such waits."""
_MOST_CROSSING_SHARE = 1e-3
"""By the price above, a small model would be best on the host whole. Its user has asked for the device, though."""


@dataclass(frozen=True)
class Edge:
    """One tensor. The graph's inputs and outputs are on the host."""

    writer: int | None
    readers: Sequence[int]
    bytes: float
    """Infinite for a tensor that cannot be copied."""
    is_output: bool = False

    @property
    def nodes(self) -> list[int]:
        return [*self.readers] if self.writer is None else [self.writer, *self.readers]

    @property
    def touches_host(self) -> bool:
        return self.writer is None or self.is_output


@dataclass(frozen=True)
class NodeGroup:
    is_on_device: bool
    nodes: list[int]


def partition(work: Mapping[int, float], edges: Sequence[Edge], is_supported: Callable[[int], bool]) -> list[NodeGroup]:
    """The parts, in an order in which they can run. `work` has the nodes in rising order, each after those it reads."""
    hosted = refused = {node for node in work if not is_supported(node)}
    if not refused:
        return [NodeGroup(True, list(work))]
    fixed_price = min(_CROSSING_PRICE, int(_MOST_CROSSING_SHARE * sum(work.values())))
    prices = [(edge, edge.bytes + fixed_price) for edge in edges if edge.readers or edge.is_output]
    while True:
        hosted = _cheapest_hosted(work, prices, hosted)
        stages = _earliest_stages(work, edges, hosted)
        _merge_host_stages(stages, edges)
        for stage in range(1, max(stages.values()) - 1, 2):
            stages |= dict.fromkeys(_better_later(stage, stages, prices), stage + 2)
        parts: dict[int, list[int]] = defaultdict(list)
        for node in work:
            parts[stages[node]].append(node)
        # The cut does not see that a tensor between two device parts is copied too.
        islands = [
            nodes
            for stage, nodes in parts.items()
            if stage % 2 and sum(work[node] for node in nodes) <= _copying(set(nodes), prices)
        ]
        if not islands:
            found = [NodeGroup(bool(stage % 2), nodes) for stage, nodes in sorted(parts.items())]
            return _without_idle_start(found, refused, prices, _CALL_CROSSINGS * fixed_price)
        hosted.update(node for nodes in islands for node in nodes)


def _without_idle_start(
    parts: list[NodeGroup], refused: set[int], prices: Sequence[tuple[Edge, float]], call_price: float
) -> list[NodeGroup]:
    """A first host part that nothing forces there has to save more copying than its own call costs."""
    if len(parts) < 2 or parts[0].is_on_device or not parts[1].is_on_device or not refused.isdisjoint(parts[0].nodes):
        return parts
    joined = {*parts[0].nodes, *parts[1].nodes}
    saved = _copying(joined, prices) - _copying(set(parts[1].nodes), prices)
    return parts if saved > call_price else [NodeGroup(True, sorted(joined)), *parts[2:]]


def halve(work: Mapping[int, float], edges: Sequence[Edge]) -> list[NodeGroup]:
    """Two device parts, cut where the middle third is cheapest to copy. If it cannot be cut, one host part."""
    nodes, prices = list(work), [(edge, edge.bytes + _CROSSING_PRICE) for edge in edges if edge.writer is not None]
    spans = [(edge.nodes[0], max(edge.nodes), price) for edge, price in prices]
    places = range(max(len(nodes) // 3, 1), min(len(nodes) * 2 // 3 + 1, len(nodes)))
    crossing = {at: sum(price for first, last, price in spans if first < nodes[at] <= last) for at in places}
    best = min(crossing, key=crossing.__getitem__, default=None)
    if best is None or math.isinf(crossing[best]):
        return [NodeGroup(False, nodes)]
    return [NodeGroup(True, nodes[:best]), NodeGroup(True, nodes[best:])]


def _cheapest_hosted(work: Mapping[int, float], prices: Sequence[tuple[Edge, float]], hosted: set[int]) -> set[int]:
    sides = TwoSides(_HOST, _DEVICE)
    for node, amount in work.items():
        sides.charge(node, _DEVICE, round(amount))
    for node in hosted:
        sides.charge(_HOST, node)
    for edge, price in prices:
        sides.charge_if_apart([*edge.nodes, _HOST] if edge.touches_host else edge.nodes, price)
    return work.keys() & sides.first_side()


def _earliest_stages(work: Mapping[int, float], edges: Sequence[Edge], hosted: set[int]) -> dict[int, int]:
    """Even stages are the host's. No node is in an earlier stage than one that it reads, so there is no cycle."""
    writers: dict[int, list[int]] = defaultdict(list)
    for edge in edges:
        if edge.writer is not None:
            for reader in edge.readers:
                writers[reader].append(edge.writer)
    stages: dict[int, int] = {}
    for node in work:
        ready = max((stages[each] for each in writers[node]), default=0)
        stages[node] = ready + (ready % 2 == (node in hosted))
    return stages


def _merge_host_stages(stages: dict[int, int], edges: Sequence[Edge]) -> None:
    """Each host node waits for the last host stage that is early enough. A stage that empties is one call less."""
    readers: dict[int | None, list[int]] = defaultdict(list)
    for edge in edges:
        readers[edge.writer] += edge.readers
    last = max(stage for stage in stages.values() if not stage % 2)
    for node in reversed([node for node, stage in stages.items() if not stage % 2]):
        stages[node] = min([last, *(stages[each] for each in readers[node])]) // 2 * 2


def _better_later(stage: int, stages: Mapping[int, int], prices: Sequence[tuple[Edge, float]]) -> set[int]:
    """The nodes of a device stage that the next device stage takes with fewer copies, such as those of a mask."""

    def side(node: int) -> int | str:
        return node if stages[node] == stage else _EARLY if stages[node] <= stage + 1 else _LATE

    sides, own = TwoSides(_EARLY, _LATE), {node for node, each in stages.items() if each == stage}
    if stage + 2 not in stages.values():
        return set()
    for edge, price in prices:
        if not own.isdisjoint(edge.nodes):
            source = _EARLY if edge.writer is None else side(edge.writer)
            sides.charge_if_apart([source, *map(side, edge.readers)], min(price, 1 << 50))
        if edge.writer in own:
            for reader in edge.readers:
                sides.charge(side(reader), edge.writer)
    return own - sides.first_side()


def _copying(nodes: set[int], prices: Sequence[tuple[Edge, float]]) -> float:
    touching = (each for each in prices if not nodes.isdisjoint(each[0].nodes))
    return sum(price for edge, price in touching if edge.touches_host or not nodes.issuperset(edge.nodes))
