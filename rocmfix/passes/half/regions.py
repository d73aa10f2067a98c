"""Joins float32 nodes into regions, so that casts are few. That is a minimum cut between the two precisions."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

from rocmfix.graph import protos, tensors
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.operators import HALF, HEAVY, MOVES, SINGLE

_CAST_COST = 4
"""In cheap nodes that go to float32."""
_LARGE_WEIGHT_BYTES = 1 << 14
_Network = dict[Hashable, dict[Hashable, float]]


def joined(converter: Converter, half: Collection[str]) -> set[str]:
    """The nodes of `half` that are better off in float32. No product and no reader of a large weight is."""
    light = {name for name in half if _is_light(converter, name)}
    network: _Network = defaultdict(lambda: defaultdict(float))
    for name in light:
        network[name][HALF] = converter.nodes[name].op_type not in MOVES
    # With nothing heavy, saving the casts at the model's own ends would leave nothing in float16.
    for tensor, ends in _ends(converter, with_model_ends=len(light) < len(half)).items():
        network[tensor, "in"][tensor, "out"] = _CAST_COST
        for end in ends:
            place = end if end in light or isinstance(end, int) else HALF if end in half else SINGLE
            network[place][tensor, "in"] = network[tensor, "out"][place] = math.inf
    return light & _source_side(network, list(network.pop(SINGLE, ())), HALF)


def _source_side(network: _Network, sources: Iterable[Hashable], sink: Hashable) -> set[Hashable]:
    """Pushes flow a unit at a time. What a source reaches once no path is left lies on its side of the cut."""
    side: set[Hashable] = set()
    for source in sources:
        while source not in side:
            came_from, queue = {source: source}, [source]
            for place in queue:
                onward = [to for to, room in network[place].items() if room and to not in came_from and to not in side]
                came_from |= dict.fromkeys(onward, place)
                queue += onward
                if sink in came_from:
                    break
            else:
                side.update(queue)
                break
            place = sink
            while place != source:
                place, to = came_from[place], place
                network[place][to] -= 1
                network[to][place] += 1
    return side


def _ends(converter: Converter, *, with_model_ends: bool) -> dict[str, list[str | int]]:
    """For each computed float, the nodes that write or read it. Its own type stands for an end that cannot change."""
    floats = {name: kind for name, kind in converter.types.items() if kind in (HALF, SINGLE)}
    ends: dict[str, list[str | int]] = {name: [] for name in floats if name not in converter.stored}
    for graph in protos.all_graphs(converter.model.proto.graph) if with_model_ends else ():
        for name in (value.name for value in (*graph.input, *graph.output) if value.name in ends):
            ends[name].append(floats[name])
    for name, node in converter.nodes.items():
        own = {each for side in converter.floats(name) for each in side} if name in converter.slots else ()
        for each in () if node.op_type in protos.SHAPE_OPS else ends.keys() & {*node.input, *node.output}:
            ends[each].append(name if each in own else floats[each])
    return ends


def _is_light(converter: Converter, name: str) -> bool:
    weights = (converter.stored[each] for each in converter.floats(name)[0] if each in converter.stored)
    return converter.nodes[name].op_type not in HEAVY and sum(map(tensors.stored_bytes, weights)) < _LARGE_WEIGHT_BYTES
