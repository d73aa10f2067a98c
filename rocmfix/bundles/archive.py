"""The zip file. Reading one trusts nothing that it says of itself."""

import contextlib
import hashlib
import io
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rocmfix import files
from rocmfix.bundles import manifest as manifests
from rocmfix.bundles.manifest import Manifest, Member
from rocmfix.errors import InputError

MODEL_FOLDER = "model/"
MAX_UNPACKED_BYTES = 256 << 20
"""For everything but the whole model, which may add `_MODEL_GROWTH` times the archive's own size."""
MAX_MEMBERS = 20_000
_MODEL_GROWTH = 4
_MAX_MANIFEST_BYTES = 8 << 20
_CHUNK = 1 << 20
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError, OverflowError,
)  # fmt: skip

Source = bytes | Path


def write(path: Path, manifest: Manifest, members: Mapping[str, Source]) -> None:
    """Files are streamed. The manifest comes last, since it holds their checksums."""
    with files.atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        listed = {name: _add(archive, name, source) for name, source in members.items()}
        _add(archive, manifests.NAME, manifests.to_json(replace(manifest, files=listed)))


def is_safe_name(name: str) -> bool:
    parts = name.split("/")
    is_plain = all(part not in ("", ".", "..") and len(part.encode()) < 256 for part in parts)
    return is_plain and len(parts) <= 16 and name.isprintable() and "\\" not in name and ":" not in parts[0]


def _add(archive: zipfile.ZipFile, name: str, source: Source) -> Member:
    # The default date, 1980, says nothing of the user's clock or zone.
    info = zipfile.ZipInfo(name)
    info.external_attr = (stat.S_IFREG | 0o644) << 16
    info.compress_type = zipfile.ZIP_STORED if name.startswith(MODEL_FOLDER) else zipfile.ZIP_DEFLATED
    info.file_size = len(source) if isinstance(source, bytes) else source.stat().st_size
    digest, size = hashlib.sha256(), 0
    with (
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as reader,
        archive.open(info, "w") as out,
    ):
        while chunk := reader.read(_CHUNK):
            digest.update(chunk)
            size += out.write(chunk)
    return Member(bytes=size, sha256=digest.hexdigest())


class Archive(contextlib.AbstractContextManager["Archive"]):
    """Open only if every name, size and checksum is in order."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError("it is not a regular file")
        self._bytes_read = 0
        with _reading():
            self.size = path.stat().st_size
            self._zip = zipfile.ZipFile(path)
        try:
            self._members = self._checked_members()
            self.manifest = self._checked_manifest()
        except BaseException:
            self._zip.close()
            raise

    def __exit__(self, *_error: object) -> None:
        self._zip.close()

    def read(self, name: str) -> bytes:
        if name not in self._members or name.startswith(MODEL_FOLDER):
            raise InputError(f"it lacks {name!r}, which its manifest refers to")
        # A manifest could name one large file many times over.
        self._bytes_read += self._members[name].file_size
        if self._bytes_read > MAX_UNPACKED_BYTES:
            raise InputError(f"its reproducers would unpack past the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB")
        return b"".join(self._chunks(name))

    def extract_model(self, folder: Path) -> Path:
        names = [name for name in self._members if name.startswith(MODEL_FOLDER)]
        if self.manifest.model is None or self.manifest.model not in names:
            raise InputError("it lacks the model that its manifest refers to")
        if sum(self._members[name].file_size for name in names) > shutil.disk_usage(folder).free:
            raise InputError(f"its model does not fit in {folder.parent.parent}; set TMPDIR to a larger disk")
        with _reading():
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("xb") as file:
                    file.writelines(self._chunks(name))
        return folder / self.manifest.model

    def _checked_members(self) -> dict[str, zipfile.ZipInfo]:
        members, listed = {}, self._zip.infolist()
        if len(listed) > MAX_MEMBERS:
            raise InputError(f"it has {len(listed):,} files; the limit is {MAX_MEMBERS:,}")
        for info in listed:
            name = info.orig_filename
            if not is_safe_name(name.removesuffix("/")):
                raise InputError(f"the name {name!r} could lead outside the bundle's folder")
            if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise InputError(f"{name!r} is a link or a device, not a file")
            if name in members:
                raise InputError(f"it holds {name!r} twice")
            # The other methods' decoders cannot be told to stop at the stated size.
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
                raise InputError(f"{name!r} is encrypted, or compressed by a method other than deflate")
            if not name.endswith("/"):
                members[name] = info
        small = sum(info.file_size for name, info in members.items() if not name.startswith(MODEL_FOLDER))
        total = sum(info.file_size for info in members.values())
        for size, limit in ((small, MAX_UNPACKED_BYTES), (total, MAX_UNPACKED_BYTES + _MODEL_GROWTH * self.size)):
            if size > limit:
                raise InputError(f"it would unpack to {size >> 20:,} MiB; the limit is {limit >> 20:,} MiB")
        return members

    def _checked_manifest(self) -> Manifest:
        if manifests.NAME not in self._members:
            raise InputError(f"it has no {manifests.NAME}, so `rocmfix bundle` did not make it; unzip a model first")
        if self._members[manifests.NAME].file_size > _MAX_MANIFEST_BYTES:
            raise InputError(f"its {manifests.NAME} is over the limit of {_MAX_MANIFEST_BYTES >> 20} MiB")
        manifest = manifests.parse(self.read(manifests.NAME))
        if missing := manifest.files.keys() - self._members.keys():
            raise InputError(f"it lacks {min(missing)!r}, which its manifest lists")
        if extra := self._members.keys() - manifest.files.keys() - {manifests.NAME}:
            raise InputError(f"it holds {min(extra)!r}, which its manifest does not list")
        for name, member in manifest.files.items():
            digest = hashlib.sha256()
            for chunk in self._chunks(name):
                digest.update(chunk)
            if Member(bytes=self._members[name].file_size, sha256=digest.hexdigest()) != member:
                raise InputError(f"{name!r} does not match its checksum, so it was changed or damaged")
        return manifest

    def _chunks(self, name: str) -> Iterator[bytes]:
        """zipfile stops at the size that the directory states, which has been checked."""
        with _reading(), self._zip.open(self._members[name]) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"it cannot be read or unpacked: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(f"it is not a zip file, or is cut off or damaged ({error})") from None
