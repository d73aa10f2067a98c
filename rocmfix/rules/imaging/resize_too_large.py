from rocmfix.graph.operator_classes import RESIZES
from rocmfix.rules import Deployment, Rule, Site, Symptom, detector, is_op

_LARGE_RESULT = 1 << 20
_WARNING_BYTES = 512 << 20
# For each element of an image that is resized on two axes.
_TABLE_BYTES = {"nearest": 4, "linear": 28}


def is_large(site: Site) -> bool:
    result = site.output().spec
    return result is not None and result.size > _LARGE_RESULT


def _detect(site: Site, symptom: Symptom) -> str | None:
    failure = symptom.failure
    exhausted = failure and (failure.kind in ("hang", "memory") or "bad_alloc" in failure.text)
    if exhausted and is_large(site):
        return f"MIGraphX computes and stores indices for every element of the result, {site.output().spec}."
    return None


def _predict(site: Site, deployment: Deployment) -> str | None:
    if not is_op(site, *RESIZES) or (result := site.output().spec) is None:
        return None
    stored = result.size * _TABLE_BYTES.get(site.attr("mode"), 0)
    if stored < _WARNING_BYTES or result == site.input(0).spec:
        return None
    return f"MIGraphX's parser builds about {stored >> 20:,} MiB of indices and weights for this result, {result}."


RULE = Rule(
    code="resize-too-large",
    title="A large Resize exhausts the parser's time or memory",
    what="""A Resize or Upsample with millions of results takes seconds to parse and bloats the compiled program.
        A very large one runs past the time limit or out of memory.""",
    why="""The parser stores one index for each element of a nearest result. For a bilinear one it stores four indices
        and three weights, for every channel over again.""",
    releases="Seen on 7.1.1.",
    at_export="Resize after the number of channels has been reduced, or outside the model.",
    with_rocmfix="""`check` warns from 512 MiB of tables. Where the parser gives out, `fix` gathers and weights along
        each axis, which needs a few indices for each row and column.""",
    detect=detector(RESIZES, _detect),
    predict=_predict,
)
