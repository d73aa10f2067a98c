"""Adds all that can be said of a draft at fixed sizes: its validity, MIGraphX's faults, and predictions."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rocmfix.compare.instability import why_unverifiable
from rocmfix.context import Context
from rocmfix.diagnose import explain
from rocmfix.diagnose.attempt import Depth
from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.predict import predicted_findings
from rocmfix.diagnose.rejection import objection_findings, sizes_are_at_fault, with_size_advice
from rocmfix.diagnose.validate import objections
from rocmfix.findings import Finding, Stage
from rocmfix.graph import infer
from rocmfix.inputs.request import Request
from rocmfix.passes.draft import Draft, since
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.migraphx import releases
from rocmfix.runners.reference.reference import Trace

MIGRAPHX_STAGES = ("parse", "compile", "run", "compare")


def diagnose(draft: Draft, context: Context, depth: Depth) -> Draft:
    """A pass that has examined the model already leaves its diagnosis in the draft."""
    if draft.diagnosis:
        return _with_predictions(_with_faults(draft, context, draft.diagnosis), context, draft.diagnosis.trace)
    trace = context.reference.trace(draft.model, draft.sample, keep_large=depth not in ("quick", "compile"))
    start = time.perf_counter()
    objected = objections(draft.model)
    seconds, is_wired = since(start), not any(each.fatal for each in objected)
    is_examined = is_wired and context.engine is not None
    # A quick look needs the reference only to locate a failure, and a search for the first failure expects one.
    if is_examined and (depth != "quick" or context.settings.fail_fast):
        trace = _with_usable_sample(draft.request, trace)
    invalid = list(objection_findings(draft.request, trace, objected))
    is_valid = all(each.severity != "error" for each in invalid)
    draft = draft.adding_missing(Stage(name="validate", status="passed" if is_valid else "failed", seconds=seconds))
    if is_examined:
        draft = draft.with_suite(trace) if depth == "full" else draft
        draft = _with_faults(draft, context, examine(trace, context.harness(), depth, draft.inputs.others))
    else:
        reason = "MIGraphX is not available" if is_wired else "the graph is not wired up"
        draft = draft.adding(*(Stage(name=name, status="skipped", reason=reason) for name in MIGRAPHX_STAGES))
    draft = _with_objections(draft, invalid)
    return _with_predictions(draft, context, trace) if is_wired else draft


def _with_objections(draft: Draft, invalid: list[Finding]) -> Draft:
    """Where MIGraphX was seen to fail on an invalid node, that finding says it all."""
    blamed = {each.finding.node for each in draft.record.located if each.finding.cause in ("model", "sizes")}
    return draft.adding(findings=[each for each in invalid if each.node not in blamed])


def _with_faults(draft: Draft, context: Context, diagnosis: Diagnosis) -> Draft:
    gaps = filter(None, [explain.unexamined(diagnosis)])
    draft = draft.adding(*diagnosis.stages, located=_located(draft, diagnosis), findings=gaps)
    return replace(draft, diagnosis=diagnosis).without_verdict(diagnosis.unfinished or _why_unsure(context, diagnosis))


def _why_unsure(context: Context, diagnosis: Diagnosis) -> str | None:
    """Where nothing is fused, each node was compared on its own inputs, and an unstable model hides no fault."""
    trace, coverage = diagnosis.trace, diagnosis.coverage
    if diagnosis.errors or not (coverage and coverage.whole_model and diagnosis.outputs):
        return None
    harness = context.harness()
    if not harness.target.optimizes or (expected := trace.outputs) is None:
        return None
    comparator = harness.comparator(trace.model, trace.feeds, expected)
    return why_unverifiable(comparator, [each.array() for each in diagnosis.outputs])


def _located(draft: Draft, diagnosis: Diagnosis) -> Iterator[Located]:
    request, known = draft.request, dict[Trace, GraphFacts]()
    sizes = {each.words for each in draft.inputs.true_sizes}
    for seen in (leaf for each in diagnosis.faults for leaf in each.leaves()):
        # The user asked for every size in the range, so none of them is an unlikely input.
        fault = replace(seen, excuse=None) if seen.shown in sizes else seen
        facts = known.setdefault(fault.trace, GraphFacts(fault.model, fault.trace))
        by_size = fault.index in fault.trace.errors and sizes_are_at_fault(request, fault.model, fault.index)
        finding = with_size_advice(request, explain.to_finding(fault, facts, sizes_given=by_size))
        yield Located(finding, facts, fault.index, fault)


def _with_predictions(draft: Draft, context: Context, trace: Trace) -> Draft:
    """What was observed overrules what is predicted, for the same node."""
    if context.settings.fail_fast and draft.diagnosis and draft.diagnosis.errors:
        return draft
    facts = GraphFacts(trace.model, trace if trace.is_evaluated else infer.WithFeeds(trace.static, trace.feeds))
    is_repaired = draft.repairs is not None and not draft.repairs.skipped
    predicted = predicted_findings(facts, _deployment(draft.request, context), is_repaired=is_repaired)
    return draft.adding(located=_not_yet_known(predicted, draft.record.located))


def _deployment(request: Request, context: Context) -> Deployment:
    """Nothing is predicted for the release that was asked."""
    engine = context.engine
    if engine is None:
        return Deployment(request.release or releases.newest())
    here = releases.of_version(engine.info.version)
    return Deployment(None if here == request.release else request.release, engine.target.is_gpu_pipeline, here)


def _not_yet_known(predicted: Iterable[Located], known: Sequence[Located]) -> Iterator[Located]:
    """One report of a fault is enough, unless each place has to be mended."""
    blamed = {each.finding.node for each in known if each.finding.severity == "error"}
    seen = {each.finding.code for each in known if each.fault}
    for each in predicted:
        if each.finding.node not in blamed and (each.finding.severity == "error" or each.finding.code not in seen):
            yield each


def _with_usable_sample(request: Request, trace: Trace) -> Trace:
    """A made-up sample may be out of some node's range, which would leave the rest uncompared."""
    if request.given.keys() >= trace.feeds.keys() or not any(each.rejected for each in trace.errors.values()):
        return trace
    shapes = {name: array.shape for name, array in trace.feeds.items()}
    other = trace.reference.trace(trace.model, request.sample(shapes, gentle=True))
    return other if len(other.evaluation.specs) > len(trace.evaluation.specs) else trace
