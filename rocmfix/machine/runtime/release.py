"""A suite's Release text, which carries the signature's trust on to the package index."""

import gzip
import lzma
import platform
import sys
from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime

from rocmfix.errors import UnavailableError
from rocmfix.machine.runtime.deb import DAMAGE
from rocmfix.machine.runtime.index import Index, fields, paragraphs

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el", "loongarch64": "loong64"}


def architecture() -> str:
    """Debian's name for this machine's."""
    if platform.system() != "Linux" or sys.maxsize < 1 << 32:
        raise UnavailableError("the runtime needs 64-bit Linux; elsewhere, use WSL or the CPU image in docker/")
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


@dataclass(frozen=True)
class IndexFile:
    path: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read(self, data: bytes) -> Index:
        try:
            if self.path.endswith((".xz", ".gz")):
                data = lzma.decompress(data) if self.path.endswith(".xz") else gzip.decompress(data)
        except DAMAGE as error:
            raise UnavailableError(f"{self.path} cannot be read: {error}") from None
        return Index(paragraphs(data.decode(errors="replace")))


class Release:
    def __init__(self, text: str) -> None:
        self._fields = fields(text)
        self.by_hash = self._fields.get("acquire-by-hash") == "yes"

    def index_files(self) -> list[IndexFile]:
        """The forms of this machine's index, smallest first."""
        wanted = [f"main/binary-{architecture()}/Packages{suffix}" for suffix in (".xz", ".gz", "")]
        rows = [line.split() for line in self._fields.get("sha256", "").splitlines()]
        listed = {
            row[2]: IndexFile(row[2], int(row[1]), row[0]) for row in rows if len(row) == 3 and row[1].isdecimal()
        }
        if not listed.keys() & wanted:
            raise UnavailableError(f"its InRelease lists no package index for {architecture()}")
        return [listed[path] for path in wanted if path in listed]

    def require_suite(self, suite: str) -> None:
        names = [self._fields.get("codename"), self._fields.get("suite")]
        if suite not in names:
            raise UnavailableError(f"its InRelease is for {names[0] or names[1]}, not for {suite}")

    def require_current(self) -> None:
        """An old signed index could bring back packages with known faults."""
        stated = self._fields.get("valid-until")
        if stated is None:
            return
        try:
            until = parsedate_to_datetime(stated)
        except ValueError:
            raise UnavailableError(f"its InRelease has an unreadable expiry date, {stated!r}") from None
        if until.replace(tzinfo=until.tzinfo or timezone.utc) < datetime.now(timezone.utc):
            raise UnavailableError(
                f"its InRelease expired on {stated}. Check the clock or use another mirror; "
                "for a snapshot, pass --allow-expired"
            )
