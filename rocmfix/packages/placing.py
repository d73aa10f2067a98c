"""Takes a static model apart until MIGraphX is right on each part that it has."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rocmfix.context import Context
from rocmfix.findings import Change, Finding
from rocmfix.graph import edit, protos
from rocmfix.graph.cost import model_cost
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import seeded
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import sizes
from rocmfix.inputs.request import Request
from rocmfix.packages import cutting, refusals
from rocmfix.packages.assumptions import half_precision_limits
from rocmfix.packages.refusals import Reason, Reasons
from rocmfix.packages.runner.manifest import TOO_LONG
from rocmfix.passes.bound import passes as bounding
from rocmfix.passes.draft import Draft, Pass, Refused
from rocmfix.passes.normalise import fold_constants
from rocmfix.pipeline.decide import decide
from rocmfix.pipeline.trial import is_sound
from rocmfix.rules.site import GraphFacts
from rocmfix.verify.baseline import Baseline
from rocmfix.verify.sample import Sample, without_repeats

Repair = Callable[[Context, Request, Sequence[Pass]], Draft]
"""All that `fix` does, after the given passes."""

_MOST_ROUNDS = 12
_MOST_SIMULATED_NODES = 1200
_MOST_GROWTH = 32
"""How many times the sample's arithmetic a natural bound may cost. Past that, the host is quicker."""


class Undecided(Exception):
    """A part has no verdict, or the model is not valid. The draft says why."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft


@dataclass(frozen=True)
class Inputs:
    """What a model is tried on."""

    sample: Feeds
    other_sizes: Sequence[Sample]
    suite: Sequence[Sample]

    def of(self, model: Model) -> Inputs:
        first = Sample.first(self.sample).of(model.inputs).feeds
        sizes, suite = ([each.of(model.inputs) for each in group] for group in (self.other_sizes, self.suite))
        return Inputs(first, sizes, without_repeats(first, suite))

    def after(self, model: Model, context: Context) -> Inputs:
        """With the model's outputs too. Those that it refuses are left out. Raises CannotRun for the sample."""
        first = Sample.first(self.sample)
        baseline = Baseline(context.reference, model, [first, *self.other_sizes, *self.suite], context.tolerance)
        known = {
            sample: replace(sample, feeds=sample.feeds | dict(zip(model.outputs, outputs, strict=True)))
            for sample, outputs in zip(baseline.samples, baseline.outputs, strict=True)
        }
        sizes, suite = ([known[each] for each in group if each in known] for group in (self.other_sizes, self.suite))
        return Inputs(known[first].feeds, sizes, suite)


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


@dataclass
class Placer:
    """It gathers what the report has to say of one profile."""

    context: Context
    request: Request
    repair: Repair
    overflows: dict[str, str] = field(default_factory=dict)
    """Outputs that are not 0 in a run that the parts cannot serve, each with the reason that the user is given."""
    limits: dict[str, Interval] = field(default_factory=dict)
    """The values that the parts take, for inputs of the model and outputs of parts. Each run tests them."""
    changes: list[Change] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)

    def place(
        self, model: Model, inputs: Inputs, refused: Reasons, *, may_bound: bool, rounds: int = 0
    ) -> list[Placed]:
        """`refused` are the nodes that are known to belong on the host."""
        if refused:
            return self._divide(model, inputs, refused, may_bound, rounds)
        if parts := self._in_shorter_programs(model, inputs, may_bound, rounds):
            return parts
        draft = self._repaired(model, inputs)
        decision = decide(draft, self.context)
        if decision.verdict == "unknown" or draft.is_refused:
            raise Undecided(draft)
        if is_sound(draft):
            model = _without_unread_inputs(draft.model)
            self.changes += draft.changes
            self.notes += draft.notes
        facts, refused = self._facts(model, inputs), refusals.blamed(draft, model)
        if decision.verdict == "pass" and not refused and not (refused := _unfit_for_a_program(facts)):
            self.warnings += decision.findings
            self.limits |= half_precision_limits(facts, partial(self._ordinary_runs, model, inputs))
            return [Placed.of(facts)]
        if may_bound and refusals.has_heavy_open_sizes(facts) and (parts := self._bounded_again(facts, inputs, rounds)):
            return parts
        refused = refusals.not_static(facts) | refused
        if refused and rounds < _MOST_ROUNDS:
            return self._divide(model, inputs, refused, may_bound, rounds)
        # No node has the blame, or there is no end to them.
        reason = next(iter(refused.values()), None) or refusals.of_finding(decision.errors[0])
        model = self._with_own_names(model)
        pieces = cutting.halves(self._facts(model, inputs)) if rounds < _MOST_ROUNDS else [cutting.Piece(model, False)]
        return self._each(pieces, inputs, dict.fromkeys((node.name for node in model.nodes), reason), False, rounds)

    def _in_shorter_programs(self, model: Model, inputs: Inputs, may_bound: bool, rounds: int) -> list[Placed] | None:
        """The simulator's compile time grows with the square of a model's length, and each repair needs another."""
        engine, count = self.context.engine, sum(not model.constants.issuperset(each) for each in model.writes)
        if count <= _MOST_SIMULATED_NODES or not (engine and engine.target.is_simulated):
            return None
        model = self._with_own_names(fold_constants(self._facts(model, inputs)))
        if len(pieces := cutting.halves(self._facts(model, inputs))) < 2:
            return None
        self.notes.append(
            f"A part of more than {_MOST_SIMULATED_NODES:,} nodes was cut into shorter programs, because the "
            "simulator is slow to compile it. On a card, `deploy` keeps it whole."
        )
        return self._each(pieces, inputs, {}, may_bound, rounds - 1)

    def _divide(self, model: Model, inputs: Inputs, refused: Reasons, may_bound: bool, rounds: int) -> list[Placed]:
        self.context.settings.progress("dividing the model between MIGraphX and the host")
        model = fold_constants(self._facts(model, inputs))
        model = self._with_own_names(cutting.with_free_noise(self._facts(model, inputs)))
        return self._each(cutting.pieces(self._facts(model, inputs), refused), inputs, refused, may_bound, rounds)

    def _each(
        self, pieces: Sequence[cutting.Piece], inputs: Inputs, refused: Reasons, may_bound: bool, rounds: int
    ) -> list[Placed]:
        placed = []
        for piece in pieces:
            model, own = piece.model, inputs.of(piece.model)
            if piece.is_on_device:
                placed += self.place(model, own, {}, may_bound=may_bound, rounds=rounds + 1)
            else:
                facts = self._facts(model, own)
                moving = (
                    node.name
                    for node, writes in zip(model.nodes, model.writes, strict=True)
                    if not model.constants.issuperset(writes)
                )
                reasons = dict.fromkeys(moving, refusals.NOT_WORTH_COPYING) | refusals.not_static(facts)
                reasons |= {node.name: refused[node.name] for node in model.nodes if node.name in refused}
                placed.append(Placed.of(facts, reasons))
            if piece is not pieces[-1]:
                inputs = inputs.after(model, self.context)
        return placed

    def _bounded_again(self, facts: GraphFacts, inputs: Inputs, rounds: int) -> list[Placed] | None:
        """With the sizes that data decides bounded. The model keeps its inputs and outputs, and gains an overflow."""
        model, hosted = facts.model, refusals.light_selections(facts) | refusals.suppressions(facts.model)
        draft = Draft(request=self._request_for(model, inputs), model=model)
        with contextlib.suppress(Refused):
            rewritten = bounding.bound(draft, self.context, hosted, crops_outputs=True).rewritten
            bounded = self._facts(rewritten.model, inputs)
            before, after = (model_cost(each.model, each.values).operations for each in (facts, bounded))
            if after > _MOST_GROWTH * before:
                self.notes.append(
                    f"At its natural bound, a size that data decides would cost {after / before:,.0f} times the "
                    "sample's arithmetic, so its nodes are on the host. With --max-length they go to MIGraphX."
                )
                return None
            model = rewritten.model
            if rewritten.overflow:
                model = _renamed(model, {rewritten.overflow: self._fresh(model)(rewritten.overflow)})
                self.overflows[model.outputs[-1]] = TOO_LONG
            refused = refusals.left_by_bounding(self._facts(model, inputs), rewritten.hosted, hosted)
            return self.place(model, inputs, refused, may_bound=False, rounds=rounds + 1)
        return None

    def _repaired(self, model: Model, inputs: Inputs) -> Draft:
        own = inputs.of(model)

        def with_samples(draft: Draft, _context: Context) -> Draft:
            return replace(draft, size_samples=own.other_sizes, suite=own.suite, is_guarded=True)

        return self.repair(self.context, self._request_for(model, inputs), [with_samples])

    def _request_for(self, model: Model, inputs: Inputs) -> Request:
        settings = replace(self.request.settings, keep_outputs=(), max_length=None)
        given, resolved = inputs.of(model).sample, sizes.resolve(model, {}, {})
        return replace(self.request, settings=settings, model=model, sizes=resolved, given=given, size_flags=None)

    def _ordinary_runs(self, model: Model, inputs: Inputs) -> list[Feeds]:
        ordinary = replace(inputs, suite=[each for each in inputs.suite if not each.is_extreme])
        runs = ordinary.after(model, self.context)
        return [runs.sample, *(each.feeds for each in (*runs.other_sizes, *runs.suite))]

    def _facts(self, model: Model, inputs: Inputs) -> GraphFacts:
        return GraphFacts(model, self.context.reference.trace(seeded(model), inputs.of(model).sample))

    def _fresh(self, model: Model) -> edit.Namer:
        return edit.Namer(self._names.union(*map(protos.defined_names, protos.all_graphs(model.proto.graph))))

    def _with_own_names(self, model: Model) -> Model:
        """A run keeps all its tensors under their names, and two parts' repairs may have chosen the same."""
        fresh, inner = self._fresh(model), model.producer.keys() - model.output_set
        model = _renamed(model, {name: fresh(name) for name in sorted(inner & self._names)})
        self._names.update(model.inputs, model.producer)
        return model


def _unfit_for_a_program(facts: GraphFacts) -> Reasons:
    """MIGraphX may be right on these, but a program has fixed sizes, and needs no option for an empty input."""
    model, unsure = facts.model, facts.dependence.unsure
    reasons = refusals.not_static(facts) if not unsure.isdisjoint(model.outputs) else {}
    for name in (name for name, spec in model.input_specs.items() if not spec.size):
        reason = Reason("type", f"its input '{name}' is empty")
        reasons |= {model.nodes[index].name: reason for index in model.consumers.get(name, ())}
    return reasons


def _renamed(model: Model, names: Mapping[str, str]) -> Model:
    if not names:
        return model
    proto = model.copy_proto()
    edit.rename_in_graph(proto.graph, names)
    return model.derive(proto)


def _without_unread_inputs(model: Model) -> Model:
    if all(map(model.is_used, model.inputs)):
        return model
    proto = model.copy_proto()
    protos.keep_items(proto.graph.input, lambda value: model.is_used(value.name))
    return model.derive(proto)
