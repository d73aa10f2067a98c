"""Ctrl-C and the other requests to stop end a command quietly, whenever they come."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

_AGAIN_SECONDS = 0.01


class _Stop(SystemExit):
    """Leaves through the `finally` blocks, which stop the workers and remove partial files."""


@contextlib.contextmanager
def stopping_quietly() -> Iterator[None]:
    received: list[int] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        raise _Stop(128 + received[0])

    def unraisable(event: Any) -> None:
        if isinstance(event.exc_value, _Stop):
            # It came in a destructor or a callback, as imports have many of, where Python drops exceptions.
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, _AGAIN_SECONDS)
        elif not received:
            sys.__unraisablehook__(event)

    sys.unraisablehook = unraisable
    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    numbers = [number for number in wanted if signal.getsignal(number) is not signal.SIG_IGN]
    try:
        for number in numbers:
            signal.signal(number, stop)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            # Whatever it has turned into: a native module that is stopped as it loads raises ImportError.
            sys.exit(128 + received[0])
