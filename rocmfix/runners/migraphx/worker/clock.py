"""The time that counts against a job's limit, so that a busy machine gets the same results as an idle one."""

from __future__ import annotations

import contextlib
import glob
import os
import time

_STATE, _USER_TICKS, _SYSTEM_TICKS = 0, 11, 12


class JobClock:
    """While the job computes, this is its CPU time. While it sleeps, as when a card hangs, it is the wall clock."""

    def __init__(self, process: int) -> None:
        self._folder = f"/proc/{process}"
        self.restart()

    def restart(self) -> None:
        self._seconds, self._wall, self._cpu = 0.0, time.monotonic(), self._cpu_seconds()

    def read(self) -> float:
        """Read it often: the time since the last reading counts by what the job does now."""
        wall, cpu = time.monotonic(), self._cpu_seconds()
        threads = glob.glob(f"{self._folder}/task/*")
        is_computing = any(_status(thread)[_STATE : _STATE + 1] == [b"R"] for thread in threads)
        self._seconds += min(wall - self._wall, cpu - self._cpu) if is_computing else wall - self._wall
        self._wall, self._cpu = wall, cpu
        return self._seconds

    def _cpu_seconds(self) -> float:
        return sum(map(int, _status(self._folder)[_USER_TICKS : _SYSTEM_TICKS + 1])) / os.sysconf("SC_CLK_TCK")


def _status(folder: str) -> list[bytes]:
    """The fields after the name, which may hold spaces. A thread that has ended has none."""
    with contextlib.suppress(OSError), open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return []
