"""A package's folder appears whole or not at all, and takes the place only of another package."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmfix import files
from rocmfix.errors import InputError
from rocmfix.packages.contents import RUNNER
from rocmfix.packages.runner.manifest import CACHE_FOLDER, MANIFEST, read_manifest

_NEW, _OLD = "new", "old"


def check_destination(place: Path, *, force: bool, protected: Iterable[Path] = ()) -> None:
    """Refuses it before any work is spent. It also clears what a killed deploy has left beside it."""
    folder = Path(os.path.realpath(place))
    _clear_abandoned(folder.parent)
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
    files.check_writable(_new_workplace(folder), force=False)


@contextlib.contextmanager
def staged(place: Path, *, force: bool) -> Iterator[Path]:
    """A new folder. It takes the place of `place` if the block ends with no error."""
    folder = Path(os.path.realpath(place))
    workplace = _new_workplace(folder)
    try:
        workplace.mkdir(parents=True)
        with _opened(workplace) as descriptor:
            try:
                with contextlib.suppress(OSError):  # where there are no locks, nothing is cleared either
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                (workplace / _NEW).mkdir()
                yield workplace / _NEW
                check_destination(place, force=force)  # the work took long
                (workplace / _OLD).mkdir()
                with contextlib.suppress(FileNotFoundError):
                    folder.rename(workplace / _OLD / folder.name)
                (workplace / _NEW).rename(folder)
            finally:
                _clear(workplace)
    except OSError as error:
        raise InputError(f"cannot write {place}: {error.strerror or error}") from None


def _new_workplace(folder: Path) -> Path:
    return folder.with_name(f".rocmfix-{os.urandom(6).hex()}.partial")


def _clear_abandoned(parent: Path) -> None:
    """A deploy locks its workplace before it writes there, and the lock ends with the process, also by a kill."""
    for workplace in parent.glob(f".rocmfix-{'[0-9a-f]' * 12}.partial"):
        with contextlib.suppress(OSError), _opened(workplace) as descriptor:
            if os.listdir(descriptor):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _clear(workplace)


def _clear(workplace: Path) -> None:
    """A package that was moved aside goes back, if the new one never took its place."""
    if (workplace / _NEW).exists():
        for old in workplace.glob(f"{_OLD}/*"):
            if not (workplace.parent / old.name).exists():
                old.rename(workplace.parent / old.name)
    shutil.rmtree(workplace, ignore_errors=True)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
