"""One part of a package, and where it runs."""

from __future__ import annotations

from dataclasses import dataclass

from rocmfix.findings import HalfPrecision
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
    half: HalfPrecision | None = None
    in_float32: Placed | None = None
    """What takes the place of a float16 part if the whole package is too far off."""

    @classmethod
    def of(cls, facts: GraphFacts, reasons: Reasons | None = None) -> Placed:
        """A part that only hands out a constant counts too, so that shares add up."""
        return cls(facts.model, max(model_cost(facts.model, facts.values).operations, 1), reasons)
