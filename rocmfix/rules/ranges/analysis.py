"""Carries the ranges of the inputs and the constants through a graph."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from rocmfix.graph import tensors
from rocmfix.graph.interval import UNBOUNDED, Interval
from rocmfix.rules.builder import Refusal, Value
from rocmfix.rules.ranges import formulas
from rocmfix.rules.ranges.uses import Use, bounding_uses

if TYPE_CHECKING:
    from rocmfix.rules.site import GraphFacts, Site


class ValueRanges:
    """An infinite end of a float's range says only that no bound is known."""

    def __init__(
        self, facts: GraphFacts, supposed: Mapping[str, Interval] | None = None, *, trusts_uses: bool = True
    ) -> None:
        """`supposed` takes the place of what the graph says of those tensors."""
        self._facts, self._trusts_uses = facts, trusts_uses
        self._computed = dict(supposed or {})

    @cached_property
    def uses(self) -> dict[str, Use]:
        """The integer tensors that their use bounds. For an input, the user's own range comes first."""
        found = bounding_uses(self._facts) if self._trusts_uses else {}
        stated = self._facts.model.value_ranges
        return {name: use for name, use in found.items() if use.role == "index" or name not in stated}

    def __getitem__(self, name: str) -> Interval:
        found = self.computed(name)
        return found.clipped_to(self.uses[name].allowed) if name in self.uses else found

    def computed(self, name: str) -> Interval:
        """From what the tensor is made of, whatever it is used for."""
        pending = [] if name in self._computed else [name]
        while pending:  # a chain can be longer than Python's stack
            value = self._facts.value(pending[-1])
            index = self._facts.model.producer.get(value.name)
            maker = None if index is None or value.constant is not None else self._facts.site(index)
            reads = formulas.operands(maker) if maker else []
            if missing := [each for each in reads if each not in self._computed]:
                pending += missing
            else:
                self._computed[pending.pop()] = self._in_its_type(value, maker)
        return self._computed[name]

    def wraps(self, maker: Site) -> bool:
        """Whether the node's true result may lie outside its type."""
        return not self._true_range(maker, 0).is_within(Interval.of_type(maker.output().dtype))

    def _in_its_type(self, value: Value, maker: Site | None) -> Interval:
        if value.spec is None or value.dtype.kind not in "biuf":
            return UNBOUNDED
        if value.constant is not None:
            return Interval.of_array(value.constant)
        whole = Interval.of_type(value.dtype)
        if maker is None:
            return self._facts.model.value_ranges.get(value.name, whole)
        found = self._true_range(maker, list(maker.node.output).index(value.name))
        if not tensors.is_float(value.dtype):
            return found if found.is_within(whole) else whole
        rounding = formulas.rounding(maker.op_type, value.dtype)
        found = Interval.around(end * factor for end in found for factor in (rounding, 1 / rounding))
        largest = formulas.LARGEST_FLOAT[value.dtype.itemsize]
        low, high = found
        return Interval(low if low >= -largest else -math.inf, high if high <= largest else math.inf)

    def _true_range(self, maker: Site, position: int) -> Interval:
        given = [self[each] for each in formulas.operands(maker)]
        try:
            found = None if maker.domain else formulas.range_of(maker, position, given)
        except (Refusal, OverflowError):  # a type, a size or an end is not known
            found = None
        return found or UNBOUNDED
