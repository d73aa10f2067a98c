"""The input values that a conversion holds for. Whether float16 is enough depends on their size."""

import math
import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from rocmfix.context import Context
from rocmfix.diagnose.rounding import LARGEST
from rocmfix.errors import InputError
from rocmfix.graph import tensors
from rocmfix.graph.interval import UNBOUNDED, Interval
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.inputs.phrases import some_of
from rocmfix.inputs.request import Request
from rocmfix.inputs.samples import repeated
from rocmfix.passes.bound import interface
from rocmfix.passes.bound.passes import Bounded
from rocmfix.passes.draft import Draft
from rocmfix.passes.half.accuracy import HEADROOM

_MOST_NAMED = 8


def require_float_values(request: Request, caches: Collection[str]) -> None:
    """A made-up sample only guesses their size. The inputs in `caches` hold what the model itself makes."""
    read = {name for name in _read_inputs(request) if name not in caches}
    unranged = [name for name in _unranged_floats(request.model) if name in read]
    if unknown := [name for name in unranged if name not in request.given]:
        raise InputError(f"--fp16 needs the real values of {some_of(map(repr, unknown))}. {_remedy(unknown)}")
    if unranged and len(unranged) == len(read) and not any(request.given[name].any() for name in unranged):
        raise InputError(f"--fp16 learns nothing from a sample of zeros. {_remedy(unranged)}")


def with_own_caches(draft: Draft, bounded: Bounded, original: Request, context: Context) -> tuple[Draft, Bounded]:
    """In each sample, a cache that the user said nothing of gets values of the size that the model puts there."""
    model, caches = original.model, bounded.rewritten.caches
    unknown = set(_unranged_floats(model)) - {name for name, array in original.given.items() if array.size}
    made_up = {output: name for output, name in caches.items() if name in unknown}
    draft = replace(draft, caches=caches)
    if not made_up:
        return draft, bounded
    samples = {words: _refilled(model, feeds, made_up, context) for words, feeds in bounded.samples.items()}
    first, *others = (interface.padded(draft.model, feeds) for feeds in samples.values())
    true_sizes = [replace(each, feeds=feeds) for each, feeds in zip(draft.inputs.true_sizes, others, strict=True)]
    draft = replace(draft, request=replace(draft.request, given=first))
    draft = replace(draft, samples=replace(draft.inputs, first=first, true_sizes=true_sizes))
    return draft, replace(bounded, samples=samples)


def input_limits(draft: Draft) -> dict[str, Interval]:
    """For a package, which tests them in each run: how large each float input with no range may be."""
    limits, runs = {}, [draft.sample, *(each.feeds for each in draft.inputs.true_sizes)]
    for name in _unranged_floats(draft.model):
        peak = max(tensors.peak(feeds[name]) for feeds in runs)
        if name not in draft.caches.values() and math.isfinite(peak):
            limits[name] = Interval.within(HEADROOM * peak or LARGEST)
    return limits


def _refilled(model: Model, feeds: Feeds, caches: Mapping[str, str], context: Context) -> Feeds:
    """The made-up values stay as noise on the model's own, since equal positions would hide errors in attention."""
    outputs = dict(zip(model.outputs, context.reference.run(model, feeds), strict=True))
    own = {
        name: repeated(_appended(feeds[name], outputs[output]), feeds[name].shape) for output, name in caches.items()
    }
    return feeds | {name: feeds[name] + array for name, array in own.items()}


def _appended(before: Array, after: Array) -> Array:
    starts = np.where(np.less(before.shape, after.shape), before.shape, 0)
    return after[tuple(slice(start, None) for start in starts)]


def _read_inputs(request: Request) -> list[str]:
    specs = request.sizes.specs
    return [name for name, spec in specs.items() if request.model.is_used(name) and 0 not in (spec.shape or ())]


def _unranged_floats(model: Model) -> list[str]:
    floats = [name for name, spec in model.input_specs.items() if tensors.is_float(spec.dtype)]
    return [name for name in floats if math.isinf(model.value_ranges.get(name, UNBOUNDED).peak)]


def _remedy(names: list[str]) -> str:
    flags = " ".join(shlex.join(["--value", f"{name}=LO..HI"]) for name in names[:_MOST_NAMED])
    return f"Give a real sample with --inputs FILE.npz, or the range of the values with {flags} (0..255 for pixels)"
