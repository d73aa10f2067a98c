"""The integers that their use bounds: indices, masks and lengths. Any other integer input can hold any value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from onnx import NodeProto

from rocmfix.graph import protos
from rocmfix.graph.interval import INT32, Interval
from rocmfix.graph.operator_classes import INDEXING, ORDERINGS, RESHAPES

if TYPE_CHECKING:
    from rocmfix.rules.site import GraphFacts

_KEEPS_EVERY_VALUE = RESHAPES | {"Cast", "Expand", "Tile", "Transpose"}
"""The other moves can leave out an element, which may then hold anything."""
_READS_BITS = frozenset({"BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod"})
_LONGEST = 2**24
_TABLES = {
    ("com.microsoft", "EmbedLayerNormalization"): {0: 2, 1: 4, 8: 3},
    ("com.microsoft", "RotaryEmbedding"): {1: 2},
    ("", "RotaryEmbedding"): {3: 1},
    ("", "RoiAlign"): {2: 0},
}
"""For each input of these operators that picks rows, the input that has the rows."""


class Use(NamedTuple):
    role: Literal["index", "mask", "length"]
    allowed: Interval


def bounding_uses(facts: GraphFacts) -> dict[str, Use]:
    model, found = facts.model, dict[str, Use]()
    for outer in reversed(model.nodes):
        for node in protos.all_nodes_of(outer):
            for name, allowed in (*index_bounds(facts, node), *_passed_back(facts, node, found)):
                if _is_run_time_integer(facts, name):
                    found[name] = Use("index", allowed.clipped_to(found[name].allowed) if name in found else allowed)
    for name in model.inputs:
        if name in found or not _is_run_time_integer(facts, name):
            continue
        if _is_mask(facts, name):
            found[name] = Use("mask", Interval(0, 1))
        elif _is_length(facts, name):
            found[name] = Use("length", Interval(0, _LONGEST))
    return found


def most_allowed(name: str) -> Interval:
    """For an input that is taken to be a mask or a length."""
    return Interval(0, 1) if "mask" in name.lower() else Interval(0, _LONGEST)


def indexed_sizes(facts: GraphFacts, node: NodeProto) -> tuple[int, ...] | None:
    """The axes that one of the INDEXING operators picks from. None where a size is open."""
    table, indices = (facts.spec(name) for name in node.input[:2])
    if table is None or not table.shape:
        return None
    attributes = protos.attributes(node)
    if not node.op_type.endswith("ND"):
        first, count = attributes.get("axis", 0) % len(table.shape), 1
    elif indices and indices.shape and isinstance(indices.shape[-1], int):
        first, count = attributes.get("batch_dims", 0), indices.shape[-1]
    else:
        return None
    sizes = table.shape[first : first + count]
    known = tuple(size for size in sizes if isinstance(size, int) and size)
    return known if known and len(known) == len(sizes) else None


def index_bounds(facts: GraphFacts, node: NodeProto) -> Iterator[tuple[str, Interval]]:
    """Each input of the node that is an index, with the values outside which ONNX Runtime refuses it."""
    if node.op_type in INDEXING and len(node.input) > 1:
        sizes = indexed_sizes(facts, node)
        yield node.input[1], Interval(-max(sizes), max(sizes) - 1) if sizes else INT32
    elif node.op_type == "ReverseSequence" and len(node.input) > 1:
        if steps := facts.value(node.input[0]).fixed_dim(protos.attributes(node).get("time_axis", 0)):
            yield node.input[1], Interval(0, steps)
    else:
        for index, table in _TABLES.get((protos.domain_of(node), node.op_type), {}).items():
            if max(index, table) < len(node.input) and (rows := facts.value(node.input[table]).fixed_dim(0)):
                yield node.input[index], Interval(0, rows - 1)


def _is_run_time_integer(facts: GraphFacts, name: str) -> bool:
    spec = facts.spec(name) if name in facts.model.inputs or name in facts.model.producer else None
    return spec is not None and spec.dtype.kind in "iu" and name not in facts.dependence.fixed


def _passed_back(facts: GraphFacts, node: NodeProto, found: dict[str, Use]) -> Iterator[tuple[str, Interval]]:
    """What becomes an index, element for element, is bounded too."""
    if not node.output or node.output[0] not in found:
        return
    allowed = found[node.output[0]].allowed
    if node.op_type in _KEEPS_EVERY_VALUE:
        yield node.input[0], allowed
    elif node.op_type == "Concat":
        yield from ((name, allowed) for name in node.input)
    elif node.op_type in ("Add", "Sub") and (offset := facts.value(node.input[1]).constant) is not None:
        low, high = Interval.of_array(offset)
        if node.op_type == "Sub":
            low, high = -high, -low
        yield node.input[0], Interval(allowed.low - high, allowed.high - low)


def _made_from_it_alone(facts: GraphFacts, name: str) -> set[str]:
    model, fixed, found = facts.model, facts.dependence.fixed, {name}
    for reads, writes in zip(model.reads, model.writes, strict=True):
        if not found.isdisjoint(reads) and all(each in found or each in fixed for each in reads):
            found.update(each for each in writes if each not in fixed)
    return found


def _readers(facts: GraphFacts, names: set[str]) -> list[NodeProto]:
    model = facts.model
    return [model.nodes[index] for name in names for index in model.consumers.get(name, ())]


def _is_mask(facts: GraphFacts, name: str) -> bool:
    """Only the name tells a mask from a count. A mask of bits is another thing, and its use shows that."""
    if "mask" not in name.lower():
        return False
    carriers = {name}
    for node in facts.model.nodes:
        if node.op_type in _KEEPS_EVERY_VALUE and node.input[0] in carriers:
            carriers.add(node.output[0])
    integers = {each for each in carriers if _is_run_time_integer(facts, each)}
    return not any(node.op_type in _READS_BITS for node in _readers(facts, integers))


def _is_length(facts: GraphFacts, name: str) -> bool:
    """It is held against the positions 0, 1, 2, …, perhaps after arithmetic such as a stride's."""
    tests = [node for node in _readers(facts, _made_from_it_alone(facts, name)) if node.op_type in ORDERINGS]
    others = (facts.array(other) for node in tests for other in node.input)
    return any(each is not None and _counts_from_zero(np.unique(each)) for each in others)


def _counts_from_zero(values: np.ndarray) -> bool:
    return values.size > 2 and np.array_equal(values, np.arange(values.size))
