"""Recognizes a decoder with a cache, and finds out whether its prompts may run in chunks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rocmfix.compare.comparator import Comparator
from rocmfix.context import Context
from rocmfix.graph.chunks import Chunking
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.inputs.mask_lengths import past_and_new
from rocmfix.inputs.ranges import Range
from rocmfix.inputs.request import Request
from rocmfix.passes.accuracy_level import at_full_accuracy
from rocmfix.passes.draft import Draft
from rocmfix.runners.reference.reference import CannotRun

_LONGEST_TRIAL = 256
"""Tokens in one run of the original. Its memory grows with their square."""


@dataclass(frozen=True)
class Decoder:
    request: Request
    past: Range
    tokens: Range

    def prompt(self, past: int, tokens: int) -> Feeds:
        """No position is masked out, and every other size is at its least."""
        chosen = {place: each.low for each in self.request.ranges for place in each.places}
        chosen |= dict.fromkeys(self.past.places, past) | dict.fromkeys(self.tokens.places, tokens)
        feeds = self.request.sample(self.request.sizes.at(chosen))
        return feeds | {name: np.ones_like(feeds[name]) for name, _ in self.request.sizes.masks}


def find_decoder(request: Request) -> Decoder | None:
    """Only if both its cache and its new tokens have a range."""
    ranges = {place: each for each in request.ranges for place in each.places}
    axes = past_and_new(request.model)
    if axes is None or axes.past not in ranges or axes.new not in ranges or ranges[axes.past] == ranges[axes.new]:
        return None
    return Decoder(request, ranges[axes.past], ranges[axes.new])


def find_chunking(context: Context, decoder: Decoder, length: int) -> Chunking | None:
    """None where chunks of this length would not give the outputs of the whole prompt."""
    context.settings.progress("trying a long prompt in chunks")
    trials = _Trials(context, decoder)
    try:
        chunking = trials.chunking(length)
        return chunking if chunking and trials.joins_rightly(chunking) and trials.is_causal(chunking) else None
    except CannotRun:
        return None


class _Trials:
    """Runs of the original on the reference. Each raises CannotRun."""

    def __init__(self, context: Context, decoder: Decoder) -> None:
        self._context, self._decoder = context, decoder
        self._model = steady(at_full_accuracy(Draft(request=decoder.request, model=decoder.request.model)).model)

    def chunking(self, length: int) -> Chunking | None:
        """Two runs of different sizes show what each axis of an output counts."""
        decoder, least = self._decoder, self._decoder.past.low
        feeds = decoder.prompt(least + 3, 2)
        first, second = self._run(feeds), self._run(decoder.prompt(least + 6, 4))
        joined, caches = {}, {}
        for name, array in first.items():
            if not isinstance(array, np.ndarray) or array.ndim != second[name].ndim:
                return None
            sizes = list(zip(array.shape, second[name].shape, strict=True))
            varying = [axis for axis, (small, large) in enumerate(sizes) if small != large]
            if [sizes[axis] for axis in varying] == [(2, 4)]:
                joined[name] = varying[0]
            elif source := self._appended_to(array, feeds):
                caches[name] = source
            elif varying:
                return None
        return Chunking(length, dict(decoder.tokens.places), dict(decoder.request.sizes.masks.keys()), joined, caches)

    def joins_rightly(self, chunking: Chunking) -> bool:
        past = self._decoder.past
        feeds = self._decoder.prompt(past.low, min(2 * chunking.length + 1, past.high - past.low))
        return self._agrees(feeds, self._run(feeds), chunking.run(self._run, feeds))

    def is_causal(self, chunking: Chunking) -> bool:
        """Later tokens never change an earlier one's outputs. Some models scale all positions past a certain length."""
        past, longest = self._decoder.past, max(_LONGEST_TRIAL, 2 * chunking.length)
        for start in range(past.low, past.high - chunking.length, longest - chunking.length):
            feeds = self._decoder.prompt(start, min(longest, past.high - start))
            whole, first = self._run(feeds), chunking.chunk(feeds, 0)
            alone = self._run(first)
            starts = {name: _start(whole[name], alone[name]) for name in (*chunking.joined, *chunking.caches)}
            if not self._agrees(first, alone, alone | starts):
                return False
        return True

    def _appended_to(self, output: Array, feeds: Feeds) -> str | None:
        """Each cache input has values of its own, so they tell which one an output goes on from."""
        for name, _ in self._decoder.past.places:
            if feeds[name].ndim == output.ndim and np.array_equal(_start(output, feeds[name]), feeds[name]):
                return name
        return None

    def _agrees(self, feeds: Feeds, expected: dict[str, Any], got: dict[str, Any]) -> bool:
        context, names = self._context, self._model.outputs
        comparator = Comparator(context.reference, context.tolerance, self._model, feeds, [expected[n] for n in names])
        return not comparator.compare_package([got[name] for name in names]).is_different

    def _run(self, feeds: Feeds) -> dict[str, Any]:
        return dict(zip(self._model.outputs, self._context.reference.run(self._model, feeds), strict=True))


def _start(array: Array, like: Array) -> Array:
    return array[tuple(map(slice, like.shape))]
