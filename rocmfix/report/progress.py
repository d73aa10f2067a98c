"""A line on stderr that says what is going on, for a person who is watching."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from rocmfix.report.escape import columns, encodable, encoding_of, printable
from rocmfix.report.terminal import is_terminal, terminal_width

_FRAME_SECONDS = 0.1
_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[str], None]]:
    """Yields a function that sets the message. An empty message hides the line, to make way for a prompt."""
    if not is_terminal(sys.stderr):
        yield lambda _message: None
        return
    spinner = _Spinner(sys.stderr)
    thread = threading.Thread(target=spinner.spin, daemon=True)
    thread.start()
    try:
        yield spinner.show
    finally:
        spinner.done.set()
        spinner.show("")
        thread.join()


class _Spinner:
    """The cursor is never hidden, so that even a kill leaves the terminal as it was."""

    def __init__(self, stream: TextIO) -> None:
        self.done = threading.Event()
        self._stream, self._message, self._started = stream, "", time.monotonic()
        self._frames = itertools.cycle("|/-\\")
        self._lock = threading.Lock()

    def show(self, message: str) -> None:
        with self._lock:
            previous, self._message = self._message, message
            if bool(previous) != bool(message):
                self._draw()

    def spin(self) -> None:
        while not self.done.wait(_FRAME_SECONDS):
            with self._lock:
                if self._message:
                    self._draw()

    def _draw(self) -> None:
        line = ""
        if self._message:
            message = encodable(printable(self._message), encoding_of(self._stream))
            # A line that wrapped could not be erased.
            room = terminal_width(self._stream) - 1
            line = f"{next(self._frames)} {time.monotonic() - self._started:.0f} s  {message}"[:room]
            while columns(line) > room:
                line = line[:-1]
        with contextlib.suppress(OSError):
            self._stream.write(_ERASE_LINE + line)
            self._stream.flush()
