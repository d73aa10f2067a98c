"""The stage and the findings that the commands with `--fp16` share."""

import math
from dataclasses import replace
from typing import Any

from rocmfix.errors import InputError
from rocmfix.findings import Finding, Stage
from rocmfix.graph import tensors
from rocmfix.graph.interval import UNBOUNDED
from rocmfix.inputs.phrases import some_of
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import unexplained

STAGE = "fp16"
_MOST_NAMED = 8


def skipped(draft: Draft, why: str) -> Draft:
    """Half precision was asked for, so the model cannot pass without it."""
    draft = draft.adding(Stage(name=STAGE, status="skipped", reason=why))
    return draft.without_verdict(f"float16 was not tested, because {why}")


def require_float_values(draft: Draft) -> None:
    """Whether float16 is enough depends on the size of the values, which a made-up sample only guesses."""
    model, given = draft.model, draft.request.given
    specs = draft.request.sizes.specs
    read = {name: spec for name, spec in specs.items() if model.is_used(name) and 0 not in (spec.shape or ())}
    floats = [name for name, spec in read.items() if tensors.is_float(spec.dtype)]
    unranged = [name for name in floats if math.isinf(model.value_ranges.get(name, UNBOUNDED).peak)]
    if unknown := [name for name in unranged if name not in given]:
        raise InputError(f"--fp16 needs the real values of {some_of(map(repr, unknown))}. {_remedy(unknown)}")
    if unranged and len(unranged) == len(read) and not any(given[name].any() for name in unranged):
        raise InputError(f"--fp16 learns nothing from a sample of zeros. {_remedy(unranged)}")


def _remedy(names: list[str]) -> str:
    flags = " ".join(f"--value {name}=LO..HI" for name in names[:_MOST_NAMED])
    return f"Give a real sample with --inputs FILE.npz, or the range of the values with {flags} (0..255 for pixels)"


def finding(headline: str, message: str, **fields: Any) -> Finding:
    code = unexplained.FP16_ERROR.code
    found = Finding(
        code=code, severity="error", evidence="observed", stage=STAGE, node=None, headline=headline, message=message
    )
    return replace(found, **fields)
