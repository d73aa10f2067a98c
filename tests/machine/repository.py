"""Builds a small signed Debian repository, and serves it on loopback."""

import contextlib
import gzip
import hashlib
import http.server
import io
import lzma
import struct
import tarfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from rocmfix.machine.runtime.deb import zstd
from rocmfix.machine.runtime.release import architecture
from tests.machine.openpgp import Key, clearsign

KEY = Key("archive")
LIB = "usr/lib/x86_64-linux-gnu"
_COMPRESS = {
    "": bytes,
    ".gz": gzip.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": zstd.compress,
}


def elf(*needed: str) -> bytes:
    """A library that holds only its list of needs, mapped at an address other than its offset."""
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in needed)
    entries = [(1, strings.index(b"\0" + name.encode() + b"\0") + 1) for name in needed]
    dynamic_at, dynamic_size, base = 64 + 2 * 56, 16 * (len(entries) + 2), 0x4000
    entries += [(5, base + dynamic_at + dynamic_size), (0, 0)]
    header = struct.pack("<6s26xQ14xHH6x", b"\x7fELF\x02\x01", 64, 56, 2)
    segments = [(1, 0, base, dynamic_at + dynamic_size + len(strings)), (2, dynamic_at, 0, dynamic_size)]
    table = b"".join(struct.pack("<I4xQQ8xQ16x", *segment) for segment in segments)
    return header + table + b"".join(struct.pack("<qQ", *entry) for entry in entries) + strings


@dataclass
class Deb:
    name: str
    files: dict[str, bytes | str | tarfile.TarInfo]
    """A string is a symbolic link's target."""
    depends: str = ""
    provides: str = ""
    replaces: str = ""
    description: str = ""
    version: str = "1.0-1"
    compression: str = ".xz"
    architecture: str = field(default_factory=architecture)

    @property
    def filename(self) -> str:
        return f"pool/{self.name}_{self.version}.deb"

    def control(self) -> str:
        names = ("version", "architecture", "depends", "provides", "replaces", "description")
        stated = "".join(f"{name.title()}: {getattr(self, name)}\n" for name in names if getattr(self, name))
        return f"Package: {self.name}\n{stated}"

    def build(self) -> bytes:
        members = {
            "debian-binary": b"2.0\n",
            "control.tar.gz": gzip.compress(_tar({"./control": self.control().encode()})),
            f"data.tar{self.compression}": _COMPRESS[self.compression](_tar(self.files)),
        }
        return b"!<arch>\n" + b"".join(
            f"{name:<48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2) for name, data in members.items()
        )


def _tar(files) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            member.name = name
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            elif isinstance(content, bytes):
                member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return buffer.getvalue()


def packages() -> list[Deb]:
    """Debian's layout in small, with names that differ from today's."""
    core = {
        f"{LIB}/migraphx/lib/libmigraphx.so.9": elf("libprotobuf.so.77", "libz.so.1", "libc.so.6"),
        f"{LIB}/migraphx/lib/libmigraphx_ref.so.9": elf("libmigraphx.so.9", "libsqlite3.so.0"),
        f"{LIB}/migraphx/lib/libmigraphx_gpu.so.9": elf("libamdhip64.so.8"),
    }
    api = {f"{LIB}/libmigraphx_c.so.3.0": elf("libmigraphx.so.9"), f"{LIB}/libmigraphx_c.so.3": "libmigraphx_c.so.3.0"}
    needs = "libamdhip64-8, libc6 (>= 2.50), libgone | libprotobuf77x64:any, libz1, libsqlite3-0"
    return [
        Deb("libmigraphx-c3t64", api, depends="migraphx-core (>= 1.0)"),
        Deb("migraphx-core", core, depends=needs),
        Deb("libamdhip64-8", {f"{LIB}/libamdhip64.so.8": elf()}),
        Deb("libc6", {f"{LIB}/libc.so.6": elf()}, version="2.50-1"),
        Deb("libc6", {}, version="2.9-1"),
        Deb("libprotobuf77x64", {f"{LIB}/libprotobuf.so.77": elf()}, compression=".gz"),
        Deb("zlib1g", {f"{LIB}/libz.so.1": elf()}, provides="libz1 (= 1)", compression=""),
        Deb("libsqlite3-0", {f"{LIB}/libsqlite3.so.0": elf()}),
    ]


def publish(folder: Path, debs: list[Deb], *, keys=(KEY,), heading: str = "Codename: sid") -> Path:
    (folder / "pool").mkdir(parents=True, exist_ok=True)
    entries = []
    for deb in debs:
        data = deb.build()
        (folder / deb.filename).write_bytes(data)
        entries.append(f"{deb.control()}Filename: {deb.filename}\nSize: {len(data)}\nSHA256: {_sha256(data)}\n")
    index, name = _COMPRESS[".xz"]("\n".join(entries).encode()), f"main/binary-{architecture()}/Packages.xz"
    suite = folder / "dists/sid"
    (suite / name).parent.mkdir(parents=True, exist_ok=True)
    (suite / name).write_bytes(index)
    release = f"{heading}\nAcquire-By-Hash: yes\nSHA256:\n {_sha256(index)} {len(index)} {name}"
    (suite / "InRelease").write_bytes(clearsign(release, keys))
    return folder


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextlib.contextmanager
def serve(folder: Path, intercept=lambda _request: False):
    """Yields the address. It also answers as a proxy; `intercept` returns true once it has dealt with a request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            file = folder / urlsplit(self.path).path.lstrip("/")
            if intercept(self):
                return
            if not file.is_file():
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(file.stat().st_size))
            self.end_headers()
            self.wfile.write(file.read_bytes())

        def log_message(self, *_):
            """Keeps stderr for what rocmfix prints."""

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
