"""Where the user's compiled programs are kept, and how much room they may take. A package's runner reads it too."""

from __future__ import annotations

import os

from rocmfix.errors import InputError

PROGRAMS_FOLDER = "programs"
_DEFAULT_MB = 10240


def named_cache() -> str | None:
    return os.environ.get("ROCMFIX_CACHE") or None


def users_cache(named: str | os.PathLike[str] | None = None) -> tuple[str, int]:
    """The folder, and its limit in bytes."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = named or named_cache() or os.path.join(home, "rocmfix", PROGRAMS_FOLDER)
    megabytes = os.environ.get("ROCMFIX_CACHE_MB") or str(_DEFAULT_MB)
    if not megabytes.isdecimal():
        raise InputError(f"ROCMFIX_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
    return os.path.abspath(folder), int(megabytes) << 20
