"""Finds the connected nodes that can move to int32 together."""

import numpy as np

from rocmfix.graph.operator_classes import BITWISE, CASTS, COMPARISONS, MOVES, RANKINGS
from rocmfix.rules import Site, Value
from rocmfix.rules.integers._formulas import is_emulated
from rocmfix.rules.ranges.analysis import ValueRanges

EXACT_IN_FLOAT32 = 2**24
MARK = "Part of integer arithmetic that rocmfix moved to int32."
"""The doc string of each new node. Such nodes are never moved again."""

MODULAR = MOVES | {"Add", "Concat", "Mul", "Neg", "Sub", "Where"}
"""The low 32 bits of the result depend only on those of the operands."""
EXACT_WHERE_IT_FITS = COMPARISONS | {"Abs", "BitShift", "Clip", "Div", "Max", "Min", "Mod", "Sign"}
"""They are right in int32 for the elements that fit."""
ACROSS_ELEMENTS = RANKINGS | {"CumSum", "ReduceMax", "ReduceMin", "ReduceSum"}
"""They move only where every element is proven to fit."""
_MAY_WRAP = CASTS | {"Add", "Mul", "Neg", "Sub"}
OPERATORS = CASTS | BITWISE | MODULAR | EXACT_WHERE_IT_FITS | ACROSS_ELEMENTS


def has_emulated_type(value: Value) -> bool:
    return value.spec is not None and is_emulated(value.dtype)


def data_positions(site: Site) -> range:
    """The inputs that hold the numbers. The others are axes, sizes, indices or a condition."""
    if site.op_type in MOVES | ACROSS_ELEMENTS | CASTS:
        return range(1)
    return range(site.op_type == "Where", len(site.inputs))


def operands(site: Site) -> list[Value]:
    """The inputs that move to int32 with the node."""
    found = [value for position in data_positions(site) if (value := site.optional(position))]
    if site.op_type in ("Gather", "GatherElements") and _has_long_axis(site):
        found.append(site.input(1))
    return [value for value in found if has_emulated_type(value)]


def results(site: Site) -> list[Value]:
    return [value for value in map(site.value, site.model.writes[site.index]) if has_emulated_type(value)]


def has_moved(site: Site) -> bool:
    return site.node.doc_string == MARK


def wraps_around(site: Site) -> bool:
    """Whether the result may count on its type's overflow. Nothing does so in int64."""
    narrow = [each for each in results(site) if each.dtype != np.int64]
    return bool(narrow) and site.op_type in _MAY_WRAP and site.facts.ranges.wraps(site)


def can_move(site: Site, ranges: ValueRanges) -> bool:
    if site.domain or site.op_type not in OPERATORS or has_moved(site):
        return False
    if site.facts.dependence.fixed.issuperset(site.model.writes[site.index]):
        return False
    if site.op_type in CASTS:
        ends = site.input(0), site.output()
        return all(each.spec and each.dtype.kind in "biuf" for each in ends) and any(map(has_emulated_type, ends))
    if not (given := operands(site)):
        return False
    if site.op_type in ACROSS_ELEMENTS:
        return all(ranges[value.name].fits_int32 for value in (*given, *results(site)))
    return True


def divides_a_word(site: Site, ranges: ValueRanges) -> bool:
    """Whether it is a Div or Mod of 32 unsigned bits, such as a hash, by constants that int32 can serve."""
    if site.op_type not in ("Div", "Mod") or (divisor := site.input(1).constant) is None:
        return False
    dividend = ranges[site.node.input[0]]
    return dividend.low >= 0 and 2**31 <= dividend.high < 2**32 and bool(((divisor > 0) & (divisor <= 2**31)).all())


def stretch(site: Site, ranges: ValueRanges) -> list[Site]:
    """In graph order. It is empty if the node itself cannot move."""
    model, seen = site.model, {site.index}
    found = [site] if can_move(site, ranges) else []
    for member in found:
        for name in _links(member):
            for index in (model.producer.get(name), *model.consumers.get(name, ())):
                other = None if index is None or index in seen else Site(site.facts, index, site.builder)
                if other and can_move(other, ranges) and name in _links(other):
                    seen.add(other.index)
                    found.append(other)
    return sorted(found, key=lambda each: each.index)


def _links(site: Site) -> list[str]:
    return [value.name for value in (*operands(site), *results(site)) if value.constant is None]


def _has_long_axis(site: Site) -> bool:
    """Indices go through float32 too, which matters only here. A valid one fits int32."""
    return EXACT_IN_FLOAT32 < (site.input(0).fixed_dim(site.attr("axis")) or 0) < 2**31
