"""The one place that builds a Report."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rocmfix.context import Context
from rocmfix.errors import Exit
from rocmfix.findings import ModelInfo, NextStep, Report, WrittenFile
from rocmfix.graph.describe import model_info
from rocmfix.passes.draft import Draft
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import Decision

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
    context: Context,
    decision: Decision,
    steps: Sequence[NextStep],
    written: Sequence[WrittenFile] | None = None,
) -> Report:
    """`written` is None for a command that makes no model."""
    if draft.is_refused:
        steps = next_steps.inspect(draft.request)
    elif context.unavailable:
        steps = next_steps.without_migraphx(context.unavailable)
    elif draft.diagnosis and draft.diagnosis.budget_needed and decision.verdict == "unknown":
        steps = _covering_step(command, draft)
    return new_report(
        command,
        draft.request.info,
        decision,
        migraphx=context.info,
        stages=draft.stages,
        coverage=draft.diagnosis and draft.diagnosis.coverage,
        result=None if written is None or draft.is_refused else result_info(draft, written),
        max_abs_difference=draft.max_abs_difference,
        half_precision=draft.half_precision,
        changes=draft.changes,
        written=tuple(written or ()),
        usage=draft.usage if written else None,
        notes=(*draft.request.notes, *draft.notes, *(context.engine.notes if context.engine else ())),
        next_steps=tuple(steps),
    )


def _covering_step(command: str, draft: Draft) -> list[NextStep]:
    """The comment says what is missing, since the command is the report's last line."""
    assert draft.diagnosis and draft.diagnosis.coverage
    coverage, flags = draft.diagnosis.coverage, ["--budget", f"{draft.diagnosis.budget_needed:g}"]
    flags += ["--allow-approximate"] * draft.is_approximate + ["--compare"] * (command == "freeze")
    flags += ["--fp16"] * bool(draft.status("fp16"))
    steps = next_steps.step(draft.request, "Compare the rest too:", command, draft.request.sizes.filled(), flags)
    comment = f"  # covers the other {coverage.nodes - coverage.covered:,} of {coverage.nodes:,} nodes"
    return [replace(each, command=each.command + comment) for each in steps]


def result_info(draft: Draft, written: Sequence[WrittenFile]) -> ModelInfo:
    own = [each.path for each in written[:2] if each.role in ("model", "weights")]
    return model_info(draft.model, own[0], sum(map(os.path.getsize, own))) if own else model_info(draft.model, "")
