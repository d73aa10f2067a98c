"""The whole model on MIGraphX: compiled, and run where the target is quick enough."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from rocmfix.diagnose.harness import Harness
from rocmfix.graph.cost import Cost, model_cost
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners.migraphx.outcome import Outcome
from rocmfix.runners.reference.reference import Trace

Depth = Literal["compile", "quick", "cheap", "full"]
"""How far to go: no run; a run of under a second; that with its numbers compared; all that the budget allows."""
_QUICK_SECONDS = 1.0
_WHOLE_RUN_SHARE = 0.75
_SURE_HANG_FACTOR = 5


class WholeRun(NamedTuple):
    outcome: Outcome
    why_unrun: str | None = None


def run_limit(harness: Harness, depth: Depth) -> float:
    budget = harness.budget * _WHOLE_RUN_SHARE if depth == "full" else _QUICK_SECONDS
    return min(budget, harness.engine.timeout / 2)


def run_whole(trace: Trace, harness: Harness, depth: Depth, others: Iterable[Feeds] = ()) -> WholeRun:
    """On a quick target the runs on `others` go into the same job, which spares loading the program for each."""
    model, feeds = trace.model, trace.feeds
    if why := _why_no_run(model, feeds, depth):
        return WholeRun(harness.run(model, feeds, "compile"), why)
    if not harness.target.is_slow:
        return WholeRun(harness.run(model, feeds, "run", others=others))
    target, limit = harness.target, run_limit(harness, depth)
    cost = model_cost(model, trace.static)
    # A quick look takes its chance on unknown sizes.
    if not cost.sure and depth != "quick" and target.seconds(cost) <= limit:
        cost = model_cost(model, trace)
    seconds = target.seconds(cost)
    if seconds <= limit:
        return _run_slowly(trace, harness, cost, limit)
    if math.isinf(seconds):
        why = f"TopK has a race on the {target.name} target, unless it has only a few rows"
    else:
        why = f"it would take about {_duration(seconds)} or more on the {target.name} target"
    return WholeRun(harness.run(model, feeds, "compile"), why)


def _why_no_run(model: Model, feeds: Feeds, depth: Depth) -> str | None:
    if depth == "compile":
        return "only compiling was asked for"
    return None if feeds.keys() >= model.inputs.keys() else "there is no sample for an input that is not a tensor"


def _run_slowly(trace: Trace, harness: Harness, cost: Cost, limit: float) -> WholeRun:
    """A run that may just be long is no hang."""
    target, timeout = harness.target, None
    if not cost.sure:
        compiled = harness.run(trace.model, trace.feeds, "compile")
        if compiled.failure:
            return WholeRun(compiled)
        timeout = 3 * max(limit, sum(compiled.seconds.values()))
    outcome = harness.run(trace.model, trace.feeds, "run", timeout)
    may_be_long = not cost.sure or target.seconds(cost) * _SURE_HANG_FACTOR > harness.engine.timeout
    if may_be_long and (failure := outcome.failure) and (failure.kind, failure.stage) == ("hang", "run"):
        return WholeRun(replace(outcome, failure=None), f"it is too slow on the {target.name} target ({failure.text})")
    return WholeRun(outcome)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
