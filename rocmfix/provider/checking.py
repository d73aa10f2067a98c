"""Runs the user's file through the provider, and finds the cause of whatever goes wrong there."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from onnx import GraphProto

from rocmfix.compare.layout import Layout
from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.limits import stage_timeouts
from rocmfix.errors import NoVerdictError
from rocmfix.findings import Finding, Profile, ProviderUse, Severity, Stage
from rocmfix.graph import protos
from rocmfix.graph.describe import node_details, node_label
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import sizes
from rocmfix.inputs.choice.choosing import choose_sizes
from rocmfix.inputs.choice.completing import with_asked_sizes
from rocmfix.inputs.command_line import join, shape_flags
from rocmfix.inputs.phrases import some_of
from rocmfix.passes.accuracy_level import at_full_accuracy
from rocmfix.passes.draft import Draft, since
from rocmfix.passes.keep_outputs import keep_outputs
from rocmfix.passes.repair.repairability import estimate_repairs
from rocmfix.passes.sizes import with_sizes
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.plan.diagnose import diagnose
from rocmfix.provider.placement import LeftOver, Partition, Placement
from rocmfix.provider.resizing import larger_input
from rocmfix.provider.verifying import first_difference, require_finished
from rocmfix.report.wording import percent
from rocmfix.rules import Rule
from rocmfix.rules.general import input_sizes, provider
from rocmfix.rules.shapes import strided_output
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.migraphx.job import CompileOptions
from rocmfix.runners.provider.handing import holds_a_partition
from rocmfix.runners.provider.session import ProviderSession, run_session, write_as_it_is
from rocmfix.runners.reference.reference import Trace
from rocmfix.verify.baseline import Baseline
from rocmfix.verify.sample import Sample, Samples


@dataclass(frozen=True)
class Checked:
    draft: Draft
    use: ProviderUse
    profile: Profile | None
    """None where no session could be made."""
    is_right: bool


def check_through_provider(context: Context, draft: Draft) -> Checked:
    """Raises Refused and NoVerdictError."""
    assert context.engine
    draft = _at_real_sizes(at_full_accuracy(keep_outputs(draft)), context)
    draft = record_baseline(refuse_invalid(draft, context), context)
    if draft.baseline is None:
        raise NoVerdictError("the reference cannot run the model")
    model, start = steady(draft.request.model), time.perf_counter()
    asked = [Sample.first(draft.sample), *draft.inputs.true_sizes]
    baseline = Baseline(context.reference, model, asked, context.tolerance)
    resized = larger_input(context.reference, model, draft.sample, draft.request.sizes.known)
    context.settings.progress("running the model through the provider")
    limits = CompileOptions(stage_timeouts=stage_timeouts(context.engine, draft.model))
    feeds = [each.feeds for each in baseline.samples]
    session = run_session(
        context.engine, model, context.scratch(), feeds, resized=resized, options=limits, write=write_as_it_is
    )
    difference = None if session.failure else first_difference(baseline, session.outputs)
    is_right = not session.failure and not difference
    draft = draft.adding(Stage(name="provider", status="passed" if is_right else "failed", seconds=since(start)))
    placement = Placement(context, draft.request.model, draft.sample, session)
    for number, partition in enumerate(placement.partitions, 1):
        with context.working_on("partition", number, len(placement.partitions)):
            draft = _with_faults(draft, context, partition, placement.trace, session, is_right=is_right)
    if not is_right and not any(each.finding.severity == "error" for each in draft.record.located):
        require_finished(session)
        draft = draft.adding(findings=[_unlocated(placement.trace, session, difference)])
    if session.is_made:
        draft = draft.adding(findings=_slow_findings(placement, session))
    use = ProviderUse(
        partitions=len(session.partitions), compiles=session.compiles, compiles_again=session.compiles_again
    )
    return Checked(draft, use, placement.profile("") if session.is_made else None, is_right)


def _at_real_sizes(draft: Draft, context: Context) -> Draft:
    """The provider takes open sizes from each input, so they are no fault here."""
    request, shapes = draft.request, draft.request.sizes.filled()
    if request.sizes.is_open:
        if choice := choose_sizes(request, context.reference):
            shapes = choice.usual
        else:
            shapes = with_asked_sizes(request, context.reference).sizes.filled()
    if request.sizes.open_axes or request.ranges:
        draft = draft.adding(notes=[f"The provider was run at {join(shape_flags(shapes))}."])
    return with_sizes(replace(draft, request=replace(request, sizes=sizes.resolve(request.model, shapes, {}))))


def _with_faults(
    draft: Draft, context: Context, partition: Partition, main: Trace, session: ProviderSession, *, is_right: bool
) -> Draft:
    model, around = partition.model, partition.around
    if holders := [index for index, node in enumerate(model.nodes) if holds_a_partition(GraphProto(node=[node]))]:
        return draft.adding(findings=[_bodies_finding(model, around, index, session) for index in holders])
    feeds = around.feeds_for(model)
    if feeds is None:
        return draft.without_verdict("the reference cannot compute the inputs of a partition")
    traces = {each: context.reference.trace(main.model, each.feeds, keep_large=False) for each in draft.inputs.others}
    reaching = {each: trace.feeds_for(model) for each, trace in traces.items()} if around is main else {}
    suite = [replace(each, feeds=own) for each, own in reaching.items() if own and _shapes(own) == _shapes(feeds)]
    static = GraphFacts(around.model, around).with_ranges(sizes.bind(model, _shapes(feeds)))
    examined = diagnose(_as_a_draft(draft, static, Samples(feeds, suite=suite)), context, "full")
    examined = estimate_repairs(examined)
    located = [_unless_harmless(each) if is_right else each for each in examined.record.located]
    if not is_right:
        located += map(Located, _output_findings(examined, session))
        if not any(each.finding.severity == "error" for each in located):
            located += _failing_at_ones(draft, context, model, session)
    return draft.adding(located=located).without_verdict(examined.record.inconclusive)


def _shapes(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feeds.items()}


def _as_a_draft(whole: Draft, model: Model, samples: Samples | None = None) -> Draft:
    given = samples.first if samples else {}
    request = replace(whole.request, model=model, sizes=sizes.resolve(model, {}, {}), given=given, more_given={})
    return Draft(request=request, model=model, samples=samples)


def _unless_harmless(located: Located) -> Located:
    """The provider's outputs were right on the sample, so what only the sample shows did not reach them."""
    if located.fault is None or located.fault.shown or located.finding.severity != "error":
        return located
    message = f"{located.finding.message} The model's outputs were right on the sample, but another input can show it."
    return replace(located, finding=replace(located.finding, severity="warning", message=message))


def _output_findings(examined: Draft, session: ProviderSession) -> Iterator[Finding]:
    """MIGraphX's outputs may be right, and the provider read them wrongly."""
    if examined.diagnosis is None or not session.is_made:
        return
    model, trace = examined.model, examined.diagnosis.trace
    for name, got in zip(model.outputs, examined.diagnosis.outputs or (), strict=False):
        if name not in model.producer or (spec := trace.spec(name)) is None:
            continue
        where = node_details(model, trace, model.producer[name])
        if got.shape and got.strides and Layout.of(got.shape, got.strides):
            message = f"The provider ignores the strides of '{name}', so its values come out scrambled."
            yield _finding(strided_output.RULE, "gives an output that does not lie in plain order", message, **where)
        elif spec.shape == ():
            message = f"'{name}' is a scalar, and the provider returns it with the shape [1]."
            yield _finding(provider.SCALAR_OUTPUT, "gives the wrong shape", message, **where)


def _failing_at_ones(whole: Draft, context: Context, model: Model, session: ProviderSession) -> list[Located]:
    """Where no open dimension has a name, the provider compiles at once, with 1 for each."""
    draft = _as_a_draft(whole, model)
    if session.is_made or not draft.request.sizes.open_axes:
        return []
    message = "Its partition has open dimensions with no names, and the provider compiles those for a size of 1."
    seen = [each.finding for each in diagnose(with_sizes(draft), context, "compile").record.located if each.fault]
    return [
        Located(replace(each, code=input_sizes.OPEN_DIMENSION.code, message=message, cause="unknown"))
        for each in seen[:1]
    ]


def _bodies_finding(model: Model, values: Trace, index: int, session: ProviderSession) -> Finding:
    said = session.failure.text if session.failure else None
    where = node_details(model, values, index)
    return _finding(provider.BODIES, "fails the session", provider.BODIES_MESSAGE, migraphx_error=said, **where)


def _unlocated(trace: Trace, session: ProviderSession, difference: str | None) -> Finding:
    failure, model = session.failure, trace.model
    if failure is None:
        return _finding(provider.FAILURE, "The provider gives other outputs than the CPU", f"It differs {difference}.")
    holders = [index for index, node in enumerate(model.nodes) if any(protos.subgraphs(node))]
    if holders and failure.kind == "crash" and not session.is_made:
        return _bodies_finding(model, trace, holders[0], session)
    headline = "The session fails when it runs" if session.is_made else "No session can be made"
    return _finding(provider.FAILURE, headline, "No partition fails on MIGraphX.", migraphx_error=failure.text)


def _slow_findings(placement: Placement, session: ProviderSession) -> Iterator[Finding]:
    has_partition = any(each.operations for each in placement.partitions)
    for left in placement.left_over:
        if left.heavy or (not has_partition and left is placement.left_over[0]):
            yield from _on_the_cpu(left, placement.share)
    if session.compiles_again:
        message = "An input of another size started a new compile. So will each later change of size."
        yield _finding(provider.COMPILES_AGAIN, "Each new size compiles again", message, "warning")


def _on_the_cpu(left: LeftOver, share: float) -> Iterator[Finding]:
    model = left.trace.model
    names = some_of([node_label(model, index) for index in left.heavy or left.nodes])
    message = f"So the CPU runs {names}, and MIGraphX has {percent(share)} of the arithmetic."
    for index in left.rejected:
        origin = model.origin(index)
        is_written_out = origin.op_type != model.nodes[index].op_type
        where = {"node": origin} if is_written_out else node_details(model, left.trace, index)
        yield _finding(provider.REJECTS, "is rejected by the provider", message, **where)
    if not left.rejected:
        yield _finding(provider.REJECTS, "The provider does not take the model's work", message)


def _finding(rule: Rule, headline: str, message: str, severity: Severity = "error", **fields: Any) -> Finding:
    fields = {"node": None, **fields}
    return Finding(
        code=rule.code,
        severity=severity,
        evidence="observed",
        stage="provider",
        headline=headline,
        message=message,
        **fields,
    )
