"""The steps of a package's plan. A package has the host to fall back on, so they refuse nothing that is valid."""

import time
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.errors import NoVerdictError
from rocmfix.findings import Stage
from rocmfix.graph.operator_classes import SELECTORS
from rocmfix.inputs import sizes
from rocmfix.passes.bound.passes import Bounded, bound
from rocmfix.passes.doubles import lost_in_float32
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.passes.keep_outputs import without_outputs
from rocmfix.passes.repair.upgrade import to_newer_opset
from rocmfix.passes.sizes import with_model, with_sizes
from rocmfix.plan.parts import assumptions, refusals
from rocmfix.plan.parts.placing import Placer
from rocmfix.plan.result import Plan
from rocmfix.rules.general import input_sizes
from rocmfix.rules.site import GraphFacts
from rocmfix.verify.baseline import Baseline
from rocmfix.verify.sample import Sample, without_repeats
from rocmfix.verify.suite import reordered

_OPSET_WITH_RUN_TIME_PADS = 11
_ORDINARY_SAMPLES = 2


def bound_what_can_be(done: Plan, context: Context) -> Plan:
    """A node that cannot be bounded stays for the host. If that fails too, the programs serve the upper sizes."""
    if not done.request.is_bounding:
        return done
    try:
        draft, bounded, hosted = _bound_around_host(done.draft, context)
    except Refused as refused:
        if refused.finding.code != input_sizes.CANNOT_BOUND.code:
            raise
        return _at_upper_sizes(done, refused.finding.message)
    if any(bounded.too_long):
        note = (
            f"The samples at {'; '.join(bounded.too_long)} need longer tensors than the programs have, and run on the "
            "host. So the programs were not verified at those sizes. A larger --max-length may help."
        )
        draft = draft.adding(notes=[note])
    flags = {bounded.rewritten.overflow: None} if bounded.rewritten.overflow else {}
    return replace(done, draft=draft, bounded=bounded, hosted=hosted, flags=flags)


def guard(done: Plan, context: Context) -> Plan:
    """Gives each assumption about the values a test. Where none can serve, the nodes go to the host."""
    draft = done.draft
    if draft.baseline is None:
        raise NoVerdictError("the reference cannot run the model")
    trace = context.reference.trace(draft.model, draft.sample, keep_large=False)
    guards = assumptions.guarded(draft, trace, done.request.model)
    hosted = done.hosted | guards.hosted
    if lost_in_float32(draft, context):
        hosted |= refusals.doubles(GraphFacts(draft.model, trace))
    if done.bounded:
        sized = _at_each_size(done.bounded)
        samples = [*sized, *without_repeats(sized[0].feeds, [reordered(sized[0].feeds)])]
    else:
        ordinary = [each for each in guards.within if not each.is_extreme]
        # Those outside the assumptions show that the package notices.
        samples = [Sample.first(draft.sample), *draft.inputs.true_sizes, *ordinary[:_ORDINARY_SAMPLES], *guards.outside]
    draft = replace(draft, model=guards.model, samples=replace(draft.inputs, suite=guards.within))
    flags = {**done.flags, **guards.flags}
    return replace(done, draft=draft, hosted=hosted, samples=samples, limits=guards.limits, flags=flags)


def partition(done: Plan, context: Context) -> Plan:
    """Repairs each part that is meant for MIGraphX, and divides it again around what has no repair."""
    draft, start = done.draft, time.perf_counter()
    facts = GraphFacts(draft.model, context.reference.trace(draft.model, draft.sample))
    if done.bounded:
        unfit = refusals.left_by_bounding(facts, done.hosted)
    else:
        unfit = done.hosted | refusals.light_selections(facts) | refusals.random_nodes(draft.model)
    placer = Placer(context, draft, done.policy)
    empty = _empty_outputs(facts)
    parts = placer.place(without_outputs(draft.model, empty), draft.inputs, unfit, may_bound=done.bounded is None)
    return replace(
        done,
        draft=placer.whole.adding(Stage(name="partition", status="passed", seconds=since(start))),
        parts=parts,
        empty_outputs=empty,
        limits={**done.limits, **placer.limits},
        flags={**done.flags, **dict.fromkeys(placer.overflows)},
    )


def _empty_outputs(facts: GraphFacts) -> dict[str, tuple[int, ...]]:
    """A GPU cannot return these, and the runner needs no program to make them."""
    model = facts.model
    stored = {name: facts.spec(name) for name in model.outputs if name in facts.dependence.fixed}
    empty = {name: spec.dims for name, spec in stored.items() if spec and spec.dims and not spec.size}
    return {} if model.output_set <= empty.keys() else empty


def _bound_around_host(original: Draft, context: Context) -> tuple[Draft, Bounded, refusals.Reasons]:
    asked = _hosted_from_the_start(original, context)
    draft, bounded = bound(original, context, asked)
    if bounded.rewritten.hosted and (newer := _with_newer_opset(original, context, bounded)):
        asked = _hosted_from_the_start(newer, context)
        draft, bounded = bound(newer, context, asked)
    return draft, bounded, refusals.not_bounded(bounded.rewritten.hosted, asked)


def _at_upper_sizes(done: Plan, reason: str) -> Plan:
    request = replace(done.request, sizes=sizes.resolve(done.draft.model, done.request.sizes.filled(), {}))
    note = f"The model is not bounded, so other sizes than the upper ones run on the host. {reason}"
    return replace(done, request=request, draft=replace(done.draft, request=request).adding(notes=[note]))


def _hosted_from_the_start(draft: Draft, context: Context) -> refusals.Reasons:
    if not any(node.op_type in SELECTORS for node in draft.model.nodes):
        return {}
    static = with_sizes(draft)
    facts = GraphFacts(static.model, context.reference.trace(static.model, static.sample, keep_large=False))
    return refusals.light_selections(facts) | refusals.suppressions(draft.model)


def _with_newer_opset(draft: Draft, context: Context, bounded: Bounded) -> Draft | None:
    if draft.model.opsets.get("", _OPSET_WITH_RUN_TIME_PADS) >= _OPSET_WITH_RUN_TIME_PADS:
        return None
    baseline = Baseline(context.reference, draft.model, _at_each_size(bounded), context.tolerance)
    upgraded = to_newer_opset(draft.model, baseline, approximate=False)
    return upgraded and with_model(draft, upgraded[0]).adding(changes=[upgraded[1]])


def _at_each_size(bounded: Bounded) -> list[Sample]:
    return [Sample(f"at {words}" if words else "on the sample", feeds) for words, feeds in bounded.samples.items()]
