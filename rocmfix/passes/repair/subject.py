"""One state of a model under repair, and what reaches its nodes on each input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rocmfix.diagnose.inner import is_new_and_fits
from rocmfix.findings import Dim
from rocmfix.graph import edit
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.sizes import bind
from rocmfix.passes.normalise import fold_constants
from rocmfix.rules.builder import Refusal
from rocmfix.rules.patch import Patch, apply
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Reference, Trace
from rocmfix.verify.sample import Sample

OpenShapes = Mapping[str, tuple[Dim, ...] | None]
"""The inputs whose sizes must not be relied on, with the shapes that can."""


@dataclass(frozen=True, eq=False)
class Subject:
    reference: Reference
    model: Model
    """It has the first sample's shapes."""
    samples: Sequence[Feeds]
    open_shapes: OpenShapes
    others: Sequence[Sample]
    fresh: edit.Namer | None = None
    """For a piece: the names that are new in the whole model."""

    @cached_property
    def trace(self) -> Trace:
        return self.reference.trace(self.model, self.samples[0])

    @cached_property
    def other_traces(self) -> dict[Sample, Trace]:
        return {each: self.reference.trace(self.model, each.feeds) for each in self.others}

    @cached_property
    def facts(self) -> GraphFacts:
        facts = GraphFacts(self.model, self.trace, bind(self.model, self.open_shapes) if self.open_shapes else None)
        if self.fresh:
            facts.fresh = self.fresh
        return facts

    def patched(self, patches: Iterable[Patch]) -> Subject:
        return replace(self, model=apply(self.model, patches)).folded()

    def folded(self) -> Subject:
        folded = fold_constants(self.facts)
        edit.drop_unused_imports(folded.proto)
        return replace(self, model=folded.derive(folded.proto))

    def piece(self, model: Model, samples: Sequence[Feeds], others: Sequence[Sample]) -> Subject:
        """For a model whose inputs are tensors of this one."""
        specs = {name: self.facts.spec(name) for name in model.input_specs}
        open_shapes = {name: spec.shape for name, spec in specs.items() if spec and spec.dims is None}
        return Subject(self.reference, model, samples, open_shapes, others, self.facts.fresh)

    def samples_for(self, names: Sequence[str]) -> list[Feeds]:
        """These tensors on each of the model's samples, which keeps related inputs consistent."""
        first = self.trace.arrays(names)
        if first is None:
            missing = min(name for name in names if self.trace.array(name) is None)
            raise Refusal(f"the reference has no value for '{missing}'")
        return [first, *filter(None, (trace.arrays(names) for trace in self._later_traces))]

    def others_for(self, names: Sequence[str]) -> list[Sample]:
        """Only those that give these tensors other values of the same shapes, within the model's domain."""
        first, found = self.trace.arrays(names) or {}, []
        for sample, trace in self.other_traces.items():
            if trace.errors or (sample.is_extreme and trace.overflows(names, self.trace)):
                continue
            if (feeds := trace.arrays(names)) and is_new_and_fits(feeds, first):
                found.append(replace(sample, feeds=feeds))
        return found

    @cached_property
    def _later_traces(self) -> list[Trace]:
        return [self.reference.trace(self.model, feeds) for feeds in self.samples[1:]]
