"""`check`: does it work on MIGraphX, and if not, where and why."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rocmfix.api import next_steps, size_findings
from rocmfix.api.assessment import Assessment, Located, assess, in_report_order
from rocmfix.api.prospects import with_prospects
from rocmfix.api.request import Request
from rocmfix.api.session import Session
from rocmfix.diagnose.examine import Depth
from rocmfix.diagnose.guess import guess_sizes
from rocmfix.errors import Exit
from rocmfix.findings import Finding, NextStep, Report, Stage, Verdict
from rocmfix.inputs.sizes import Shapes, bind
from rocmfix.rules import registry

EXIT_STATUS = {"pass": Exit.OK, "fail": Exit.FAILED, "unknown": Exit.NO_VERDICT}


@dataclass(frozen=True)
class Checked:
    report: Report
    located: list[Located]
    assessment: Assessment


def run_check(session: Session, request: Request, *, compare: bool = True, prospects: bool = True) -> Checked:
    depth: Depth = "full" if compare else "quick"
    is_open = any(not axis.is_batch for axis in request.sizes.open_axes)
    shapes: Shapes | None
    if is_open:
        assessment, shapes = _with_open_dimensions(session, request, "cheap" if compare else depth)
    else:
        shapes = request.sizes.filled()
        assessment = assess(session, request, bind(request.model, shapes), request.sample(shapes), depth)
        if request.sizes.open_axes:
            assessment.located = [_blaming_the_ones(each, request) for each in assessment.located]
    located = (
        with_prospects(session, request, assessment.located, try_them=compare) if prospects else assessment.located
    )
    findings = in_report_order(request, [*(each.finding for each in located), *size_findings.notices(request.sizes)])
    verdict = verdict_of(session, findings, assessment.stages, is_open=is_open)
    steps = _next_steps(session, request, located, findings, shapes, is_open)
    report = Report(
        command="check",
        verdict=verdict,
        exit_status=int(EXIT_STATUS[verdict]),
        model=request.info,
        summary=summary_of(session, verdict, findings, assessment.stages),
        migraphx=session.info,
        stages=tuple(assessment.stages),
        findings=findings,
        coverage=assessment.coverage,
        notes=tuple(session.engine.passed_over if session.engine else ()),
        next_steps=tuple(steps),
    )
    return Checked(report, located, assessment)


def verdict_of(
    session: Session, findings: tuple[Finding, ...], stages: list[Stage], *, is_open: bool = False
) -> Verdict:
    errors = [finding for finding in findings if finding.severity == "error"]
    if session.engine is None:
        return "fail" if any(finding.stage == "validate" for finding in errors) else "unknown"
    if errors:
        return "fail"
    # An ignored finding does not make MIGraphX accept the model.
    accepted = any(stage.name == "compile" and stage.status == "passed" for stage in stages)
    stopped = any(stage.name == "run" and stage.status == "failed" for stage in stages)
    return "pass" if accepted and not stopped and not is_open else "unknown"


def summary_of(session: Session, verdict: Verdict, findings: tuple[Finding, ...], stages: list[Stage]) -> str:
    count = sum(finding.severity == "error" for finding in findings)
    errors = f"{count} error{'s' * (count != 1)}"
    if verdict == "fail":
        return f"{errors}."
    if session.engine is None:
        return f"{f'{errors} predicted. ' if count else ''}No verdict: {session.unavailable}."
    status = {stage.name: stage.status for stage in stages}
    if verdict == "unknown":
        cause = "an ignored problem stops MIGraphX" if "failed" in status.values() else "the input sizes are open"
        return f"No verdict: {cause}."
    numbers = {"passed": "and its numbers agree", "failed": "and only ignored findings remain"}
    where = (
        ""
        if session.engine.info.gpu_tested
        else f" This was the {session.engine.target.name} target: no GPU was tested."
    )
    compared = numbers.get(status.get("compare", ""), "but its numbers were not compared")
    return f"MIGraphX accepts the model, {compared}.{where}"


def _with_open_dimensions(session: Session, request: Request, depth: Depth) -> tuple[Assessment, Shapes | None]:
    """Ask twice: with the 1s that MIGraphX would take, and with realistic sizes. What only the 1s break is theirs."""
    ones = request.sizes.filled()
    at_ones = assess(session, request, bind(request.model, ones), request.sample(ones), "compile")
    request.settings.progress("trying realistic input sizes")
    guessed = guess_sizes(request.model, request.sizes, session.reference, request.sample)
    if guessed is None:
        own = [each for each in at_ones.located if each.finding.cause != "sizes" and each.finding.node]
        result = Assessment(at_ones.stages, own, at_ones.diagnosis)
    else:
        result = assess(session, request, bind(request.model, guessed.shapes), guessed.feeds, depth)
    blamed = {each.finding.node for each in result.located if each.finding.severity == "error"}
    broken = [each for each in at_ones.located if each.finding.severity == "error" and each.finding.node not in blamed]
    if broken:
        first = min(broken, key=lambda each: (each.fault is None, each.index or 0))
        result.located.append(
            replace(first, finding=size_findings.caused_by_ones(first.finding, request.sizes, guessed))
        )
        result.stages = at_ones.stages
    else:
        result.located.append(Located(size_findings.open_dimensions(request.sizes, guessed)))
    return result, guessed.shapes if guessed else None


def _blaming_the_ones(located: Located, request: Request) -> Located:
    if located.finding.cause != "sizes" or located.finding.severity != "error":
        return located
    finding = size_findings.caused_by_ones(located.finding, request.sizes, None)
    return replace(located, finding=replace(finding, advice="Pass the real batch size with --shape or --dim."))


def _next_steps(
    session: Session,
    request: Request,
    located: list[Located],
    findings: tuple[Finding, ...],
    shapes: Shapes | None,
    is_open: bool,
) -> list[NextStep]:
    if session.unavailable:
        return next_steps.without_migraphx(session.unavailable)
    errors = [finding for finding in findings if finding.severity == "error"]
    guess = " (the sizes are guesses; put in your own)" if is_open else ""
    if shapes is None:
        return next_steps.step(request, "See the inputs and their dimensions:", "inspect", {})
    if not errors:
        return next_steps.step(request, f"Check it at real sizes{guess}:", "check", shapes) if is_open else []
    them = "it" if len(errors) == 1 else "them"
    constant = {each.finding.node for each in located if _is_constant(each)}
    if all(registry.BY_CODE[each.code].mended_by_freezing or (each.node in constant and each.fix) for each in errors):
        return next_steps.step(request, f"Freezing the shapes removes {them}{guess}:", "freeze", shapes)
    steps = []
    if mendable := [finding for finding in errors if finding.fix]:
        approximate = ["--allow-approximate"] if any(each.fix == "approximate" for each in mendable) else []
        share = them if len(mendable) == len(errors) else f"{len(mendable)} of them"
        partial = [] if len(mendable) == len(errors) else ["--keep-partial"]
        steps += next_steps.step(request, f"Repair {share}{guess}:", "fix", shapes, [*approximate, *partial])
    unsized = [each for each in errors if not each.fix and each.code == "data-dependent-shape"]
    if cut_at := next((_run_time_inputs(each) for each in located if each.finding in unsized[:1]), None):
        reason = "Cut the model before the size depends on data, and do the rest on the host:"
        steps += next_steps.step(request, reason, "freeze", shapes, [w for n in cut_at for w in ("--outputs", n)])
    elif any(not each.fix and each.evidence == "observed" and each.cause not in ("model", "sizes") for each in errors):
        steps += next_steps.step(request, "Make a bug report for MIGraphX's maintainers:", "bundle", shapes)
    return steps or next_steps.step(request, "See the inputs and their dimensions:", "inspect", {})


def _is_constant(located: Located) -> bool:
    scene, index = located.scene, located.index
    if scene is None or index is None or scene.model.nodes[index].op_type in ("Constant", "DequantizeLinear"):
        return False
    specs = list(map(scene.spec, scene.model.writes[index]))
    return scene.dependence.fixed.issuperset(scene.model.writes[index]) and all(s and s.size < 1 << 14 for s in specs)


def _run_time_inputs(located: Located) -> list[str]:
    if located.scene is None or located.index is None or (located.finding.node and located.finding.node.parents):
        return []
    model = located.scene.model
    return [name for name in model.reads[located.index] if name in model.producer and name not in model.constants]
