"""One model under examination, and the questions that can be put to MIGraphX about its pieces."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from rocmfix.compare.tolerance import Tolerance
from rocmfix.findings import Difference
from rocmfix.graph.cut import can_stand_in, cut, with_support
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.targets.migraphx.engine import Engine
from rocmfix.targets.migraphx.outcome import Failure, Outcome, Output
from rocmfix.targets.migraphx.process import Until
from rocmfix.targets.reference.reference import Reference, Trace

_COMMON_TYPES = ("float16", "float32", "float64", "bool")


class OutOfTime(Exception):
    """The limit on locating was reached. `suspects` is the smallest range known to hold the fault."""

    def __init__(self, suspects: Collection[int] = ()) -> None:
        self.suspects = suspects


@dataclass(frozen=True, kw_only=True)
class Bench:
    """What every examination in one command shares."""

    engine: Engine
    reference: Reference
    tolerance: Tolerance = field(default_factory=Tolerance)
    budget: float = 20.0
    deadline: float = float("inf")
    """On the monotonic clock: when locating must stop."""
    progress: Callable[[str], None] = lambda _message: None

    def is_out_of_time(self) -> bool:
        return time.monotonic() > self.deadline


@dataclass(kw_only=True, eq=False)
class Fault:
    subject: Subject
    index: int | None
    failure: Failure | None = None
    difference: Difference | None = None
    context: tuple[int, ...] = ()
    """The other nodes that it takes to show the fault."""
    surfaces_at: int | None = None
    """The later node that fails because of it."""
    excuse: Literal["masked", "tie", "drift"] | None = None
    """Why it is not an error: the model's outputs do not show it, or no node is at fault."""
    suspects: tuple[int, ...] = ()
    """Where time ran out: the range that it lies in."""
    inner: list[Fault] = field(default_factory=list)
    """The faults in its bodies, which then take the blame."""

    @property
    def stage(self) -> str:
        return self.failure.stage if self.failure else "compare"

    def leaves(self) -> list[Fault]:
        return [leaf for fault in self.inner for leaf in fault.leaves()] or [self]


@dataclass(frozen=True)
class Observation:
    nodes: list[int]
    """The piece that was run, support included."""
    failure: Failure | None
    tensors: dict[str, Output | None]
    """None for one that MIGraphX dropped."""


class Subject:
    def __init__(self, bench: Bench, model: Model, feeds: Feeds, trace: Trace | None = None) -> None:
        self.bench, self.model, self.feeds = bench, model, feeds
        self.trace = trace or bench.reference.trace(model, feeds)
        self.faults: list[Fault] = []
        self.replaced: set[int] = set()
        """The nodes that the reference's values stand in for."""
        self.unexamined: set[int] = set()

    def active(self, nodes: Iterable[int] | None = None) -> list[int]:
        return [
            each for each in (range(len(self.model.nodes)) if nodes is None else nodes) if each not in self.replaced
        ]

    def supported(self, nodes: Iterable[int], without: Collection[int] = ()) -> list[int]:
        barred = self.replaced.union(without) if without else self.replaced
        return with_support(self.model, self.trace, (each for each in nodes if each not in barred), barred)

    def ask_whole(self, until: Until, timeout: float | None = None, **job: bool) -> Outcome:
        """The model exactly as the user has it."""
        return self._submit(self.model, self.feeds, until, timeout, **job)

    def ask(
        self, nodes: Iterable[int], until: Until, outputs: list[str] | None = None, timeout: float | None = None
    ) -> Outcome:
        """Exactly these nodes; `supported` gives the ones that they should come with."""
        if self.bench.is_out_of_time():
            raise OutOfTime
        piece = cut(self.model, self.trace, nodes, outputs)
        if not piece.outputs:
            return Outcome(shapes=[], outputs=[])
        feeds = self.trace.feeds_for(piece) if until == "run" else {}
        return self._submit(piece, feeds or {}, "compile" if feeds is None else until, timeout)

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

    def blame(self, fault: Fault) -> None:
        self.faults.append(fault)
        if fault.index is not None:
            self.stand_in(fault.index)

    def forget_drift(self) -> None:
        """Rounding and ties are worth a word only where the model's outputs are seen to differ."""
        self.faults = [fault for fault in self.faults if fault.excuse not in ("drift", "tie")]

    def stand_in(self, index: int) -> None:
        """From now on use the reference's values for the node. What cannot go on without it is set aside too."""
        self.replaced.add(index)
        pending = [index]
        for current in pending:
            for name in self.model.writes[current]:
                users = self.active(self.model.consumers.get(name, ()))
                if users and not self._is_harmless_stand_in(name):
                    self.replaced.update(users)
                    self.unexamined.update(users if self._is_lost(name) else ())
                    pending += users

    def _is_lost(self, name: str) -> bool:
        return not self.trace.is_true(name) and name not in self.trace.evaluation.containers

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

    def _submit(self, model: Model, feeds: Feeds, until: Until, timeout: float | None, **job: bool) -> Outcome:
        return self.bench.engine.run(
            model.file or model.proto.SerializeToString(),
            folder=model.folder,
            until=until,
            timeout=timeout,
            shapes={name: spec.dims for name, spec in model.input_specs.items() if spec.dims},
            feeds={name: each.tobytes() for name, each in feeds.items()} if until == "run" else {},
            **job,
        )


def until_stage(stage: str) -> Until:
    """The shortest job that reaches the stage."""
    return "parse" if stage == "parse" else "run" if stage == "run" else "compile"
