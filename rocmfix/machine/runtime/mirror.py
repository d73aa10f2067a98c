"""Fetches files from a Debian mirror, over HTTP or from a folder."""

import base64
import hashlib
import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from rocmfix.errors import InputError, UnavailableError
from rocmfix.machine.runtime import progress

_SILENCE_SECONDS = 60
_RETRY_PAUSES = (0.5, 2.0)


class MissingFileError(UnavailableError):
    """The mirror answered, and does not have the file."""


def mirror_url(address: str) -> str:
    """A URL as it is; a folder as a file: URL."""
    try:
        parts = urlsplit(address)
        if parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return address.rstrip("/")
    except ValueError:
        pass
    if Path(address).expanduser().is_dir():
        return Path(address).expanduser().absolute().as_uri()
    shown = address.rpartition("@")[2]
    raise InputError(f"the mirror must be an http://, https:// or file:// address or a folder, not {shown!r}")


class Mirror:
    def __init__(self, url: str, proxies: dict[str, str] | None) -> None:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self.url = parts._replace(netloc=host).geturl()
        """Without any password, so it can be shown."""
        self._login = base64.b64encode(unquote(login).encode()).decode()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))

    def fetch(self, path: str, limit: int, shown: Callable[[int], None] | None = None) -> bytes:
        """At most one byte more than `limit`, so that an endless reply cannot fill the memory."""
        url = f"{self.url}/{quote(path, safe='/+~')}"
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                return self._read(url, limit, shown)
            except (OSError, http.client.HTTPException, ValueError) as error:
                cause = getattr(error, "reason", error)
                status = error.code if isinstance(error, urllib.error.HTTPError) else None
                if status in (404, 410) or isinstance(cause, FileNotFoundError | NotADirectoryError):
                    raise MissingFileError(f"it has no {path}") from None
                passing = isinstance(cause, ConnectionResetError | TimeoutError | http.client.IncompleteRead)
                pause = next(pauses, None) if passing or status in (429, 500, 502, 503, 504) else None
                if pause is None:
                    reason = f"HTTP {status} {cause}" if status else getattr(cause, "strerror", None) or cause
                    raise UnavailableError(f"cannot fetch {path}: {reason}") from None
            time.sleep(pause)

    def fetch_checked(self, label: str, path: str, size: int, sha256: str) -> bytes:
        with progress.step(f"Downloading {label}", size) as shown:
            return checked(self.fetch(path, size, shown), path, sha256)

    def _read(self, url: str, limit: int, shown: Callable[[int], None] | None) -> bytes:
        request = urllib.request.Request(url, headers={"User-Agent": "rocmfix"})
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        data = bytearray()
        with self._opener.open(request, timeout=_SILENCE_SECONDS) as reply:
            while chunk := reply.read(min(1 << 16, limit + 1 - len(data))):
                data += chunk
                if shown:
                    shown(len(data))
            if len(data) <= limit and getattr(reply, "length", None):
                raise ConnectionResetError("the connection closed early")
        return bytes(data)


def checked(data: bytes, name: str, sha256: str) -> bytes:
    if hashlib.sha256(data).hexdigest() != sha256:
        raise UnavailableError(
            f"{name} does not match its signed SHA256 checksum: it is damaged, was altered, or is being updated"
        )
    return data
