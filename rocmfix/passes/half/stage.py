"""The stage and the findings that the commands with `--fp16` share."""

from dataclasses import replace
from typing import Any

from rocmfix.findings import Finding, Stage
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import unexplained

STAGE = "fp16"


def skipped(draft: Draft, why: str) -> Draft:
    """Half precision was asked for, so the model cannot pass without it."""
    draft = draft.adding(Stage(name=STAGE, status="skipped", reason=why))
    return draft.without_verdict(f"float16 was not tested, because {why}")


def finding(headline: str, message: str, **fields: Any) -> Finding:
    code = unexplained.FP16_ERROR.code
    found = Finding(
        code=code, severity="error", evidence="observed", stage=STAGE, node=None, headline=headline, message=message
    )
    return replace(found, **fields)


def kept_in_float32(reason: str) -> Finding:
    return finding("A part of the package stays in float32", reason, severity="warning")
