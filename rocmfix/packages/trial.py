"""Runs a package that is not yet finished, as its user will. Imported only in a child process."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from rocmfix.errors import RocmfixError
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.packages.loading import LoadedSession
from rocmfix.packages.runner.arrays import checked_inputs
from rocmfix.packages.runner.assumed import NotServed
from rocmfix.packages.runner.host import Step, on_host
from rocmfix.packages.runner.manifest import Profile, Program
from rocmfix.packages.runner.session import Device
from rocmfix.targets.migraphx import switches
from rocmfix.targets.migraphx.engine import EngineOptions


@dataclass(frozen=True)
class Run:
    outputs: list[Any] | None
    """None where the profile does not serve the input."""
    tensors: Feeds
    """All that its programs took and gave."""


def run_profile(
    announce: Callable[[int], None],
    folder: Path,
    options: EngineOptions,
    profile: int,
    samples: Sequence[Feeds],
    on_migraphx: bool,
) -> list[Run | RocmfixError]:
    """It stops at the first error."""
    for name in switches.in_use():  # a package has to be right without them
        del os.environ[name]
    warnings.simplefilter("ignore")
    results: list[Run | RocmfixError] = []
    with _Trial(folder, options, on_migraphx) as session:
        for number, feeds in enumerate(samples):
            announce(number)
            try:
                results.append(session.run_profile(profile, feeds))
            except RocmfixError as error:
                return [*results, error]
    return results


def run_original(_announce: Callable[[int], None], folder: Path, options: EngineOptions, feeds: Feeds) -> str | None:
    """Why the inputs that no profile serves would fail."""
    with _Trial(folder, options, on_migraphx=False) as session:
        return session.try_original(feeds)


class _Trial(LoadedSession):
    def __init__(self, folder: Path, options: EngineOptions, on_migraphx: bool) -> None:
        self._on_migraphx = on_migraphx
        self._tensors: Feeds = {}
        super().__init__(folder, options)

    def run_profile(self, profile: int, feeds: Feeds) -> Run:
        self._tensors = {}
        self._profiles = self.package.profiles[profile : profile + 1]
        try:
            results = self._on_a_profile(checked_inputs(self.package, feeds))
        except NotServed:
            return Run(None, self._tensors)
        return Run([results[each.name] for each in self.package.outputs], self._tensors)

    def try_original(self, feeds: Feeds) -> str | None:
        try:
            self._step(self.package.original, "the original runs on the host")(checked_inputs(self.package, feeds))
        except RocmfixError as error:
            return str(error)
        return None

    def _through(self, profile: Profile, values: Feeds) -> Feeds:
        self._tensors = values
        return super()._through(profile, values)

    def _start(self, target: str, migraphx: str | None) -> tuple[str, Device | None]:
        return super()._start(target, migraphx) if self._on_migraphx else (target, None)

    def _open(self, program: Program, need: str) -> Step:
        if program.device == "migraphx" and self._on_migraphx:
            return super()._open(program, need)
        # Beside the weights, and with constants for its noise, as in the model that it is held against.
        path = self.package.folder / ".trial.onnx"
        model = Model(onnx.load(self.package.path(program), load_external_data=False), self.package.folder)
        path.write_bytes(steady(model).proto.SerializeToString())
        try:
            return on_host(str(path), program.inputs, need)
        finally:
            path.unlink()
