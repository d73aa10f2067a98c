"""Reading the text files that people write, and writing outputs atomically."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from rocmfix.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030")


def decode_text(data: bytes) -> str:
    """Text as editors and terminals save it, in Unicode or in the Chinese Windows code page."""
    import chardet  # slow to import, and most runs read no text

    plain = data.replace(b"\x1b", b" ")  # a log's colour codes would make it look binary
    found = chardet.detect(plain, include_encodings=_ENCODINGS, no_match_encoding=None)
    return data.decode(found["encoding"] or "utf-8", "replace")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def read_bytes(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes()


def system_text(file: Path) -> str:
    """Empty where the file is missing or may not be read."""
    try:
        return file.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def check_writable(path: Path, *, force: bool, protected: Iterable[Path] = ()) -> None:
    """Refuse an output path before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of the file to write")
    if path.exists() and any(other.exists() and path.samefile(other) for other in protected):
        raise InputError(f"{path} is one of the inputs, which are never replaced; choose another name")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file, so it cannot be replaced; choose another name")
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} already exists; pass --force to replace it")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is read-only; choose another folder with -o")


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    partial = path.with_name(f".rocmfix-{os.urandom(6).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, nameless = _open_scratch(partial)
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
            if nameless:
                # Only with a directory descriptor does Python call linkat, which can follow the /proc link.
                os.link(f"/proc/self/fd/{descriptor}", partial, src_dir_fd=descriptor, follow_symlinks=True)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _open_scratch(partial: Path) -> tuple[int, bool]:
    """Prefer a file with no name, since even SIGKILL leaves nothing of it."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(partial.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), True
    return os.open(partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666), False
