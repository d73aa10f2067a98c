"""Indices that count from the end of an axis."""

import numpy as np

from rocmfix.graph.operator_classes import MOVES
from rocmfix.rules import Builder, Site, Value, is_op, origins
from rocmfix.rules.ranges.formulas import operands
from rocmfix.rules.shapes.layout import sizes


def _sources(site: Site) -> list[Value]:
    """The tensors whose values the node moves or selects."""
    if site.op_type in MOVES or site.op_type in ("Cast", "Concat", "Pad", "Where"):
        return [] if _wraps(site) else [site.value(name) for name in operands(site)]
    return []


def can_be_negative(site: Site, indices: Value) -> bool:
    if site.range_of(indices).low >= 0:
        return False
    for each in origins.upstream(site, indices, _sources):
        maker = None if origins.is_fixed(site, each) else site.producer(each)
        if maker and (_sources(maker) or _wraps(maker)):
            continue
        if site.range_of(each).low < 0:
            return True
    return False


def _wraps(site: Site) -> bool:
    """`where(i < 0, i + size, i)` or `i + (i < 0) * size`. Range analysis cannot see that these are never negative."""
    if is_op(site, "Where"):
        raised = origins.maker_of(site, site.input(1))
        return bool(raised and is_op(raised, "Add")) and _tests_sign(site, site.input(0), site.input(2))
    product = origins.maker_of(site, site.input(1)) if is_op(site, "Add") else None
    if product and is_op(product, "Mul"):
        return _tests_sign(site, product.input(0), site.input(0))
    return product is not None and _tests_sign(site, site.input(1), site.input(0))  # a size of 1 is simplified away


def _tests_sign(site: Site, flag: Value, indices: Value) -> bool:
    test = origins.maker_of(site, flag)
    if test is None or not is_op(test, "Less") or site.range_of(test.input(1)) != (0, 0):
        return False
    return origins.is_same(site, test.input(0), indices)


def looked_up(b: Builder, indices: Value, data: Value, axis: int) -> Value:
    """Counted from the start, as int32. Gather wraps them itself, so no arithmetic hides that they are indices."""
    if sizes(data) is not None:
        return b.Gather(b.const(np.arange(data.dim(axis)), np.int32), indices)
    size = b.Gather(b.Shape(data), b.const(axis % data.rank, np.int64))
    return b.Gather(b.Range(0, b.cast(size, np.int32), 1), indices)
