"""What every examination in one command runs with."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rocmfix.compare.comparator import Comparator
from rocmfix.compare.tolerance import Tolerance
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.limits import stage_timeouts
from rocmfix.graph.cost import model_cost
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.job import CompileOptions
from rocmfix.runners.migraphx.outcome import Outcome
from rocmfix.runners.migraphx.process import Until
from rocmfix.runners.migraphx.program import MigraphxProgram
from rocmfix.runners.migraphx.switches import in_use as switches_in_use
from rocmfix.runners.reference.reference import Reference, Trace
from rocmfix.runners.target import Target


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
    certifies: bool = False
    """For a model that rocmfix writes: it has to be right on other inputs too, and without any switch."""
    quantizes: bool = False
    """Each model goes through MIGraphX's `quantize_fp16`."""
    is_hasty: bool = False
    """The caller repairs what is found and then examines again, so no search compiles the rest of the model first."""
    progress: Callable[[str], None] = lambda _message: None

    @property
    def target(self) -> Target:
        return self.engine.target

    @property
    def may_lose_rounding(self) -> bool:
        """A deleted quantization's rounding is no fault in the user's model. One that rocmfix writes keeps it."""
        return self.target.is_gpu_pipeline and not self.certifies

    def is_out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def run_seconds(self, trace: Trace) -> float:
        """What one run of the model costs on the target."""
        return self.target.seconds(model_cost(trace.model, trace)) if self.target.is_slow else 0.0

    def run(
        self,
        model: Model,
        feeds: Feeds,
        until: Until,
        timeout: float | None = None,
        others: Iterable[Feeds] = (),
        **options: Any,
    ) -> Outcome:
        """The runs on `others` are made in the same job, and are known when they are asked for."""
        program = self.compile(model, timeout=timeout, **options)
        if until == "run":
            return program.run(feeds, others)
        return program.parsed() if until == "parse" else program.compiled()

    def compile(
        self,
        model: Model,
        *,
        timeout: float | None = None,
        switches: Mapping[str, str] | None = None,
    ) -> MigraphxProgram:
        turned_off = dict.fromkeys(switches_in_use(), "") if self.certifies else {}
        options = CompileOptions(
            optimize=self.engine.optimize,
            fp16=self.quantizes,
            switches={**turned_off, **(switches or {})},
            timeout=timeout,
            stage_timeouts=stage_timeouts(self.engine, model),
        )
        return self.engine.compile(model, options)

    def comparator(self, model: Model, feeds: Feeds, expected: Sequence[Array]) -> Comparator:
        return Comparator(self.reference, self.tolerance, model, feeds, expected, self.may_lose_rounding)
