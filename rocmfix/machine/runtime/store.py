"""The runtime's folder: its lock, its manifest, and how it appears and vanishes whole."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rocmfix.errors import InputError
from rocmfix.machine.runtime import progress
from rocmfix.machine.runtime.index import Package
from rocmfix.machine.runtime.sources import Source

_FORMAT = 1
_MANIFEST = "manifest.json"


@contextlib.contextmanager
def workspace(runtime: Path) -> Iterator[Path]:
    """An empty folder beside the runtime, held under a lock. It also clears what a killed install left."""
    work = runtime.with_name(f".{runtime.name}.partial")
    lock = runtime.with_name(f".{runtime.name}.lock")
    try:
        runtime.parent.mkdir(parents=True, exist_ok=True)
        with _acquire(lock):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)
                lock.unlink(missing_ok=True)  # safe while held: filelock tries again if its file has gone
    except OSError as error:
        raise InputError(
            f"cannot write in {runtime.parent}: {error.strerror or error}. XDG_CACHE_HOME chooses another place"
        ) from None


def _acquire(path: Path) -> contextlib.AbstractContextManager[object]:
    import filelock  # slow to import, and only an install needs it

    lock = filelock.FileLock(path)
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.say("Waiting for another rocmfix that is changing the runtime")
        return lock.acquire()


def publish(staged: Path, runtime: Path) -> None:
    """Any earlier runtime ends up in the workspace, and goes with it."""
    if os.path.lexists(runtime):
        # There is a moment with no runtime, but none with half of one.
        runtime.rename(staged.with_name(f"replaced-{staged.name}"))
    staged.rename(runtime)


def write_manifest(root: Path, version: str | None, source: Source, packages: list[Package]) -> None:
    manifest = {
        "format_version": _FORMAT,
        "migraphx": version,
        "source": source.name,
        "signature_checked": source.signed,
        "packages": [{"name": each.name, "version": each.version, "sha256": each.sha256} for each in packages],
    }
    (root / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def has_manifest(runtime: Path) -> bool:
    try:
        found = json.loads((runtime / _MANIFEST).read_bytes())["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    if isinstance(found, int) and found > _FORMAT:
        raise InputError(f"a newer rocmfix installed {runtime} (format {found}); pass --force to replace it")
    return bool(found == _FORMAT)
