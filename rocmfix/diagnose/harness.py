"""What every examination in one command runs with."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rocmfix.compare.comparator import Comparator
from rocmfix.compare.tolerance import Tolerance
from rocmfix.diagnose.fault import Fault
from rocmfix.graph.cost import model_cost
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.targets.migraphx.engine import Engine
from rocmfix.targets.migraphx.outcome import Outcome
from rocmfix.targets.migraphx.process import Until
from rocmfix.targets.reference.reference import Reference, Trace
from rocmfix.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class Harness:
    engine: Engine
    reference: Reference
    tolerance: Tolerance = field(default_factory=Tolerance)
    budget: float = 20.0
    deadline: float = float("inf")
    """On the monotonic clock: when locating must stop."""
    stops_at: Callable[[Fault], bool] = lambda _fault: False
    """Whether an error ends the search for more."""
    progress: Callable[[str], None] = lambda _message: None

    @property
    def target(self) -> Target:
        return self.engine.target

    def is_out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def run_seconds(self, trace: Trace) -> float:
        """What one run of the model costs on the target."""
        return self.target.seconds(model_cost(trace.model, trace)) if self.target.is_slow else 0.0

    def run(self, model: Model, feeds: Feeds, until: Until, timeout: float | None = None, **job: bool) -> Outcome:
        return self.engine.run(
            model.file or model.proto.SerializeToString(),
            folder=model.folder,
            until=until,
            timeout=timeout,
            shapes={name: spec.dims for name, spec in model.input_specs.items() if spec.dims},
            feeds={name: each.tobytes() for name, each in feeds.items()} if until == "run" else {},
            **job,
        )

    def comparator(self, model: Model, feeds: Feeds, expected: Sequence[Array]) -> Comparator:
        return Comparator(self.reference, self.tolerance, model, feeds, expected)
