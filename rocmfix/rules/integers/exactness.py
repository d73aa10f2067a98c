"""Which wide integers a GPU has to hold exactly, within what range it does, and whether they stay there."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rocmfix.graph import protos
from rocmfix.graph.data_dependence import sizing_inputs
from rocmfix.graph.interval import INT32, Interval
from rocmfix.graph.memo import once_each
from rocmfix.graph.operator_classes import CASTS, COMPARISONS, INDEXING, MOVES, SHAPE_OPS
from rocmfix.rules import Site, Value
from rocmfix.rules.integers import _stretch as nodes
from rocmfix.rules.integers._int32 import can_join
from rocmfix.rules.ranges.analysis import ValueRanges
from rocmfix.rules.ranges.formulas import INDICES
from rocmfix.rules.ranges.uses import indexed_sizes
from rocmfix.rules.site import GraphFacts

IN_FLOAT32 = Interval.within(nodes.EXACT_IN_FLOAT32)
_UINT32 = Interval.of_type(np.dtype(np.uint32))
_KEEPS_ORDER = MOVES | {"Abs", "Clip", "Concat", "Max", "Min", "Neg", "ReduceMax", "ReduceMin", "Where"}
"""They give the same result whether their operands are rounded before or their result is rounded after."""
_READS_ROUGHLY = frozenset({"NonZero", "OneHot", "Sign", *SHAPE_OPS})
_COUNTS = frozenset({*INDICES, "CumSum", "ReduceSum"})
_OTHER_ARITHMETIC = frozenset({"Einsum", "Gemm", "MatMul", "Pow", "ReduceProd", "ReduceSumSquare"})
_WELL_INSIDE = Interval.within(nodes.EXACT_IN_FLOAT32 // 2)
_SMALL = Interval.within(2**16)
_ORDINARY = Interval.within(2**8)


@dataclass(frozen=True)
class Demand:
    """A GPU is right while the tensor stays within `allowed`, once the nodes that can move to int32 have moved."""

    tensor: str
    allowed: Interval
    nodes: tuple[int, ...]
    """Those that would go wrong."""
    is_expected: bool
    """Whether it leaves float32's exact range for reasons that the graph shows, such as an integer input.

    The others follow a float, an open size or a node such as a Loop, which the analysis cannot bound.
    These are seldom so large.
    """


def is_proven(facts: GraphFacts, demand: Demand) -> bool:
    return facts.ranges[demand.tensor].is_within(demand.allowed)


def unproven(facts: GraphFacts) -> list[Demand]:
    return [each for each in demands(facts).values() if not is_proven(facts, each)]


@once_each
def demands(facts: GraphFacts) -> dict[str, Demand]:
    """In graph order, for the tensors that float32 may round, and whose exact value matters."""
    model, found = facts.model, dict[str, Demand]()
    names = [*model.initializers, *model.inputs, *model.producer]
    wide = [value for value in map(facts.value, names) if nodes.has_emulated_type(value)]
    hopeful = ValueRanges(facts, {value.name: _ORDINARY for value in wide if _has_no_bound(facts, value)})
    for value in reversed(wide):
        if facts.ranges[value.name].is_within(IN_FLOAT32):
            continue
        readers = (facts.site(index) for index in model.consumers.get(value.name, ()))
        limits = {each.index: _exact_in(each, value) for each in readers if _needs_it_exact(each, value, found)}
        if value.name in model.producer and value.name not in model.constants:
            limits |= _limit_of_maker(facts.site(model.producer[value.name]), value, is_read=bool(limits))
        if limits:
            is_expected = not hopeful[value.name].is_within(IN_FLOAT32)
            allowed = min(limits.values(), key=lambda each: each.high) if is_expected else IN_FLOAT32
            found[value.name] = Demand(value.name, allowed, tuple(sorted(limits)), is_expected)
    return dict(reversed(found.items()))


def _has_no_bound(facts: GraphFacts, value: Value) -> bool:
    if value.name not in facts.model.producer or value.constant is not None:
        return False
    maker = facts.site(facts.model.producer[value.name])
    is_counted = maker.op_type in _COUNTS and not all(
        each.spec and each.spec.dims is not None for each in maker.inputs if each
    )
    if is_counted or value.name in facts.model.constants:
        return True  # it follows from a size that is open
    if _casts_a_float(maker):
        return math.isinf(maker.range_of(maker.input(0)).peak)
    is_arithmetic = maker.op_type in nodes.OPERATORS | _OTHER_ARITHMETIC
    return not is_arithmetic and facts.ranges.computed(value.name) == Interval.of_type(value.dtype)


def _casts_a_float(site: Site) -> bool:
    spec = site.input(0).spec if site.op_type in CASTS else None
    return spec is not None and spec.dtype.kind == "f"


def _needs_it_exact(reader: Site, value: Value, found: dict[str, Demand]) -> bool:
    """`found` has the demands of all later tensors."""
    model, op = reader.model, reader.op_type
    if model.constants.issuperset(model.writes[reader.index]) or op in _READS_ROUGHLY:
        return False
    if nodes.has_moved(reader):
        maker = reader.producer(value)
        return value.constant is None and not (maker and nodes.has_moved(maker))
    is_place = op in MOVES or (op in INDEXING and value.name not in reader.node.input[2:])
    if is_place and reader.node.input[0] != value.name:
        # A bound of a Slice is clamped. An index is valid, and so this large only on a very long axis.
        sizes = indexed_sizes(reader.facts, reader.node) if op in INDEXING else None
        return sizes is not None and max(sizes) > IN_FLOAT32.high
    return _reads_as_data(reader, value) and _computes_exactly(reader, value, found)


def _computes_exactly(reader: Site, value: Value, found: dict[str, Demand]) -> bool:
    model, op = reader.model, reader.op_type
    others = [reader.range_of(each) for each in reader.inputs if each and each.name != value.name]
    if op in COMPARISONS:
        return not all(each.is_within(_WELL_INSIDE) for each in others)
    if op in CASTS and not nodes.has_emulated_type(reader.output()):
        return reader.output().spec is None or reader.output().dtype.kind in "iu" or _makes_doubles(reader)
    # A large number that is moved or scaled a little stays large, and as nearly right as it was.
    stays_large = op in ("Add", "Sub", "Mul") and all(each.is_within(_SMALL) for each in others)
    if op in _KEEPS_ORDER or op in CASTS or stays_large:
        return not found.keys().isdisjoint(model.writes[reader.index]) or nodes.wraps_around(reader)
    return True


def _reads_as_data(reader: Site, value: Value) -> bool:
    """As against a size, an axis or a position, which is small if it is valid."""
    inputs = list(reader.node.input)
    if reader.op_type in nodes.OPERATORS:
        return any(inputs[position] == value.name for position in nodes.data_positions(reader))
    if any(protos.subgraphs(reader.node)):
        is_judged_in_the_body = value.name not in inputs and value.constant is not None
        return not is_judged_in_the_body and (reader.op_type != "Loop" or value.name != inputs[0])
    return reader.domain == "ai.onnx.ml" or (
        bool(nodes.results(reader)) and value.name not in sizing_inputs(reader.node)
    )


def _makes_doubles(site: Site) -> bool:
    """float64 would hold all the digits, but a GPU makes float32 of that too."""
    return site.op_type in CASTS and (spec := site.output().spec) is not None and spec.dtype == np.float64


def _exact_in(site: Site, value: Value) -> Interval:
    ranges = site.facts.ranges
    if _makes_doubles(site) or not (nodes.has_moved(site) or nodes.can_move(site, ranges)):
        return IN_FLOAT32
    keeps_all_bits = value.dtype == np.uint32 and site.op_type not in nodes.EXACT_WHERE_IT_FITS - {"BitShift"}
    return _UINT32 if keeps_all_bits or nodes.divides_a_word(site, ranges) else INT32


def _limit_of_maker(maker: Site, value: Value, *, is_read: bool) -> dict[int, Interval]:
    is_output = value.name in maker.model.output_set
    is_source = _casts_a_float(maker) or INDICES.get(maker.op_type) == list(maker.node.output).index(value.name)
    if is_source or nodes.has_moved(maker) or not (is_read or is_output):
        return {}
    ranges = maker.facts.ranges
    if nodes.can_move(maker, ranges) and (value.dtype == np.uint32 or not is_output):
        return {maker.index: _UINT32}  # it gets the low 32 bits right, so its readers decide
    if is_output and not ranges[value.name].fits_int32 and not can_join(maker, value):
        return {maker.index: IN_FLOAT32}
    return {maker.index: _exact_in(maker, value)}
