"""The one suite of samples: other inputs that a user can give, each of a kind that hides faults.

They are inputs of the whole model, so a node gets only the values that can really reach it.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping

import numpy as np

from rocmfix.graph import data_dependence, infer, protos, tensors
from rocmfix.graph.cost import model_cost
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.verify import integers
from rocmfix.verify.sample import Sample, without_repeats

_LARGE = 200
_OFFSETS = {"float32": 1000, "float64": 1_700_000_000}
_NARROW_OFFSET = 30
"""Each offset leaves its type enough digits to tell the values apart."""
_GROWING = frozenset({"ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile", "Upsample"})
_HEAVY_OPERATIONS = 1e8

_Change = tuple[str, Feeds]
"""What the changed inputs are, in words that follow "the values are", and their new values."""


def suite(trace: Trace, kept: Container[str] = ()) -> list[Sample]:
    """Valid inputs other than the trace's own, of the same shapes, and within the ranges that the user gave.

    The inputs in `kept` stay as they are.
    """
    model, first, facts = trace.model, trace.feeds, GraphFacts(trace.model, trace)
    given = {name: array for name, array in first.items() if array.size and name in model.inputs and name not in kept}
    setters = _course_setters(facts)
    free = {name: array for name, array in given.items() if name not in setters}
    masks = {name: array for name, array in free.items() if _is_mask(facts, name, array)}
    floats = {name: array for name, array in free.items() if tensors.is_float(array.dtype) and name not in masks}
    whole = {name: array for name, array in given.items() if array.dtype.kind in "iu" and name not in masks}
    flags = {name: array for name, array in free.items() if array.dtype.kind == "b"}

    def sample(change: _Change, *, is_extreme: bool = False) -> Sample:
        words, arrays = change
        fitted = {name: _fitted(array, first[name], model.value_ranges.get(name)) for name, array in arrays.items()}
        return Sample(f"when the values of {_listed(arrays)} are {words}", first | fitted, is_extreme)

    found = [
        sample(("in another order", reordered({name: given[name] for name in given if name not in masks}).feeds)),
        *map(sample, _mask_changes(masks)),
        sample(("inverted", _each(flags, np.logical_not))),
    ]
    of_integers = integers.changes(facts, whole, setters, is_heavy=is_heavy(model)) if whole else ()
    extremes = itertools.chain(of_integers, _float_changes(floats, model.value_ranges))
    found += [sample(change, is_extreme=True) for change in extremes]
    return _valid(trace, without_repeats(first, found))


def reordered(feeds: Feeds) -> Sample:
    """Other values from the sample's own range, so that what was valid stays valid. It needs no graph."""
    rng = np.random.default_rng(1)
    return Sample("when the values are in another order", _each(feeds, lambda array: _shuffled(array, rng)))


def is_heavy(model: Model) -> bool:
    """Whether a run costs enough that fewer are made."""
    return model_cost(model, infer.infer(model)).operations > _HEAVY_OPERATIONS


def _shuffled(array: Array, rng: np.random.Generator) -> Array:
    if array.size <= 1:
        return array
    if tensors.is_float(array.dtype):
        return np.asarray(rng.permutation(array.reshape(-1)).reshape(array.shape) * 0.75).astype(array.dtype)
    # A short integer vector is usually a shape or a set of pads, where each position has its own meaning.
    return array if array.ndim == 1 and array.size <= 8 else np.roll(array, 1, axis=0 if array.shape[-1] <= 4 else -1)


def _float_changes(floats: Feeds, stated: Mapping[str, Interval]) -> Iterator[_Change]:
    peak = max((tensors.peak(each[np.isfinite(each)]) for each in floats.values()), default=0)
    factor = round(min(max(_LARGE / (peak or 1), 2), 1000))
    wide = _each(floats, lambda each: each.astype(float))
    yield f"{factor} times as large as in the sample", _each(wide, lambda each: each * factor)
    yield "negative", _each(wide, lambda each: -np.abs(each))
    yield "zero", _each(wide, np.zeros_like)
    yield "rounded to halves, so that many are equal", _each(wide, lambda each: np.round(each * 2) / 2)
    offsets = {name: _OFFSETS.get(array.dtype.name, _NARROW_OFFSET) for name, array in floats.items()}
    unbounded = {name: array + offsets[name] for name, array in wide.items() if name not in stated}
    yield f"moved by {' or '.join(dict.fromkeys(f'{offsets[name]:,}' for name in unbounded))}", unbounded
    rng = np.random.default_rng(2)
    bounded = {name: array for name, array in wide.items() if name in stated}
    # Close values far from zero cancel, which the two ends alone would not show.
    yield "near the top of their range", {name: stated[name].high - rng.random(a.shape) for name, a in bounded.items()}
    yield "at both ends of their range", {name: rng.choice(stated[name], a.shape) for name, a in bounded.items()}


def _mask_changes(masks: Feeds) -> Iterator[_Change]:
    """No row is all zeros, since attention over nothing has no one right result."""

    def keeping(is_kept: Callable[[Array, int], Array]) -> Feeds:
        return _each(
            masks, lambda mask: np.broadcast_to(is_kept(np.arange(mask.shape[-1]), mask.shape[-1]), mask.shape)
        )

    yield "zero in their second half", keeping(lambda place, length: place < (length + 1) // 2)
    yield "zero in all but their last place", keeping(lambda place, length: place == length - 1)
    yield "all one", _each(masks, np.ones_like)


def _is_mask(facts: GraphFacts, name: str, array: Array) -> bool:
    if array.ndim == 0 or array.size == 1 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        return False
    use = facts.ranges.uses.get(name) if array.dtype.kind in "iu" else None
    if use is not None:
        return use.role == "mask"
    return "mask" in name.lower() or (array.ndim > 1 and array.dtype.kind in "bf" and bool(array.all()))


def _each(arrays: Feeds, change: Callable[[Array], Array]) -> Feeds:
    return {name: np.asarray(change(array)) for name, array in arrays.items()}


def _fitted(array: Array, like: Array, stated: Interval | None) -> Array:
    with np.errstate(all="ignore"):
        if stated is not None and like.dtype.kind != "b":
            array = np.clip(array, *stated)
        return np.asarray(array).astype(like.dtype, copy=False)


def _listed(arrays: Feeds) -> str:
    return ", ".join(f"'{name}'" for name in list(arrays)[:4]) + (" and others" if len(arrays) > 4 else "")


def _course_setters(facts: GraphFacts) -> set[str]:
    """The inputs that may decide when a Loop ends, or how long a tensor is. Far other values could take forever."""
    model = facts.model
    growing = [index for index in facts.dependence.roots if model.nodes[index].op_type in _GROWING]
    loops = [
        index
        for index, node in enumerate(model.nodes)
        for inner in protos.all_nodes_of(node)
        if inner.op_type == "Loop" and not data_dependence.has_trip_limit(inner, model)
    ]
    return {name for index in model.ancestors([*loops, *growing]) for name in model.reads[index]}


def _valid(trace: Trace, samples: list[Sample]) -> list[Sample]:
    """MIGraphX tests no index and no divisor, so it must never get integers that the model refuses."""
    whole = {name: array for name, array in trace.feeds.items() if array.dtype.kind in "iu"}
    doubtful = [each for each in samples if any(each.feeds[name] is not array for name, array in whole.items())]
    results = trace.reference.run_each(trace.model, [each.feeds for each in doubtful]) if doubtful else []
    refused = [each for each, result in zip(doubtful, results, strict=True) if isinstance(result, CannotRun)]
    return [each for each in samples if each not in refused]
