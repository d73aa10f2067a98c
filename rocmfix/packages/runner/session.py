"""Runs a package as ONNX Runtime runs a model."""

from __future__ import annotations

import ctypes
import functools
import os
import statistics
import warnings
from typing import Any, Mapping, TypeVar

import numpy as np

from rocmfix.errors import InputError, RocmfixError, UnavailableError
from rocmfix.packages.runner.arrays import Tensors, checked_inputs, chunking_for, empty_outputs, true_sizes
from rocmfix.packages.runner.assumed import NotServed, check_flags, check_limits
from rocmfix.packages.runner.device import DevicePrograms, programs_on
from rocmfix.packages.runner.host import PartFunction, on_host
from rocmfix.packages.runner.interface import InferenceCalls
from rocmfix.packages.runner.manifest import CACHE_FOLDER, TOO_LONG, ProgramFile, StoredProfile, read_package, waste_at
from rocmfix.packages.runner.on_device import AFTER_A_FORK, Device, for_host
from rocmfix.packages.runner.run_values import RunValues
from rocmfix.runners.migraphx.cache_settings import named_cache, users_cache
from rocmfix.runners.migraphx.in_process import find_migraphx
from rocmfix.runners.migraphx.worker.programs import Caches

_Self = TypeVar("_Self")


class Session(InferenceCalls):
    """`Session(folder).run(None, feeds)` gives the original model's outputs.

    `target` is "auto", or one of MIGraphX's: "gpu", "cpu" or "ref". `migraphx` names the install to use.
    `cache` is the folder for compiled programs. A program is compiled and tested in the first run that needs it.
    """

    migraphx_share = 0.0
    """The part of the last run's arithmetic that MIGraphX did, from 0 to 1. Padding counts as arithmetic."""
    waste = 1.0
    """About how many times the arithmetic that its input needed the last run did, because of padding."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        target: str = "auto",
        migraphx: str | os.PathLike[str] | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self._process = os.getpid()
        self._package = package = read_package(folder)
        self._cache = cache or named_cache()
        self._steps: dict[str, PartFunction] = {}
        self._warned: set[str] = set()
        self._device: DevicePrograms | None = None
        self._profiles = package.profiles
        if any(each.device == "migraphx" for profile in package.profiles for each in profile.programs):
            name, device = self._start(target, os.fspath(migraphx) if migraphx else None)
            self._device = DevicePrograms(device, package) if device else None
            self._has_device = device is not None
            if self._device is None:
                self._profiles = []
                self._warn("target", "MIGraphX finds no GPU, so the whole model runs on the CPU, with ONNX Runtime")
            elif name != package.target:
                advice = "only its self-tests, if it has any, check it here. Run `rocmfix deploy` for this target"
                self._warn(
                    "target", f"the package was verified on the {package.target} target, not on {name}: {advice}"
                )

    def close(self) -> None:
        """Frees the programs. The session cannot run after this."""
        device, self._device = self._device, None
        steps, self._steps = self._steps, {}
        if os.getpid() != self._process:
            # Freeing these, even at exit, would wait for threads that only the parent has.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((device, steps)))
        elif device is not None:
            device.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_device"):
            self.close()

    def _results(self, input_feed: Mapping[str, Any]) -> Tensors:
        if os.getpid() != self._process:
            raise RocmfixError(AFTER_A_FORK)
        feeds = checked_inputs(self._package, input_feed)
        if self._is_host_chosen:
            return self._on_the_host(feeds, "set_providers chose the CPU")
        try:
            return self._on_the_profiles(feeds)
        except NotServed as reason:
            results = self._on_the_host(feeds, f"{reason}. So the run goes to the host")
            if self._profiles:
                self._warn(reason.cause, f"{reason}. This run and others like it use the CPU, with ONNX Runtime")
            return results

    def _on_the_host(self, feeds: Tensors, need: str) -> Tensors:
        self.migraphx_share, self.waste = 0.0, 1.0
        original = self._package.original
        return dict(zip((each.name for each in original.outputs), self._step(original, need)(feeds)))

    def _start(self, target: str, migraphx: str | None) -> tuple[str, Device | None]:
        """Without a card, `auto` takes no target that the package was not verified on."""
        backend = find_migraphx(migraphx)
        for name in dict.fromkeys(["gpu", self._package.target] if target == "auto" else [target]):
            if device := programs_on(backend, name, self._caches(in_package=True)):
                return name, device
        if target != "auto":
            raise UnavailableError(f"MIGraphX's {target} target does not work here; `rocmfix doctor` says why")
        return target, None

    def _caches(self, *, in_package: bool) -> Caches:
        folder, limit = users_cache(self._cache)
        if in_package and limit and not self._cache:
            return [(str(self._package.folder / CACHE_FOLDER), None), (folder, limit)]
        return [(folder, limit)]

    def _on_the_profiles(self, feeds: Tensors) -> Tensors:
        """Raises NotServed."""
        chunking = chunking_for(self._profiles, feeds)
        if chunking is None:
            return self._on_a_profile(feeds)
        wastes = []

        def run_chunk(chunk: Tensors) -> Tensors:
            results = self._on_a_profile(chunk)
            wastes.append(self.waste)
            return results

        results = chunking.run(run_chunk, feeds)
        self.waste = statistics.harmonic_mean(wastes)
        return results

    def _on_a_profile(self, feeds: Tensors) -> Tensors:
        """Raises NotServed."""
        for name, value in self._package.pinned.items():
            if for_host(feeds[name]).tolist() != value:
                raise NotServed(f"this input has another {name!r} than the one that the package pins")
        if not self._profiles:
            raise NotServed("there is no GPU")
        too_long = None
        for profile in self._profiles:
            sizes = true_sizes(profile, feeds)
            if sizes is None:
                continue
            check_limits(profile, feeds)
            try:
                given = {**feeds, **sizes, **empty_outputs(self._package, profile)}
                values = self._through(profile, RunValues(profile, given))
            except NotServed as reason:
                if not reason.may_fit_a_larger_profile:
                    raise
                too_long = reason
            else:
                self.migraphx_share = profile.migraphx_share
                self.waste = waste_at(profile.ranges, (each.size_in(feeds) for each in profile.ranges))
                return {each.name: values.result(each.name) for each in self._package.outputs}
        shapes = ", ".join(f"{name} {list(np.shape(each))}" for name, each in list(feeds.items())[:4])
        outside = f"this input ({shapes}) is outside the sizes that the package was deployed for"
        raise too_long or NotServed(outside, cause=TOO_LONG)

    def _through(self, profile: StoredProfile, values: RunValues) -> RunValues:
        if self._device:
            for program in profile.programs:
                self._device.refuse_failed(program)
        for program in profile.programs:
            step = self._step(program, f"{program.file} is a host part")
            # An input that a program hands on was tested before it was padded.
            made = [each.name for each in program.outputs if each.name not in values]
            try:
                values.add(dict(zip((each.name for each in program.outputs), step(values))))
            except InputError:  # the original decides whether the input is at fault
                raise NotServed(f"the host part {program.file} cannot take this input") from None
            check_flags(profile, values, made)
            check_limits(profile, {name: values.news(name) for name in made if name in profile.limits})
        return values

    def _step(self, program: ProgramFile, need: str) -> PartFunction:
        if program.file not in self._steps:
            self._steps[program.file] = self._open(program, need)
        return self._steps[program.file]

    def _open(self, program: ProgramFile, need: str) -> PartFunction:
        if program.device == "host":
            with self._package.reading(program):
                return on_host(self._package.path(program), program.inputs, need)
        if self._device is None:
            raise RocmfixError("the session is closed")
        return functools.partial(self._device.run, program)

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, RuntimeWarning, stacklevel=3 if kind == "target" else 5)  # the caller's line
