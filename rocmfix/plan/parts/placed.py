"""One part of a package, and where it runs."""

from __future__ import annotations

from dataclasses import dataclass

from rocmfix.graph.cost import model_cost
from rocmfix.graph.model import Model
from rocmfix.plan.parts.refusals import Reasons
from rocmfix.rules.site import GraphFacts


@dataclass(frozen=True)
class Placed:
    model: Model
    operations: float
    reasons: Reasons | None = None
    """None for a part on MIGraphX."""

    @classmethod
    def of(cls, facts: GraphFacts, reasons: Reasons | None = None) -> Placed:
        """A part that only hands out a constant counts too, so that shares add up."""
        return cls(facts.model, max(model_cost(facts.model, facts.values).operations, 1), reasons)
