"""Compiles a model as it will be deployed, saves it as .mxr, and loads it again."""

import math
from collections.abc import Sequence

from rocmfix.context import Context
from rocmfix.errors import UnavailableError
from rocmfix.findings import Finding, Stage
from rocmfix.passes.draft import Draft
from rocmfix.passes.verify import departure_from_original
from rocmfix.rules.general import unexplained
from rocmfix.rules.rule import Rule
from rocmfix.runners.migraphx.outcome import Output


def require_mxr_target(context: Context) -> None:
    """A program for `ref` is useless on a GPU, so `auto` must not fall back to one."""
    engine = context.engine
    if engine is None:
        raise UnavailableError(f"--save-mxr needs MIGraphX: {context.unavailable}")
    if engine.target.is_simulated:
        raise UnavailableError(
            "--save-mxr needs the card itself: a program that was compiled on the simulator does not run on a GPU. "
            "Write the model here, and give it to the same command with --save-mxr on the machine that has the card"
        )
    if context.settings.target == "auto" and not engine.target.is_card:
        reason = engine.info.target_reason
        raise UnavailableError(f"--save-mxr compiles for the GPU, and {reason}. --target ref saves a CPU program")


def build(draft: Draft, context: Context) -> tuple[Draft, bytes | None]:
    harness = context.harness()
    harness.progress("compiling for deployment")
    seconds = harness.run_seconds(context.reference.trace(draft.model, draft.sample))
    runs = seconds <= min(harness.budget, harness.engine.timeout / 2)
    outcome, saved = harness.compile(draft.model).exported(draft.sample if runs else None)
    findings, notes = [], []
    if failure := outcome.failure:
        message = f"It passes as it is, and fails to {failure.stage} under --save-mxr."
        findings = [_finding(unexplained.for_failure(failure.stage, failure.kind), message, failure.text)]
    elif outcome.outputs is None:
        notes = [
            "The mxr program was compiled and loaded again but not run: "
            + (f"that would take about {seconds:.0f} s; raise --budget." if seconds < math.inf else "TopK has a race.")
        ]
    elif draft.baseline and draft.record.half_precision and not draft.model.is_random:
        findings = _half_precision_error(draft, outcome.outputs)
    elif draft.baseline and (problem := departure_from_original(draft, outcome.outputs)):
        findings = [_finding(unexplained.WRONG_RESULT, f"After saving and loading, {problem}.")]
    spent = round(sum(outcome.seconds.values()), 3)
    stage = Stage(name="mxr", status="failed" if findings else "passed", seconds=spent)
    return draft.adding(stage, findings=findings, notes=notes), None if findings else saved


def _half_precision_error(draft: Draft, outputs: Sequence[Output]) -> list[Finding]:
    """The precision step has judged the rounding. This is about the program that was saved."""
    assert draft.baseline
    comparison = draft.baseline.comparators[0].compare(outputs, is_inner=True)
    measured = f"After saving and loading, the relative L2 error is {comparison.relative_error:.3g}."
    return [] if comparison.is_close else [_finding(unexplained.FP16_ERROR, measured)]


def _finding(rule: Rule, message: str, said: str | None = None) -> Finding:
    return Finding(
        code=rule.code,
        severity="error",
        evidence="observed",
        stage="mxr",
        node=None,
        headline="The program for deployment does not work",
        message=message,
        migraphx_error=said,
    )
