"""Judges the whole model's outputs, and follows a wrong one back to a node."""

from collections.abc import Sequence

from rocmfix.compare import noise
from rocmfix.compare.tolerance import form_difference, output_difference, without_extra_rank
from rocmfix.diagnose.piecewise import compare_piecewise
from rocmfix.diagnose.subject import Fault, Subject
from rocmfix.findings import Difference
from rocmfix.graph.cut import frontier
from rocmfix.graph.tensors import Array, Spec, spec_of
from rocmfix.targets.migraphx.outcome import Outcome, Output

_CHEAP_RUN_SHARE = 1 / 8
_FUSED_NEIGHBOURS = 8


def compare_whole(subject: Subject, whole: Outcome, expected: list[Array], *, look_for_masked: bool) -> None:
    """Adds the faults that it finds to the subject."""
    bench, model, got = subject.bench, subject.model, whole.outputs or []
    wrong = whole_differences(subject, model.outputs, got, expected)
    if not wrong:
        if look_for_masked and whole.seconds["run"] < bench.budget * _CHEAP_RUN_SHARE:
            # A later Relu or ArgMax can hide a wrong node on this sample and not on the next.
            compare_piecewise(subject, min(bench.budget / 2, 2 + 4 * sum(whole.seconds.values())))
            subject.forget_drift()
            for fault in subject.faults:
                fault.excuse = "masked"
        return
    compare_piecewise(subject, max(bench.budget, 4 * whole.seconds["run"]))
    blame_malformed_outputs(subject, got)
    if any(not fault.excuse for fault in subject.faults):
        subject.forget_drift()
        return
    if subject.faults:
        if not bench.tolerance.is_automatic:
            min(subject.faults, key=lambda fault: fault.index or 0).excuse = None
        return
    slack = noise.noise(bench.reference, model, subject.feeds, expected) if bench.tolerance.is_automatic else None
    if whole_differences(subject, model.outputs, got, expected, slack):
        subject.blame(_first_wrong_prefix(subject, wrong[0]))


def whole_differences(
    subject: Subject,
    names: Sequence[str],
    got: Sequence[Output],
    expected: Sequence[Array],
    slack: Sequence[Array | None] | None = None,
) -> list[Difference]:
    if len(got) != len(names):
        summary = f"MIGraphX returns {len(got)} outputs, and the model has {len(names)}"
        return [Difference(tensor=names[-1], kind="missing", summary=summary)]
    found = (
        _malformed(name, output, spec_of(want))
        or output_difference(name, output, want, subject.bench.tolerance, allowed)
        for name, output, want, allowed in zip(names, got, expected, slack or [None] * len(names), strict=True)
    )
    return [each for each in found if each]


def blame_malformed_outputs(subject: Subject, shapes: list[Output] | None) -> None:
    """A wrong rank or type passes through many nodes, and pieces do not see it. Walk back to where it starts."""
    model, trace = subject.model, subject.trace
    if shapes is None or len(shapes) != len(model.outputs) or any(not fault.excuse for fault in subject.faults):
        return
    for name, got in zip(model.outputs, shapes, strict=True):
        difference = _malformed(name, got, trace.spec(name)) if got.shape is not None and trace.is_true(name) else None
        if difference is None or name not in model.producer:
            continue
        seen = subject.observe(sorted(model.ancestors([model.producer[name]])), "parse").tensors
        index = model.producer[name]
        while True:
            computed = (each for each in model.reads[index] if each in seen and trace.is_true(each))
            earlier = (form_difference(each, seen[each], trace.spec(each), strict=True) for each in computed)
            cause = next((each for each in earlier if each and each.kind == difference.kind), None)
            if cause is None:
                break
            index, difference = model.producer[cause.tensor], cause
        if all(fault.index != index or fault.excuse for fault in subject.faults):
            subject.blame(Fault(subject=subject, index=index, difference=difference))


def _malformed(name: str, got: Output, expected: Spec | None) -> Difference | None:
    """Whoever reads a one-element output takes it whatever its rank."""
    single = expected is not None and expected.size == 1
    return form_difference(
        name, without_extra_rank(got, expected) if expected and single else got, expected, strict=True
    )


def _first_wrong_prefix(subject: Subject, difference: Difference) -> Fault:
    """Reading a node's result keeps it from being fused, so cut after ever fewer nodes and read only the ends."""
    nodes = subject.active()

    def wrong(count: int) -> Difference | None:
        arrays = {name: subject.trace.array(name) for name in frontier(subject.model, nodes[:count])}
        known = {name: array for name, array in arrays.items() if array is not None}
        outputs = subject.ask(nodes[:count], "run", list(known)).outputs
        if not outputs or len(outputs) != len(known):
            return None
        got = [without_extra_rank(each, spec_of(want)) for each, want in zip(outputs, known.values(), strict=True)]
        return next(iter(whole_differences(subject, list(known), got, list(known.values()))), None)

    low, high, found = 0, len(nodes), wrong(len(nodes))
    if found is None:
        return Fault(subject=subject, index=None, difference=difference)
    while high - low > 1:
        subject.bench.progress(f"locating wrong numbers among {high - low} nodes")
        middle = (low + high) // 2
        earlier = wrong(middle)
        low, high, found = (low, middle, earlier) if earlier else (middle, high, found)
    near = subject.model.ancestors([nodes[high - 1]], limit=_FUSED_NEIGHBOURS)[1:]
    return Fault(subject=subject, index=nodes[high - 1], difference=found, context=tuple(sorted(near)))
