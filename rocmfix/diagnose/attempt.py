"""The whole model on MIGraphX. A second job would compile it again, so one job goes as far as it can."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

from rocmfix.diagnose.harness import Harness
from rocmfix.graph import infer
from rocmfix.graph.cost import Cost, model_cost, node_cost
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners.migraphx.outcome import Outcome
from rocmfix.runners.reference.reference import Trace

Depth = Literal["compile", "quick", "cheap", "full"]
"""How far to go: no run; a run of under a second; that with its numbers compared; all that the budget allows."""
_QUICK_SECONDS = 1.0
_WHOLE_RUN_SHARE = 0.75
_SURE_HANG_FACTOR = 5


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    feeds: Feeds | None = None
    """What a run was asked for with. None where only compiling was."""
    why_unrun: str | None = None


def run_limit(harness: Harness, depth: Depth) -> float:
    budget = harness.budget * _WHOLE_RUN_SHARE if depth == "full" else _QUICK_SECONDS
    return min(budget, harness.engine.timeout / 2)


def first_attempt(model: Model, feeds: Feeds, harness: Harness, depth: Depth, others: Iterable[Feeds] = ()) -> Attempt:
    """It needs no reference, so it can go on beside one."""
    if _why_no_run(model, feeds, depth) or (harness.target.is_slow and not _may_fit(model, harness, depth)):
        return Attempt(harness.run(model, feeds, "compile"))
    if not harness.target.is_slow:
        return Attempt(harness.run(model, feeds, "run", others=others), feeds)
    return _run(model, feeds, harness, model_cost(model, infer.infer(model)), run_limit(harness, depth))


def full_attempt(
    trace: Trace, harness: Harness, depth: Depth, others: Iterable[Feeds], first: Attempt | None = None
) -> Attempt:
    """Runs the model after all, if the sizes that the reference saw allow it."""
    model, target, limit = trace.model, harness.target, run_limit(harness, depth)
    if first is None or (first.feeds is not None and first.feeds is not trace.feeds):
        first = first_attempt(model, trace.feeds, harness, depth, others)
    failure = first.outcome.failure
    if first.feeds is trace.feeds or (failure and failure.stage != "run"):
        return first
    if why := _why_no_run(model, trace.feeds, depth):
        return replace(first, why_unrun=why)
    cost = model_cost(model, trace.static)
    if target.seconds(cost) <= limit and depth != "quick":
        cost = model_cost(model, trace)
    if math.isinf(seconds := target.seconds(cost)):
        return replace(first, why_unrun=f"TopK has a race on the {target.name} target, unless it has only a few rows")
    if seconds > limit:
        return replace(first, why_unrun=f"it would take about {_duration(seconds)} or more on the {target.name} target")
    return _run(model, trace.feeds, harness, cost, max(limit, sum(first.outcome.seconds.values())))


def _why_no_run(model: Model, feeds: Feeds, depth: Depth) -> str | None:
    if depth == "compile":
        return "only compiling was asked for"
    return None if feeds.keys() >= model.inputs.keys() else "there is no sample for an input that is not a tensor"


def _may_fit(model: Model, harness: Harness, depth: Depth) -> bool:
    """Stops at the first node that rules a run out. A quick look takes its chance on unknown sizes."""
    static, limit = infer.infer(model), run_limit(harness, depth)
    costs = (node_cost(model, static, index) for index in range(len(model.nodes)))
    seconds = (harness.target.seconds(each) if each.sure or depth == "quick" else float("inf") for each in costs)
    return all(so_far <= limit for so_far in accumulate(seconds))


def _run(model: Model, feeds: Feeds, harness: Harness, cost: Cost, expected_seconds: float) -> Attempt:
    target = harness.target
    may_be_slow = not cost.sure
    outcome = harness.run(model, feeds, "run", 3 * expected_seconds if may_be_slow else None)
    is_slow = may_be_slow or target.seconds(cost) * _SURE_HANG_FACTOR > harness.engine.timeout
    if is_slow and (failure := outcome.failure) and (failure.kind, failure.stage) == ("hang", "run"):
        return Attempt(
            replace(outcome, failure=None), feeds, f"it is too slow on the {target.name} target ({failure.text})"
        )
    return Attempt(outcome, feeds)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
