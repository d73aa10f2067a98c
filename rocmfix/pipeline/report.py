"""The one place that builds a Report."""

import os
from collections.abc import Sequence
from typing import Any

from rocmfix.errors import Exit
from rocmfix.findings import ModelInfo, NextStep, Report, WrittenFile
from rocmfix.graph.describe import model_info
from rocmfix.passes.draft import Draft
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import Decision
from rocmfix.session import Session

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


def report_on(
    command: str,
    draft: Draft,
    session: Session,
    decision: Decision,
    steps: Sequence[NextStep],
    written: Sequence[WrittenFile] | None = None,
) -> Report:
    """`written` is None for a command that makes no model."""
    if draft.is_refused:
        steps = next_steps.inspect(draft.request)
    elif session.unavailable:
        steps = next_steps.without_migraphx(session.unavailable)
    return new_report(
        command,
        draft.request.info,
        decision,
        migraphx=session.info,
        stages=draft.stages,
        coverage=draft.diagnosis and draft.diagnosis.coverage,
        result=None if written is None or draft.is_refused else result_info(draft, written),
        max_abs_difference=draft.max_abs_difference,
        changes=draft.changes,
        written=tuple(written or ()),
        notes=(*draft.notes, *(session.engine.notes if session.engine else ())),
        next_steps=tuple(steps),
    )


def result_info(draft: Draft, written: Sequence[WrittenFile]) -> ModelInfo:
    own = [each.path for each in written[:2] if each.role in ("model", "weights")]
    return model_info(draft.model, own[0], sum(map(os.path.getsize, own))) if own else model_info(draft.model, "")
