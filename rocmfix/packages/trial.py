"""Runs a package that is not yet finished, as its user will. Its functions are called in a child process."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.packages.loading import LoadedSession
from rocmfix.packages.runner.arrays import checked_inputs
from rocmfix.packages.runner.assumed import NotServed
from rocmfix.packages.runner.device import ProgramFailed, as_arrays
from rocmfix.packages.runner.host import PartFunction, on_host
from rocmfix.packages.runner.manifest import ProgramFile, StoredProfile
from rocmfix.packages.runner.on_device import Device, delivered
from rocmfix.packages.runner.run_values import RunValues
from rocmfix.runners import log
from rocmfix.runners.migraphx import switches
from rocmfix.runners.migraphx.cache import ProgramCache
from rocmfix.runners.migraphx.engine import EngineOptions
from rocmfix.runners.migraphx.program import inputs_digest
from rocmfix.runners.migraphx.resident import ResidentPrograms

Way = Literal["tested", "untested", "on the host"]
"""How MIGraphX's programs run: after their self-tests, without them, or on ONNX Runtime."""


@dataclass(frozen=True)
class Compiled:
    """A program that the command has compiled already."""

    key: str
    path: str


@dataclass(frozen=True)
class ProfileRun:
    outputs: list[Any] | None
    """None where the profile does not serve the input."""
    tensors: Feeds
    """All that its programs took and gave."""


@dataclass(frozen=True)
class FailedProgram:
    file: str
    problem: str


def run_profile(
    _announce: Callable[[int], None],
    folder: Path,
    options: EngineOptions,
    saved: Mapping[str, Compiled],
    profile: int,
    way: Way,
    samples: Iterable[Feeds],
) -> Iterator[ProfileRun | FailedProgram | RocmfixError]:
    """`saved` has the compiled programs, by the names of their models' files. It stops at the first error."""
    for name in switches.in_use():  # a package has to be right without them
        del os.environ[name]
    warnings.simplefilter("ignore")
    with _UnfinishedSession(folder, options, way, saved) as session:
        try:
            for feeds in samples:
                yield session.run_profile(profile, feeds)
        except ProgramFailed as failed:
            if failed.is_unavailable:
                yield UnavailableError(failed.problem)
            else:
                yield FailedProgram(failed.program.file, failed.problem)
        except RocmfixError as error:
            yield error


def run_original(
    _announce: Callable[[int], None], folder: Path, options: EngineOptions, samples: Iterable[Feeds]
) -> Iterator[list[Any] | RocmfixError]:
    warnings.simplefilter("ignore")
    with _UnfinishedSession(folder, options, "on the host", {}) as session:
        try:
            yield from map(session.run_original, samples)
        except RocmfixError as error:
            yield error


class _UnfinishedSession(LoadedSession):
    def __init__(self, folder: Path, options: EngineOptions, way: Way, saved: Mapping[str, Compiled]) -> None:
        self._way, self._saved = way, saved
        self._tensors: Mapping[str, Any] = {}
        self._has_run: set[str] = set()
        super().__init__(folder, options)

    def run_profile(self, profile: int, feeds: Feeds) -> ProfileRun:
        self._tensors = {}
        self._profiles = self.package.profiles[profile : profile + 1]
        try:
            results = self._on_the_profiles(self._completed(feeds))
        except ProgramFailed:
            raise
        except NotServed:
            return ProfileRun(None, dict(self._tensors))
        return ProfileRun([delivered(results[each.name]) for each in self.package.outputs], dict(self._tensors))

    def run_original(self, feeds: Feeds) -> list[Any]:
        return self._step(self.package.original, "the original runs on the host")(self._completed(feeds))

    def _completed(self, feeds: Feeds) -> Feeds:
        """A sample of one branch of a merged decoder lacks the inputs that only the other reads."""
        given = {name: value for profile in self._profiles for name, value in profile.pinned.items()} | feeds
        for port in self.package.inputs:
            if port.name not in given and port.name not in self.package.pinned:
                given[port.name] = np.zeros([n if isinstance(n, int) else 1 for n in port.shape or ()], port.dtype)
        return checked_inputs(self.package, given)

    def _run_unless_known(self, program: ProgramFile, step: PartFunction, values: Feeds) -> list[Any]:
        """Each program is tested and run here. After that, a slow run that the diagnosis has made is not repeated."""
        compiled = self._saved.get(program.file) if program.file in self._has_run else None
        if compiled and (outputs := ProgramCache().outputs(compiled.key, inputs_digest(values, program.inputs))):
            log.Line("run", compiled.key, "a package's program").write()
            return as_arrays(program, [(each.description(), each.data) for each in outputs])
        self._has_run.add(program.file)
        return step(values)

    def _through(self, profile: StoredProfile, values: RunValues) -> RunValues:
        self._tensors = values
        return super()._through(profile, values)

    def _start(self, target: str, migraphx: str | None) -> tuple[str, Device | None]:
        if self._way == "on the host":
            return target, None
        name, device = super()._start(target, migraphx)
        if isinstance(device, ResidentPrograms):
            device.saved = {file: each.path for file, each in self._saved.items()}
        return name, device

    def _open(self, program: ProgramFile, need: str) -> PartFunction:
        if program.device == "migraphx" and self._way != "on the host":
            step = super()._open(program if self._way == "tested" else replace(program, self_test=None), need)
            return partial(self._run_unless_known, program, step)
        # Beside the weights, and with constants for its noise, as in the model that it is held against.
        path = self.package.folder / ".trial.onnx"
        model = Model(onnx.load(self.package.path(program), load_external_data=False), self.package.folder)
        path.write_bytes(steady(model).proto.SerializeToString())
        try:
            return on_host(str(path), program.inputs, need)
        finally:
            path.unlink()
