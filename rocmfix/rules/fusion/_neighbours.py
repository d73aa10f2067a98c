"""The nodes around a node, as MIGraphX's optimizer sees them."""

from collections.abc import Callable
from itertools import pairwise

from rocmfix.graph.operator_classes import COMPARISONS, ELEMENTWISE
from rocmfix.rules import Site, Value, is_op

POINTWISE = ELEMENTWISE | COMPARISONS | {"And", "DequantizeLinear", "Not", "Or", "Where"}
# The optimizer joins the inputs of these first, and applies the operator once. Max is the barrier, so it is left out.
_MOVED_PAST_CONCAT = (POINTWISE - {"Max"}) | {"Flatten", "Reshape", "Transpose", "Unsqueeze"}
_MOST_LEVELS = 6


def is_folded(site: Site, value: Value) -> bool:
    """Whether MIGraphX computes it while it compiles."""
    return value.name in site.model.constants


def maker(site: Site, value: Value) -> Site | None:
    """The node that computes it at run time, through any Identity."""
    return None if is_folded(site, value) else site.producer(site.behind(value, {"Identity"}))


def only_reader(site: Site, position: int = 0) -> Site | None:
    readers = site.consumers(position)
    return readers[0] if len(readers) == 1 and site.node.output[position] not in site.model.output_set else None


def only_operand(site: Site) -> Value | None:
    """The optimizer carries a type through a node whose other operands are single numbers."""
    operands = {each.name: each for each in site.inputs if each and (each.constant is None or each.constant.size > 1)}
    return next(iter(operands.values())) if len(operands) == 1 else None


def movable_maker(site: Site, value: Value) -> Site | None:
    """Its maker, if the optimizer can move that past the Concat which reads it."""
    source = maker(site, value)
    return source if source and is_op(source, *_MOVED_PAST_CONCAT) and only_reader(source) else None


def clashing_inputs(concat: Site, clash: Callable[[Site, Site], bool]) -> list[Value]:
    """Each input that the optimizer would join with the one before it, although two of their nodes clash."""

    def meet(first: Value, second: Value, levels: int) -> bool:
        ours, theirs = maker(concat, first), maker(concat, second)
        if not (levels and ours and theirs and only_reader(ours) and only_reader(theirs)):
            return False
        if clash(ours, theirs):
            return True
        pairs = zip(ours.inputs, theirs.inputs, strict=False)
        is_moved = ours.op_type == theirs.op_type and is_op(ours, *_MOVED_PAST_CONCAT)
        return is_moved and any(meet(one, other, levels - 1) for one, other in pairs if one and other)

    found: list[Value] = []
    for before, value in pairwise(filter(None, concat.inputs)):
        if before not in found and meet(before, value, _MOST_LEVELS):
            found.append(value)
    return found
