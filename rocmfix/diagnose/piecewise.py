"""Compares a model's nodes a few at a time, within the budget."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rocmfix.compare.plan import make_plan, view_chain
from rocmfix.compare.shrink import smaller_copies
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.sweep import Sweep
from rocmfix.findings import Coverage
from rocmfix.graph.bodies import bodies

_WINDOW_NODES = 128
_WINDOW_SECONDS = 1.5
_WINDOW_BYTES = 256 << 20
_SLOWEST_MACHINE = 20
_CUT_DOWN_SHARE = 0.03


@dataclass(eq=False)
class Piecewise:
    """Iterating over it does the work and yields the faults. `coverage` is that of the work done so far."""

    prober: Prober
    budget: float
    blamed: Iterable[int | None] = ()
    """The nodes that are known to fail, which count as covered."""

    def __post_init__(self) -> None:
        prober, target = self.prober, self.prober.harness.target
        self._deadline = time.monotonic() + self.budget if target.is_slow else float("inf")
        self._plan = make_plan(prober.model, prober.trace, prober.active(), target, self.budget)
        self._sweep = Sweep(prober, deadline=self._deadline)
        self._cut_down: set[int] = set()
        self._faults: list[Fault] = []

    def __iter__(self) -> Iterator[Fault]:
        for fault in self._search():
            self._faults.append(fault)
            self._sweep.prober = self._sweep.prober.past([fault])
            yield fault

    @property
    def coverage(self) -> Coverage:
        cut_down = self._cut_down - self._sweep.compared
        blamed = {*self.blamed, *(fault.index for fault in self._faults)} - {None}
        tested = self._sweep.compared | cut_down | blamed
        copies = sum(original in tested and copy not in tested for copy, original in self._plan.duplicates.items())
        count = len(self.prober.model.nodes)
        return Coverage(nodes=count, covered=len(tested) + copies, cut_down=len(cut_down), by_twin=copies)

    def _search(self) -> Iterator[Fault]:
        harness, plan = self.prober.harness, self._plan
        # A cut-down copy covers a node for less than a real one, so those go first.
        for index in plan.cut_down:
            if self._in_time(0.6):
                yield from self._compare_cut_down(index, self._deadline - time.monotonic())
        for position, (window, seconds) in enumerate(self._windows()):
            patience = max(seconds * _SLOWEST_MACHINE, self.budget / 2, 1) if harness.target.is_slow else None
            if position == 0 or self._in_time():
                yield from self._sweep.examine(window, patience, may_hang=(patience or 0) < harness.engine.timeout)
        # The duplicate of a faulty node is tested after all, since the fault may lie in the values.
        faulty = {fault.index for fault in errors(self._faults)}
        for copy, original in plan.duplicates.items():
            if original in faulty and original in plan.cut_down:
                yield from self._compare_cut_down(copy, harness.budget)
            elif original in faulty:
                yield from self._sweep.examine(sorted({*view_chain(self.prober.model, copy), copy}))

    def _in_time(self, share: float = 1.0) -> bool:
        done = len(self._sweep.compared) + len(self._cut_down)
        self.prober.harness.progress(f"comparing numbers: {done} of {len(self.prober.model.nodes)} nodes")
        return time.monotonic() < self._deadline - self.budget * (1 - share)

    def _windows(self) -> Iterator[tuple[list[int], float]]:
        model, plan = self.prober.model, self._plan
        window: dict[int, float] = {}
        size = 0
        for index in plan.full:
            views = [each for each in view_chain(model, index) if plan.seconds.get(each, 0) <= _WINDOW_SECONDS]
            window.update({each: plan.seconds.get(each, 0) for each in (*views, index)})
            specs = filter(None, map(self.prober.trace.spec, model.writes[index]))
            size += sum(spec.size * spec.dtype.itemsize for spec in specs)
            is_full = len(window) >= _WINDOW_NODES or size > _WINDOW_BYTES or sum(window.values()) > _WINDOW_SECONDS
            if is_full or index == plan.full[-1]:
                yield sorted(window), sum(window.values())
                window, size = {}, 0

    def _compare_cut_down(self, index: int, remaining: float) -> Iterator[Fault]:
        """On something smaller than the node: the body that it runs, or a copy with small tensors."""
        prober, harness = self._sweep.prober, self.prober.harness
        if index in prober.replaced:
            return
        if body := next((each for each in bodies(prober.model, prober.trace, index) if each.runs), None):
            inner = Piecewise(Prober(harness, harness.reference.trace(body.model, body.feeds)), remaining * 0.8)
            faults = errors(inner)
            self._cut_down.update([index] if inner.coverage.covered >= 0.95 * inner.coverage.nodes else [])
            if faults:
                yield prober.fault(index, difference=faults[0].difference, inner=tuple(faults))
            return
        for model, feeds in smaller_copies(prober.model, prober.trace, index):
            small = harness.reference.trace(model, feeds)
            is_valid = all(map(small.is_true, model.outputs))
            if is_valid and harness.run_seconds(small) <= max(harness.budget * _CUT_DOWN_SHARE, 0.2):
                sweep = Sweep(Prober(harness, small), is_inner=prober.model.output_set.isdisjoint(model.outputs))
                faults = list(sweep.examine([0]))
                self._cut_down.update([index] if sweep.compared or faults else [])
                yield from (prober.fault(index, failure=f.failure, difference=f.difference) for f in errors(faults))
                return
