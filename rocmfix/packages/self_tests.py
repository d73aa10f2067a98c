"""Makes up the test that each program of a profile runs after a compile. Nothing in it comes from the user's data."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rocmfix._version import VERSION
from rocmfix.context import Context
from rocmfix.graph import digest
from rocmfix.graph.buffers import pad
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import seeded
from rocmfix.graph.tensors import Array, Feeds, is_float
from rocmfix.inputs import samples
from rocmfix.packages import leeway
from rocmfix.packages.runner.self_test import InputRecipe, SelfTest, read_self_test, write_self_test
from rocmfix.passes.bound.interface import size_name
from rocmfix.passes.half.accuracy import HalfTolerance
from rocmfix.plan.result import Plan
from rocmfix.runners.migraphx.cache_settings import users_cache
from rocmfix.runners.migraphx.worker.store import Store
from rocmfix.runners.reference.reference import CannotRun

_VARIANTS = 6
_MOST_SIZES = 3
_STORED_VALUES = 1024
_STORED_INDICES = 1 << 16
_TESTED_VALUES, _LEAST_TESTED_VALUES = 2048, 128
"""For a program, and for each of its outputs."""


@dataclass(frozen=True)
class ProposedTest:
    test: SelfTest
    sample: Feeds | None
    """The made-up input of the whole model that it comes from, if there is one."""


@dataclass
class _Walk:
    """A made-up input on its way through the parts."""

    sample: Feeds
    values: Feeds
    parts_done: int = 0
    is_refused: bool = False


class SelfTests:
    def __init__(self, context: Context, plan: Plan) -> None:
        self._context, self._plan = context, plan
        self._walks: dict[tuple[int, bool], _Walk] = {}

    def candidates(self, position: int) -> Iterator[ProposedTest]:
        """The tests for one part, the best first. The reference runs each of them."""
        model = self._plan.parts[position].model
        dull: list[tuple[SelfTest, Feeds, Feeds | None]] = []
        unserved = []
        for values, sample in self._inputs(position):
            untested = SelfTest({name: _recipe(values[name]) for name in model.inputs}, {})
            feeds = untested.feeds()
            if not self._is_served(feeds):
                continue
            try:
                outputs = dict(zip(model.outputs, self._context.reference.run(model, feeds), strict=True))
            except CannotRun:
                continue
            if not self._is_served(outputs):
                unserved.append((untested, outputs))
                continue
            # After one dull test the next is likely dull too, and the first variant often shows that.
            may_tell = not dull or _is_telling(self._with_bands(model, untested, outputs, variants=1), outputs)
            if may_tell and _is_telling(test := self._with_bands(model, untested, outputs), outputs):
                yield ProposedTest(test, sample)
            else:
                dull.append((untested, outputs, sample))
        for untested, outputs, sample in dull:
            yield ProposedTest(self._with_bands(model, untested, outputs), sample)
        for untested, outputs in unserved:
            yield ProposedTest(self._with_bands(model, untested, outputs), None)

    def _inputs(self, position: int) -> Iterator[tuple[Feeds, Feeds | None]]:
        """First what the earlier parts make of an input of the whole model, and then inputs for this part alone."""
        model = self._plan.parts[position].model
        for is_gentle in (False, True):
            for number, shapes in enumerate(self._shapes()):
                if (number, is_gentle) not in self._walks:
                    self._walks[number, is_gentle] = self._start(shapes, is_gentle)
                walk = self._walks[number, is_gentle]
                self._advance(walk, position)
                if all(name in walk.values for name in model.inputs):
                    yield walk.values, walk.sample
        own = {name: spec.dims or () for name, spec in model.input_specs.items()}
        for is_gentle in (False, True):
            yield self._within_limits(samples.generate(model, own, seed=1, gentle=is_gentle)), None
        zeros = {name: np.zeros(own[name], spec.dtype) for name, spec in model.input_specs.items()}
        yield self._within_limits(zeros), None

    def _shapes(self) -> list[dict[str, tuple[int, ...]]]:
        """The largest first. At its very largest a cache has no room left, so there are others too."""
        listed = sorted(
            (each.feeds for each in self._plan.samples), key=lambda feeds: -sum(a.size for a in feeds.values())
        )
        distinct = dict.fromkeys(tuple((name, each.shape) for name, each in feeds.items()) for feeds in listed)
        return [dict(each) for each in distinct][:_MOST_SIZES]

    def _start(self, shapes: dict[str, tuple[int, ...]], is_gentle: bool) -> _Walk:
        request = self._plan.request
        sample = self._within_limits(samples.generate(request.model, shapes, gentle=is_gentle))
        values = {name: pad(sample[name], shape) for name, shape in request.sizes.known.items()}
        for name, axis in (each.places[0] for each in request.ranges):
            values[size_name(name, axis)] = np.array([shapes[name][axis]], np.int32)
        return _Walk(sample, values)

    def _advance(self, walk: _Walk, position: int) -> None:
        while walk.parts_done < position and not walk.is_refused:
            model = self._plan.parts[walk.parts_done].model
            walk.is_refused = True
            with contextlib.suppress(CannotRun):
                outputs = dict(zip(model.outputs, self._context.reference.run(seeded(model), walk.values), strict=True))
                if self._is_served(outputs):
                    walk.values.update(outputs)
                    walk.parts_done, walk.is_refused = walk.parts_done + 1, False

    def _within_limits(self, feeds: Feeds) -> Feeds:
        clipped = dict(feeds)
        for name in feeds.keys() & self._plan.limits.keys():
            low, high = Interval(*self._plan.limits[name]).clipped_to(Interval.of_type(feeds[name].dtype))
            if not _is_within(feeds[name], low, high):
                clipped[name] = np.asarray(np.clip(feeds[name], low, high)).astype(feeds[name].dtype)
        return clipped

    def _is_served(self, values: Feeds) -> bool:
        """Whether a run would go on with these. The model's inputs are tested before they are padded, so not here."""
        plan = self._plan
        limited = (values.keys() & plan.limits.keys()) - plan.request.model.input_specs.keys()
        if any(values[name].any() for name in values.keys() & plan.flags.keys()):
            return False
        return all(_is_within(values[name], *plan.limits[name]) for name in limited)

    def _with_bands(self, model: Model, untested: SelfTest, outputs: Feeds, variants: int = _VARIANTS) -> SelfTest:
        """It takes many runs and holds nothing private, so it is kept beside the compiled programs."""
        given = digest.of_arithmetic(model), digest.of_feeds(untested.feeds()), digest.of_feeds(outputs)
        key, store = digest.of_values(VERSION, *given, self._context.tolerance, variants), Store(*users_cache())
        if kept := store.read(key, ".npz"):
            return SelfTest(untested.inputs, read_self_test(io.BytesIO(kept)).outputs)
        test = self._with_new_bands(model, untested, outputs, variants)
        store.put(key, ".npz", lambda file: write_self_test(file, SelfTest({}, test.outputs)))
        return test

    def _with_new_bands(self, model: Model, untested: SelfTest, outputs: Feeds, variants: int) -> SelfTest:
        large = sum(each.size > _LEAST_TESTED_VALUES for each in outputs.values())
        count = max(_TESTED_VALUES // max(large, 1), _LEAST_TESTED_VALUES)
        tested = {name: (output, _places(output, count)) for name, output in outputs.items() if output.size}
        moved = leeway.movements(self._context.reference, model, untested.feeds(), tested, variants)
        tolerance = self._context.tolerance
        if any(part.half and part.model is model for part in self._plan.parts):
            tolerance = HalfTolerance(tolerance.rtol, tolerance.atol)
        return SelfTest(untested.inputs, {name: each.bands(tolerance) for name, each in moved.items()})


def _is_within(array: Array, low: float, high: float) -> bool:
    return not array.size or Interval.of_array(array).is_within(Interval(low, high))


def _recipe(array: Array) -> InputRecipe:
    """A large tensor is stored as its distribution. Indices are stored whole, since their places matter."""
    dtype, shape = array.dtype, list(array.shape)
    values = array.reshape(-1) if dtype.kind in "biuf" and dtype.isbuiltin == 1 else array.reshape(-1).astype("f4")
    if array.size <= (_STORED_INDICES if dtype.kind in "iu" and dtype.itemsize > 2 else _STORED_VALUES):
        return InputRecipe(dtype.name, shape, "whole", values)
    ranks = np.linspace(0, array.size - 1, _STORED_VALUES).astype(np.intp)
    values = np.sort(values)[ranks]
    is_smooth = is_float(dtype) and np.isfinite(values).all() and (values != np.floor(values)).any()
    return InputRecipe(dtype.name, shape, "spread" if is_smooth else "draw", values)


def _places(output: Array, count: int) -> Array:
    """The two ends, some of the largest values, and others from all over."""
    if output.size <= count:
        return np.arange(output.size)
    few = count // 8
    largest = np.argpartition(np.abs(output.reshape(-1).astype(np.float32)), -few)[-few:]
    spread = np.random.default_rng(0).integers(0, output.size, count - few)
    return np.unique(np.concatenate([[0, output.size - 1], largest, spread]))


def _is_telling(test: SelfTest, outputs: Feeds) -> bool:
    """Whether a program that gives only zeros would fail. Single values are mostly sizes, and count only alone."""
    wide = [name for name in test.outputs if outputs[name].size > 1] or list(test.outputs)
    return any(test.outputs[name].fault(np.zeros_like(outputs[name])) for name in wide)
