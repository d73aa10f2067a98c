"""The bodies of an If, Loop or Scan as models of their own, with every input that is known to reach them."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from rocmfix.diagnose.fault import Fault
from rocmfix.graph.bodies import Body, bodies
from rocmfix.graph.tensors import Feeds, spec_of
from rocmfix.rules.ranges.bodies import with_ranges
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace
from rocmfix.verify.sample import Sample


def bodies_with_inputs(
    trace: Trace, others: Mapping[Sample, Trace], index: int, constants: Container[str] | None = None
) -> Iterator[tuple[Body, list[Sample]]]:
    """Both branches of an If, whichever the sample takes."""
    facts = GraphFacts(trace.model, trace)
    elsewhere = {
        sample: {body.attribute: body.feeds for body in bodies(trace.model, other, index, constants)}
        for sample, other in others.items()
        if not other.errors
    }
    for body in bodies(trace.model, trace, index, constants):
        found = [
            replace(sample, feeds=each[body.attribute]) for sample, each in elsewhere.items() if body.attribute in each
        ]
        if later := _last_state(trace, index, body):
            found.append(Sample("in a later iteration of the loop", body.feeds | later))
        yield (
            replace(body, model=with_ranges(facts, index, body)),
            [each for each in found if is_new_and_fits(each.feeds, body.feeds)],
        )


def that_count_outside(body: Body, faults: Iterable[Fault]) -> Iterator[Fault]:
    """For the body of a node that passed. It compiled there, and the forms of its results were right."""
    for fault in (each for each in faults if not each.is_rounding):
        if fault.shown or fault.stage == "run" or (fault.difference and fault.difference.kind == "values"):
            is_masked = body.runs and not fault.excuse and not fault.shown
            yield replace(fault, excuse="masked") if is_masked else fault


def _last_state(trace: Trace, index: int, body: Body) -> Feeds:
    node = trace.model.nodes[index]
    carried = list(body.model.inputs)[2 : len(node.input)] if node.op_type == "Loop" else []
    states = {name: trace.array(output) for name, output in zip(carried, node.output, strict=False) if output}
    return {name: array for name, array in states.items() if array is not None}


def is_new_and_fits(feeds: Feeds, first: Feeds) -> bool:
    fits = feeds.keys() == first.keys() and all(spec_of(feeds[name]) == spec_of(first[name]) for name in first)
    return fits and not all(np.array_equal(feeds[name], first[name]) for name in first)
