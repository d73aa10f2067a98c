"""Finds every node that stops a model from parsing or compiling, going on past each."""

from rocmfix.diagnose.locate import NEAR_NODES, Locator
from rocmfix.diagnose.subject import Fault, Subject, until_stage
from rocmfix.targets.migraphx.outcome import Failure
from rocmfix.targets.migraphx.process import Until

_WINDOW = 128
_LARGE_MODEL = 1500


def find_blockers(subject: Subject, failure: Failure) -> None:
    """Asking about the whole model once for each fault would be quadratic, so look in windows first."""
    engine, count = subject.bench.engine, len(subject.model.nodes)
    # Compile time is quadratic too. Plain `ref` fuses nothing, so there the windows show what the whole would.
    windows_compile = (
        count > _LARGE_MODEL and failure.stage == "parse" and engine.target.is_slow and not engine.optimize
    )
    windowed: set[Until] = set()
    remaining: Failure | None = failure
    while remaining:
        until, before = until_stage(remaining.stage), len(subject.faults)
        if count > _WINDOW and until not in windowed:
            windowed.add(until)
            for start in range(0, count, _WINDOW):
                _clear_window(
                    subject, range(start, min(start + _WINDOW, count)), "compile" if windows_compile else until
                )
        if len(subject.faults) == before:
            faults = Locator(subject, subject.active(), remaining).locate()
            for fault in faults or [Fault(subject=subject, index=None, failure=remaining)]:
                subject.blame(fault)
            if not faults:
                return
        subject.bench.progress(f"going on past {len(subject.faults)} failing nodes")
        remaining = subject.ask(subject.active(), "parse" if windows_compile else "compile").failure


def _clear_window(subject: Subject, window: range, until: Until) -> None:
    subject.bench.progress(f"looking for blockers at node {window.start + 1} of {len(subject.model.nodes)}")
    nodes = list(window)
    while failure := subject.ask(subject.supported(nodes), until).failure:
        faults = Locator(subject, nodes, failure).locate()
        if not faults:
            return
        for fault in faults:
            if _is_real(subject, fault, until):
                subject.blame(fault)
            elif fault.index in nodes:
                nodes.remove(fault.index)
            else:
                return


def _is_real(subject: Subject, fault: Fault, until: Until) -> bool:
    """A window's edge changes strides and scalars, so the fault must also show with its real producers."""
    assert fault.index is not None
    if fault.failure and fault.failure.kind == "hang":
        return True
    near = subject.model.ancestors([fault.index, *fault.context], subject.replaced, NEAR_NODES + len(fault.context))
    return subject.ask(subject.supported(near), until).failure is not None
