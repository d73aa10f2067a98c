"""The values that can reach the body of an If, a Loop or a Scan."""

from collections.abc import Iterator
from dataclasses import replace

from rocmfix.graph import infer
from rocmfix.graph.bodies import Body, bodies
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace

_MOST_TRIPS = 65535
"""MIGraphX makes no more."""


def facts_of_bodies(facts: GraphFacts, index: int) -> Iterator[GraphFacts]:
    for body in bodies(facts.model, facts.values, index):
        model = with_ranges(facts, index, body)
        # A run gives the constants that the body computes. The facts hide all else of it.
        if isinstance(facts.values, Trace) and body.feeds.keys() >= model.inputs.keys():
            yield GraphFacts(model, facts.values.reference.trace(model, body.feeds, keep_large=False))
        else:
            yield GraphFacts(model, infer.infer(model))


def with_ranges(facts: GraphFacts, index: int, body: Body) -> Model:
    node, model = facts.model.nodes[index], facts.with_ranges(body.model)
    own, found = list(model.inputs)[: len(node.input)], dict(model.value_ranges)
    if node.op_type == "Scan":
        count = facts.site(index).attr("num_scan_inputs", 0)
        found |= {name: facts.ranges[source] for name, source in list(zip(own, node.input, strict=False))[-count:]}
    if node.op_type != "Loop" or len(own) < 2:
        return replace(model, value_ranges=found)
    trips = int(min(facts.ranges[node.input[0]].high, _MOST_TRIPS)) if node.input[0] else _MOST_TRIPS
    found[own[0]] = Interval(0, max(trips - 1, 0))
    state = {
        name: (facts.ranges[start], result)
        for name, start, result in zip(own[2:], node.input[2:], model.outputs[1:], strict=False)
        if name in model.input_specs and model.input_specs[name].dtype.kind in "iu"
    }
    return replace(model, value_ranges=found | _after_all_trips(replace(model, value_ranges=found), state, trips))


def _after_all_trips(body: Model, state: dict[str, tuple[Interval, str]], trips: int) -> dict[str, Interval]:
    """For the integers that a trip moves by a bounded step, as it does a counter. The others stay unbounded."""

    def steps(before: dict[str, Interval]) -> dict[str, float]:
        model = replace(body, value_ranges={**body.value_ranges, **before})
        ranges = GraphFacts(model, infer.infer(model)).ranges
        after = {name: ranges[state[name][1]] for name in before}
        return {name: max(each.low - after[name].low, after[name].high - each.high, 0) for name, each in before.items()}

    start = {name: first for name, (first, _) in state.items()}
    step = steps(start) if start else {}
    reach = {name: Interval(low - trips * step[name], high + trips * step[name]) for name, (low, high) in start.items()}
    # A step that is no larger at the far ends bounds every trip. Each one that fails can widen another.
    while reach and (growing := {name for name, size in steps(reach).items() if size > step[name]}):
        reach = {name: each for name, each in reach.items() if name not in growing}
    return reach
