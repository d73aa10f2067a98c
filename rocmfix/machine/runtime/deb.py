"""Reads a .deb file, which is an `ar` archive of two compressed tar archives, without dpkg."""

import contextlib
import gzip
import io
import lzma
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from rocmfix.errors import InputError

if sys.version_info >= (3, 14):
    import tarfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import tarfile

_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_BYTES = 60
DAMAGE = (lzma.LZMAError, zlib.error, gzip.BadGzipFile, zstd.ZstdError, EOFError)


def control_text(deb: Path) -> str:
    with _tar(deb, "control.tar") as archive:
        for member in archive:
            if PurePosixPath(member.name).name == "control" and (file := archive.extractfile(member)):
                return file.read().decode(errors="replace").strip()
    raise InputError(f"{deb.name} is damaged: it has no control file")


def unpack(deb: Path, root: Path, wanted: Callable[[PurePosixPath], bool]) -> None:
    """Refuses the package if any member, wanted or not, is named outside `root`, or if a link leads out of it."""
    root = root.resolve()
    links = []
    with _tar(deb, "data.tar") as archive:
        for member in archive:
            path = _inside(root, member.name, deb)
            if member.isdir() or not wanted(PurePosixPath(member.name)):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if member.issym():
                absolute = os.path.isabs(member.linkname)
                target = root / member.linkname.lstrip("/")
                path.symlink_to(os.path.relpath(target, path.parent) if absolute else member.linkname)
                links.append(path)
            elif member.islnk():
                original = _inside(root, member.linkname, deb)
                _refuse_outside(root, original, member.name, deb)
                shutil.copy(original, path)
            elif member.isfile() and (source := archive.extractfile(member)):
                with path.open("xb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                    file.flush()
                    os.fsync(file.fileno())
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
            else:
                raise InputError(f"{deb.name} is refused: {member.name} is a device or a pipe")
    # Checked last, since a later link can change where an earlier one leads.
    for link in links:
        _refuse_outside(root, link, str(link.relative_to(root)), deb)


def _inside(root: Path, name: str, deb: Path) -> Path:
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{deb.name} is refused: {name} leads outside the install folder")
    if not relative.parts:
        return root
    return _refuse_outside(root, root / relative.parent, name, deb) / relative.name


def _refuse_outside(root: Path, path: Path, name: str, deb: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        raise InputError(f"{deb.name} is refused: {name} leads outside the install folder")
    return real


@contextlib.contextmanager
def _tar(deb: Path, stem: str) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(fileobj=io.BytesIO(_ar_member(deb, stem))) as archive:
            yield archive
            # The compressor's checksum comes after tar's end mark, and is all that guards an unsigned file.
            while archive.fileobj.read(1 << 20):
                pass
    except (*DAMAGE, tarfile.TarError, ValueError) as error:
        raise InputError(f"{deb.name} is damaged: {error}") from None


def _ar_member(deb: Path, stem: str) -> bytes:
    with deb.open("rb") as file:
        if file.read(len(_AR_MAGIC)) != _AR_MAGIC:
            raise ValueError("it is not a Debian package")
        while len(header := file.read(_AR_HEADER_BYTES)) == _AR_HEADER_BYTES:
            name, size = header[:16].decode().strip().rstrip("/"), int(header[48:58])
            if not 0 <= size <= deb.stat().st_size - file.tell():
                raise ValueError("it is cut short")
            if name.startswith(stem):
                return file.read(size)
            file.seek(size + size % 2, os.SEEK_CUR)
    raise ValueError(f"it has no {stem}")
