"""One part of a package, and where it runs."""

from __future__ import annotations

from dataclasses import dataclass

from rocmfix.findings import HalfPrecision
from rocmfix.graph.cost import node_cost
from rocmfix.graph.model import Model
from rocmfix.plan.parts.refusals import Reasons
from rocmfix.rules.site import GraphFacts


@dataclass(frozen=True)
class Placed:
    model: Model
    operations: float
    reasons: Reasons | None = None
    """None for a part on MIGraphX."""
    half: HalfPrecision | None = None
    in_float32: Placed | None = None
    """What takes the place of a float16 part if the whole package is too far off."""

    @classmethod
    def of(cls, facts: GraphFacts, reasons: Reasons | None = None) -> Placed:
        """A part that only hands out a constant counts too, so that shares add up."""
        model = facts.model
        computing = (index for index, writes in enumerate(model.writes) if not model.constants.issuperset(writes))
        operations = sum(node_cost(model, facts.values, index).operations for index in computing)
        return cls(model, max(operations, 1), reasons)
