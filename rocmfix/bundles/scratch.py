"""A temporary folder for external data, which MIGraphX reads only from files."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from rocmfix.errors import InputError

# Its input ends when rocmfix does, however that happens, so even SIGKILL leaves no folder.
_JANITOR = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class Scratch(AbstractContextManager["Scratch"]):
    """Most bundles have no external data, so nothing is created until it is asked for."""

    def __init__(self) -> None:
        self.root = Path(tempfile.gettempdir(), f"rocmfix-{os.urandom(8).hex()}")
        self._janitor: subprocess.Popen[bytes] | None = None
        self._count = 0

    def __exit__(self, *_error: object) -> None:
        if self._janitor:
            shutil.rmtree(self.root, ignore_errors=True)
            self._janitor.communicate()

    def folder(self, files: Mapping[str, bytes]) -> Path:
        """A new folder that holds these files."""
        self._count += 1
        folder = self.root / str(self._count)
        try:
            if self._janitor is None:
                command = [sys.executable, "-I", "-S", "-c", _JANITOR, str(self.root)]
                self._janitor = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                self.root.mkdir(0o700)
            folder.mkdir()
            for name, data in files.items():
                (folder / name).write_bytes(data)
        except OSError as error:
            raise InputError(f"cannot write to {self.root.parent}: {error.strerror}; set TMPDIR") from None
        return folder
