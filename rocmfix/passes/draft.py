"""What goes from one pass to the next."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rocmfix.diagnose.examine import Diagnosis
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Change, Dim, Finding, HalfPrecision, Stage
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.request import Request
from rocmfix.inputs.sizes import bind
from rocmfix.passes.bound.interface import place_of
from rocmfix.rules.builder import Refusal
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace
from rocmfix.verify.baseline import Baseline
from rocmfix.verify.sample import Samples
from rocmfix.verify.suite import suite


@dataclass(frozen=True, kw_only=True)
class Record:
    """What the report will say."""

    located: tuple[Located, ...] = ()
    stages: tuple[Stage, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    inconclusive: str | None = None
    """Why the model cannot pass, even if no error is found."""
    is_refused: bool = False
    """Whether a finding has stopped the work before MIGraphX was asked."""
    provable_ranges: Mapping[str, Interval] | None = None
    """Set where the model could not be proven right: ranges of its inputs with which it can, if there are any."""
    max_abs_difference: float | None = None
    half_precision: HalfPrecision | None = None
    usage: str | None = None


@dataclass(frozen=True, kw_only=True)
class Repairs:
    """What the repair loop came to."""

    count: int = 0
    is_clean: bool = True
    """Whether no fault is left."""
    is_approximate: bool = False
    is_sound: bool = True
    """Whether the result still gives the original's outputs, so that it may be written."""
    refusals: Mapping[str, Sequence[Refusal]] = field(default_factory=dict)
    """By node name: why no repair was kept."""
    skipped: str | None = None
    """Why no repair could be tried."""


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A model, or one part of it, on its way through the passes. The last four fields are set in their order."""

    request: Request
    model: Model
    record: Record = Record()
    caches: Mapping[str, str] = field(default_factory=dict)
    """For `--fp16`: each output that is fed back, with its input."""
    samples: Samples | None = None
    """None until the input sizes are written into the model."""
    baseline: Baseline | None = None
    """It stays None where the reference cannot run the original. The graph is then left as it is."""
    repairs: Repairs | None = None
    diagnosis: Diagnosis | None = None

    @property
    def inputs(self) -> Samples:
        assert self.samples is not None
        return self.samples

    @property
    def sample(self) -> Feeds:
        return self.inputs.first

    @property
    def is_approximate(self) -> bool:
        return self.repairs is not None and self.repairs.is_approximate

    @property
    def is_sound(self) -> bool:
        return not self.record.is_refused and (self.repairs is None or self.repairs.is_sound)

    @property
    def open_shapes(self) -> dict[str, tuple[Dim, ...] | None]:
        """For a model that must stay dynamic: the inputs whose sizes must not be relied on."""
        if self.samples is None or self.samples.resized is None:
            return {}
        declared = self.request.model.input_specs
        return {name: spec.shape for name, spec in declared.items() if spec.dims is None and name in self.model.inputs}

    def facts(self, trace: Trace) -> GraphFacts:
        """Of a model that must stay dynamic, only what holds at every size."""
        open_shapes = self.open_shapes
        return GraphFacts(trace.model, trace, bind(trace.model, open_shapes) if open_shapes else None)

    def with_sample(self, feeds: Feeds) -> Draft:
        return replace(self, samples=replace(self.samples, first=feeds) if self.samples else Samples(feeds))

    def with_suite(self, trace: Trace) -> Draft:
        """`trace` is the model on its sample. A bounded model's sizes go with its data, so they are not varied."""
        if self.inputs.suite is not None:
            return self
        varied = suite(trace, kept=[name for name in trace.feeds if place_of(name)])
        return replace(self, samples=replace(self.inputs, suite=varied))

    def adding(
        self,
        *stages: Stage,
        findings: Iterable[Finding] = (),
        located: Iterable[Located] = (),
        changes: Iterable[Change] = (),
        notes: Iterable[str] = (),
    ) -> Draft:
        """A stage takes the place of an earlier one of its name."""
        record, names = self.record, {each.name for each in stages}
        return self.recording(
            stages=(*(each for each in record.stages if each.name not in names), *stages),
            located=(*record.located, *located, *map(Located, findings)),
            changes=(*record.changes, *changes),
            notes=(*record.notes, *notes),
        )

    def adding_missing(self, *stages: Stage) -> Draft:
        known = {each.name for each in self.record.stages}
        return self.adding(*(each for each in stages if each.name not in known))

    def recording(self, **fields: Any) -> Draft:
        return replace(self, record=replace(self.record, **fields))

    def without_verdict(self, why: str | None) -> Draft:
        """The first reason stands."""
        return self.recording(inconclusive=self.record.inconclusive or why)

    def refused(self, finding: Finding) -> Draft:
        """Nothing else that was found is worth reporting then."""
        stopped = Draft(request=self.request, model=self.model, record=Record(is_refused=True))
        stage = "verify" if finding.stage == "verify" else "validate"
        return stopped.adding(Stage(name=stage, status="failed"), findings=[finding])


class Refused(Exception):
    """Nothing can be written, for the reason in the finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def since(start: float) -> float:
    return round(time.perf_counter() - start, 3)
