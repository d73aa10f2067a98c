"""Joins float32 nodes into regions, so that casts are few. That is a minimum cut between the two precisions."""

from collections.abc import Collection

from rocmfix.graph import protos, tensors
from rocmfix.graph.operator_classes import SHAPE_OPS
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.operators import HALF, HEAVY, NO_ARITHMETIC, SINGLE
from rocmfix.search.min_cut import TwoSides

_CAST_COST = 4
"""In cheap nodes that go to float32."""
_LARGE_WEIGHT_BYTES = 1 << 14


def joined(converter: Converter, half: Collection[str]) -> set[str]:
    """The nodes of `half` that are better off in float32. No product and no reader of a large weight is."""
    light = {name for name in half if _is_light(converter, name)}
    sides = TwoSides(SINGLE, HALF)
    for name in light:
        sides.charge(name, HALF, converter.nodes[name].op_type not in NO_ARITHMETIC)
    # With nothing heavy, saving the casts at the model's own ends would leave nothing in float16.
    for ends in _ends(converter, with_model_ends=len(light) < len(half)).values():
        places = (end if end in light or isinstance(end, int) else HALF if end in half else SINGLE for end in ends)
        sides.charge_if_apart(places, _CAST_COST)
    return light & sides.first_side()


def _ends(converter: Converter, *, with_model_ends: bool) -> dict[str, list[str | int]]:
    """For each computed float, the nodes that write or read it. Its own type stands for an end that cannot change."""
    floats = {name: kind for name, kind in converter.types.items() if kind in (HALF, SINGLE)}
    ends: dict[str, list[str | int]] = {name: [] for name in floats if name not in converter.stored}
    if with_model_ends:
        for graph in protos.all_graphs(converter.model.proto.graph):
            for name in (value.name for value in (*graph.input, *graph.output) if value.name in ends):
                ends[name].append(floats[name])
    for name, node in converter.nodes.items():
        if node.op_type in SHAPE_OPS:
            continue
        own = {each for side in converter.floats(name) for each in side} if name in converter.slots else ()
        for each in ends.keys() & {*node.input, *node.output}:
            ends[each].append(name if each in own else floats[each])
    return ends


def _is_light(converter: Converter, name: str) -> bool:
    weights = (converter.stored[each] for each in converter.floats(name)[0] if each in converter.stored)
    return converter.nodes[name].op_type not in HEAVY and sum(map(tensors.stored_bytes, weights)) < _LARGE_WEIGHT_BYTES
