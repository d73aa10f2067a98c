"""Compares a model's nodes a few at a time, within the budget."""

import time
from collections.abc import Iterator

from rocmfix.compare.plan import Plan, make_plan, view_chain
from rocmfix.compare.shrink import smaller_copies
from rocmfix.diagnose.divergence import Sweep
from rocmfix.diagnose.subject import Fault, Subject
from rocmfix.findings import Coverage
from rocmfix.graph.bodies import bodies
from rocmfix.graph.cost import model_cost

_WINDOW_NODES = 128
_WINDOW_SECONDS = 1.5
_WINDOW_BYTES = 256 << 20
_SLOWEST_MACHINE = 20
_CUT_DOWN_SHARE = 0.03


def compare_piecewise(subject: Subject, budget: float) -> Coverage:
    """Adds the faults that it finds to the subject."""
    bench, model = subject.bench, subject.model
    deadline = time.monotonic() + budget
    unlimited = not bench.engine.target.is_slow
    plan = make_plan(model, subject.trace, subject.active(), bench.engine.target, budget)
    sweep = Sweep(subject, deadline=float("inf") if unlimited else deadline)
    cut_down: set[int] = set()

    def in_time(share: float = 1.0) -> bool:
        bench.progress(f"comparing numbers: {len(sweep.compared) + len(cut_down)} of {len(model.nodes)} nodes")
        return unlimited or time.monotonic() < deadline - budget * (1 - share)

    # A cut-down copy covers a node for less than a real one, so those go first.
    for index in plan.cut_down:
        if in_time(0.6) and _compare_cut_down(subject, index, deadline - time.monotonic()):
            cut_down.add(index)
    for position, (window, seconds) in enumerate(_windows(subject, plan, unlimited)):
        if position == 0 or in_time():
            patience = max(seconds * _SLOWEST_MACHINE, budget / 2, 1)
            sweep.examine(
                window, None if unlimited else patience, may_hang=unlimited or patience < bench.engine.timeout
            )
    _blame_twins(subject, plan, sweep)
    cut_down -= sweep.compared
    tested = sweep.compared | cut_down | {fault.index for fault in subject.faults if fault.index is not None}
    by_twin = sum(original in tested and twin not in tested for twin, original in plan.twins.items())
    return Coverage(nodes=len(model.nodes), covered=len(tested) + by_twin, cut_down=len(cut_down), by_twin=by_twin)


def _windows(subject: Subject, plan: Plan, unlimited: bool) -> Iterator[tuple[list[int], float]]:
    model = subject.model
    window: dict[int, float] = {}
    size = 0
    for index in plan.full:
        views = [each for each in view_chain(model, index) if plan.seconds.get(each, 0) <= _WINDOW_SECONDS]
        window.update({each: plan.seconds.get(each, 0) for each in (*views, index)})
        specs = filter(None, map(subject.trace.spec, model.writes[index]))
        size += sum(spec.size * spec.dtype.itemsize for spec in specs)
        too_slow = not unlimited and sum(window.values()) > _WINDOW_SECONDS
        if len(window) >= _WINDOW_NODES or size > _WINDOW_BYTES or too_slow or index == plan.full[-1]:
            yield sorted(window), sum(window.values())
            window, size = {}, 0


def _compare_cut_down(subject: Subject, index: int, remaining: float) -> bool:
    """Whether the node could be compared on something smaller than itself."""
    bench = subject.bench
    if index in subject.replaced:
        return False
    running = [body for body in bodies(subject.model, subject.trace, index) if body.runs]
    for body in running:
        inner = Subject(bench, body.model, body.feeds)
        coverage = compare_piecewise(inner, remaining * 0.8)
        if faults := [fault for fault in inner.faults if not fault.excuse]:
            subject.blame(Fault(subject=subject, index=index, difference=faults[0].difference, inner=faults))
        return coverage.covered >= 0.95 * coverage.nodes
    for model, feeds in smaller_copies(subject.model, subject.trace, index):
        small = Subject(bench, model, feeds)
        if not all(map(small.trace.is_true, model.outputs)):
            continue
        if bench.engine.target.seconds(model_cost(model, small.trace)) > max(bench.budget * _CUT_DOWN_SHARE, 0.2):
            continue
        sweep = Sweep(small, is_inner=not set(subject.model.outputs) & set(model.outputs))
        sweep.examine([0])
        for fault in small.faults:
            if not fault.excuse:
                subject.blame(Fault(subject=subject, index=index, failure=fault.failure, difference=fault.difference))
        return bool(sweep.compared or small.faults)
    return False


def _blame_twins(subject: Subject, plan: Plan, sweep: Sweep) -> None:
    """A twin of a faulty node is tested after all, since the fault may lie in the values."""
    faulty = {fault.index for fault in subject.faults if not fault.excuse}
    for twin, original in plan.twins.items():
        if original in faulty and original in plan.cut_down:
            _compare_cut_down(subject, twin, subject.bench.budget)
        elif original in faulty:
            sweep.examine(sorted({*view_chain(subject.model, twin), twin}))
