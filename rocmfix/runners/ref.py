"""MIGraphX's reference target: it interprets each operator on the CPU, and skips the optimizer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from rocmfix.runners.target import Target

if TYPE_CHECKING:
    from rocmfix.graph.cost import Cost


class Ref(Target):
    name = migraphx_name = "ref"
    call_seconds = 120
    locating_seconds = 1800
    is_slow = True
    optimizes = False

    def seconds(self, cost: Cost) -> float:
        """The rates were measured on MIGraphX 7.1.1. A run whose result is luck is never worth its time."""
        if cost.racing:
            return math.inf
        heavy = cost.convolution / 7e6 + cost.product / 19e6 + cost.window / 10e6
        return heavy + cost.elements / 25e6 + cost.nodes * 2e-4

    def driver_words(self, stage: str) -> list[str]:
        # `verify` takes this target for the truth, so it cannot show a fault here.
        return super().driver_words("run" if stage == "compare" else stage)
