"""What the host's apt is set to use. The files are read directly, so apt itself need not be there."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from rocmfix.files import system_text
from rocmfix.machine.runtime.index import fields, paragraphs

_ONE_LINE_SOURCE = re.compile(r"^\s*deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)([^#\n]*)", re.MULTILINE)
_CONFIG_TOKEN = re.compile(r'"[^"]*"|//.*|#.*|/\*(?s:.*?)\*/|[{};]|[^\s{};"]+')
_NO = ("no", "false", "off", "0", "without", "disable")


@dataclass(frozen=True)
class _Source:
    uri: str
    suite: str
    components: list[str]
    signed_by: str


class AptSettings:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / "etc/apt"
        parts = [file for file in sorted(self._folder.glob("apt.conf.d/*")) if file.suffix in ("", ".conf")]
        self._config = {key: value for file in [*parts, self._folder / "apt.conf"] for key, value in _config(file)}

    def debian_mirrors(self) -> list[str]:
        """Sources with a key of their own are some vendor's, and on Ubuntu so are those with none."""
        release = system_text(self._root / "etc/os-release") or system_text(self._root / "usr/lib/os-release")
        is_ubuntu = re.search(r"^ID(_LIKE)?=.*ubuntu", release, re.MULTILINE)
        uris = [
            uri
            for source in self._sources()
            if "main" in source.components and not source.suite.endswith(("-security", "/updates"))
            if "debian-archive" in source.signed_by or not (source.signed_by or is_ubuntu)
            for uri in _expand_mirror_list(source.uri)
            if urlsplit(uri).scheme in ("http", "https", "file")
        ]
        unique = dict.fromkeys(uri.rstrip("/") for uri in uris)
        return sorted(unique, key=lambda uri: not uri.endswith("/debian"))

    def debian_keyrings(self) -> list[Path]:
        for pattern in ("usr/share/keyrings/debian-archive-keyring.*", "etc/apt/trusted.gpg.d/debian-archive-*"):
            if found := [file for file in sorted(self._root.glob(pattern)) if file.is_file()]:
                return list(dict.fromkeys(file.resolve() for file in found))
        return []

    def proxies(self, url: str) -> dict[str, str] | None:
        """As urllib takes them; None leaves the choice to the environment's variables."""
        host, chosen = urlsplit(url).hostname, {}
        for scheme in ("http", "https"):
            keys = [f"acquire::{each}::proxy{suffix}" for suffix in (f"::{host}", "") for each in (scheme, "http")]
            if proxy := next(filter(None, map(self._config.get, keys)), None):
                chosen[scheme] = proxy
        if urlsplit(url).scheme not in chosen:
            return None
        return {scheme: proxy for scheme, proxy in chosen.items() if proxy.lower() not in ("direct", "false")}

    def checks_expiry(self) -> bool:
        keys = ("acquire::check-valid-until", "acquire::check-date")
        return not any(self._config.get(key, "").lower() in _NO for key in keys)

    def _sources(self) -> Iterator[_Source]:
        for file in [self._folder / "sources.list", *sorted(self._folder.glob("sources.list.d/*"))]:
            if file.suffix == ".list":
                for options, uri, suite, components in _ONE_LINE_SOURCE.findall(system_text(file)):
                    key = re.search(r"signed-by=(\S+)", options)
                    yield _Source(uri, suite, components.split(), key[1] if key else "")
            elif file.suffix == ".sources":
                for entry in map(fields, paragraphs(system_text(file))):
                    if "deb" in entry.get("types", "").split() and entry.get("enabled", "").lower() not in _NO:
                        yield from (
                            _Source(uri, suite, entry.get("components", "").split(), entry.get("signed-by", ""))
                            for uri in entry.get("uris", "").split()
                            for suite in entry.get("suites", "").split()
                        )


def _expand_mirror_list(uri: str) -> list[str]:
    """Debian's cloud images name a file that lists the mirrors."""
    if not uri.startswith("mirror+file:"):
        return [uri]
    return re.findall(r"^[^#\s]+", system_text(Path(urlsplit(uri).path)), re.MULTILINE)


def _config(file: Path) -> Iterator[tuple[str, str]]:
    """apt.conf nests its keys with `::` or with braces."""
    scopes: list[str] = []
    words: list[str] = []
    for token in _CONFIG_TOKEN.findall(system_text(file)):
        if token == "{":
            scopes.append("".join(words[:1]))
        elif token in (";", "}"):
            if len(words) == 2:
                yield "::".join([*scopes, words[0]]).lower(), words[1]
            if token == "}":
                del scopes[-1:]
        else:
            if not token.startswith(("//", "#", "/*")):
                words.append(token.strip('"'))
            continue
        words = []
