"""Where the packages come from: a signed mirror, or a folder of .deb files."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from rocmfix.errors import InputError, UnavailableError
from rocmfix.files import read_bytes
from rocmfix.machine.runtime import deb, progress, signature
from rocmfix.machine.runtime.apt_settings import AptSettings
from rocmfix.machine.runtime.index import Index, Package, fields
from rocmfix.machine.runtime.mirror import Mirror, MissingFileError, checked, mirror_url
from rocmfix.machine.runtime.release import Release, architecture

_HOST_ROOT = Path("/")
_IN_RELEASE_LIMIT = 16 << 20
_HOW_TO_NAME_A_MIRROR = (
    "Pass --mirror URL (or set ROCMFIX_MIRROR) with a Debian mirror, the folder that holds dists/ and pool/, "
    "and --keyring FILE with Debian's current archive keyring, from its debian-archive-keyring package. "
    "With no network, use --from DIR"
)


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    mirror: str | None = None
    keyring: Path | None = None
    suite: str = "sid"
    allow_expired: bool = False
    folder: Path | None = None
    """Install from the .deb files here, and use no mirror."""


def open_source(options: SourceOptions, scratch: Path, downloads: Path) -> Source:
    if options.folder is None:
        return open_mirror(options, scratch, downloads)
    if options.mirror:
        raise InputError("--from installs without a mirror, so it cannot go with --mirror")
    return FolderSource(options.folder, options.keyring, scratch)


def open_mirror(options: SourceOptions, scratch: Path, downloads: Path) -> MirrorSource:
    """The first mirror that gives a signed index. A file that is in `downloads` already is not fetched again."""
    if not re.fullmatch(r"\w[\w.-]*", options.suite):
        raise InputError(f"--suite must be a Debian suite such as sid, not {options.suite!r}")
    apt = AptSettings(_HOST_ROOT)
    named = options.mirror or os.environ.get("ROCMFIX_MIRROR")
    urls = [mirror_url(named)] if named else apt.debian_mirrors()
    keyrings = [options.keyring] if options.keyring else apt.debian_keyrings()
    if not urls:
        raise InputError(f"this machine's apt settings name no Debian mirror. {_HOW_TO_NAME_A_MIRROR}")
    if not keyrings:
        raise InputError(f"this machine has no Debian archive keyring. {_HOW_TO_NAME_A_MIRROR}")
    check_expiry = apt.checks_expiry() and not options.allow_expired
    problems = []
    for url in urls:
        mirror = Mirror(url, apt.proxies(url))
        try:
            return MirrorSource(mirror, options.suite, keyrings, scratch, downloads, check_expiry=check_expiry)
        except UnavailableError as error:
            problems.append(f"cannot use the mirror {mirror.url}: {error}")
    advice = [] if named else ["Choose another with --mirror URL and, for its keys, --keyring FILE"]
    raise UnavailableError("\n".join(problems + advice))


class MirrorSource:
    signed = True

    def __init__(
        self, mirror: Mirror, suite: str, keyrings: list[Path], scratch: Path, downloads: Path, *, check_expiry: bool
    ) -> None:
        self.name = f"{mirror.url} ({suite})"
        self._mirror, self._downloads = mirror, downloads
        with progress.step(f"Checking the signature of {self.name}"):
            in_release = mirror.fetch(f"dists/{suite}/InRelease", _IN_RELEASE_LIMIT)
            release = Release(signature.signed_text(in_release, keyrings, scratch))
        release.require_suite(suite)
        if check_expiry:
            release.require_current()
        self.proof = {"InRelease": in_release}
        """The files with which another machine can check the packages."""
        self.index = self._fetch_index(release, suite)

    def file(self, package: Package) -> Path:
        name = re.sub(r"[^\w.+~-]", "_", f"{package.name}_{package.version}") + ".deb"
        try:
            return self._download(package.name, package.filename, package.size, package.sha256, name)
        except UnavailableError as error:
            raise UnavailableError(f"cannot use the mirror {self._mirror.url}: {error}") from None

    def _download(self, label: str, path: str, size: int, sha256: str, name: str) -> Path:
        file = self._downloads / name
        if not (file.exists() and _sha256(file) == sha256):
            data = self._mirror.fetch_checked(label, path, size, sha256)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        return file

    def _fetch_index(self, release: Release, suite: str) -> Index:
        for listed in release.index_files():
            # A file named by its hash stays right while the mirror is being updated.
            by_hash = [listed.path.replace(listed.name, f"by-hash/SHA256/{listed.sha256}")] if release.by_hash else []
            for path in [*by_hash, listed.path]:
                try:
                    file = self._download("the index", f"dists/{suite}/{path}", listed.size, listed.sha256, listed.name)
                except MissingFileError:
                    continue
                data = self.proof[listed.name] = file.read_bytes()
                return listed.read(data)
        raise UnavailableError(f"it has no package index for {architecture()}")


class FolderSource:
    """Checked against Debian's signature where the folder and this machine allow it; --keyring insists on that."""

    def __init__(self, folder: Path, keyring: Path | None, scratch: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"--from names {folder}, which is not a folder")
        self.name = str(folder.absolute())
        self._files = {_sha256(file): file for file in sorted(folder.glob("*.deb"))}
        if not self._files:
            raise InputError(f"{folder} holds no .deb files; `rocmfix runtime install --download-to DIR` gets them")
        keyrings = [keyring] if keyring else AptSettings(_HOST_ROOT).debian_keyrings()
        has_proof = (folder / "InRelease").exists()
        if keyring and not has_proof:
            raise InputError(f"--keyring has nothing to check: {folder} has no InRelease, which --download-to saves")
        self.signed = bool(keyring or (has_proof and keyrings and signature.verifier()))
        self.index = self._describe_files()
        self._signed_index = _read_signed_index(folder, keyrings, scratch) if self.signed else None
        if not self.signed:
            why = "this machine lacks Debian's keyring or gpgv" if has_proof else "the folder has no InRelease"
            progress.say(f"warning: no signature is checked, since {why}; the files are trusted as they are")

    def file(self, package: Package) -> Path:
        path = self._files[package.sha256]
        if self._signed_index:
            listed = self._signed_index.find(package.name)
            if listed is None or listed.sha256 != package.sha256:
                raise UnavailableError(f"{path} does not match the signed index beside it: it was altered or replaced")
        return path

    def _describe_files(self) -> Index:
        entries = [
            f"{deb.control_text(file)}\nSize: {file.stat().st_size}\nSHA256: {sha256}"
            for sha256, file in self._files.items()
        ]
        usable = [entry for entry in entries if fields(entry).get("architecture") in (architecture(), "all")]
        if not usable:
            raise InputError(f"no package in {self.name} is for this machine's architecture, {architecture()}")
        return Index(usable)


Source = MirrorSource | FolderSource


def _read_signed_index(folder: Path, keyrings: list[Path], scratch: Path) -> Index:
    """Expiry is not checked: the files were current when saved, and an offline machine gets them later."""
    try:
        release = Release(signature.signed_text(read_bytes(folder / "InRelease"), keyrings, scratch))
        for listed in release.index_files():
            if (folder / listed.name).exists():
                return listed.read(checked(read_bytes(folder / listed.name), listed.name, listed.sha256))
        raise UnavailableError("it has an InRelease but not the Packages file that goes with it")
    except UnavailableError as error:
        raise UnavailableError(f"cannot use {folder}: {error}") from None


def _sha256(file: Path) -> str:
    return hashlib.sha256(read_bytes(file)).hexdigest()
