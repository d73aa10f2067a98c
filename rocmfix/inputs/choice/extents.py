"""A range for each open dimension: as wide as its role asks, the graph allows, and a deploy of minutes can verify."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rocmfix.graph.operator_classes import CONTROL_FLOW, SELECTORS
from rocmfix.inputs.choice import data_lengths
from rocmfix.inputs.choice.dimensions import AxisSizes, Dimension, Role, resized
from rocmfix.inputs.choice.hints import Hint
from rocmfix.inputs.choice.limits import Freedom, free_dimensions, longest
from rocmfix.inputs.choice.probes import Attempt, SizeProber
from rocmfix.inputs.ranges import Extent, span, upper

MOST_WORK = 64e9
"""At the upper end, as `Attempt.work` counts it. ViT base does 21e9 on one image."""
MOST_OUTPUT_BYTES = 64 << 20
MOST_CONTEXT = 2048
MOST_BATCH = 8
_MOST_STEPS = 64

_WANTED = {
    Role.HEIGHT: 1280,
    Role.WIDTH: 1280,
    Role.SIDE: 128,
    Role.SOUND: 30 * 16000,
    Role.LENGTH: 512,
    Role.FRAMES: 3000,
}
_TEXT_LINE_WIDTH = 960
_CLASSIFIED_SIDE = 384
_UNMASKED_SOURCE = 1500
"""An encoder that needs no mask is one for sound or images. Whisper's gives this many states."""
_FEW_TOKENS = 3
_SHARES = [share / 2**halvings for halvings in range(8) for share in (1, 0.75)]
_TABLE_ENDS = "as far as the model's position table goes"


@dataclass(frozen=True)
class Reasoned:
    extent: Extent
    reason: str


Chosen = dict[Dimension, Reasoned]


def choose_extents(
    prober: SizeProber, usual: Attempt, hints: Mapping[Role, Hint], *, is_text_line: bool
) -> tuple[Chosen, Attempt]:
    """Also the largest sizes that were run. A dimension that is left out keeps its usual size."""
    chosen = _sources(prober, usual.point, hints)
    if prober.having(Role.CACHE):
        return chosen | _decoder(prober, usual.point, hints), usual
    candidates = prober.open(*_WANTED)
    if is_text_line:
        for each in prober.open(Role.HEIGHT):
            chosen[each] = Reasoned(each.size_in(usual.point), "the height of a text line that the model's strides fit")
            candidates.remove(each)
    usual = prober.at(resized(usual.point, {each: upper(chosen[each].extent) for each in chosen}))
    free = free_dimensions(prober, usual.point, candidates)
    wanted = {each: _wanted(prober, usual, each.role, hints, is_text_line) for each in free}
    lengths, largest = _lengths(prober, usual, free, wanted)
    return chosen | lengths | {each: _batch(prober, usual, largest, each) for each in prober.open(Role.BATCH)}, largest


def _wanted(prober: SizeProber, usual: Attempt, role: Role, hints: Mapping[Role, Hint], is_text_line: bool) -> Hint:
    hint, most = hints.get(role), _WANTED[role]
    if role in (Role.HEIGHT, Role.WIDTH):
        is_classifier = all(
            spec.size in (spec.shape or (1,))[:2] or len(spec.shape or ()) < 3 for spec in usual.outputs
        )
        if is_text_line:
            most = _TEXT_LINE_WIDTH
        elif is_classifier and prober.operators.isdisjoint(SELECTORS):
            most = _CLASSIFIED_SIDE
        return hint if hint and hint.size > most else Hint(most, "")
    if hint and role is Role.LENGTH and hint.size > MOST_CONTEXT:
        return Hint(MOST_CONTEXT, "")
    return hint or Hint(most, "")


def _lengths(
    prober: SizeProber, usual: Attempt, free: Mapping[Dimension, Freedom], wanted: Mapping[Dimension, Hint]
) -> tuple[Chosen, Attempt]:
    """They shrink together until the work fits, but never below the usual sizes."""
    for share in _SHARES:
        asked = {each: _on_step(wanted[each].size * share, each, free[each], usual.point) for each in free}
        if share != _SHARES[-1] and _load(usual) * _growth(usual, resized(usual.point, asked)) > 1:
            continue
        highs = {each: longest(prober, usual.point, each, size) for each, size in asked.items()}
        highs = {each: _on_step(size, each, free[each], usual.point) for each, size in highs.items()}
        largest = prober.at(resized(usual.point, highs))
        if largest.runs and _load(largest) <= 1:
            break
    else:
        largest = usual
    chosen = {}
    for each, freedom in free.items():
        high = each.size_in(largest.point)
        reason = ", ".join(_length_reasons(each, freedom, wanted[each], asked[each], high))
        chosen[each] = Reasoned(span(freedom.low, high, freedom.step), reason)
    return chosen, largest


def _on_step(size: float, dimension: Dimension, freedom: Freedom, usual: AxisSizes) -> int:
    return max(int(size) // freedom.step * freedom.step, dimension.size_in(usual))


def _length_reasons(dimension: Dimension, freedom: Freedom, wanted: Hint, asked: int, high: int) -> Iterator[str]:
    yield dimension.role.value
    if freedom.step > 1:
        yield f"in steps of the model's stride of {freedom.step}"
    if high < asked:
        yield _TABLE_ENDS
    elif high + freedom.step <= wanted.size:
        yield "as far as a deploy of minutes can verify"
    else:
        yield f"up to {wanted.source}" if wanted.source else "up to a size that covers common use"


def _growth(usual: Attempt, point: AxisSizes) -> float:
    """Of the input that grows the most."""
    ratios = dict.fromkeys(usual.shapes, 1.0)
    for (name, axis), size in point.items():
        ratios[name] *= size / max(usual.point[name, axis], 1)
    return max(ratios.values())


def _load(attempt: Attempt) -> float:
    """1 is the most that may be chosen."""
    loads = attempt.work / MOST_WORK, attempt.output_bytes / MOST_OUTPUT_BYTES, attempt.steps_in_bodies / _MOST_STEPS
    return max(loads) * data_lengths.headroom(attempt)


def _batch(prober: SizeProber, usual: Attempt, largest: Attempt, batch: Dimension) -> Reasoned:
    size = batch.size_in(usual.point)
    if stated := [each.stated for each in prober.having(Role.BATCH) if each.stated is not None]:
        return Reasoned(stated[0], "a batch, as you gave it for another input")
    is_one_range = len({axis.name or axis for axis in batch.axes}) == 1
    if not is_one_range:
        return Reasoned(size, "a batch, for which the inputs have no common name")
    if not prober.operators.isdisjoint(CONTROL_FLOW | SELECTORS):
        return Reasoned(size, "a batch, which a model that branches or selects may not take padded")
    most = math.floor(size / max(_load(largest), size / MOST_BATCH))
    if most <= size:
        return Reasoned(size, "a batch, with no room for more beside the other sizes")
    if not prober.at(resized(usual.point, {batch: size + 1})).runs:
        return Reasoned(size, "a batch, which the model fixes")
    return Reasoned(span(size, most), "a batch, with the room that the other sizes leave")


def _sources(prober: SizeProber, point: AxisSizes, hints: Mapping[Role, Hint]) -> Chosen:
    """The encoder's states, their mask and the caches that are made from them all have one length."""
    sources = prober.having(Role.SOURCE)
    if stated := [each.stated for each in sources if each.stated is not None]:
        return dict.fromkeys(prober.open(Role.SOURCE), Reasoned(stated[0], f"{Role.SOURCE.value}, as you gave it"))
    chosen = {}
    for each in free_dimensions(prober, point, sources):
        is_text = any("mask" in axis.input for axis in each.axes)
        hint = hints.get(Role.SOURCE) or Hint(_WANTED[Role.LENGTH] if is_text else _UNMASKED_SOURCE, "a common size")
        chosen[each] = Reasoned(span(1, hint.size), f"{Role.SOURCE.value}, up to {hint.source}")
    return chosen


def _decoder(prober: SizeProber, point: AxisSizes, hints: Mapping[Role, Hint]) -> Chosen:
    """It is run with a few new tokens at most. A package serves a long prompt in pieces."""
    cache = prober.having(Role.CACHE)[0]
    context, reason = _context(prober, point, hints)
    least_past = 0 if prober.at(resized(point, {cache: 0})).runs else 1
    chosen = {
        each: Reasoned(each.size_in(point), "a decoder serves one text at a time") for each in prober.open(Role.BATCH)
    }
    for each in prober.open(Role.CACHE):
        chosen[each] = Reasoned(span(least_past, context), f"a cache, {reason}")
    for each in prober.open(Role.TOKENS):
        if prober.at(resized(point, {cache: least_past, each: _FEW_TOKENS})).runs:
            chosen[each] = Reasoned(span(1, context), "the new tokens, as many as the cache holds")
    for each in prober.open(Role.MASK):
        chosen[each] = Reasoned(span(1, context), Role.MASK.value)
    return chosen


def _context(prober: SizeProber, point: AxisSizes, hints: Mapping[Role, Hint]) -> tuple[int, str]:
    """The most positions, old and new together."""
    for each in prober.having(Role.CACHE, Role.MASK):
        if each.stated:
            return upper(each.stated), "as long as you gave it"
    wanted, reason = MOST_CONTEXT, "up to the longest that rocmfix chooses"
    if (hint := hints.get(Role.CACHE)) and hint.size < wanted:
        wanted, reason = hint.size, f"up to {hint.source}"
    tokens = prober.having(Role.TOKENS)
    wanted = max([wanted, *(upper(each.stated) for each in tokens if each.stated)])
    new = tokens[0].size_in(point) if tokens else 1
    context = longest(prober, point, prober.having(Role.CACHE)[0], wanted, spare=new)
    return context, reason if context == wanted else _TABLE_ENDS
