"""Bounding as a pass. Later passes see an ordinary static model, with samples of several true sizes."""

import functools
import time
from collections.abc import Iterator
from dataclasses import replace

from onnx import helper

from rocmfix.compare.comparator import Comparator
from rocmfix.diagnose.size_findings import shape_flags
from rocmfix.diagnose.validate import objections
from rocmfix.findings import Finding, NodeRef, Stage
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.inputs import sizes
from rocmfix.inputs.request import Request
from rocmfix.passes.bound import interface, points
from rocmfix.passes.bound.bounder import CannotBound
from rocmfix.passes.bound.rewrite import Rewritten, bounded
from rocmfix.passes.bound.size import Domain, Variable
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.passes.validate import refuse_invalid
from rocmfix.rules import Refusal
from rocmfix.rules.general import input_sizes
from rocmfix.session import Session
from rocmfix.targets.reference.reference import CannotRun, Trace

_STEADY = {"Normal": {"mean": 0.5, "scale": 1e-30}, "Uniform": {"low": 0.5, "high": 0.5}}


def bound_sizes(draft: Draft, session: Session) -> Draft:
    if not draft.request.is_bounding:
        return draft
    request, start = draft.request.with_all_sizes(), time.perf_counter()
    draft = replace(draft, request=request)
    session.settings.progress("bounding the sizes")
    rewritten = _rewritten(draft, session)
    session.settings.progress("verifying the bounded model against the original")
    samples, largest, too_long = _verified(draft, session, rewritten)
    model, (first, *others) = rewritten.model, samples
    notes = [f"The bounded model gives the original's outputs at {'; '.join(samples)}."] if request.ranges else []
    if too_long and request.ranges:
        notes.append(f"The samples at {'; '.join(too_long)} need a larger --max-length, and the model's sizes say so.")
    return draft.adding(
        Stage(name="bound", status="passed", seconds=since(start)),
        request=replace(
            request, model=model, sizes=sizes.resolve(model, {}, {}), given=samples[first], size_flags=_flags(request)
        ),
        model=model,
        feeds=samples[first],
        size_samples={f"at {each}": samples[each] for each in others},
        max_abs_difference=largest,
        usage=interface.usage([each.places[0] for each in request.ranges]),
        notes=[*notes, *_limits(rewritten)],
    )


def _rewritten(draft: Draft, session: Session) -> Rewritten:
    request, model = draft.request, draft.model
    variables = [Variable(each.name, each.low, each.high) for each in request.ranges]
    guesses = [point for fraction in points.FRACTIONS for point in points.candidates(variables, Domain(), fraction)]

    @functools.cache
    def trace() -> Trace:
        """A run of the original, at sizes that it accepts if there are any."""
        traces = (session.reference.trace(model, _sample(request, each), keep_large=False) for each in guesses)
        first = next(traces)
        return next((each for each in traces if not each.errors), first) if first.errors else first

    def seen(name: str) -> Spec | None:
        return trace().spec(name)

    def refuse_an_invalid_original() -> None:
        shapes = {name: array.shape for name, array in trace().feeds.items()}
        refuse_invalid(replace(draft, model=sizes.bind(model, shapes), feeds=trace().feeds), session)

    if any(each.fatal for each in objections(model)):
        refuse_an_invalid_original()
    uppers = {name: tuple(map(int, shape)) for name, shape in request.sizes.filled().items()}
    try:
        return bounded(model, uppers, request.ranges, request.settings.max_length, seen)
    except (CannotBound, Refusal) as reason:
        if trace().errors:
            refuse_an_invalid_original()
        node = model.origins.get(reason.node.name) if isinstance(reason, CannotBound) else None
        raise _refused(str(reason), node) from None


def _verified(draft: Draft, session: Session, rewritten: Rewritten) -> tuple[dict[str, Feeds], float, list[str]]:
    """The padded samples on which the two models agree, by their sizes; the largest difference; those left out."""
    original, model, reference = _steady(draft.model), _steady(rewritten.model), session.reference
    runs = list(_runs(draft.request, session, original, rewritten))
    inputs = [interface.padded(model, each.feeds) for _, each in runs]
    samples, largest = {}, 0.0
    for (words, comparator), feeds, got in zip(runs, inputs, reference.run_each(model, inputs), strict=True):
        at = f" at {words}" * bool(words)
        if isinstance(got, CannotRun):
            node = None if got.node is None else model.origin(got.node)
            raise _refused(f"the reference cannot run the bounded model{at} ({got})", node)
        if (outputs := interface.cropped(model, got, len(original.outputs))) is None:
            continue
        comparison = comparator.compare_rewritten(outputs)
        if comparison.is_different:
            raise _refused(f"the bounded model differs from the original{at}: {comparison.summary}")
        samples[words], largest = feeds, max(largest, comparison.largest_gap)
    if not samples:
        raise _refused("every sample needs a longer tensor than --max-length allows; raise it, or pass --inputs")
    return samples, largest, [words for words, _ in runs if words not in samples]


def _runs(request: Request, session: Session, model: Model, rewritten: Rewritten) -> Iterator[tuple[str, Comparator]]:
    """The original at the size of the user's sample, at both ends of the ranges, and at odd sizes between."""
    variables = list(rewritten.variables.values())
    choices = [list(points.candidates(variables, rewritten.domain, each)) for each in points.FRACTIONS]
    given = {
        variable: request.given[name].shape[axis]
        for variable, each in zip(variables, request.ranges, strict=True)
        for name, axis in each.places
        if name in request.given and request.given[name].ndim
    }
    tried: dict[str, CannotRun | None] = {}
    for near in ([each | given for each in choices[0]], *choices):
        for point in near:
            if (words := points.words(point)) in tried:
                if tried[words]:
                    continue
                break
            for gentle in (False, True):
                feeds = _sample(request, point, len(tried), gentle=gentle)
                (outputs,) = session.reference.run_each(model, [feeds])
                if not isinstance(outputs, CannotRun):
                    break
            tried[words] = outputs if isinstance(outputs, CannotRun) else None
            if not isinstance(outputs, CannotRun):
                yield words, Comparator(session.reference, session.tolerance, model, feeds, outputs)
                break
    if all(errors := list(tried.values())) and (error := errors[0]):
        node = None if error.node is None else model.origin(error.node)
        raise _refused(f"the reference cannot run the original at any size that was tried ({error})", node)


def _sample(request: Request, point: points.Point, seed: int = 0, *, gentle: bool = False) -> Feeds:
    chosen = {place: size for each, size in zip(request.ranges, point.values(), strict=True) for place in each.places}
    shapes = request.sizes.filled().items()
    sized = {name: tuple(chosen.get((name, axis), n) for axis, n in enumerate(shape)) for name, shape in shapes}
    return request.sample(sized, seed, gentle=gentle)


def _steady(model: Model) -> Model:
    """Random numbers depend on the buffer's shape even with one seed, so the comparison takes a constant for them."""
    if not model.is_random:
        return model
    proto = model.copy_proto()
    for node in protos.all_nodes(proto.graph):
        if steady := _STEADY.get(node.op_type.removeprefix("Random").removesuffix("Like")):
            protos.keep_items(node.attribute, lambda each: each.name in ("dtype", "shape"))
            node.attribute.extend(helper.make_attribute(*each) for each in steady.items())
    return model.derive(proto)


def _limits(rewritten: Rewritten) -> Iterator[str]:
    if caches := rewritten.caches:
        output, source = next(iter(caches.items()))
        more = f", and so do {len(caches) - 1} more" * (len(caches) > 1)
        yield (
            f"The cache '{output}' has the shape of '{source}'{more}. Feed it straight back, with its size. "
            "The range's upper end counts the new positions too."
        )
    for each in rewritten.variables.values():
        allowed = rewritten.domain.values(each.size)
        if allowed.size < each.size.table.size:
            listed = [*allowed[:3], "…", allowed[-1]] if allowed.size > 5 else allowed
            yield f"Of its range, {each.name} can be only {', '.join(map(str, listed))}."


def _flags(request: Request) -> tuple[str, ...]:
    """The sizes as a command gives them."""
    named = request.sizes.named
    implied = sizes.resolve(request.model, {}, named).known
    shapes = {name: shape for name, shape in request.sizes.known.items() if implied.get(name) != shape}
    return (*(word for name, size in named.items() for word in ("--dim", f"{name}={size}")), *shape_flags(shapes))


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
