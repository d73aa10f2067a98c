"""Finds wrong numbers where nodes are fused. An extra output stops a fusion, so a piece shows only its own ends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.locate import Locator
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.sweep import Sweep
from rocmfix.findings import Coverage, Difference
from rocmfix.graph.cut import cut, frontier
from rocmfix.graph.model import is_random
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.search.bisect import narrow
from rocmfix.search.minimize import minimize
from rocmfix.search.twins import Twins

WINDOW_NODES = 48
_OVERLAP = 6


class _Mismatch(NamedTuple):
    comparator: Comparator
    comparison: Comparison

    @property
    def difference(self) -> Difference:
        return self.comparison.differences[0]

    def is_only_drift(self) -> bool:
        return self.comparison.is_close and self.comparator.is_within_noise_floor(self.comparison)


class FusedSearch:
    """Iterating over it does the work and yields the faults. `coverage` is that of the work done so far."""

    def __init__(self, prober: Prober, *, has_run: bool) -> None:
        """`has_run` says that the whole model runs, so that a piece can fail only because it was cut out."""
        model, trace = prober.model, prober.trace
        self._has_run, self._is_hasty = has_run, has_run and prober.harness.is_hasty
        self._has_met_errors = self._has_met_twins = self._has_searched_windows = False
        self._prober = prober.standing_in(each for each in prober.active() if is_random(model.nodes[each], model))
        self._blamed = set(self._prober.replaced)
        self._nodes = [
            each
            for each in self._prober.computing(self._prober.active())
            if all(map(trace.has_value, model.reads[each])) and all(map(trace.is_true, model.writes[each]))
        ]
        self._compared: set[int] = set()

    def __iter__(self) -> Iterator[Fault]:
        # Compiles are the cost. With windows, many faults take little more than two compiles of the whole.
        if len(self._nodes) > 2 * WINDOW_NODES and (self._has_run or self._result(self._nodes)):
            for start in range(0, len(self._nodes) - _OVERLAP, WINDOW_NODES - _OVERLAP):
                if self._is_hasty and self._has_met_twins:
                    break  # the other windows hold more of the same layers
                self._prober.harness.progress(f"looking for wrong numbers: at node {start + 1} of {len(self._nodes)}")
                yield from self._search(self._nodes[start : start + WINDOW_NODES], trusts_failures=False)
            self._has_searched_windows = True
        yield from self._search(self._nodes, trusts_failures=not self._has_run, is_whole=True)

    @property
    def coverage(self) -> Coverage:
        """A constant is right if the nodes that read it are."""
        everything = range(len(self._prober.model.nodes))
        left = set(self._prober.computing(everything)) - self._compared - self._blamed
        return Coverage(nodes=len(everything), covered=len(everything) - len(left))

    def _search(self, nodes: list[int], *, trusts_failures: bool, is_whole: bool = False) -> Iterator[Fault]:
        """It goes on until the nodes that are left agree, so an excused fault hides no other."""
        while nodes := self._prober.active(nodes):
            if is_whole and self._is_hasty and self._has_met_errors:
                return
            result = self._result(nodes)
            if isinstance(result, _Mismatch):
                # Rounding adds up over many layers. No short stretch shows that, so narrowing would take very long.
                if self._has_searched_windows and result.is_only_drift():
                    index = self._prober.model.producer[result.difference.tensor]
                    yield self._prober.fault(index, difference=result.difference, excuse="drift")
                    return
                yield from self._in_each_layer(minimize(narrow(nodes, self._is_wrong), self._is_wrong))
            elif result and trusts_failures and (faults := Locator(self._prober, nodes, result).locate()):
                yield from self._go_past(faults)
            else:
                return

    def _in_each_layer(self, group: list[int]) -> Iterator[Fault]:
        def blame_if_wrong(twin: list[int]) -> list[Fault]:
            return self._blame(twin) if self._prober.replaced.isdisjoint(twin) and self._is_wrong(twin) else []

        yield from self._go_past(self._blame(group))
        for faults in Twins(self._prober.model, self._prober.trace, self._nodes).confirmed(group, blame_if_wrong):
            self._has_met_twins |= bool(errors(faults))
            yield from self._go_past(faults)

    def _go_past(self, faults: list[Fault]) -> list[Fault]:
        self._prober = self._prober.past(faults)
        self._blamed.update(fault.index for fault in faults if fault.index is not None)
        self._has_met_errors |= bool(errors(faults))
        return faults

    def _is_wrong(self, nodes: Sequence[int]) -> bool:
        return bool(nodes) and isinstance(self._result(nodes), _Mismatch)

    def _result(self, nodes: Sequence[int]) -> Failure | _Mismatch | None:
        prober, model, trace = self._prober, self._prober.model, self._prober.trace
        piece = prober.supported(nodes)
        own = {name for each in nodes for name in model.writes[each]}
        ends = {
            name: array for name in frontier(model, piece) if name in own and (array := trace.array(name)) is not None
        }
        outcome = prober.ask(piece, "run", list(ends))
        if outcome.failure or not outcome.outputs:
            return outcome.failure
        part = cut(model, trace, piece, ends)
        comparator = prober.harness.comparator(part, trace.feeds_for(part) or {}, list(ends.values()))
        comparison = comparator.compare(outcome.outputs, is_inner=True)
        if comparison.is_different:
            return _Mismatch(comparator, comparison)
        self._compared.update(piece)
        return None

    def _blame(self, group: list[int]) -> list[Fault]:
        """With every tensor read out, one node may be wrong alone, or only amplify rounding. Else it is the fusion."""
        prober, mismatch = self._prober, self._result(group)
        assert isinstance(mismatch, _Mismatch)
        difference = mismatch.difference
        unfused = [fault for fault in Sweep(prober).examine(sorted(group)) if not fault.failure]
        together = [prober.fault(prober.model.producer[difference.tensor], group, difference=difference)]
        return [
            replace(fault, is_fused=bool(fault.group) and fault.surfaces_at is None)
            for fault in errors(unfused) or unfused or together
        ]
