"""Which build of MIGraphX wrote a log."""

import re
from dataclasses import dataclass
from typing import Literal

from rocmfix.runners.migraphx import releases

Numbering = Literal["upstream", "hygon", "unknown"]

_NAMESPACE = re.compile(r"migraphx::(version_([0-9]{1,3}(?:_[0-9]{1,3}){0,2}))")
_PRINTED_VERSION = re.compile(r"MIGraphX Version: ([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3})")
_SONAME = re.compile(r"libmigraphx\w{0,10}\.so\.([0-9])([0-9]{3})([0-9]{3})\b")
_ROCM_IN_PATH = re.compile(r"[/-](?:rocm-|rocm/core-)([0-9]{1,2}\.[0-9]{1,2})(?:\.[0-9]|/)")
_HYGON_PATH = re.compile(r"/dtk[-/]|/hyhal/")
# The first ROCm release whose source prints each of these.
_SPELLINGS = (
    (r",\s?steps=\{", (5, 3), "unsqueeze has `steps`"),
    (r"out_dyn_dims=", (5, 5), "multibroadcast has `out_dyn_dims`"),
    (r", target_id=0", (5, 7), "instructions carry `target_id=0`"),
    (r"check_shapes\.hpp:233: same_ndims", (6, 0), "same_ndims is on line 233"),
    (r"(?<!Unknown )operator: \w{1,80}\t", (7, 0), "the parser's trace names nodes"),
    (r"migraphx_\w{1,60}: Error: ", (7, 1), "errors name the C function"),
)
_TARGET_ID_FIRST, _TARGET_ID_GONE = (5, 7), (6, 2)


@dataclass(frozen=True, kw_only=True)
class Build:
    namespace: str | None = None
    version: str | None = None
    numbering: Numbering = "unknown"
    rocm: str | None = None
    """The ROCm release, where an upstream version or a path gives it."""
    base: str | None = None
    """The upstream releases that the log's spelling fits, as in "ROCm 6.2 or later". An inference."""
    clues: tuple[str, ...] = ()


def read_build(text: str) -> Build:
    namespace, version = _NAMESPACE.search(text), _version(text)
    major = int(version.partition(".")[0]) if version else 0
    # Upstream has stayed at major version 2 since ROCm 5.0.
    numbering: Numbering = "hygon" if major > 2 or _HYGON_PATH.search(text) else "upstream" if version else "unknown"
    rocm = releases.of_version(version) if numbering == "upstream" else None
    if not rocm and numbering != "hygon" and (path := _ROCM_IN_PATH.search(text)):
        rocm = path[1]
    base, clues = _base(text, unversioned=namespace is not None and namespace[2] == "1")
    name = namespace[1] if namespace else None
    return Build(namespace=name, version=version, numbering=numbering, rocm=rocm, base=base, clues=clues)


def _version(text: str) -> str | None:
    if printed := _PRINTED_VERSION.search(text):
        return printed[1]
    if (namespace := _NAMESPACE.search(text)) and "_" in namespace[2]:
        return namespace[2].replace("_", ".")
    soname = _SONAME.search(text)
    return ".".join(str(int(part)) for part in soname.groups()) if soname else None


def _base(text: str, *, unversioned: bool) -> tuple[str | None, tuple[str, ...]]:
    seen = [(release, clue) for pattern, release, clue in _SPELLINGS if re.search(pattern, text)]
    first = max((release for release, _ in seen), default=None)
    last = (6, 1) if ", target_id=0" in text else None
    if first and first >= _TARGET_ID_FIRST and not last and re.search(r"-> \w{1,20}_type, \{", text):
        seen.append((_TARGET_ID_GONE, "instructions no longer carry `target_id=0`"))
        first = max(first, _TARGET_ID_GONE)
    clues = [f"{clue} ({_dotted(release)}+)" for release, clue in seen]
    if unversioned and (first is None or first <= (5, 5)):
        last = (5, 5)
        clues.append("the namespace holds no version (until 5.5)")
    return _releases(first, last), tuple(clues)


def _releases(first: tuple[int, int] | None, last: tuple[int, int] | None) -> str | None:
    if first and last and first <= last:
        return f"ROCm {' to '.join(dict.fromkeys(map(_dotted, (first, last))))}"
    if first:
        return f"ROCm {_dotted(first)} or later"
    return f"ROCm {_dotted(last)} or earlier" if last else None


def _dotted(release: tuple[int, int]) -> str:
    return f"{release[0]}.{release[1]}"
