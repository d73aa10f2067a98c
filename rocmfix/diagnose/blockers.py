"""Finds every node that stops a model from parsing or compiling, going on past each."""

from collections.abc import Iterator

from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.locate import NEAR_NODES, Locator
from rocmfix.diagnose.prober import Prober, until_stage
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.runners.migraphx.process import Until
from rocmfix.search.twins import Twins

_WINDOW = 192
_LARGE_MODEL = 1500


class BlockerSearch:
    """Iterating over it does the work and yields the faults. `failure` is the whole model's."""

    def __init__(self, prober: Prober, failure: Failure) -> None:
        self._prober, self._harness, self._failure = prober, prober.harness, failure
        self._count = len(prober.model.nodes)
        self._has_met_twins = False

    def __iter__(self) -> Iterator[Fault]:
        """Asking about the whole model once for each fault would be quadratic, so look in windows first."""
        harness, windowed = self._harness, set[Until]()
        remaining: Failure | None = self._failure
        while remaining:
            until, before = until_stage(remaining.stage), self._prober
            if self._count > _WINDOW and until not in windowed:
                windowed.add(until)
                yield from self._in_windows(remaining)
            if self._prober is before:
                faults = Locator(before, before.active(), remaining).locate()
                if not faults:
                    yield before.fault(None, failure=remaining)
                    return
                yield from self._go_past(faults)
            if harness.is_hasty and until != "parse":
                return
            harness.progress("going on past the failing nodes")
            only_parses = harness.is_hasty or self._windows_stand_for_the_whole
            remaining = self._prober.ask(self._prober.active(), "parse" if only_parses else "compile").failure

    @property
    def _windows_stand_for_the_whole(self) -> bool:
        """Compile time is quadratic too. Where nothing is fused, compiled windows show what the whole would."""
        harness = self._harness
        fuses = harness.target.optimizes or harness.engine.optimize
        return self._count > _LARGE_MODEL and self._failure.stage == "parse" and not fuses and not harness.is_hasty

    def _in_windows(self, failure: Failure) -> Iterator[Fault]:
        until = until_stage(failure.stage)
        for fault in Locator(self._prober, self._prober.active(), failure).locate_by_name():
            if _is_real(self._prober, fault, until):
                yield from self._go_past([fault])
        for start in range(0, self._count, _WINDOW):
            if self._harness.is_hasty and self._has_met_twins and until != "parse":
                return  # the other windows hold more of the same layers
            self._harness.progress(f"looking for blockers: at node {start + 1} of {self._count}")
            nodes = list(range(start, min(start + _WINDOW, self._count)))
            yield from self._in_window(nodes, "compile" if self._windows_stand_for_the_whole else until)

    def _in_window(self, nodes: list[int], until: Until) -> Iterator[Fault]:
        while failure := self._prober.ask(self._prober.supported(nodes), until).failure:
            if self._passes_when_wider(nodes, failure, until):
                return
            faults = Locator(self._prober, nodes, failure).locate()
            if not faults:
                return
            for fault in faults:
                if _is_real(self._prober, fault, until):
                    yield from self._go_past([fault])
                elif fault.index in nodes:
                    nodes.remove(fault.index)
                else:
                    return

    def _passes_when_wider(self, nodes: list[int], failure: Failure, until: Until) -> bool:
        """Often the window's edge is the cause, and one more cheap job then saves a search."""
        prober = self._prober
        if failure.kind == "hang" or (until != "parse" and self._harness.target.optimizes):
            return False
        wider = prober.model.ancestors(prober.active(nodes), prober.replaced, 2 * len(nodes))
        return not prober.ask(prober.supported(wider), until).failure

    def _go_past(self, faults: list[Fault]) -> Iterator[Fault]:
        """Gives them, and then their twins. Each of those takes one small job in place of a search."""
        self._prober = self._prober.past(faults)
        yield from faults
        for fault in faults:
            for twin in self._failing_twins(fault):
                self._prober, self._has_met_twins = self._prober.past([twin]), True
                yield twin

    def _failing_twins(self, fault: Fault) -> Iterator[Fault]:
        assert fault.index is not None
        if fault.failure is None or fault.failure.is_timeout or fault.surfaces_at is not None:
            return
        until = until_stage(fault.failure.stage)

        def fails_alike(twin: list[int]) -> Fault | None:
            prober = self._prober
            piece = prober.supported(twin)
            failure = prober.ask(piece, until).failure if prober.replaced.isdisjoint(twin) else None
            if not fault.signature.matches(failure):
                return None
            takes_constants = len(fault.context) >= len(twin)
            return prober.fault(twin[0], piece if takes_constants else twin, failure=failure)

        prober = self._prober
        twins = Twins(prober.model, prober.trace, prober.computing(prober.active()))
        yield from twins.confirmed([fault.index, *prober.computing(fault.context)], fails_alike)


def _is_real(prober: Prober, fault: Fault, until: Until) -> bool:
    """A window's edge changes strides and scalars, so the fault must also show with its real producers."""
    assert fault.index is not None
    if fault.failure and fault.failure.kind == "hang":
        return True
    near = prober.model.ancestors([fault.index, *fault.context], prober.replaced, NEAR_NODES + len(fault.context))
    return prober.ask(prober.supported(near), until).failure is not None
