"""A package's folder appears whole or not at all, and takes the place only of another package."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmfix import files
from rocmfix.errors import InputError
from rocmfix.packages.contents import RUNNER
from rocmfix.packages.runner.manifest import CACHE_FOLDER, MANIFEST, read_manifest


def check_destination(place: Path, *, force: bool, protected: Iterable[Path] = ()) -> None:
    """Refuses it before any work is spent."""
    folder = Path(os.path.realpath(place))
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{place} is a file, and a package is a folder; choose another name")
    if present := sorted(each.name for each in folder.iterdir()) if folder.exists() else []:
        try:
            own = {MANIFEST, RUNNER, CACHE_FOLDER, "__pycache__", *read_manifest(folder)["files"]}
        except (InputError, KeyError, TypeError):
            raise InputError(
                f"{place} has files, and is not a package, so it is never replaced; choose another name"
            ) from None
        if foreign := [name for name in present if name not in own]:
            raise InputError(
                f"{place} holds {foreign[0]}, which is not part of the package; move that out, or choose another name"
            )
        if any(folder in Path(os.path.realpath(each)).parents for each in protected):
            raise InputError(f"{place} holds one of the inputs, which are never replaced; choose another name")
        if not force:
            raise InputError(f"{place} is a package already; pass --force to replace it")
    if os.path.ismount(folder) or folder == Path.cwd():
        what = "a mount point" if os.path.ismount(folder) else "the working folder"
        raise InputError(f"{place} is {what}, which cannot be replaced whole; name a new folder inside it")
    files.check_writable(_beside(folder, "partial"), force=False)


@contextlib.contextmanager
def staged(place: Path, *, force: bool) -> Iterator[Path]:
    """A new folder. It takes the place of `place` if the block ends with no error."""
    folder = Path(os.path.realpath(place))
    partial, old = _beside(folder, "partial"), _beside(folder, "old")
    try:
        partial.mkdir(parents=True)
        yield partial
        check_destination(place, force=force)  # the work took long
        with contextlib.suppress(FileNotFoundError):
            folder.rename(old)
        partial.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {place}: {error.strerror or error}") from None
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for each in (partial, old):
            shutil.rmtree(each, ignore_errors=True)


def _beside(folder: Path, kind: str) -> Path:
    return folder.with_name(f".rocmfix-{os.urandom(6).hex()}.{kind}")
