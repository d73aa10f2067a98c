"""Keeps a child process from outliving its parent, dumping core or taking the machine's memory."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int, by: int = signal.SIGKILL) -> None:
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)
    if os.getppid() != parent:
        os._exit(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def limit_memory(megabytes: int | None, kind: str = "RLIMIT_AS") -> None:
    """Make a runaway allocation fail here, rather than have the kernel pick a process to kill."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    if megabytes:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(getattr(resource, kind), (megabytes << 20, megabytes << 20))


def return_freed_memory() -> None:
    """The C library keeps it otherwise, while another process of the same command may need it."""
    ctypes.CDLL(None).malloc_trim(0)
