"""One line for each job of a runner, and the step of the command that asked for it."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rocmfix.graph.model import Model

LOGGER = logging.getLogger("rocmfix.jobs")
_NAMED_NODES = 3


class _Status(threading.local):
    """Several commands may run at once, each in its own thread."""

    def __init__(self) -> None:
        self.step = ""
        self.progress: Callable[[str], None] = lambda _status: None


_now = _Status()


class Line(NamedTuple):
    """Each log record has one, as its attribute `job`."""

    action: str
    """parse, compile, load, run or reference."""
    key: str
    """Equal for two jobs on one program."""
    subject: str
    seconds: float | None = None
    """None for an answer from the cache."""
    ending: str = "ok"

    def write(self) -> None:
        cost = "from the cache" if self.seconds is None else f"{self.seconds:.2f} s"
        why = f" ({_now.step})" if _now.step else ""
        words = self.action, self.key[:8], self.subject, self.ending, cost, why
        LOGGER.info("%-9s %s %s: %s, %s%s", *words, extra={"job": self})


def subject(model: Model, runner: str) -> str:
    nodes = model.nodes
    what = "+".join(node.op_type for node in nodes) if 0 < len(nodes) <= _NAMED_NODES else f"{len(nodes)} nodes"
    return f"{what} on {runner}"


def noting_steps(progress: Callable[[str], None]) -> Callable[[str], None]:
    """`progress`, whose last message is also given as the reason for each job."""

    def note(step: str) -> None:
        _now.step = step
        progress(step)

    _now.step, _now.progress = "", progress
    return note


@contextlib.contextmanager
def showing(running_pass: Callable[[], str | None]) -> Iterator[Callable[[], None]]:
    """Gives a function to call often, which shows what MIGraphX is doing and for how many seconds."""
    start, shown = time.monotonic(), 0

    def tick() -> None:
        nonlocal shown
        if (seconds := int(time.monotonic() - start)) > shown:
            shown, name = seconds, running_pass()
            _now.progress(f"{_now.step}: MIGraphX is {f'in {name}' if name else 'working'}, {seconds} s")

    yield tick
    if shown:
        _now.progress(_now.step)
