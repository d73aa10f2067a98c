"""Takes a static model apart until MIGraphX is right on each part that it has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from rocmfix.context import Context
from rocmfix.errors import NoVerdictError
from rocmfix.graph import edit, protos
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import seeded
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import sizes
from rocmfix.passes.bound.passes import bound
from rocmfix.passes.draft import Draft, Refused
from rocmfix.passes.half.stage import kept_in_float32
from rocmfix.passes.half.values import input_limits
from rocmfix.passes.keep_outputs import without_inputs
from rocmfix.passes.normalise import fold_constants
from rocmfix.passes.output_shapes import declare_output_shapes
from rocmfix.passes.validate import with_baseline
from rocmfix.plan.decide import decide
from rocmfix.plan.parts import cutting, halving, refusals
from rocmfix.plan.parts.assumptions import half_precision_limits
from rocmfix.plan.parts.placed import Placed
from rocmfix.plan.parts.refusals import Reason, Reasons
from rocmfix.plan.policy import Policy
from rocmfix.plan.repairing import repaired, simplified
from rocmfix.rules.site import GraphFacts
from rocmfix.verify.baseline import with_outputs
from rocmfix.verify.sample import Samples

_MOST_ROUNDS = 12
_MOST_GROWTH = 32
"""How many times the sample's arithmetic a natural bound may cost. Past that, the host is quicker."""


class Placer:
    """For one profile. It raises NoVerdictError where a part has no verdict."""

    def __init__(self, context: Context, whole: Draft, policy: Policy) -> None:
        self._context, self._policy, self._halves = context, replace(policy, fp16=False), policy.fp16
        self._names: set[str] = set()
        self.whole = whole
        """Its record gains what the report has to say of the parts."""
        self.limits: dict[str, Interval] = {}
        self.overflows: list[str] = []
        """The outputs that say that a tensor is longer than its bound."""

    def place(
        self, model: Model, samples: Samples, unfit: Reasons, *, may_bound: bool, rounds: int = 0
    ) -> list[Placed]:
        """`unfit` are the nodes that are known to belong on the host."""
        if unfit:
            return self._divide(model, samples, unfit, may_bound, rounds)
        if self._halves and not rounds and (whole := self._halved_at_once(model, samples)):
            return [whole]
        draft = self._repaired(model, samples)
        decision = decide(draft, self._context)
        if draft.is_sound:
            model = _without_unread_inputs(draft.model)
            self.whole = self.whole.adding(changes=draft.record.changes, notes=draft.record.notes)
        facts = self._facts(model, samples)
        unfit = refusals.blamed(draft, model)
        if decision.verdict == "pass" and not unfit:
            unfit = _unfit_for_a_program(facts)
            if not unfit:
                self.whole = self.whole.adding(findings=decision.findings)
                return [self._in_its_precision(draft, samples, is_whole=not rounds)]
        if may_bound and (parts := self._with_bounded_lengths(facts, samples, rounds)):
            return parts
        unfit = refusals.not_static(facts) | unfit
        if unfit and rounds < _MOST_ROUNDS:
            return self._divide(model, samples, unfit, may_bound, rounds)
        reason = next(iter(unfit.values()), None) or refusals.of_finding(decision.errors[0])
        return self._halve(model, samples, reason, rounds)

    def _halved_at_once(self, model: Model, samples: Samples) -> Placed | None:
        if _unfit_for_a_program(self._facts(model, samples)):
            return None
        draft = halving.if_healthy(self._draft(_without_unread_inputs(model), samples), self._context)
        return self._halved(draft, samples) if draft else None

    def _in_its_precision(self, draft: Draft, samples: Samples, *, is_whole: bool) -> Placed:
        """For a part that is right in float32."""
        as_it_is = self._on_migraphx(draft.model, samples)
        if not self._halves or not (is_whole or halving.is_worth_converting(draft)):
            return as_it_is
        halved = halving.after_repairs(draft, self._context)
        if halving.is_converted(halved, self._context):
            return replace(self._halved(halved, samples), in_float32=as_it_is)
        self.whole = self.whole.adding(findings=[kept_in_float32(halving.why_not(halved, self._context))])
        return as_it_is

    def _halved(self, draft: Draft, samples: Samples) -> Placed:
        self.whole = self.whole.adding(changes=draft.record.changes, notes=draft.record.notes)
        self.limits |= input_limits(self.whole)
        return replace(self._on_migraphx(draft.model, samples), half=draft.record.half_precision)

    def _on_migraphx(self, model: Model, samples: Samples) -> Placed:
        model = _without_unread_inputs(model)
        facts = self._facts(model, samples)
        self.limits |= half_precision_limits(facts, partial(self._ordinary_runs, model, samples))
        return Placed.of(facts)

    def _repaired(self, model: Model, samples: Samples) -> Draft:
        draft = self._draft(_without_unread_inputs(model), samples)
        draft = declare_output_shapes(repaired(draft, self._context, self._policy))
        if why := decide(draft, self._context).why_unknown:
            raise NoVerdictError(why)
        return draft

    def _divide(self, model: Model, samples: Samples, unfit: Reasons, may_bound: bool, rounds: int) -> list[Placed]:
        self._context.settings.progress("dividing the model between MIGraphX and the host")
        model = fold_constants(self._facts(model, samples))
        model = self._with_own_names(cutting.with_free_noise(self._facts(model, samples)))
        pieces = cutting.pieces(self._facts(model, samples), unfit, keeps_layers=self._policy.keeps_layers_on_device)
        return self._each(pieces, samples, unfit, may_bound, rounds)

    def _halve(self, model: Model, samples: Samples, reason: Reason, rounds: int) -> list[Placed]:
        """No node has the blame, or there is no end to them."""
        model = self._with_own_names(model)
        pieces = cutting.halves(self._facts(model, samples)) if rounds < _MOST_ROUNDS else [cutting.Piece(model, False)]
        return self._each(pieces, samples, {node.name: reason for node in model.nodes}, False, rounds)

    def _each(
        self, pieces: Sequence[cutting.Piece], samples: Samples, unfit: Reasons, may_bound: bool, rounds: int
    ) -> list[Placed]:
        placed = []
        for number, piece in enumerate(pieces, 1):
            own = samples.of(piece.model.inputs)
            if piece.is_on_device:
                with self._context.working_on("part", number, len(pieces)):
                    placed += self.place(piece.model, own, {}, may_bound=may_bound, rounds=rounds + 1)
            else:
                facts = self._facts(piece.model, own)
                placed.append(Placed.of(facts, refusals.on_the_host(facts, unfit)))
            if piece is not pieces[-1]:
                samples = with_outputs(self._context.reference, piece.model, samples)
        return placed

    def _with_bounded_lengths(self, facts: GraphFacts, samples: Samples, rounds: int) -> list[Placed] | None:
        """For lengths that data decides and no repair removes. The model keeps its ends, and gains an overflow."""
        if not refusals.has_heavy_open_sizes(facts):
            return None
        asked = refusals.light_selections(facts) | refusals.suppressions(facts.model)
        try:
            _, bounded = bound(self._as_the_users(facts.model, samples), self._context, asked, crops_outputs=True)
        except Refused:
            return None
        model, overflow = bounded.rewritten.model, bounded.rewritten.overflow
        growth = Placed.of(self._facts(model, samples)).operations / Placed.of(facts).operations
        if growth > _MOST_GROWTH:
            note = (
                f"At its natural bound, a size that data decides would cost {growth:,.0f} times the sample's "
                "arithmetic, so its nodes are on the host. With --max-length they go to MIGraphX."
            )
            self.whole = self.whole.adding(notes=[note])
            return None
        if overflow:
            model = _renamed(model, {overflow: self._fresh(model)(overflow)})
            self.overflows.append(model.outputs[-1])
        model = simplified(self._draft(model, samples), self._context, self._policy).model
        hosted = refusals.not_bounded(bounded.rewritten.hosted, asked)
        unfit = refusals.left_by_bounding(self._facts(model, samples), hosted)
        return self.place(model, samples, unfit, may_bound=False, rounds=rounds + 1)

    def _draft(self, model: Model, samples: Samples) -> Draft:
        draft = Draft(request=self.whole.request, model=model, samples=samples.of(model.inputs))
        draft = replace(draft, caches=self.whole.caches)
        return with_baseline(draft, self._context)

    def _as_the_users(self, model: Model, samples: Samples) -> Draft:
        """Bounding makes its own samples, from a request's."""
        given = samples.of(model.inputs).first
        request = replace(self.whole.request, model=model, sizes=sizes.resolve(model, {}, {}), given=given)
        return Draft(request=request, model=model)

    def _ordinary_runs(self, model: Model, samples: Samples) -> list[Feeds]:
        ordinary = replace(samples, suite=[each for each in samples.suite or () if not each.is_extreme])
        runs = with_outputs(self._context.reference, model, ordinary)
        return [runs.first, *(each.feeds for each in runs.others)]

    def _facts(self, model: Model, samples: Samples) -> GraphFacts:
        feeds = {name: samples.first[name] for name in model.inputs}
        return GraphFacts(model, self._context.reference.trace(seeded(model), feeds))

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
    return without_inputs(model, {name for name in model.inputs if not model.is_used(name)})
