"""Bounding as a pass. Later passes see an ordinary static model, with samples of several true sizes."""

import itertools
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.compare.instability import require_verifiable
from rocmfix.context import Context
from rocmfix.diagnose.validate import objections
from rocmfix.findings import Finding, NodeRef, Stage
from rocmfix.graph import infer
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Array, Feeds, Spec
from rocmfix.inputs import sizes
from rocmfix.inputs.choice.completing import with_asked_sizes
from rocmfix.inputs.command_line import size_flags
from rocmfix.inputs.ranges import Range
from rocmfix.inputs.request import Request
from rocmfix.passes.bound import interface, points
from rocmfix.passes.bound.hosting import Host
from rocmfix.passes.bound.input_sizes import InputSizes
from rocmfix.passes.bound.rewrite import Rewritten, bounded
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.passes.validate import refuse_invalid
from rocmfix.rules import Refusal
from rocmfix.rules.general import input_sizes
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.verify.baseline import Baseline, Differs, as_a_rewrite
from rocmfix.verify.sample import Sample, Samples, without_repeats
from rocmfix.verify.suite import suite


@dataclass(frozen=True)
class Bounded:
    rewritten: Rewritten
    samples: dict[str, Feeds]
    """The original's inputs on which the two agree, by their sizes."""
    too_long: list[str]
    """The sizes whose samples overflow the bounded model."""


def bound(
    draft: Draft, context: Context, hosted: Collection[str] | None = None, *, crops_outputs: bool = False
) -> tuple[Draft, Bounded]:
    """`hosted` is for a package. It names nodes that stay as they are, as do those that cannot be bounded."""
    request = with_asked_sizes(draft.request, context.reference)
    try:
        return _bound(replace(draft, request=request), context, hosted, crops_outputs)
    except Refused:
        if not any(place in request.sizes.masks and not span.is_derived for place, span in request.sizes.spans.items()):
            raise
    # The user gave the mask a range, and it may be no sum after all: a learned prefix makes it longer.
    request = replace(request, sizes=replace(request.sizes, masks={}))
    return _bound(replace(draft, request=request), context, hosted, crops_outputs)


def _bound(
    draft: Draft, context: Context, hosted: Collection[str] | None, crops_outputs: bool
) -> tuple[Draft, Bounded]:
    request, start = draft.request, time.perf_counter()
    context.settings.progress("bounding the sizes")
    rewritten = _rewritten(draft, context, hosted, crops_outputs)
    rewritten = replace(rewritten, model=replace(rewritten.model, value_ranges=_value_ranges(request, rewritten.model)))
    context.settings.progress("verifying the bounded model against the original")
    unpadded, largest, too_long = _verified(draft, context, rewritten)
    samples = {words: interface.padded(rewritten.model, feeds) for words, feeds in unpadded.items()}
    model, (first, *others) = rewritten.model, samples
    notes = [f"The bounded model gives the original's outputs at {'; '.join(samples)}."] if request.ranges else []
    if too_long and request.ranges:
        notes.append(f"The samples at {'; '.join(too_long)} need a larger --max-length, and the model's sizes say so.")
    if rewritten.caches and hosted is None:  # only the caller of a plain file sees the padding
        notes.append(_feeding_back(rewritten.caches))
    draft = draft.adding(
        Stage(name="bound", status="passed", seconds=since(start)), notes=[*notes, *_limits(rewritten)]
    )
    draft = draft.recording(max_abs_difference=largest, usage=interface.usage(request.ranges))
    static, flags = sizes.resolve(model, {}, {}), size_flags(request.model, request.sizes.extents, request.sizes.named)
    draft = replace(
        draft,
        request=replace(request, model=model, sizes=static, given=samples[first], more_given={}, size_flags=flags),
        model=model,
        samples=Samples(samples[first], [Sample(f"at {each}", samples[each]) for each in others]),
    )
    return draft, Bounded(rewritten, unpadded, too_long)


def _value_ranges(request: Request, model: Model) -> dict[str, Interval]:
    """A padded input holds zeros too, and a size input holds a size in its range."""
    stated = request.model.value_ranges
    padded = {name for each in request.ranges for name, _ in each.places}
    with_zeros = {name: stated[name].joined(Interval(0, 0)) for name in stated.keys() & padded}
    true_sizes = {interface.size_name(*each.places[0]): Interval(each.low, each.high) for each in request.ranges}
    return {**_ranges_by_use(request, model), **stated, **with_zeros, **true_sizes}


def _ranges_by_use(request: Request, model: Model) -> dict[str, Interval]:
    """The original's use of an input bounds it, as an index does. The masks of the bounded `model` can hide that."""
    integers = [name for name, spec in request.model.input_specs.items() if spec.dtype.kind in "iu"]
    if not integers:
        return {}
    original = sizes.bind(request.model, request.sizes.filled())
    before, after = (GraphFacts(each, infer.infer(each)).ranges.uses for each in (original, model))
    return {name: before[name].allowed for name in integers if name in before and name not in after}


def _rewritten(draft: Draft, context: Context, hosted: Collection[str] | None, crops_outputs: bool) -> Rewritten:
    request, original = draft.request, _Original(draft, context)
    if any(each.fatal for each in objections(draft.model)):
        original.refuse_if_invalid()
    host = None if hosted is None else Host(hosted, original.observed, original.decided_by_data, crops_outputs)
    uppers, most = request.sizes.known, request.settings.max_length
    try:
        return bounded(draft.model, uppers, request.ranges, most, lambda name: original.trace.spec(name), host)
    except Refusal as reason:
        if original.trace.errors:
            original.refuse_if_invalid()
        raise _refused(str(reason), reason.node) from None


class _Original:
    """What runs of the original show. Most models are bounded without any, so each waits until it is needed."""

    def __init__(self, draft: Draft, context: Context) -> None:
        self._draft, self._context = draft, context

    @cached_property
    def _points(self) -> list[points.Point]:
        sizes = InputSizes(self._draft.request.ranges)
        variables, domain = list(sizes.variables.values()), sizes.domain()
        return [point for share in points.FRACTIONS for point in points.candidates(variables, domain, share, {})]

    @cached_property
    def trace(self) -> Trace:
        """At sizes that it accepts, if there are any."""
        traces = (self._run(_sample(self._draft.request, each)) for each in self._points)
        first = next(traces)
        return next((each for each in traces if not each.errors), first) if first.errors else first

    def observed(self, name: str) -> list[Spec | None]:
        return [each.spec(name) for each in self._runs]

    def decided_by_data(self, name: str) -> list[int]:
        if name not in self._facts.dependence.unsure:
            return []
        spec, rank = self._facts.values.spec(name), len(getattr(self.trace.spec(name), "shape", ()))
        shape = spec.shape if spec and spec.shape is not None else (None,) * rank
        return [axis for axis, size in enumerate(shape) if not isinstance(size, int)]

    def refuse_if_invalid(self) -> None:
        static = sizes.bind(self._draft.model, {name: array.shape for name, array in self.trace.feeds.items()})
        refuse_invalid(replace(self._draft, model=static).with_sample(self.trace.feeds), self._context)

    @cached_property
    def _runs(self) -> list[Trace]:
        request, distinct = self._draft.request, {points.words(each): each for each in self._points}
        chosen = distinct.values() if request.ranges else self._points
        first, *resized = (Sample(points.words(each), _sample(request, each, at)) for at, each in enumerate(chosen))
        ordinary = [each for each in _suite(self._context, self._draft.model, first.feeds) if not each.is_extreme]
        traces = (self._run(each.feeds) for each in (first, *without_repeats(first.feeds, [*resized, *ordinary])))
        return [each for each in traces if not each.errors] or [self.trace]

    @cached_property
    def _facts(self) -> GraphFacts:
        static = sizes.bind(self._draft.model, self._draft.request.sizes.filled())
        return GraphFacts(static, infer.infer(static))

    def _run(self, feeds: Feeds) -> Trace:
        return self._context.reference.trace(self._draft.model, feeds, keep_large=False)


def _verified(draft: Draft, context: Context, rewritten: Rewritten) -> tuple[dict[str, Feeds], float, list[str]]:
    """The samples on which the two models agree, by their sizes; the largest difference; those left out."""
    original, model, reference = steady(draft.model), steady(rewritten.model), context.reference
    runs = [
        *_runs(draft.request, context, original, rewritten),
        *_own_runs(draft.request, context, original, rewritten),
    ]
    inputs = [interface.padded(model, each.feeds) for _, each in runs]
    samples, largest = {}, 0.0
    for (words, comparator), got in zip(runs, reference.run_each(model, inputs), strict=True):
        at = f" at {words}" if words else ""
        if isinstance(got, CannotRun):
            node = None if got.node is None else model.origin(got.node)
            raise _refused(f"the reference cannot run the bounded model{at} ({got})", node)
        if (outputs := interface.cropped(model, got, len(original.outputs))) is None:
            # A wrong length can overflow too, and must not excuse itself from the comparison.
            if not rewritten.hosted and not _is_too_long(context, draft.request, comparator, rewritten.limited):
                raise _refused(f"the bounded model overflows{at}, where the original needs no longer tensor")
            continue
        require_verifiable(comparator, outputs)
        comparison = comparator.compare_rewritten(outputs)
        if comparison.is_different:
            raise _refused(f"the bounded model differs from the original{at}: {comparison.summary}")
        samples[words], largest = comparator.feeds, max(largest, comparison.largest_gap)
    if not samples:
        raise _refused("every sample needs a longer tensor than --max-length allows; raise it, or pass --inputs")
    _verify_other_values(context, original, model, next(iter(samples.values())))
    return samples, largest, [words for words, _ in runs if words not in samples]


def _verify_other_values(context: Context, original: Model, model: Model, feeds: Feeds) -> None:
    """The suite, at a size that has padding. A sample that overflows says so in the model's sizes, and is left out."""

    def judge(sample: Sample, comparator: Comparator, results: Sequence[Array]) -> Comparison | None:
        if (outputs := interface.cropped(model, results, len(original.outputs))) is None:
            return None
        comparison = as_a_rewrite(sample, comparator, outputs)
        # The original may itself give only noise on an extreme sample, and then there is nothing to agree with.
        is_noise = sample.is_extreme and comparison.is_different and comparator.is_within_noise_floor(comparison)
        return None if is_noise else comparison

    if others := _suite(context, original, feeds):
        baseline = Baseline(context.reference, original, [Sample.first(feeds), *others], context.tolerance)
        padded = [interface.padded(model, each.feeds) for each in baseline.samples]
        try:
            baseline.verify(context.reference.run_each(model, padded), judge)
        except Differs as reason:
            raise _refused(f"the bounded model differs from the original: {reason}") from None


def _suite(context: Context, model: Model, feeds: Feeds) -> list[Sample]:
    static = sizes.bind(model, {name: array.shape for name, array in feeds.items()})
    return suite(context.reference.trace(static, feeds, keep_large=False))


def _is_too_long(
    context: Context, request: Request, run: Comparator, limited: Mapping[str, Sequence[int] | None]
) -> bool:
    """A tensor inside a body or a function cannot be seen, and may be."""
    trace, most = context.reference.trace(run.model, run.feeds, keep_large=False), request.settings.max_length or 0
    for name, axes in limited.items():
        spec = trace.spec(name)
        if axes is None or not spec or spec.dims is None or any(spec.dims[axis] > most for axis in axes):
            return True
    return False


def _runs(request: Request, context: Context, model: Model, rewritten: Rewritten) -> Iterator[tuple[str, Comparator]]:
    """The original at the size of the user's sample, at both ends of the ranges, and at odd sizes between."""
    variables = list(rewritten.variables.values())
    given = {
        variable: request.given[name].shape[axis]
        for variable, each in zip(variables, _free(request), strict=True)
        for name, axis in each.places
        if name in request.given and request.given[name].ndim
    }
    refusals: dict[str, CannotRun] = {}
    accepted: set[str] = set()
    starts = [(points.FRACTIONS[0], given), *((fraction, {}) for fraction in points.FRACTIONS)]
    for fraction, wanted in starts:
        near = points.candidates(variables, rewritten.domain, fraction, wanted)
        for point, gentle in itertools.product(near, (False, True)):
            if (words := points.words(point)) in accepted:
                break
            feeds = _sample(request, point, len(accepted), gentle=gentle)
            (outputs,) = context.reference.run_each(model, [feeds])
            if isinstance(outputs, CannotRun):
                refusals.setdefault(words, outputs)
                continue
            accepted.add(words)
            yield words, Comparator(context.reference, context.tolerance, model, feeds, outputs)
            break
    if not accepted:
        error = next(iter(refusals.values()))
        node = None if error.node is None else model.origin(error.node)
        raise _refused(f"the reference cannot run the original at any size that was tried ({error})", node)


def _own_runs(
    request: Request, context: Context, model: Model, rewritten: Rewritten
) -> Iterator[tuple[str, Comparator]]:
    """The original on the user's other samples."""
    for number, feeds in request.more_samples().items():
        true_sizes = (feeds[name].shape[axis] for name, axis in (each.places[0] for each in _free(request)))
        point = dict(zip(rewritten.variables.values(), true_sizes, strict=True))
        (outputs,) = context.reference.run_each(model, [feeds])
        if not isinstance(outputs, CannotRun) and points.is_allowed(point, rewritten.domain):
            words = f"{points.words(point) or 'its own sizes'} (your sample {number})"
            yield words, Comparator(context.reference, context.tolerance, model, feeds, outputs)


def _sample(request: Request, point: points.Point, seed: int = 0, *, gentle: bool = False) -> Feeds:
    chosen = {place: size for each, size in zip(_free(request), point.values(), strict=True) for place in each.places}
    return request.sample(request.sizes.at(chosen), seed, gentle=gentle)


def _free(request: Request) -> list[Range]:
    return [each for each in request.ranges if not each.sum_of]


def _feeding_back(caches: Mapping[str, str]) -> str:
    output, source = next(iter(caches.items()))
    more = f", and so do {len(caches) - 1} more" if len(caches) > 1 else ""
    return (
        f"The cache '{output}' has the shape of '{source}'{more}. Feed it straight back, with its size. "
        "The range's upper end counts the new positions too."
    )


def _limits(rewritten: Rewritten) -> Iterator[str]:
    for each in rewritten.variables.values():
        allowed = rewritten.domain.values(each)
        if allowed.size < len(each.steps):
            listed = [*allowed[:3], "…", allowed[-1]] if allowed.size > 5 else allowed
            yield f"Of its range, {each.name} can be only {', '.join(map(str, listed))}."


def _refused(reason: str, node: NodeRef | None = None) -> Refused:
    rule = input_sizes.CANNOT_BOUND
    return Refused(
        Finding(
            code=rule.code,
            severity="error",
            evidence="predicted",
            stage="bound",
            node=node,
            headline="cannot be bounded" if node else "The model cannot be bounded",
            message=reason[:1].upper() + reason[1:].rstrip(".") + ".",
            advice=rule.sections["With rocmfix"],
        )
    )
