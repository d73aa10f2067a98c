"""The time that counts against a job's limit, so that a busy machine gets the same results as an idle one."""

from __future__ import annotations

import contextlib
import glob
import os
import time

_STATE, _GROUP, _TICKS = 0, 2, slice(11, 15)


class JobClock:
    """While the job computes, this is its CPU time. While it sleeps, as when a card hangs, it is the wall clock.

    The kernel compilers that it waits for are a part of it.
    """

    def __init__(self, process: int) -> None:
        self._process, self._folder = process, f"/proc/{process}"
        self.restart()

    def restart(self) -> None:
        self._seconds, self._wall, self._cpu = 0.0, time.monotonic(), _cpu_seconds([self._folder])

    def read(self) -> float:
        """Read it often: the time since the last reading counts by what the job does now."""
        members = [self._folder] if _is_running(self._folder) else self._group()
        wall, cpu = time.monotonic(), max(_cpu_seconds(members), self._cpu)
        is_computing = any(map(_is_running, members))
        self._seconds += min(wall - self._wall, cpu - self._cpu) if is_computing else wall - self._wall
        self._wall, self._cpu = wall, cpu
        return self._seconds

    def _group(self) -> list[str]:
        group = [b"%d" % self._process]
        return [folder for folder in glob.glob("/proc/[0-9]*") if _status(folder)[_GROUP : _GROUP + 1] == group]


def _is_running(folder: str) -> bool:
    return any(_status(thread)[_STATE : _STATE + 1] == [b"R"] for thread in glob.glob(f"{folder}/task/*"))


def _cpu_seconds(folders: list[str]) -> float:
    """With that of the children that they have waited for."""
    return sum(int(ticks) for folder in folders for ticks in _status(folder)[_TICKS]) / os.sysconf("SC_CLK_TCK")


def _status(folder: str) -> list[bytes]:
    """The fields after the name, which may hold spaces. A thread that has ended has none."""
    with contextlib.suppress(OSError), open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return []
