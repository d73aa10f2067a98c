"""Compares a model's nodes a few at a time. The budget counts estimated seconds, so the clock changes nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmfix.compare.shrink import folded_pad, smaller_copies
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.sweep import Sweep
from rocmfix.findings import Coverage
from rocmfix.graph.bodies import bodies
from rocmfix.graph.cost import node_cost
from rocmfix.runners.reference.reference import Trace

WINDOW_NODES = 128
_WINDOW_SECONDS = 1.5
_WINDOW_BYTES = 256 << 20
_COPY_OVERHEAD = 0.01
_CHEAP_COPY = 0.2
# Shares of the budget for nodes at their real size: if that is all of them; if not; and for any one of them.
_FOR_ALL, _FOR_CHEAPEST, _FOR_ONE = 0.5, 0.4, 0.02


class Piecewise:
    """Iterating over it does the work and yields the faults. `coverage` is that of the work done so far."""

    def __init__(self, prober: Prober, budget: float, nodes: Sequence[int] | None = None) -> None:
        self._budget, self._left, self._blamed = budget, budget, set(prober.replaced)
        seconds = prober.harness.target.seconds
        self._costs = {each: seconds(node_cost(prober.model, prober.trace, each)) for each in prober.active(nodes)}
        self._windows = list(self._in_windows(prober, self._at_real_size()))
        # Where one piece holds every node, each tensor has its real producer.
        is_whole = [len(each) for each in self._windows] == [len(prober.active())]
        self._sweep = Sweep(prober if is_whole else prober.with_layouts())
        self._cut_down: set[int] = set()
        self._least_seconds = 0.0
        self.is_short_of_budget = False

    def __iter__(self) -> Iterator[Fault]:
        for fault in self._search():
            if fault.index is not None:
                self._blamed.add(fault.index)
            self._sweep.prober = self._sweep.prober.past([fault])
            yield fault

    @property
    def coverage(self) -> Coverage:
        cut_down, count = self._cut_down - self._sweep.compared, len(self._sweep.prober.model.nodes)
        return Coverage(
            nodes=count, covered=len(self._sweep.compared | cut_down | self._blamed), cut_down=len(cut_down)
        )

    @property
    def has_timed_out(self) -> bool:
        return self._sweep.has_timed_out

    @property
    def budget_needed(self) -> float:
        """With this budget, the nodes at their real size leave enough for the cheapest test of every other."""
        return math.ceil(self._least_seconds / (1 - _FOR_CHEAPEST))

    def _search(self) -> Iterator[Fault]:
        planned = {index for window in self._windows for index in window}
        self._left -= sum(self._costs.get(index, 0) for index in planned)
        self._least_seconds += sum(self._costs.get(index, 0) for index in planned)
        for window in self._windows:
            self._show_progress()
            yield from self._sweep.examine(window)
        for index in self._sweep.prober.active(each for each in self._costs if each not in planned):
            self._show_progress()
            yield from self._compare_heavy(index)

    def _at_real_size(self) -> list[int]:
        costs, budget = self._costs, self._budget
        if sum(costs.values()) <= budget * _FOR_ALL:
            return list(costs)
        chosen, spent = [], 0.0
        for index in sorted(costs, key=costs.__getitem__):
            if (spent := spent + costs[index]) > budget * _FOR_CHEAPEST or costs[index] > budget * _FOR_ONE:
                break
            chosen.append(index)
        return sorted(chosen)

    def _in_windows(self, prober: Prober, nodes: list[int]) -> Iterator[list[int]]:
        window: set[int] = set()
        size, seconds = 0, 0.0
        for index in nodes:
            window.update([*folded_pad(prober.model, index), index])
            specs = filter(None, map(prober.trace.spec, prober.model.writes[index]))
            size, seconds = size + sum(spec.size * spec.dtype.itemsize for spec in specs), seconds + self._costs[index]
            if len(window) >= WINDOW_NODES or size > _WINDOW_BYTES or seconds > _WINDOW_SECONDS or index == nodes[-1]:
                yield sorted(window)
                window, size, seconds = set(), 0, 0.0

    def _show_progress(self) -> None:
        done = len(self._sweep.compared) + len(self._cut_down)
        self._sweep.prober.harness.progress(f"comparing numbers: {done} of {len(self._costs)} nodes")

    def _can_pay(self, seconds: float) -> bool:
        if math.isinf(seconds):
            return False
        self._least_seconds += seconds
        if seconds > self._left:
            self.is_short_of_budget = True
            return False
        self._left -= seconds
        return True

    def _compare_heavy(self, index: int) -> Iterator[Fault]:
        """On something smaller if that can stand for it: the body that it runs, or a copy with small tensors."""
        prober = self._sweep.prober
        if index in prober.replaced:
            return
        if body := next((each for each in bodies(prober.model, prober.trace, index) if each.runs), None):
            yield from self._compare_body(index, prober.harness.reference.trace(body.model, body.feeds))
            return
        seconds, small = self._cheapest_copy(index)
        if not self._can_pay(seconds):
            return
        if small is None:
            yield from self._sweep.examine([*folded_pad(prober.model, index), index])
            return
        last, is_inner = len(small.model.nodes) - 1, prober.model.output_set.isdisjoint(small.model.outputs)
        sweep = Sweep(Prober(prober.harness, small, layouts=prober.layouts), is_inner=is_inner)
        faults = [fault for fault in sweep.examine(range(last + 1)) if fault.index == last]
        if last in sweep.compared or faults:
            self._cut_down.add(index)
        for fault in errors(faults):
            is_alone = not fault.context and errors(Sweep(replace(sweep.prober, layouts={})).examine([last]))
            context = [] if is_alone else [*folded_pad(prober.model, index), *prober.layout_producers(index)]
            yield prober.fault(index, context, failure=fault.failure, difference=fault.difference)

    def _compare_body(self, index: int, body: Trace) -> Iterator[Fault]:
        prober = self._sweep.prober
        inner = Piecewise(Prober(prober.harness, body), max(self._left, 0))
        faults = errors(inner)
        self._left, self._least_seconds = inner._left, self._least_seconds + inner.budget_needed
        self.is_short_of_budget |= inner.is_short_of_budget
        if inner.coverage.covered == inner.coverage.nodes:
            self._cut_down.add(index)
        if faults:
            yield prober.fault(index, difference=faults[0].difference, inner=tuple(faults))

    def _cheapest_copy(self, index: int) -> tuple[float, Trace | None]:
        """With its cost. None where no copy is cheaper than the node itself."""
        prober, harness = self._sweep.prober, self._sweep.prober.harness
        best: tuple[float, Trace | None] = (self._costs[index], None)
        if self._costs[index] <= _COPY_OVERHEAD:
            return best
        for model, feeds in smaller_copies(prober.model, prober.trace, index):
            small = harness.reference.trace(model, feeds)
            is_valid = all(small.is_true(name) and (spec := small.spec(name)) and spec.size for name in model.outputs)
            if is_valid and (seconds := harness.run_seconds(small) + _COPY_OVERHEAD) < best[0]:
                best = seconds, small
                if seconds <= _CHEAP_COPY:
                    break
        return best
