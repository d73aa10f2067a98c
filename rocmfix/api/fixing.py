"""`fix`: freeze, repair what is left, and prove the result."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rocmfix import files
from rocmfix.api import next_steps, preparation, size_findings
from rocmfix.api.assessment import Located, assess, from_diagnosis, in_report_order, predicted
from rocmfix.api.checking import summary_of, verdict_of
from rocmfix.api.preparation import Prepared
from rocmfix.api.request import Request
from rocmfix.api.session import Session
from rocmfix.compare.tolerance import relative_error
from rocmfix.diagnose.examine import Diagnosis
from rocmfix.diagnose.guess import guess_sizes
from rocmfix.diagnose.whole import whole_differences
from rocmfix.errors import InputError
from rocmfix.findings import Finding, NextStep, Report, Stage, Verdict
from rocmfix.graph import protos
from rocmfix.graph.model import Model, is_random
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import samples, sizes
from rocmfix.passes import upgrade
from rocmfix.passes.loop import Mended, Mender, OpenShapes, Policy
from rocmfix.passes.verify import APPROXIMATE_ERROR, Differs
from rocmfix.rules import registry
from rocmfix.rules.general import unexplained

_REPAIR_SAMPLES = 4


@dataclass(frozen=True, kw_only=True)
class FixOptions:
    force: bool = False
    pin: Mapping[str, Any] | Sequence[str] | str = ()
    allow_approximate: bool = False
    keep_partial: bool = False
    keep_dynamic: bool = False


def run_fix(session: Session, request: Request, output: Path, options: FixOptions) -> Report:
    files.check_writable(output, force=options.force, protected=request.protected)
    request = preparation.pinned(request, options.pin)
    others: list[Feeds] = []
    if options.keep_dynamic:
        request, others = _trial_sizes(session, request)
    else:
        request = request.with_all_sizes()
    try:
        prepared = preparation.prepare(session, request, simplify=not options.keep_dynamic, others=others)
    except preparation.Refused as refused:
        return preparation.refusal_report(session, request, "fix", refused)
    if session.engine is None or prepared.baseline is None:
        model, found, stages, coverage = _unproved(session, prepared)
        verdict: Verdict = (
            "fail" if verdict_of(session, in_report_order(request, found), stages) == "fail" else "unknown"
        )
    else:
        start = time.perf_counter()
        mended = _mend(session, prepared, options)
        model, coverage = mended.model, mended.diagnosis.coverage
        found, stages = _prove(session, prepared, mended, time.perf_counter() - start)
        verdict = verdict_of(session, in_report_order(request, found), stages)
    model = _with_open_shapes(model, request.model) if options.keep_dynamic else prepared.with_output_shapes(model)
    notices = () if options.keep_dynamic else size_findings.notices(request.sizes)
    findings = in_report_order(request, [*found, *notices])
    is_sound = not any(stage.name == "verify" and stage.status == "failed" for stage in stages)
    keep = verdict == "pass" or (options.keep_partial and is_sound)
    written = preparation.write(request, model, output, force=options.force) if keep else []
    count = len(prepared.changes)
    done = f"{count or 'No'} repair{'s' * (count != 1)}." if keep else "Nothing was written."
    unverifiable = verdict == "unknown" and session.engine and prepared.baseline is None
    outcome = (
        "No verdict: the reference cannot run the model."
        if unverifiable
        else summary_of(session, verdict, findings, stages)
    )
    return prepared.report(
        session,
        "fix",
        verdict,
        model,
        summary=f"{done} {outcome}",
        stages=tuple(stages),
        findings=findings,
        coverage=coverage,
        written=tuple(written),
        next_steps=tuple(_next_steps(session, request, findings, options)),
    )


def _trial_sizes(session: Session, request: Request) -> tuple[Request, list[Feeds]]:
    """A model that stays dynamic is repaired at one set of sizes, and verified at a second too."""
    model, reference = request.model, session.reference
    if any(not axis.is_batch for axis in request.sizes.open_axes):
        guessed = guess_sizes(model, request.sizes, reference, request.sample)
        if guessed is None:
            raise InputError("--keep-dynamic needs sizes to test at, and none of the usual ones ran; pass --shape")
        shapes = guessed.shapes
    else:
        shapes = request.sizes.filled()
    declared = sizes.resolve(model, {}, {})
    doubled = {axis: 2 * shapes[axis.input][axis.axis] for axis in declared.open_axes if axis.axis is not None}
    larger = [declared.filled(doubled), declared.filled({a: n if a.is_batch else n // 2 for a, n in doubled.items()})]
    others = [samples.generate(model, each, seed=1) for each in larger if each != shapes and doubled]
    return replace(request, sizes=sizes.resolve(model, shapes, {})), others


def _mend(session: Session, prepared: Prepared, options: FixOptions) -> Mended:
    request, baseline = prepared.request, prepared.baseline
    assert baseline is not None
    specs = request.model.input_specs if options.keep_dynamic else {}
    open_shapes: OpenShapes = {name: spec.shape for name, spec in specs.items() if spec.dims is None}
    mender = Mender(session.bench(), Policy(options.allow_approximate, request.release))
    feeds = baseline.samples[:_REPAIR_SAMPLES]
    mended = mender.mend(prepared.model, feeds, open_shapes)
    if not mended.clean and any("opset" in reason for reasons in mended.refusals.values() for reason in reasons):
        upgraded = upgrade.to_newer_opset(mended.model, baseline, approximate=bool(mended.caveats))
        again = upgraded and mender.mend(upgraded[0], feeds, open_shapes)
        if upgraded and again and again.clean:
            again.changes[:0] = [*mended.changes, upgraded[1]]
            again.caveats[:0] = mended.caveats
            return again
    return mended


def _prove(session: Session, prepared: Prepared, mended: Mended, seconds: float) -> tuple[list[Finding], list[Stage]]:
    """The loop holds each step against the step before. Here the result is held against the original."""
    request, baseline, diagnosis = prepared.request, prepared.baseline, mended.diagnosis
    assert baseline is not None
    located = from_diagnosis(request, diagnosis).located
    located += predicted(session, request, diagnosis.subject.trace, located)
    found = [_with_reasons(each, mended) for each in located]
    prepared.changes += mended.changes
    verify = Stage(name="verify", status="passed")
    try:
        if mended.changes:
            request.settings.progress("verifying the result against the original")
            prepared.max_abs_difference = baseline.check(mended.model, approximate=bool(mended.caveats))
        if mended.clean:
            _compare_with_original(prepared, diagnosis, approximate=bool(mended.caveats))
    except Differs as reason:
        verify = Stage(name="verify", status="failed", reason=str(reason))
        found.append(_not_the_original(str(reason)))
    coverage = diagnosis.coverage
    if mended.clean:
        ran_right = bool(coverage and coverage.whole_model)
        found += preparation.data_dependent_findings(mended.model, found, ran_right=ran_right)
    repair = Stage(name="repair", status="passed" if mended.clean else "failed", seconds=round(seconds, 3))
    earlier = [stage for stage in prepared.stages if stage.name != "verify"]
    return found, [*earlier, repair, verify, *diagnosis.stages]


def _compare_with_original(prepared: Prepared, diagnosis: Diagnosis, *, approximate: bool) -> None:
    subject, baseline = diagnosis.subject, prepared.baseline
    assert baseline is not None
    model = subject.model
    if diagnosis.outputs is None or any(is_random(node, model) for node in model.nodes):
        return
    expected = baseline.outputs[0]
    wrong = whole_differences(subject, model.outputs, diagnosis.outputs, expected)
    if wrong and not approximate:
        wrong = whole_differences(subject, model.outputs, diagnosis.outputs, expected, baseline.noise(0))
    if not wrong or any(fault.excuse == "tie" for fault in diagnosis.faults):
        return
    arrays = [(output.array(), want) for output, want in zip(diagnosis.outputs, expected, strict=False)]
    drifts = approximate or any(fault.excuse == "drift" for fault in diagnosis.faults)
    if not drifts or any(
        a is None or a.size != b.size or not relative_error(a, b) <= APPROXIMATE_ERROR for a, b in arrays
    ):
        raise Differs(f"on MIGraphX, in '{wrong[0].tensor}', {wrong[0].summary}")


def _unproved(session: Session, prepared: Prepared) -> tuple[Model, list[Finding], list[Stage], None]:
    assessment = assess(session, prepared.request, prepared.model, prepared.feeds, "cheap")
    why = session.unavailable or "the reference cannot run the original, so no repair could be verified"
    found = [
        replace(each.finding, advice=f"Not repaired: {why}. {_at_export(each.finding)}")
        if each.finding.severity == "error"
        else each.finding
        for each in assessment.located
    ]
    repair = Stage(name="repair", status="skipped", reason=why)
    return prepared.model, found, [*prepared.stages, repair, *assessment.stages[1:]], None


def _with_reasons(located: Located, mended: Mended) -> Finding:
    finding, scene, index = located.finding, located.scene, located.index
    if finding.severity != "error" or scene is None or index is None or finding.cause in ("model", "sizes"):
        return finding
    reasons = mended.refusals.get(scene.model.nodes[index].name) or ["rocmfix has no rewrite for this node"]
    needs_flag = any("--allow-approximate" in reason for reason in reasons)
    advice = f"Not repaired: {'; '.join(reasons[:3]).rstrip('.')}. {_at_export(finding)}"
    return replace(finding, advice=advice, fix="approximate" if needs_flag else None)


def _at_export(finding: Finding) -> str:
    return registry.BY_CODE[finding.code].sections["At export"]


def _not_the_original(reason: str) -> Finding:
    return Finding(
        code=unexplained.WRONG_RESULT.code,
        severity="error",
        evidence="observed",
        stage="verify",
        node=None,
        headline="The repaired model does not give the original's numbers",
        message=f"Each repair held on its own, but {reason}.",
    )


def _with_open_shapes(model: Model, original: Model) -> Model:
    proto = model.copy_proto()
    protos.replace_items(proto.graph.input, list(original.inputs.values()))
    protos.replace_items(proto.graph.output, list(original.proto.graph.output))
    return model.derive(proto)


def _next_steps(session: Session, request: Request, findings: Sequence[Finding], options: FixOptions) -> list[NextStep]:
    if session.unavailable:
        return next_steps.without_migraphx(session.unavailable)
    errors, shapes = [each for each in findings if each.severity == "error"], request.sizes.filled()
    if not errors or options.pin:
        return []
    if any(each.fix == "approximate" for each in errors):
        return next_steps.step(request, "Accept the approximate repairs:", "fix", shapes, ["--allow-approximate"])
    if all(each.code == "data-dependent-shape" for each in errors):
        return []  # no bug to report: each finding says where to cut the model
    if options.keep_dynamic:
        return next_steps.step(request, "With fixed sizes more repairs apply:", "fix", shapes)
    return next_steps.step(request, "Make a bug report for MIGraphX's maintainers:", "bundle", shapes)
