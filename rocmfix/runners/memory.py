"""How much of this machine's memory a child process may take."""

import contextlib
import functools
import os
from pathlib import Path

from rocmfix.errors import InputError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Address space is what gets limited, and threads reserve much that they never touch.
_RESERVED_MB_A_CORE = 160


def memory_limit_mb() -> int:
    stated = os.environ.get("ROCMFIX_MEMORY_MB")
    if not stated:
        return _default_mb()
    if not stated.isdecimal():
        raise InputError(f"ROCMFIX_MEMORY_MB must be a whole number of megabytes, not {stated!r}")
    return int(stated)


@functools.cache
def _default_mb() -> int:
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            available = min(available, int(Path(limit).read_text()))
    return max(4096, int(available * 0.7) >> 20) + _RESERVED_MB_A_CORE * (os.cpu_count() or 1)
