from itertools import accumulate, pairwise
from typing import NamedTuple

from rocmfix.rules import Builder, Rule, Site, Value, is_op, precaution
from rocmfix.rules.barriers import lightest, with_inputs
from rocmfix.rules.fusion._neighbours import maker, movable_maker, only_reader
from rocmfix.rules.hazard import pattern_detector, predictor
from rocmfix.rules.shapes.layout import sizes

_MOST_NESTED = 4


class _Piece(NamedTuple):
    whole: str
    start: int
    end: int


class _Part(NamedTuple):
    """What a Concat joins, once the optimizer has merged the Concats before it."""

    given: Value
    """The input of the outer Concat that holds it."""
    piece: _Piece | None
    applied: tuple[str, ...]
    """The operators between the slice and the Concat. Where all parts share them, the optimizer moves them away."""


def _pieces(cutter: Site, axis: int) -> dict[str, _Piece]:
    """The outputs of a Split or a Slice along that axis alone."""
    if not is_op(cutter, "Split", "Slice") or (length := (whole := cutter.input(0)).fixed_dim(axis)) is None:
        return {}
    if cutter.op_type == "Split":
        lengths = [cutter.value(name).fixed_dim(axis) or 0 for name in cutter.node.output]
        spans = pairwise(accumulate(lengths, initial=0)) if cutter.attr("axis") % whole.rank == axis else ()
        return {name: _Piece(whole.name, *span) for name, span in zip(cutter.node.output, spans, strict=False)}
    starts, ends, axes, steps = (_argument(cutter, name) for name in ("starts", "ends", "axes", "steps"))
    if len(starts) != 1 or len(ends) != 1 or (axes or [0])[0] % whole.rank != axis or steps not in ([], [1]):
        return {}
    return {cutter.node.output[0]: _Piece(whole.name, *slice(starts[0], ends[0]).indices(length)[:2])}


def _argument(cutter: Site, name: str) -> list[int]:
    """Of a Slice. Empty if it is left out, or known only at run time."""
    value = cutter.optional(("data", "starts", "ends", "axes", "steps").index(name))
    known = value.constant if value else cutter.given.get(name)
    return [] if known is None else [int(each) for each in known]


def _parts(site: Site, given: Value, value: Value, axis: int, levels: int = _MOST_NESTED) -> list[_Part]:
    inner = maker(site, value) if levels else None
    if inner and is_op(inner, "Concat") and inner.attr("axis") % value.rank == axis and only_reader(inner):
        return [part for each in inner.inputs if each for part in _parts(site, given, each, axis, levels - 1)]
    applied = []
    while (source := movable_maker(site, value)) and sizes(source.input(0)) == sizes(value):
        applied.append(source.op_type)
        value = source.input(0)
    value = site.behind(value, {"Identity"})
    source = site.producer(value)
    return [_Part(given, _pieces(source, axis).get(value.name) if source else None, tuple(applied))]


def _all_pieces(site: Site, whole: str, axis: int) -> list[_Piece]:
    """In order, if they cover the axis once and each has a single reader. Only then is the tensor put back."""
    found = set()
    for cutter in map(site.facts.site, site.model.consumers[whole]):
        for name, piece in _pieces(cutter, axis).items():
            if site.model.is_used(name):
                if not only_reader(cutter, list(cutter.node.output).index(name)):
                    return []
                found.add(piece)
    pieces = sorted(found)
    edges = [0, *(edge for piece in pieces for edge in (piece.start, piece.end)), site.value(whole).fixed_dim(axis)]
    return pieces if len(pieces) > 1 and edges[::2] == edges[1::2] else []


def _is_mistaken_for(pieces: list[_Piece], parts: list[_Part], start: int) -> bool:
    """Whether the optimizer takes the parts from `start` on for these pieces of one tensor, and they are not."""
    window = [part.piece for part in parts[start : start + len(pieces)] if part.piece]
    spans = [(piece.start, piece.end) for piece in window]
    is_matched = len(window) == len(pieces) and spans == sorted(spans) and set(pieces) <= {each.piece for each in parts}
    is_alike = len({part.applied for part in parts if part.piece in (*pieces, *window)}) == 1
    return bool(pieces) and is_matched and is_alike and window != pieces


def _misread(site: Site) -> list[Value]:
    """The inputs that hold the first slice of a tensor which the optimizer would wrongly put in their place."""
    spec = site.output().spec
    if not spec or not spec.shape:
        return []
    axis = site.attr("axis", 1) % len(spec.shape)
    parts = [part for each in site.inputs if each for part in _parts(site, each, each, axis)]
    order, found = [part.piece for part in parts], []
    for first in dict.fromkeys(piece for piece in order if piece and piece.start == 0):
        if _is_mistaken_for(_all_pieces(site, first.whole, axis), parts, order.index(first)):
            found += [part.given for part in parts if part.piece == first]
    return found


_MESSAGE = "MIGraphX takes its inputs for the slices of one tensor in their own order, and joins that tensor instead."


def _fault(site: Site) -> str | None:
    return _MESSAGE if _misread(site) else None


def rewrite(site: Site, b: Builder) -> list[Value]:
    return with_inputs(site, b, {x.name: lightest(b, x) for x in dict.fromkeys(_misread(site))})


RULE = Rule(
    code="concat-of-slices",
    title="A Concat repeats or interleaves slices",
    what="""The Concat gives its slices in another order, with no message. Attention that shares each key head among
        several query heads can be exported in this form.""",
    why="""`simplify_algebra` replaces the slices of a tensor by the tensor itself, where a Concat joins them again. It
        checks that their starts do not fall. It does not check that each comes once, or from the same tensor.""",
    releases="Seen on 7.1.1, on the simulator. The source has the fault from ROCm 6.0 to MIGraphX 2.16.",
    at_export="Repeat with `expand` and `reshape`, or with `repeat_interleave`.",
    with_rocmfix="`rocmfix fix` puts a barrier between the first slice and the Concat.",
    detect=pattern_detector(("Concat",), _fault),
    predict=predictor(("Concat",), _fault, in_gpu_pipeline=False),
    repairs=(precaution(("Concat",), rewrite, "hide the first slice from the optimizer", where=_misread),),
    spans_nodes=True,
    is_sure_on_a_gpu=True,
)
