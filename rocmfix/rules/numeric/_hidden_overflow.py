"""Finds the float16 sums and squares that may overflow, although what a later node makes of them would fit."""

import math
from typing import NamedTuple

from rocmfix.graph.operator_classes import ARITHMETIC, MEANS, MOVES, ORDERINGS, RANKINGS, SUMS
from rocmfix.rules import Site, Value, is_op
from rocmfix.rules.numeric._float32_region import can_widen, is_half
from rocmfix.rules.ranges.formulas import LARGEST_FLOAT

_DIVIDING = ("Div", "Pow", "Reciprocal")
_SATURATING = RANKINGS | ORDERINGS | {"Exp", "Sigmoid", "Softmax", "Tanh"}
_NORMS_IN_ONE_NODE = ("GroupNormalization", "LpNormalization", "MeanVarianceNormalization")
_HIDING = (*_DIVIDING, *_SATURATING, *_NORMS_IN_ONE_NODE)
"""The operators whose result can be finite, and wrong, after an infinity."""
_SHRINKING = ("Div", "Log", "Mul", "ReduceMean", "Sqrt")
"""These pass an infinity on, where the true result would fit."""
ENDS = frozenset({*_HIDING, *_SHRINKING})

_SUMS_OF_SQUARES = ("GlobalLpPool", "ReduceL2", "ReduceSumSquare")
_SUMS = SUMS | {"GlobalLpPool", "ReduceProd"}
_PRODUCTS = ("Einsum", "Gemm", "MatMul", "Mul")
_MEANS = MEANS | {"AveragePool"}
_PASSES_INFINITY_ON = MOVES | _MEANS | (ARITHMETIC - {"Min", "Mod"}) | {
    "Cast", "Clip", "Log", "Pow", "Relu", "Sqrt", "Sum",
}  # fmt: skip
_LONGEST_PATH = 10
_FORGETS_SCALE = ("InstanceNormalization", "LayerNormalization", "Sigmoid", "Softmax", "Tanh", *_NORMS_IN_ONE_NODE)


class Risk(NamedTuple):
    source: Site
    """The first node that may overflow."""
    region: frozenset[int]
    """From there to the node that brings the values back into range."""


def risk_at(site: Site) -> Risk | None:
    """None unless the node is the last on the way from an overflow that range analysis cannot rule out."""
    hidden, shrunk = hidden_by(site), _shrunk_by(site)
    if hidden and shrunk:
        return Risk(min(hidden.source, shrunk.source, key=lambda each: each.index), hidden.region | shrunk.region)
    return hidden or (shrunk if shrunk and not _is_in_a_later_region(site, site, _LONGEST_PATH) else None)


def hidden_by(site: Site) -> Risk | None:
    """An overflow that this node would turn into an ordinary number."""
    if not is_op(site, *_HIDING):
        return None
    if is_op(site, *_NORMS_IN_ONE_NODE):
        is_at_risk = is_half(site.input(0)) and _squares_may_overflow(site)
        return Risk(site, frozenset([site.index])) if is_at_risk else None
    is_divisor = is_op(site, *_DIVIDING)
    hidden = _divisor(site) if is_divisor else site.inputs
    path = {each for value in hidden if value for each in _paths_to(site, value, _LONGEST_PATH, is_divisor)}
    return _risk(site, {*path, *_scaled_by(site)}) if path else None


def _shrunk_by(site: Site) -> Risk | None:
    if not is_op(site, *_SHRINKING) or not is_half(site.output()):
        return None
    if is_op(site, "Mul") and not any(each and each.spec and each.spec.size == 1 for each in site.inputs):
        return None
    path = _paths_through(site, _LONGEST_PATH, counts_products=is_op(site, "ReduceMean", "Sqrt"))
    path |= _exponential_in_a_logarithm(site)
    return _risk(site, path) if path else None


def _risk(site: Site, path: set[int]) -> Risk:
    members = map(site.facts.site, (*path, site.index))
    return Risk(site.facts.site(min(path)), frozenset(each.index for each in members if can_widen(each)))


def _is_in_a_later_region(member: Site, site: Site, steps: int) -> bool:
    if not steps:
        return False
    for reader in site.consumers():
        if any(risk and member.index in risk.region for risk in (hidden_by(reader), _shrunk_by(reader))):
            return True
        if is_op(reader, *_PASSES_INFINITY_ON) and _is_in_a_later_region(member, reader, steps // 2):
            return True
    return False


def _exponential_in_a_logarithm(site: Site) -> set[int]:
    """Softplus, written out."""
    total = site.producer(site.input(0)) if is_op(site, "Log") else None
    if total is None or not is_op(total, "Add"):
        return set()
    makers = (total.producer(each) for each in total.inputs if each)
    found = {each.index for each in makers if each and is_op(each, "Exp") and _may_overflow(each)}
    return {total.index, *found} if found else set()


def unbounded_input(site: Site) -> str | None:
    """A float input with no stated range, with which the node's values grow."""
    model = site.model
    barred = {index for index, node in enumerate(model.nodes) if node.op_type in _FORGETS_SCALE}
    read = {name for index in model.ancestors([site.index], barred) for name in model.reads[index]}
    floats = (name for name, spec in model.input_specs.items() if spec.dtype.kind == "f")
    return next((name for name in floats if name in read and name not in model.value_ranges), None)


def _divisor(site: Site) -> list[Value | None]:
    if is_op(site, "Pow"):
        exponent = site.input(1).constant
        return [site.input(0)] if exponent is not None and (exponent < 0).any() else []
    return site.inputs[-1:]


def _scaled_by(site: Site) -> list[int]:
    """One over a large sum is too small for float16, so the product that uses it belongs to the region."""
    is_inverse = is_op(site, "Pow", "Reciprocal") or (is_op(site, "Div") and site.input(0).constant is not None)
    return [each.index for each in site.consumers() if is_op(each, "Mul")] if is_inverse else []


def _paths_to(reader: Site, value: Value, steps: int, counts_products: bool) -> set[int]:
    """The nodes on each way from a possible overflow to the value.

    A product counts only in a divisor or a sum. Before a Softmax it gives NaN, and in a GELU it does no harm.
    """
    site = reader.producer(value)
    if not steps or site is None or value.name in site.model.constants:
        return set()
    if counts_products and _is_product(site):
        may_join_two_norms = is_op(site, "Mul") and len(set(site.node.input)) > 1
        before = _paths_through(site, steps, counts_products=False) if may_join_two_norms else set()
        return {site.index, *before} if before or _may_overflow(site) else set()
    if is_op(site, *_SUMS):
        before = _paths_through(site, steps, counts_products=True)
        return {site.index, *before, *_exponential_before(site)} if before or _may_overflow(site) else set()
    if is_op(site, *_PASSES_INFINITY_ON):
        before = _paths_through(site, steps, counts_products or is_op(site, *_MEANS))
        return {site.index, *before} if before else set()
    return set()


def _paths_through(site: Site, steps: int, counts_products: bool) -> set[int]:
    carried = site.inputs[:1] if is_op(site, *MOVES, "Div", "Pow") else site.inputs
    return {each for value in carried if value for each in _paths_to(site, value, steps - 1, counts_products)}


def _exponential_before(site: Site) -> list[int]:
    maker = site.producer(site.input(0))
    return [maker.index] if maker and is_op(maker, "Exp") else []


def _is_product(site: Site) -> bool:
    """Of values that are known only at run time, so that it grows faster than they do."""
    if is_op(site, "Pow"):
        exponent = site.input(1).constant
        return exponent is None or bool((exponent > 1).any())
    return is_op(site, *_PRODUCTS) and site.model.constants.isdisjoint(site.node.input[:2])


def _may_overflow(site: Site) -> bool:
    if not is_half(site.output()):
        return False
    if is_op(site, *_SUMS_OF_SQUARES):
        return _squares_may_overflow(site)
    return site.range_of(site.output()).peak > LARGEST_FLOAT[2]


def _squares_may_overflow(site: Site) -> bool:
    """No tensor of the graph holds their sum. A norm is taken to sum over its whole input."""
    x, result = site.input(0).spec, site.output().spec
    if x is None or x.dims is None or result is None or result.dims is None:
        return True
    count = x.size if is_op(site, *_NORMS_IN_ONE_NODE) else x.size // max(result.size, 1)
    return site.range_of(site.input(0)).peak > math.sqrt(LARGEST_FLOAT[2] / max(count, 1))
