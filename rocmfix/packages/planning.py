"""From the user's model and one set of sizes to the parts of one profile."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rocmfix.context import Context
from rocmfix.graph.operator_classes import SELECTORS
from rocmfix.inputs import sizes
from rocmfix.inputs.request import Request
from rocmfix.packages import assumptions, refusals
from rocmfix.packages.placing import Inputs, Placed, Placer, Repair, Undecided
from rocmfix.packages.runner.manifest import TOO_LONG
from rocmfix.passes.bound.passes import Bounded, bound
from rocmfix.passes.bound.rewrite import Rewritten
from rocmfix.passes.doubles import lost_in_float32
from rocmfix.passes.draft import Draft, Refused
from rocmfix.passes.functions import inline_functions
from rocmfix.passes.normalise import normalise
from rocmfix.passes.repair.upgrade import to_newer_opset
from rocmfix.passes.sizes import with_model, with_sizes
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.rules.site import GraphFacts
from rocmfix.verify.baseline import Baseline
from rocmfix.verify.sample import Sample, without_repeats
from rocmfix.verify.suite import reordered

_OPSET_WITH_RUN_TIME_PADS = 11
_ORDINARY_SAMPLES = 2


@dataclass(frozen=True)
class Plan:
    request: Request
    """With this profile's sizes."""
    parts: list[Placed]
    samples: list[Sample]
    """The original's inputs to verify it on."""
    rewritten: Rewritten | None
    placer: Placer
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The values that the parts take, for inputs of the model and outputs of parts. Each run tests them."""


def plan(draft: Draft, context: Context, repair: Repair) -> Plan:
    """`draft` has the original, pinned. Raises Refused and Undecided."""
    placer = Placer(context, draft.request, repair)
    if draft.request.is_bounding:
        try:
            return _bounded(draft, context, placer)
        except Refused as refused:
            if refused.finding.stage != "bound":
                raise
            reason = refused.finding.message.rstrip(".")
            placer.notes.append(
                f"The model is not bounded, so other sizes than the upper ones run on the host. {reason}."
            )
            shapes = {name: tuple(map(int, shape)) for name, shape in draft.request.sizes.known.items()}
            draft = replace(draft, request=replace(draft.request, sizes=sizes.resolve(draft.model, shapes, {})))
    static = inline_functions(_static(draft, context), context)
    guards = _guarded(static, context, placer)
    facts = GraphFacts(guards.model, context.reference.trace(guards.model, static.sample))
    refused_nodes = guards.hosted | refusals.light_selections(facts) | refusals.random_nodes(guards.model)
    parts = placer.place(guards.model, Inputs(static.sample, [], guards.within), refused_nodes, may_bound=True)
    # Those outside the assumptions show that the package notices.
    tried = [*[each for each in guards.within if not each.is_extreme][:_ORDINARY_SAMPLES], *guards.outside]
    return Plan(draft.request, parts, [Sample.first(static.sample), *tried], None, placer, placer.limits)


def _guarded(static: Draft, context: Context, placer: Placer) -> assumptions.Guarded:
    trace = context.reference.trace(static.model, static.sample, keep_large=False)
    varied = static.with_suite(trace)
    guards = assumptions.guarded(varied, trace, placer.request.model)
    if lost_in_float32(varied, context):
        guards = replace(guards, hosted=guards.hosted | refusals.doubles(GraphFacts(static.model, trace)))
    placer.limits |= guards.limits
    placer.overflows |= guards.flags
    placer.changes += static.changes
    return guards


def _static(draft: Draft, context: Context) -> Draft:
    static = record_baseline(normalise(refuse_invalid(with_sizes(draft), context), context), context)
    if static.baseline is None:
        raise Undecided(replace(static, inconclusive="the reference cannot run the model"))
    return static


def _bounded(draft: Draft, context: Context, placer: Placer) -> Plan:
    hosted = _hosted_from_the_start(draft, context)
    done = bound(draft, context, hosted)
    if done.rewritten.hosted and (newer := _with_newer_opset(draft, context, done)):
        hosted = _hosted_from_the_start(newer, context)
        done = bound(newer, context, hosted)
    rewritten, static = done.rewritten, normalise(done.draft, context)
    guards = _guarded(static, context, placer)
    facts = GraphFacts(guards.model, context.reference.trace(guards.model, static.sample))
    if rewritten.overflow:
        placer.overflows[rewritten.overflow] = TOO_LONG
    if any(done.too_long):
        placer.notes.append(
            f"The samples at {'; '.join(done.too_long)} need longer tensors than the programs have, and run on the "
            "host. So the programs were not verified at those sizes. A larger --max-length may help."
        )
    inputs = Inputs(static.sample, static.size_samples, guards.within)
    refused = guards.hosted | refusals.left_by_bounding(facts, rewritten.hosted, hosted)
    parts = placer.place(guards.model, inputs, refused, may_bound=False)
    sized = _at_each_size(done)
    tried = [*sized, *without_repeats(sized[0].feeds, [reordered(sized[0].feeds)])]
    return Plan(draft.request, parts, tried, rewritten, placer, placer.limits)


def _hosted_from_the_start(draft: Draft, context: Context) -> refusals.Reasons:
    if not any(node.op_type in SELECTORS for node in draft.model.nodes):
        return {}
    static = with_sizes(draft)
    facts = GraphFacts(static.model, context.reference.trace(static.model, static.sample, keep_large=False))
    return refusals.light_selections(facts) | refusals.suppressions(draft.model)


def _with_newer_opset(draft: Draft, context: Context, done: Bounded) -> Draft | None:
    if draft.model.opsets.get("", _OPSET_WITH_RUN_TIME_PADS) >= _OPSET_WITH_RUN_TIME_PADS:
        return None
    baseline = Baseline(context.reference, draft.model, _at_each_size(done), context.tolerance)
    upgraded = to_newer_opset(draft.model, baseline, approximate=False)
    return upgraded and with_model(draft, upgraded[0]).adding(changes=[upgraded[1]])


def _at_each_size(done: Bounded) -> list[Sample]:
    return [Sample(f"at {words}" if words else "on the sample", feeds) for words, feeds in done.samples.items()]
