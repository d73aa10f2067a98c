"""The stage and the findings that `check --fp16` and `fix --fp16` share."""

from dataclasses import replace
from typing import Any

from rocmfix.findings import Finding, Stage
from rocmfix.graph import tensors
from rocmfix.passes.draft import Draft
from rocmfix.passes.half.accuracy import HEADROOM
from rocmfix.rules.general import unexplained

STAGE = "fp16"


def skipped(draft: Draft, why: str) -> Draft:
    """Half precision was asked for, so the model cannot pass without it."""
    inconclusive = draft.inconclusive or f"float16 was not tested, because {why}"
    return draft.adding(Stage(name=STAGE, status="skipped", reason=why), inconclusive=inconclusive)


def sample_notes(draft: Draft) -> list[str]:
    """Whether float16 is enough depends on the size of the values, which a made-up sample only guesses."""
    sample, given = draft.sample, draft.request.given
    made_up = [array for name, array in sample.items() if name not in given and tensors.is_float(array.dtype)]
    peak = max(map(tensors.peak, made_up), default=0.0)
    note = (
        f"The sample is made up, and float16 was tried only on inputs of up to {HEADROOM * peak:.3g}. "
        "If yours are larger, such as pixels up to 255, give a real sample with --inputs."
    )
    return [note] if peak else []


def finding(headline: str, message: str, **fields: Any) -> Finding:
    code = unexplained.FP16_ERROR.code
    found = Finding(
        code=code, severity="error", evidence="observed", stage=STAGE, node=None, headline=headline, message=message
    )
    return replace(found, **fields)
