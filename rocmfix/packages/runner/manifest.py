"""Reads a package's manifest.json, and checks the files that it names."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterable, Iterator

from rocmfix.errors import InputError, RocmfixError
from rocmfix.graph.chunks import Chunking
from rocmfix.graph.waste import needed_share
from rocmfix.runners.migraphx.worker.store import sha256_of

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
CACHE_FOLDER = "cache"
TOO_LONG = "this input needs a longer tensor than the package has room for, or of a size that it did not expect"
"""The reason of the flag that bounding adds."""


@dataclass(frozen=True)
class Port:
    """An input or an output. `name`, `type` and `shape` are as in ONNX Runtime's NodeArg."""

    name: str
    type: str
    dtype: str | None
    """NumPy's name for the element type. None for what is not a tensor."""
    shape: list[Any] | None


@dataclass(frozen=True)
class ProgramFile:
    file: str
    device: str
    inputs: list[str]
    outputs: list[Port]
    operations: float
    self_test: str | None = None
    """The file with its test. A host program has none, and neither has any of format 1."""


@dataclass(frozen=True)
class SizeRange:
    input: str
    """The input that takes the true size."""
    low: int
    high: int
    places: list[list[Any]]
    """Each input and axis that has this size."""
    step: int
    least_share: float
    """The part of the programs' arithmetic that is needed at `low`."""

    def size_in(self, feeds: dict[str, Any]) -> int:
        name, axis = self.places[0]
        return int(feeds[name].shape[axis])


def waste_at(ranges: Iterable[SizeRange], sizes: Iterable[int]) -> float:
    """How many times the arithmetic of these sizes a profile does, as an estimate."""
    shares = (needed_share(size, each.low, each.high, each.least_share) for each, size in zip(ranges, sizes))
    return 1 / math.prod(shares)


@dataclass(frozen=True)
class StoredProfile:
    """The programs for one set of sizes, in the order that they run."""

    programs: list[ProgramFile]
    shapes: dict[str, list[int]]
    """Each input that it reads, at its upper size."""
    ranges: list[SizeRange]
    crops: dict[str, list[list[Any]]]
    """For each padded output: its axes that vary, each with the tensor that has its true size."""
    caches: list[str]
    """The outputs that have an input's shape, and zeros in their padding."""
    overflows: dict[str, str]
    """Tensors that are not 0 in a run that these programs cannot serve, each with the reason."""
    limits: dict[str, tuple[float, float]]
    """The lowest and highest value that the programs take, for some of the inputs and of their own outputs."""
    pinned: dict[str, Any]
    """For one branch of a merged decoder: the input that chooses it, with its value."""
    empty_outputs: dict[str, list[int]]
    """The outputs that never have elements, with their shapes. No program gives them."""
    chunking: Chunking | None
    """For a decoder's prompt program: how a longer prompt runs."""
    appends: dict[str, str]
    """For each cache that is proven to be an input with positions appended, that input."""
    appends_if: str | None
    """Where the values decide that: the tensor that is 0 in a run for which `appends` does not hold."""

    @property
    def migraphx_share(self) -> float:
        total = sum(each.operations for each in self.programs)
        return sum(each.operations for each in self.programs if each.device == "migraphx") / total if total else 0.0


@dataclass(frozen=True)
class Package:
    folder: Path
    inputs: list[Port]
    outputs: list[Port]
    pinned: dict[str, Any]
    """The values of the inputs that became constants."""
    original: ProgramFile
    """The whole model, for the inputs that no profile serves."""
    profiles: list[StoredProfile]
    """The smallest first."""
    files: dict[str, str]
    """The SHA-256 of each file."""
    weights: str
    target: str
    """MIGraphX's name for the target that it was verified on."""
    arch: str | None
    stamps: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """What tells each file, as it was checked, from one that has taken its place since."""

    def path(self, program: ProgramFile) -> str:
        return str(self.folder / program.file)

    def digest(self, program: ProgramFile) -> str:
        return "".join(self.files[name] for name in self.files_of(program))

    def files_of(self, program: ProgramFile) -> list[str]:
        return [name for name in (program.file, self.weights, program.self_test) if name]

    @contextlib.contextmanager
    def reading(self, program: ProgramFile) -> Iterator[None]:
        """A program is read when a run first needs it, and by then another package may be in the folder."""
        self._check_unchanged(program)
        try:
            yield
        finally:
            self._check_unchanged(program)

    def _check_unchanged(self, program: ProgramFile) -> None:
        for name in self.files_of(program):
            try:
                is_same = _stamp(os.stat(self.folder / name)) == self.stamps[name]
            except OSError:
                is_same = False
            if not is_same:
                raise RocmfixError(
                    f"{self.folder} was replaced, moved or changed after this session opened it; open a new session"
                ) from None


def read_package(place: str | os.PathLike[str]) -> Package:
    folder = Path(os.path.realpath(place))
    manifest = read_manifest(folder)
    try:
        _check_checksum(manifest)
        package = _package(folder, _in_todays_format(manifest))
        programs = [package.original, *(each for profile in package.profiles for each in profile.programs)]
        named = [name for each in programs for name in package.files_of(each)]
        paths = {name: Path(os.path.realpath(folder / name)) for name in (*named, *package.files)}
        for name, path in paths.items():
            if folder not in path.parents or os.path.isabs(name):
                raise InputError(f"{folder / MANIFEST} names {name!r}, which is outside the package")
        for name in dict.fromkeys(named):
            package.stamps[name] = _check_file(folder / name, package.files.get(name))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{folder / MANIFEST} is damaged ({problem}); copy or deploy the package again") from None
    return package


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
        raise InputError(f"{folder} is not a package that `rocmfix deploy` wrote ({problem})") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}); copy or deploy the package again") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has package format {version}, which is newer than the format {FORMAT_VERSION} that this "
            "release reads; use the package's own runner.py, or a newer rocmfix"
        )
    if version not in range(1, FORMAT_VERSION + 1) or "programs" not in manifest:
        raise InputError(f"{path} is not the manifest of a package: it needs a format_version and programs")
    return dict(manifest)


def checksum_of(manifest: dict[str, Any]) -> str:
    """It covers the content, so another indentation or line ending does no harm."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _check_checksum(manifest: dict[str, Any]) -> None:
    """Format 1 has none."""
    if ("checksum" in manifest or manifest["format_version"] > 1) and manifest["checksum"] != checksum_of(manifest):
        raise ValueError("its checksum differs")


def _in_todays_format(manifest: dict[str, Any]) -> dict[str, Any]:
    profiles, programs = manifest["profiles"], manifest["programs"]
    if manifest["format_version"] < 2:
        profiles = [
            {**each, "overflows": dict.fromkeys(each["overflows"], TOO_LONG), "limits": {}} for each in profiles
        ]
        programs = [{**each, "self_test": None} for each in programs]
    if manifest["format_version"] < 3:
        absent: dict[str, Any] = {
            "pinned": {},
            "empty_outputs": {},
            "chunking": None,
            "appends": {},
            "appends_if": None,
        }
        profiles = [{**each, **absent} for each in profiles]
    return {**manifest, "profiles": profiles, "programs": programs}


def _package(folder: Path, manifest: dict[str, Any]) -> Package:
    inputs, outputs = (_ports(manifest[side]) for side in ("inputs", "outputs"))
    programs = [
        ProgramFile(
            each["file"],
            each["device"],
            each["inputs"],
            _ports(each["outputs"]),
            float(each["operations"]),
            each["self_test"],
        )
        for each in manifest["programs"]
    ]
    profiles = [
        StoredProfile(
            [programs[index] for index in each["programs"]],
            dict(each["shapes"]),
            [_size_range(span) for span in each["ranges"]],
            dict(each["crops"]),
            list(each["caches"]),
            dict(each["overflows"]),
            {name: _limit(*ends) for name, ends in each["limits"].items()},
            dict(each["pinned"]),
            dict(each["empty_outputs"]),
            Chunking(**each["chunking"]) if each["chunking"] else None,
            dict(each["appends"]),
            each["appends_if"],
        )
        for each in manifest["profiles"]
    ]
    _check_wiring(profiles, inputs, outputs)
    original = ProgramFile(manifest["original"], "host", [each.name for each in inputs], outputs, 0)
    verified, pinned, files = manifest["verified_on"], dict(manifest["pinned"]), dict(manifest["files"])
    return Package(
        folder,
        inputs,
        outputs,
        pinned,
        original,
        profiles,
        files,
        manifest["weights"],
        verified["target"],
        verified["arch"],
    )


def _size_range(span: dict[str, Any]) -> SizeRange:
    step, least_share = int(span.get("step", 1)), float(span.get("least_share", 1))
    return SizeRange(span["input"], int(span["low"]), int(span["high"]), span["places"], step, least_share)


def _limit(low: float | None, high: float | None) -> tuple[float, float]:
    return -math.inf if low is None else low, math.inf if high is None else high


def _ports(entries: list[dict[str, Any]]) -> list[Port]:
    return [Port(each["name"], each["type"], each["dtype"], each["shape"]) for each in entries]


def _check_wiring(profiles: list[StoredProfile], inputs: list[Port], outputs: list[Port]) -> None:
    for profile in profiles:
        known = {*(each.name for each in inputs), *(each.input for each in profile.ranges), *profile.empty_outputs}
        for program in profile.programs:
            if program.device not in ("migraphx", "host"):
                raise ValueError(f"{program.file} has the device {program.device!r}")
            if not known.issuperset(program.inputs):
                raise ValueError(f"nothing gives {program.file} its input {min(set(program.inputs) - known)!r}")
            known.update(each.name for each in program.outputs)
        sizes = (size for axes in profile.crops.values() for _, size in axes)
        if missing := {*(each.name for each in outputs), *profile.overflows, *profile.limits, *sizes} - known:
            raise ValueError(f"no program gives {min(missing)!r}")


def _check_file(path: Path, digest: str | None) -> tuple[int, ...]:
    """Weights that were cut short or changed would give wrong numbers, and no error."""
    try:
        with open(path, "rb") as file:
            stamp = _stamp(os.fstat(file.fileno()))
            is_whole = sha256_of(file) == digest
    except OSError as error:
        raise InputError(f"the package is not whole: cannot read {path}: {error.strerror}") from None
    if not is_whole:
        raise InputError(f"{path} is damaged, or was changed: its checksum differs; copy or deploy the package again")
    return stamp


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
