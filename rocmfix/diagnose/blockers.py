"""Finds every node that stops a model from parsing or compiling, going on past each."""

from collections.abc import Iterator

from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.locate import NEAR_NODES, Locator
from rocmfix.diagnose.prober import Prober, until_stage
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.runners.migraphx.process import Until

_WINDOW = 192
_LARGE_MODEL = 1500


def find_blockers(prober: Prober, failure: Failure) -> Iterator[Fault]:
    """Asking about the whole model once for each fault would be quadratic, so look in windows first."""
    harness, count = prober.harness, len(prober.model.nodes)
    # Compile time is quadratic too. Where nothing is fused, the windows show what the whole would.
    fuses = harness.target.optimizes or harness.engine.optimize
    windows_compile = count > _LARGE_MODEL and failure.stage == "parse" and not fuses
    windowed: set[Until] = set()
    remaining: Failure | None = failure
    while remaining:
        until, before = until_stage(remaining.stage), prober
        if count > _WINDOW and until not in windowed:
            windowed.add(until)
            for fault in _in_windows(prober, remaining, "compile" if windows_compile else until):
                prober = prober.past([fault])
                yield fault
        if prober is before:
            faults = Locator(prober, prober.active(), remaining).locate()
            if not faults:
                yield prober.fault(None, failure=remaining)
                return
            yield from faults
            prober = prober.past(faults)
        harness.progress("going on past the failing nodes")
        remaining = prober.ask(prober.active(), "parse" if windows_compile else "compile").failure


def _in_windows(prober: Prober, failure: Failure, until: Until) -> Iterator[Fault]:
    for fault in Locator(prober, prober.active(), failure).locate_by_name():
        if _is_real(prober, fault, until_stage(failure.stage)):
            prober = prober.past([fault])
            yield fault
    count = len(prober.model.nodes)
    for start in range(0, count, _WINDOW):
        prober.harness.progress(f"looking for blockers: at node {start + 1} of {count}")
        for fault in _in_window(prober, list(range(start, min(start + _WINDOW, count))), until):
            prober = prober.past([fault])
            yield fault


def _in_window(prober: Prober, nodes: list[int], until: Until) -> Iterator[Fault]:
    while failure := prober.ask(prober.supported(nodes), until).failure:
        # Often the window's edge is the cause, and one more job then saves a search.
        wider = prober.model.ancestors(prober.active(nodes), prober.replaced, 2 * len(nodes))
        is_cheap = failure.kind != "hang" and (until == "parse" or not prober.harness.target.optimizes)
        if is_cheap and not prober.ask(prober.supported(wider), until).failure:
            return
        faults = Locator(prober, nodes, failure).locate()
        if not faults:
            return
        for fault in faults:
            if _is_real(prober, fault, until):
                prober = prober.past([fault])
                yield fault
            elif fault.index in nodes:
                nodes.remove(fault.index)
            else:
                return


def _is_real(prober: Prober, fault: Fault, until: Until) -> bool:
    """A window's edge changes strides and scalars, so the fault must also show with its real producers."""
    assert fault.index is not None
    if fault.failure and fault.failure.kind == "hang":
        return True
    near = prober.model.ancestors([fault.index, *fault.context], prober.replaced, NEAR_NODES + len(fault.context))
    return prober.ask(prober.supported(near), until).failure is not None
