"""From ROCm 7.2, a failed compiler pass saves the whole program, weights included, in the temporary folder."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator


@contextlib.contextmanager
def leaving_no_dump() -> Iterator[None]:
    """For a compile in the user's own process, where other threads rely on TMPDIR as it is."""
    # C++ looks for the folder in this order.
    named = (os.environ.get(name) for name in ("TMPDIR", "TMP", "TEMP", "TEMPDIR"))
    folder = Path(next(filter(None, named), "/tmp"), "migraphx")
    earlier = set(folder.glob("*.mxr"))
    try:
        yield
    except BaseException:
        for dump in set(folder.glob("*.mxr")) - earlier:
            with contextlib.suppress(OSError):
                dump.unlink()
        raise
