"""Proves that two run-time vectors are a fixed distance apart, as `n` and `n + 4` are."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from rocmfix.graph import tensors
from rocmfix.graph.model import is_random
from rocmfix.graph.operator_classes import RESHAPES
from rocmfix.rules import Site, Value
from rocmfix.rules.shapes.layout import sizes

_MOST_ELEMENTS = 64
_DEEPEST = 32


@dataclass(frozen=True)
class _Sum:
    """A constant plus multiples of unknowns."""

    constant: Fraction = Fraction(0)
    terms: dict[Hashable, Fraction] = field(default_factory=dict)

    def plus(self, other: "_Sum", times: Fraction | int = 1) -> "_Sum":
        terms = {key: self.terms.get(key, 0) + times * other.terms.get(key, 0) for key in self.terms | other.terms}
        return _Sum(self.constant + times * other.constant, {key: Fraction(n) for key, n in terms.items() if n})


def distances(site: Site, first: Value, second: Value) -> list[Fraction | None]:
    """`second - first` for each element, or None where that may vary."""
    reader = _Reader(site)
    pairs = zip(reader.read(first), reader.read(second), strict=False)
    return [None if gap.terms else gap.constant for gap in (end.plus(start, -1) for start, end in pairs)]


def known_elements(site: Site, value: Value) -> list[Fraction | None]:
    """The elements that are constant, though the tensor as a whole may not be."""
    return [None if each.terms else each.constant for each in _Reader(site).read(value)]


class _Reader:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._read: dict[str, list[_Sum]] = {}

    def read(self, value: Value, depth: int = 0) -> list[_Sum]:
        """Nothing for a tensor that is too large to be an argument."""
        if value.spec is None or sizes(value) is None or value.spec.size > _MOST_ELEMENTS:
            return []
        if value.name not in self._read:
            producer, data = self._site.producer(value), value.constant
            if data is not None and data.dtype.kind in "iuf" and np.isfinite(data).all():
                sums = [_Sum(Fraction(number)) for number in data.ravel().tolist()]
            else:
                sums = self._follow(producer, depth + 1) if producer and depth < _DEEPEST else []
            if len(sums) != value.spec.size:
                unknown = _identity(value, producer)
                sums = [_Sum(terms={(unknown, position): Fraction(1)}) for position in range(value.spec.size)]
            self._read[value.name] = sums
        return self._read[value.name]

    def _follow(self, site: Site, depth: int) -> list[_Sum]:
        if site.domain or not site.inputs:
            return []
        if site.op_type in RESHAPES or (site.op_type == "Cast" and _keeps_values(site)):
            return self.read(site.input(0), depth)
        if site.op_type == "Concat" and len(sizes(site.output()) or ()) == 1:
            return [each for value in site.inputs if value for each in self.read(value, depth)]
        if site.op_type == "Neg":
            return [_Sum().plus(each, -1) for each in self.read(site.input(0), depth)]
        return self._combined(site, depth) if site.op_type in ("Add", "Sub", "Mul") else []

    def _combined(self, site: Site, depth: int) -> list[_Sum]:
        left, right = self.read(site.input(0), depth), self.read(site.input(1), depth)
        count = max(len(left), len(right))
        pairs = list(zip(*(side * count if len(side) == 1 else side for side in (left, right)), strict=False))
        if site.op_type != "Mul":
            return [a.plus(b, 1 if site.op_type == "Add" else -1) for a, b in pairs]
        linear = [(a, b) if a.terms else (b, a) for a, b in pairs if not (a.terms and b.terms)]
        return [_Sum().plus(varying, factor.constant) for varying, factor in linear]


def _keeps_values(cast: Site) -> bool:
    source, target = cast.input(0).dtype, cast.output().dtype
    if tensors.is_float(target):
        return target.itemsize >= 4
    return source.kind in "iu" and bool(np.can_cast(source, target))


def _identity(value: Value, producer: Site | None) -> Hashable:
    """Exporters often compute one value twice."""
    if producer is None or is_random(producer.node, producer.model):
        return value.name
    node = producer.node
    attributes = tuple(each.SerializeToString() for each in node.attribute)
    return (node.domain, node.op_type, tuple(node.input), attributes, list(node.output).index(value.name))
