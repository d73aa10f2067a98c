"""Finds drift in a model that cannot run whole, because the target has a race in one of its nodes."""

import math
from collections.abc import Callable, Iterable, Iterator

from rocmfix.diagnose.attempt import run_limit
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.prober import Prober
from rocmfix.graph.cost import node_cost
from rocmfix.graph.cut import cut
from rocmfix.runners.reference.reference import Trace


def drift_beside_races(prober: Prober, faults_of: Callable[[Trace], Iterable[Fault]]) -> Iterator[Fault]:
    """Pieces start from the reference's values, so they miss what adds up. All but the racing nodes can run as one."""
    model, trace, harness = prober.model, prober.trace, prober.harness
    if not math.isinf(harness.run_seconds(trace)):
        return
    seconds = {each: harness.target.seconds(node_cost(model, trace, each)) for each in prober.active()}
    racing = [each for each in seconds if math.isinf(seconds[each])]
    nodes = prober.standing_in(racing).active()
    if sum(seconds[each] for each in nodes) > run_limit(harness, "cheap"):
        return
    rest = _without(prober, racing, nodes)
    if rest is None:
        return
    for each in faults_of(rest):
        if each.index is not None and (each.is_excessive_drift or each.is_rounding):
            seen = {"difference": each.difference, "excuse": each.excuse, "is_excessive_drift": each.is_excessive_drift}
            yield prober.fault(nodes[each.index], (), **seen)


def _without(prober: Prober, racing: list[int], nodes: list[int]) -> Trace | None:
    """What a racing node reads goes on to the outputs in the whole model, so it is an output here."""
    model = prober.model
    ends = dict.fromkeys([*model.outputs, *(model.nodes[each].input[0] for each in racing)])
    rest = cut(model, prober.trace, nodes, [name for name in ends if model.producer.get(name) in nodes])
    feeds = prober.trace.feeds_for(rest)
    return None if feeds is None or not rest.outputs else prober.harness.reference.trace(rest, feeds)
