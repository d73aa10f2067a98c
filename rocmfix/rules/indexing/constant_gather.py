import math

import numpy as np

from rocmfix.graph.operator_classes import RESHAPES
from rocmfix.rules import Builder, Mend, Rule, Site, Symptom, Value, detector, is_op, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.shapes.layout import numbered, packed

_OPS = ("Gather", "GatherElements")
_CHOICE = "a choice between the two inputs of the Concat before it"
_RESIZE = "a Resize by whole factors"


def _message(pattern: str) -> str:
    return f"MIGraphX's optimizer takes it for {pattern}, and ignores its constant indices."


def _source(site: Site) -> Value | None:
    """The tensor before the reshape that MIGraphX sees ahead of the gather. Its parser adds one to GatherElements."""
    source = site.behind(site.input(0), RESHAPES)
    return source if source is not site.input(0) or site.op_type == "GatherElements" else None


def _mistaken_for(site: Site) -> str | None:
    indices, source = site.input(1), _source(site)
    if indices.constant is None or source is None or not indices.constant.size:
        return None
    stack = site.producer(source)
    if stack and is_op(stack, "Concat") and [each and each.shape for each in stack.inputs] == [indices.shape] * 2:
        return _CHOICE
    is_flat = site.op_type == "GatherElements" or site.input(0).rank == 1
    is_multiple = is_flat and any(_divides(each.shape, indices.shape) for each in (source, site.input(0)))
    return _RESIZE if is_multiple else None


def _divides(shape: tuple[int, ...], larger: tuple[int, ...]) -> bool:
    return len(shape) == len(larger) and all(n and m % n == 0 for n, m in zip(shape, larger, strict=True))


def _detect(site: Site, symptom: Symptom) -> str | None:
    is_optimized = symptom.in_gpu_pipeline and not (symptom.failure and symptom.failure.stage == "parse")
    if is_optimized and (pattern := _mistaken_for(site)):
        return _message(pattern)
    return None


def add_an_axis(site: Site, b: Builder) -> Value:
    """Both patterns need indices of the source's rank. They are int32, which the GPU target keeps exact."""
    x, indices = site.input(0), site.input(1).array.astype(np.int64)
    axis = site.attr("axis") % x.rank
    indices = np.where(indices < 0, indices + x.dim(axis), indices)
    if site.op_type == "GatherElements":
        places = [indices if at == axis else numbered(at, size, x.rank) for at, size in enumerate(indices.shape)]
        indices = sum((each * math.prod(x.shape[at + 1 :]) for at, each in enumerate(places)), np.zeros_like(indices))
        x, axis = b.Reshape(x, [-1]), 0
    return packed(b, b.Gather(x, b.const(indices[..., None], np.int32), axis=axis), site.output().shape)


def _predict(site: Site) -> str | None:
    """MIGraphX does test that the indices repeat as the pattern's would, but not where they point."""
    pattern, indices = _mistaken_for(site), site.input(1).constant
    if pattern is None or indices is None:
        return None
    if pattern == _CHOICE and site.op_type == "Gather" and indices.any() and not indices.all():
        return None
    if pattern == _RESIZE and not any(
        _repeats_in_blocks(site, each.shape) for each in (_source(site), site.input(0)) if each
    ):
        return None
    return _message(pattern)


def _repeats_in_blocks(site: Site, shape: tuple[int, ...]) -> bool:
    indices = site.input(1).array
    if not _divides(shape, indices.shape):
        return False
    firsts = [np.arange(m) // (m // n) * (m // n) for n, m in zip(shape, indices.shape, strict=True)]
    return bool((indices == indices[np.ix_(*firsts)]).all())


RULE = Rule(
    code="constant-gather",
    spans_nodes=True,
    title="A gather with constant indices is dropped",
    what="""A GatherElements with constant indices returns its input, or a stretched copy of it, with no message. So
        does a Gather after a Reshape, which is how `torch.take` is exported.""",
    why="""MIGraphX parses Resize into a gather from a flattened tensor, and its optimizer turns such a gather back into
        a broadcast. It looks at the shape of the indices, and not at where they point. A second pattern takes a gather
        from two concatenated tensors for a choice between them.""",
    releases="Seen on 7.1.1, on the simulator (gfx90a). `ref` does not run the optimizer.",
    mend=Mend("7.2.3"),
    at_export="Index with a flat list, and reshape the result: `x.flatten()[i.flatten()].reshape(i.shape)`.",
    with_rocmfix="""`fix` gives the indices one more axis, so that neither pattern matches, and reshapes the result. It
        does so on `ref` too.""",
    detect=detector(_OPS, _detect),
    predict=predictor(_OPS, _predict, in_gpu_pipeline=False),
    repairs=(precaution(_OPS, add_an_axis, "gather with indices of another rank, then reshape", where=_mistaken_for),),
)
