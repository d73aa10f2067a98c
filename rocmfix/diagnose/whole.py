"""Follows an output of the wrong rank or type back to a node."""

from collections.abc import Iterator, Sequence

from rocmfix.compare.tolerance import form_difference, output_form_difference
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.prober import Prober
from rocmfix.findings import Difference
from rocmfix.runners.migraphx.outcome import Output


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
        difference = _where_it_starts(prober, difference)
        if (index := model.producer[difference.tensor]) not in blamed:
            blamed.add(index)
            yield prober.fault(index, difference=difference)


def _where_it_starts(prober: Prober, difference: Difference) -> Difference:
    model, trace = prober.model, prober.trace
    seen = prober.observe(sorted(model.ancestors([model.producer[difference.tensor]])), "parse").tensors
    while True:
        computed = (each for each in model.reads[model.producer[difference.tensor]] if each in seen)
        earlier = (
            form_difference(each, seen[each], trace.spec(each), strict=True) for each in computed if trace.is_true(each)
        )
        cause = next((each for each in earlier if each and each.kind == difference.kind), None)
        if cause is None:
            return difference
        difference = cause
