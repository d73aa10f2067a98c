"""What a command says on stderr while it works.

A status is "step", or "step: detail" where one step has many, such as the probes of a search.
"""

import contextlib
import itertools
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from rocmfix.report.escape import columns, encodable, encoding_of, printable
from rocmfix.report.terminal import is_terminal, terminal_width

_TICK_SECONDS = 0.1
_QUIET_SECONDS = 3
_LONGEST_SILENCE = 55
_ERASE_LINE = "\r\x1b[K"


class Display(logging.Handler):
    """Any thread may call it."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._stream, self._clock, self._started = stream, clock, clock()
        self._status = ""
        self._lock = threading.RLock()

    def show(self, status: str) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        raise NotImplementedError

    def emit(self, record: logging.LogRecord) -> None:
        self.print(record.getMessage())

    def print(self, line: str) -> None:
        """A line that stays."""
        with self._lock:
            self._write(self._safe(line) + "\n")

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Makes way for a prompt."""
        with self._lock:
            status = self._status
            self.show("")
            yield
            self.show(status)

    @property
    def _seconds(self) -> float:
        return self._clock() - self._started

    def _time_so_far(self) -> str:
        minutes, seconds = divmod(int(self._seconds), 60)
        return f"{minutes} min {seconds:02} s" if minutes else f"{seconds} s"

    def _safe(self, text: str) -> str:
        return encodable(printable(text), encoding_of(self._stream))

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._stream.write(text)
            self._stream.flush()


class Spinner(Display):
    """One line on a terminal. The cursor is never hidden, so that even a kill leaves the terminal as it was."""

    _frames = itertools.cycle("|/-\\")

    def show(self, status: str) -> None:
        with self._lock:
            previous, self._status = self._status, status
            if previous and not status:
                self._write(_ERASE_LINE)
            elif not previous:
                self.tick()

    def tick(self) -> None:
        with self._lock:
            if self._status:
                room = terminal_width(self._stream) - 1  # a line that wrapped could not be erased
                line = f"{next(self._frames)} {self._time_so_far()}  {self._safe(self._status)}"[:room]
                while columns(line) > room:
                    line = line[:-1]
                self._write(_ERASE_LINE + line)

    def print(self, line: str) -> None:
        with self.hidden():
            super().print(line)


class StepLog(Display):
    """Plain lines for a pipe or a file. The first are held back, so that a quick command prints none."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(stream, clock)
        self._held: list[str] = []
        self._logged_at: dict[str, float] = {}
        self._last_line = 0.0

    def show(self, status: str) -> None:
        with self._lock:
            self._status, step = status, status.partition(": ")[0]
            # A search goes back and forth between a few steps.
            is_recent = step in self._logged_at and self._seconds - self._logged_at[step] < _LONGEST_SILENCE
            if status and not is_recent:
                self._hold_status()
                self.tick()

    def tick(self) -> None:
        with self._lock:
            if self._status and not self._held and self._seconds - self._last_line >= _LONGEST_SILENCE:
                self._hold_status()
            if self._seconds >= _QUIET_SECONDS:
                self._release()

    def print(self, line: str) -> None:
        with self._lock:
            self._held.append(line)
            self._release()

    def _release(self) -> None:
        while self._held:
            self._last_line = self._seconds
            super().print(self._held.pop(0))

    def _hold_status(self) -> None:
        self._logged_at[self._status.partition(": ")[0]] = self._seconds
        self._held.append(f"[{self._time_so_far()}] {self._status}")


@contextlib.contextmanager
def progress_display() -> Iterator[Display]:
    display = Spinner(sys.stderr) if is_terminal(sys.stderr) else StepLog(sys.stderr)
    done = threading.Event()

    def keep_time() -> None:
        while not done.wait(_TICK_SECONDS):
            display.tick()

    thread = threading.Thread(target=keep_time, daemon=True)
    thread.start()
    try:
        yield display
    finally:
        done.set()
        display.show("")
        thread.join()
