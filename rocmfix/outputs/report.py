"""The one place that builds a Report."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rocmfix.context import Context
from rocmfix.errors import Exit, UnavailableError
from rocmfix.findings import ModelInfo, Report, WrittenFile
from rocmfix.graph.describe import model_info
from rocmfix.inputs.request import Request
from rocmfix.outputs.suggestions import suggestions
from rocmfix.passes.draft import Draft, Refused
from rocmfix.passes.switches import note_switches
from rocmfix.plan.advice import Advice, advise
from rocmfix.plan.decide import Decision, decide
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy
from rocmfix.plan.profiles.profiles import Unplanned
from rocmfix.runners.reference.reference import CannotRun

OBSTACLES = (Unplanned, Refused, CannotRun, UnavailableError)
"""What ends a `deploy` with a report."""

_EXIT_STATUS = {"pass": Exit.OK, "fail": Exit.FAILED, "unknown": Exit.NO_VERDICT}


def new_report(command: str, model: ModelInfo, decision: Decision, status: Exit | None = None, **fields: Any) -> Report:
    """`status` is for a command whose exit status does not follow from the verdict."""
    return Report(
        command=command,
        verdict=decision.verdict,
        exit_status=int(_EXIT_STATUS[decision.verdict] if status is None else status),
        model=model,
        summary=decision.summary,
        findings=decision.findings,
        **fields,
    )


def report_on(advice: Advice, context: Context, written: Sequence[WrittenFile] | None = None) -> Report:
    """A plan's report. `written` is None for a command that makes no model."""
    draft, decision = advice.draft, decide(advice.draft, context)
    report = replace(
        report_of(advice.asked.goal.value, draft, context, decision), next_steps=tuple(suggestions(advice, context))
    )
    if written is None:
        return report
    result = None if draft.record.is_refused else result_info(draft, written)
    if not written:
        return replace(report, result=result, summary=f"Nothing was written. {report.summary}")
    return replace(report, result=result, written=tuple(written), usage=draft.record.usage)


def report_of(command: str, draft: Draft, context: Context, decision: Decision) -> Report:
    """All that the draft's record says."""
    record = draft.record
    return new_report(
        command,
        draft.request.info,
        decision,
        migraphx=context.info,
        stages=record.stages,
        coverage=draft.diagnosis and draft.diagnosis.coverage,
        max_abs_difference=None if record.inconclusive else record.max_abs_difference,
        half_precision=record.half_precision,
        changes=record.changes,
        chosen_sizes=draft.request.chosen_sizes,
        notes=(*draft.request.notes, *record.notes, *(context.engine.notes if context.engine else ())),
    )


def check_report(context: Context, request: Request, policy: Policy) -> tuple[Report, Draft]:
    """For a command that builds on what `check` finds. It tries none of its suggestions."""
    done = plan(context, request, policy)
    advice = advise(context, note_switches(done.draft), policy, "not tried")
    return report_on(advice, context), advice.draft


def result_info(draft: Draft, written: Sequence[WrittenFile]) -> ModelInfo:
    own = [each.path for each in written[:2] if each.role in ("model", "weights")]
    return model_info(draft.model, own[0], sum(map(os.path.getsize, own))) if own else model_info(draft.model, "")


def report_undeployed(draft: Draft, context: Context, obstacle: Exception | None = None) -> Report:
    """For a `deploy` that writes nothing."""
    if isinstance(obstacle, Unplanned):
        draft = obstacle.plan.draft.recording(changes=())
    elif isinstance(obstacle, Refused):
        draft = draft.refused(obstacle.finding)
    elif obstacle:
        draft = draft.without_verdict(str(obstacle))
    return replace(report_on(Advice(draft, Policy(Goal.PACKAGE)), context, ()), result=None)
