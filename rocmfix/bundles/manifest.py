"""manifest.json: what a bundle holds. Field names are its keys, and format 1 may only gain fields with defaults."""

import json
from dataclasses import dataclass, field

from rocmfix.errors import InputError
from rocmfix.findings import NodeRef, plain
from rocmfix.runners.registry import TARGETS

NAME = "manifest.json"
FORMAT_VERSION = 1
_STAGES = ("parse", "optimize", "compile", "run", "compare")


@dataclass(frozen=True, kw_only=True)
class StoredTensor:
    """An input or an expected output, in a .npy file."""

    name: str
    file: str
    element_type: int
    dtype: str
    shape: tuple[int, ...]
    rtol: float = 0.0
    atol: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Reproducer:
    folder: str
    blamed: str | None
    """The name of the failing node in its model.onnx."""
    nodes: int
    values: str
    """synthetic, or real where --include-values was needed."""
    valid: bool
    """Whether the reference runs it."""
    driver: str
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The overrides that it needs: only for inputs with a size of 0."""
    data_files: tuple[str, ...] = ()
    inputs: tuple[StoredTensor, ...] = ()
    expected: tuple[StoredTensor, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One distinct failure."""

    code: str
    node: NodeRef | None
    """In the user's model."""
    count: int
    """How many of its nodes fail this way."""
    stage: str
    kind: str
    identity: tuple[str, ...]
    cause: str
    headline: str
    said: str
    """MIGraphX's error, or how its result differs."""
    fix: str | None = None
    compiler_pass: str | None = None
    is_assertion: bool = False
    reproducer: Reproducer | None = None
    why_none: str | None = None


@dataclass(frozen=True, kw_only=True)
class Member:
    bytes: int
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    rocmfix: str
    migraphx: str | None
    command: str
    target: str
    timeout: float
    optimize: bool
    arch: str | None = None
    """The architecture that was simulated."""
    migraphx_target: str | None = None
    """MIGraphX's own name for the target, which repro.py needs."""
    rtol: float | None = None
    atol: float | None = None
    anonymized: bool = False
    model_nodes: int = 0
    model_opset: int | None = None
    model: str | None = None
    """The whole model, where it was included."""
    model_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    failures: tuple[Entry, ...]
    files: dict[str, Member] = field(default_factory=dict)


@dataclass(frozen=True)
class _Versioned:
    format_version: int


def to_json(value: object) -> bytes:
    return (json.dumps(plain(value), indent=2, allow_nan=False) + "\n").encode()


def parse(data: bytes) -> Manifest:
    """Keys that this release does not know are passed over."""
    import msgspec  # late, since only a replay reads a manifest

    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(f"it has format {version}, and this rocmfix reads up to {FORMAT_VERSION}; upgrade rocmfix")
        manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{NAME} is damaged: {error}") from None
    is_sane = version >= 1 and manifest.timeout > 0 and manifest.target in TARGETS
    if not is_sane or any(each.stage not in _STAGES or not each.identity for each in manifest.failures):
        raise InputError(f"{NAME} is damaged: its format, timeout, target or a failure's stage is out of range")
    return manifest
