"""Resizes whose index tables exhaust the parser."""

from rocmfix.rules.imaging._resize_axes import OPS
from rocmfix.rules.imaging._standard import is_op
from rocmfix.rules.rule import Rule, Symptom
from rocmfix.rules.site import Site

_LARGE_RESULT = 1 << 20


def is_large(site: Site) -> bool:
    result = site.output().spec
    return result is not None and result.size > _LARGE_RESULT


def _detect(symptom: Symptom) -> str | None:
    failure = symptom.failure
    exhausted = failure and (failure.kind in ("hang", "memory") or "bad_alloc" in failure.text)
    if is_op(symptom.site, *OPS) and exhausted and is_large(symptom.site):
        return f"MIGraphX computes and stores indices for every element of the result, {symptom.site.output().spec}."
    return None


RULE = Rule(
    code="resize-too-large",
    title="A large Resize exhausts the parser's time or memory",
    what="Parsing a Resize or Upsample with many millions of results runs past the time limit or out of memory.",
    why="""The parser stores one index for each element of a nearest result. For a bilinear one it stores four indices
        and three weights, for every channel over again.""",
    releases="Seen on 7.1.1.",
    at_export="Resize after the number of channels has been reduced, or outside the model.",
    with_rocmfix="`fix` gathers and weights along each axis, which needs one index for each row and column.",
    detect=_detect,
)
