"""The repair loop holds each step against the step before. Here the result is held against the original."""

from collections.abc import Sequence
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.findings import Finding, Stage
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import unexplained
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.verify.baseline import Differs, as_a_repaired_model


def verify(draft: Draft, context: Context) -> Draft:
    baseline, diagnosis, repairs = draft.baseline, draft.diagnosis, draft.repairs
    if baseline is None or diagnosis is None or repairs is None:
        return draft
    try:
        if draft.record.changes:
            context.settings.progress("verifying the result against the original")
            largest = baseline.check(draft.model, as_a_repaired_model, approximate=draft.is_approximate)
            draft = draft.recording(max_abs_difference=largest)
        outputs = diagnosis.outputs if repairs.is_clean else None
        if outputs is not None and (problem := departure_from_original(draft, outputs)):
            raise Differs(f"on MIGraphX, {problem}")
    except Differs as reason:
        finding = departure(
            "The repaired model does not give the original's numbers", f"Each repair held on its own, but {reason}."
        )
        unsound = replace(draft, repairs=replace(repairs, is_sound=False))
        return unsound.adding(Stage(name="verify", status="failed", reason=str(reason)), findings=[finding])
    return draft.adding(Stage(name="verify", status="passed"))


def departure(headline: str, message: str, advice: str | None = None) -> Finding:
    """For a result that does not give the original's numbers, though no node is to blame."""
    return Finding(
        code=unexplained.WRONG_RESULT.code,
        severity="error",
        evidence="observed",
        stage="verify",
        node=None,
        headline=headline,
        message=message,
        advice=advice,
    )


def departure_from_original(draft: Draft, outputs: Sequence[Output]) -> str | None:
    """How MIGraphX's outputs differ, unless the ties and the drift that the diagnosis found account for it."""
    assert draft.baseline and draft.diagnosis
    comparator = replace(draft.baseline.comparators[0], may_lose_rounding=draft.diagnosis.may_lose_rounding)
    comparison = comparator.compare(outputs)
    excuses = {fault.excuse for fault in draft.diagnosis.faults}
    drifts = (draft.is_approximate or "drift" in excuses) and comparison.is_close
    return comparison.summary if comparison.is_different and not drifts and "tie" not in excuses else None
