"""Standard streams that may be closed, or lose their reader, without changing a command's work or its exit status."""

import errno
import io
import os
import select
import sys
from typing import Any

_NOBODY_READS = (errno.EPIPE, errno.EBADF, errno.ECONNRESET)


class _Output(io.FileIO):
    """Drops what nobody reads. A report that is lost in another way, as to a full disk, is an error once."""

    _is_lost = False

    def write(self, data: Any, /) -> int:
        try:
            while not self._is_lost:
                if (written := super().write(data)) is not None:
                    return written
                select.select([], [self], [])  # a parent may have made the pipe non-blocking
        except OSError as error:
            self._is_lost = True
            if self.fileno() == 1 and error.errno not in _NOBODY_READS:
                raise OSError(error.errno, error.strerror, "standard output") from None
        return len(data)


def protect() -> None:
    # A closed one's number would go to the next file or pipe that is opened, which then got the report.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115 - lives as long as the process
    for number, name in ((1, "stdout"), (2, "stderr")):
        old = getattr(sys, name)
        if old is getattr(sys, f"__{name}__"):
            setattr(sys, name, _replacement(number, old))


def _replacement(number: int, old: io.TextIOWrapper | None) -> io.TextIOWrapper:
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(number, "w", closefd=False)),
        encoding=old.encoding if old else "utf-8",
        errors="backslashreplace",
        line_buffering=bool(old and (old.line_buffering or old.write_through)),
    )
