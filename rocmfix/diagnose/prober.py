"""Puts questions to MIGraphX about the pieces of one model."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rocmfix.compare.layout import Layout, laid_out
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.graph.cut import can_stand_in, cut, with_support
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners.migraphx.outcome import Failure, Outcome, Output
from rocmfix.runners.migraphx.process import Until
from rocmfix.runners.reference.reference import Trace
from rocmfix.search.bisect import OutOfTime

_COMMON_TYPES = ("float16", "float32", "float64", "bool")


@dataclass(frozen=True)
class Observation:
    nodes: list[int]
    """The piece that was run, support included."""
    failure: Failure | None
    tensors: dict[str, Output | None]
    """None for one that MIGraphX dropped."""


@dataclass(frozen=True, eq=False)
class Prober:
    harness: Harness
    trace: Trace
    replaced: frozenset[int] = frozenset()
    """The nodes that the reference's values stand in for."""
    layouts: Mapping[str, Layout] | None = None
    """Where they are known, a piece's inputs get the layouts that they have in the whole model."""
    ahead: Sequence[Feeds] = ()
    """The whole model's inputs that will be asked about next. They are run in the same job."""

    @property
    def model(self) -> Model:
        return self.trace.model

    def active(self, nodes: Iterable[int] | None = None) -> list[int]:
        return [
            each for each in (range(len(self.model.nodes)) if nodes is None else nodes) if each not in self.replaced
        ]

    def computing(self, nodes: Iterable[int]) -> list[int]:
        """Without the constants, which come along with the nodes that read them."""
        model = self.model
        return [
            each
            for each in nodes
            if not model.constants.issuperset(model.writes[each]) or not model.output_set.isdisjoint(model.writes[each])
        ]

    def supported(self, nodes: Iterable[int], without: Collection[int] = ()) -> list[int]:
        barred = self.replaced.union(without) if without else self.replaced
        return with_support(self.model, self.trace, (each for each in nodes if each not in barred), barred)

    def ask(
        self, nodes: Iterable[int], until: Until, outputs: list[str] | None = None, timeout: float | None = None
    ) -> Outcome:
        """Exactly these nodes; `supported` gives the ones that they should come with."""
        if self.harness.is_out_of_time():
            raise OutOfTime
        piece = cut(self.model, self.trace, nodes, outputs)
        if not piece.outputs:
            return Outcome(shapes=[], outputs=[])
        feeds = self.trace.feeds_for(piece) if until == "run" else {}
        if feeds and self.layouts:
            piece, feeds = laid_out(piece, feeds, self.layouts)
        ahead = ({name: each[name] for name in piece.inputs} for each in self.ahead)
        return self.harness.run(piece, feeds or {}, "compile" if feeds is None else until, timeout, ahead)

    def observe(self, nodes: list[int], until: Until, timeout: float | None = None) -> Observation:
        """Every tensor that these nodes make and something reads."""
        model = self.model
        names = [n for each in nodes for at, n in enumerate(model.writes[each]) if not at or model.is_used(n)]
        outcome = self.ask(nodes, until, names, timeout)
        results = outcome.outputs if until == "run" else outcome.shapes
        if outcome.failure or results is None:
            return Observation(nodes, outcome.failure, {})
        dropped = set()
        if len(results) < len(names):
            # MIGraphX leaves out what its parser did not make, and the later outputs move up.
            dropped = {name for each in nodes for name in self._dropped_outputs(each)}
        kept = [name for name in names if name not in dropped]
        tensors = dict(zip(kept, results, strict=True)) if len(kept) == len(results) else {}
        return Observation(nodes, None, {**tensors, **dict.fromkeys(dropped)})

    def with_layouts(self) -> Prober:
        """One parse of the whole model shows them all."""
        if self.layouts is not None:
            return self
        seen = self.observe(self.supported(self.computing(self.active())), "parse").tensors
        found = {
            name: Layout.of(each.shape, each.strides)
            for name, each in seen.items()
            if each and each.shape and each.strides
        }
        return replace(self, layouts={name: each for name, each in found.items() if each})

    def layout_producers(self, index: int) -> list[int]:
        """The nodes through which an unusual layout reaches this one."""
        model, found = self.model, [index]
        for each in found:
            sources = (model.producer.get(name) for name in model.reads[each] if name in (self.layouts or ()))
            found += [source for source in sources if source is not None and source not in found]
        return found[1:]

    def without_overflows(self, first: Trace) -> Prober:
        """Where the reference meets an infinity that the first sample lacks, the input has left the model's domain."""
        model = self.model
        names = ((index, (*model.reads[index], *model.writes[index])) for index in self.computing(self.active()))
        live = ((index, [name for name in used if name not in model.constants]) for index, used in names)
        return self.standing_in([index for index, used in live if self.trace.overflows(used, first)])

    def fault(self, index: int | None, context: Iterable[int] = (), **seen: Any) -> Fault:
        others = tuple(sorted(each for each in set(context) if each != index))
        seen["in_gpu_pipeline"] = self.harness.target.is_gpu_pipeline
        return Fault(trace=self.trace, index=index, context=others, replaced=self.replaced, **seen)

    def past(self, faults: Iterable[Fault]) -> Prober:
        blamed = ((fault.index, *fault.context) if fault.explanation else (fault.index,) for fault in faults)
        return self.standing_in(index for nodes in blamed for index in nodes if index is not None)

    def standing_in(self, nodes: Iterable[int]) -> Prober:
        """With the reference's values for these nodes. What cannot go on without them is set aside too."""
        pending = self.active(nodes)
        added = set(pending)
        for current in pending:
            for name in self.model.writes[current]:
                users = [each for each in self.active(self.model.consumers.get(name, ())) if each not in added]
                if users and not self._is_harmless_stand_in(name):
                    added.update(users)
                    pending += users
        return replace(self, replaced=self.replaced | added) if added else self

    def _is_harmless_stand_in(self, name: str) -> bool:
        """A stand-in that MIGraphX cannot take would make its readers fail only because of the earlier fault."""
        spec = self.trace.spec(name)
        if spec is None or not can_stand_in(self.model, self.trace, name):
            return False
        if name in self.model.constants and not spec.size:
            return False
        is_common = spec.dtype.kind in "iu" or spec.dtype.name in _COMMON_TYPES
        return is_common or self.ask([], "parse", [name]).failure is None

    def _dropped_outputs(self, index: int) -> list[str]:
        writes = self.model.writes[index]
        if len(writes) < 2:
            return []
        shapes = self.ask(self.supported([index]), "parse", writes).shapes
        return [] if shapes is None else [name for name in writes[len(shapes) :] if self.model.is_used(name)]


def until_confirmed(stage: str, failure: Failure | None) -> Until:
    """The job that has the last word. A parse that ran out of time may just finish on the next try, and hang later."""
    return "compile" if failure and failure.is_timeout and stage == "parse" else until_stage(stage)


def until_stage(stage: str) -> Until:
    """The shortest job that reaches the stage."""
    return "parse" if stage == "parse" else "run" if stage in ("run", "compare") else "compile"
