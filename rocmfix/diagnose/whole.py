"""Follows a wrong output of the whole model back to a node."""

from collections.abc import Iterator, Sequence

from rocmfix.compare.tolerance import form_difference, output_form_difference
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.prober import Prober
from rocmfix.findings import Difference
from rocmfix.graph.cut import cut, frontier
from rocmfix.search.bisect import first_failing
from rocmfix.targets.migraphx.outcome import Output

_FUSED_NEIGHBOURS = 8


def malformed_outputs(prober: Prober, shapes: Sequence[Output] | None) -> Iterator[Fault]:
    """A wrong rank or type passes through many nodes, and pieces do not see it. Walk back to where it starts."""
    model, trace, blamed = prober.model, prober.trace, set()
    if shapes is None or len(shapes) != len(model.outputs):
        return
    for name, got in zip(model.outputs, shapes, strict=True):
        is_known = got.shape is not None and trace.is_true(name) and name in model.producer
        difference = output_form_difference(name, got, trace.spec(name)) if is_known else None
        if difference is None:
            continue
        index = model.producer[name]
        seen = prober.observe(sorted(model.ancestors([index])), "parse").tensors
        while True:
            computed = (each for each in model.reads[index] if each in seen and trace.is_true(each))
            earlier = (form_difference(each, seen[each], trace.spec(each), strict=True) for each in computed)
            cause = next((each for each in earlier if each and each.kind == difference.kind), None)
            if cause is None:
                break
            index, difference = model.producer[cause.tensor], cause
        if index not in blamed:
            blamed.add(index)
            yield prober.fault(index, difference=difference)


def first_wrong_prefix(prober: Prober, difference: Difference) -> Fault:
    """Reading a node's result keeps it from being fused, so cut after ever fewer nodes and read only the ends."""
    model, trace, harness = prober.model, prober.trace, prober.harness
    found: dict[int, Difference] = {}

    def is_wrong(nodes: Sequence[int]) -> bool:
        known = {name: array for name in frontier(model, nodes) if (array := trace.array(name)) is not None}
        outputs, piece = prober.ask(nodes, "run", list(known)).outputs, cut(model, trace, nodes, known)
        if outputs and len(outputs) == len(known):
            comparator = harness.comparator(piece, trace.feeds_for(piece) or {}, list(known.values()))
            if (comparison := comparator.compare(outputs, is_inner=True)).is_different:
                found[nodes[-1]] = comparison.differences[0]
        return nodes[-1] in found

    index = first_failing(
        prober.active(), is_wrong, lambda n: harness.progress(f"locating wrong numbers among {n} nodes")
    )
    if index is None:
        return prober.fault(None, difference=difference)
    return prober.fault(index, model.ancestors([index], limit=_FUSED_NEIGHBOURS), difference=found[index])
