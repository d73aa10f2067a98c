"""What goes from one pass to the next."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rocmfix.context import Context
from rocmfix.diagnose.examine import Diagnosis
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Change, Finding, HalfPrecision, Stage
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
from rocmfix.verify.sample import Sample
from rocmfix.verify.suite import suite


@dataclass(frozen=True, kw_only=True)
class Draft:
    """The model on its way through a command, and all that the report will say of it."""

    request: Request
    model: Model
    feeds: Feeds | None = None
    """The sample, once the input sizes are written into the model."""
    other_sizes: Sequence[Feeds] | None = None
    """For a model that must stay dynamic: samples of other sizes to verify it on."""
    size_samples: Sequence[Sample] = ()
    """For a bounded model: samples of other true sizes."""
    suite: Sequence[Sample] | None = None
    """Other values of the sample's sizes. For a part of a model, what reaches it on the whole model's suite."""
    is_guarded: bool = False
    """Whether a package tests in each run what is assumed of the model's values."""
    provable_ranges: Mapping[str, Interval] | None = None
    """Set where the model could not be proven right: ranges of its inputs with which it can, if there are any."""
    usage: str | None = None
    baseline: Baseline | None = None
    """None where the reference cannot run the original. The graph is then left as it is."""
    is_approximate: bool = False
    max_abs_difference: float | None = None
    half_precision: HalfPrecision | None = None
    tail: Model | None = None
    uncut: Baseline | None = None
    """The baseline of the whole model, once `model` is only its head."""
    program: bytes | None = None

    diagnosis: Diagnosis | None = None
    refusals: Mapping[str, Sequence[Refusal]] = field(default_factory=dict)
    """By node name: why no repair was kept."""
    inconclusive: str | None = None
    """Why the model cannot pass, even if no error is found."""
    is_refused: bool = False

    located: tuple[Located, ...] = ()
    stages: tuple[Stage, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def sample(self) -> Feeds:
        assert self.feeds is not None
        return self.feeds

    def facts(self, trace: Trace) -> GraphFacts:
        """Of a model that must stay dynamic, only what holds at every size."""
        specs = {} if self.other_sizes is None else self.request.model.input_specs
        open_shapes = {name: spec.shape for name, spec in specs.items() if spec.dims is None}
        return GraphFacts(self.model, trace, bind(self.model, open_shapes) if open_shapes else None)

    def with_suite(self, trace: Trace) -> Draft:
        """`trace` is the model on its sample. A bounded model's sizes go with its data, so they are not varied."""
        if self.suite is not None:
            return self
        return replace(self, suite=suite(trace, kept=[name for name in trace.feeds if place_of(name)]))

    @property
    def other_samples(self) -> list[Sample]:
        """What the model is tried on, once it is right on the sample."""
        return [*self.size_samples, *(self.suite or ())]

    def status(self, stage: str) -> str | None:
        return next((each.status for each in self.stages if each.name == stage), None)

    def adding(
        self,
        *stages: Stage,
        findings: Iterable[Finding] = (),
        changes: Iterable[Change] = (),
        notes: Iterable[str] = (),
        **fields: Any,
    ) -> Draft:
        """A stage takes the place of an earlier one of its name. `fields` are replaced."""
        names = {each.name for each in stages}
        return replace(
            self,
            stages=(*(each for each in self.stages if each.name not in names), *stages),
            located=(*fields.pop("located", self.located), *map(Located, findings)),
            changes=(*self.changes, *changes),
            notes=(*self.notes, *notes),
            **fields,
        )


Pass = Callable[[Draft, Context], Draft]


class Refused(Exception):
    """Nothing can be written, for the reason in the finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def since(start: float) -> float:
    return round(time.perf_counter() - start, 3)
