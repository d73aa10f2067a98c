"""Runs a package as ONNX Runtime runs a model."""

from __future__ import annotations

import functools
import os
import warnings
from typing import Any, Mapping, Protocol, Sequence, TypeVar

import numpy as np

from rocmfix.errors import InputError, RocmfixError, UnavailableError
from rocmfix.packages.runner.arrays import Tensors, checked_inputs, cropped, numpy_dtype, padded, true_sizes
from rocmfix.packages.runner.assumed import NotServed, check_flags, check_limits
from rocmfix.packages.runner.binding import find_migraphx, programs_on
from rocmfix.packages.runner.host import Step, on_host
from rocmfix.packages.runner.manifest import CACHE_FOLDER, TOO_LONG, Port, Profile, Program, read_package
from rocmfix.targets.migraphx.worker.backend import Buffer, Shape

_Self = TypeVar("_Self")


class Device(Protocol):
    def run(self, model: str, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]: ...
    def close(self) -> None: ...


class Session:
    """`Session(folder).run(None, feeds)` gives the original model's outputs.

    `target` is "auto", or one of MIGraphX's: "gpu", "cpu" or "ref". `migraphx` names the install to use.
    `cache` is the folder for compiled programs. A profile is compiled in the first run that needs it.
    """

    migraphx_share = 0.0
    """The part of the last run's arithmetic that MIGraphX did, from 0 to 1."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        target: str = "auto",
        migraphx: str | os.PathLike[str] | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self._package = package = read_package(folder)
        self._cache = cache or os.environ.get("ROCMFIX_CACHE")
        self._steps: dict[str, Step] = {}
        self._warned: set[str] = set()
        self._carried: dict[int, tuple[Any, Any]] = {}
        self._device: Device | None = None
        self._profiles = package.profiles
        if any(each.device == "migraphx" for profile in package.profiles for each in profile.programs):
            name, self._device = self._start(target, os.fspath(migraphx) if migraphx else None)
            if self._device is None:
                self._profiles = []
                self._warn("target", "MIGraphX finds no GPU, so the whole model runs on the CPU, with ONNX Runtime")
            elif name != package.target:
                advice = "its results here are not checked. Run `rocmfix deploy` for this target"
                self._warn(
                    "target", f"the package was verified on the {package.target} target, not on {name}: {advice}"
                )

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """`run_options` is there for code that was written for ONNX Runtime, and is not read."""
        package = self._package
        every = [each.name for each in package.outputs]
        names = [output_names] if isinstance(output_names, str) else list(output_names or every)
        if unknown := [name for name in names if name not in every]:
            raise InputError(f"the model has no output {unknown[0]!r}. Its outputs: {', '.join(every)}")
        feeds = checked_inputs(package, input_feed)
        try:
            results = self._on_a_profile(feeds)
        except NotServed as reason:
            self.migraphx_share = 0.0
            results = dict(zip(every, self._step(package.original, f"{reason}. So the run goes to the host")(feeds)))
            if self._profiles:
                self._warn(reason.cause, f"{reason}. It runs on the CPU, with ONNX Runtime, and so will others like it")
        return [results[name] for name in names]

    def get_inputs(self) -> list[Port]:
        return list(self._package.inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._package.outputs)

    def close(self) -> None:
        """Frees the programs. The session cannot run after this."""
        device, self._device = self._device, None
        self._steps.clear()
        if device is not None:
            device.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_device", None):
            self.close()

    def _start(self, target: str, migraphx: str | None) -> tuple[str, Device | None]:
        """Without a card, `auto` takes no target that the package was not verified on."""
        backend = find_migraphx(migraphx)
        for name in dict.fromkeys(["gpu", self._package.target] if target == "auto" else [target]):
            if device := programs_on(backend, name, self._cache_folders(in_package=True)):
                return name, device
        if target != "auto":
            raise UnavailableError(f"MIGraphX's {target} target does not work here; `rocmfix doctor` says why")
        return target, None

    def _cache_folders(self, *, in_package: bool) -> list[str]:
        if self._cache:
            return [os.path.abspath(self._cache)]
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return [str(self._package.folder / CACHE_FOLDER)] * in_package + [os.path.join(home, "rocmfix", "programs")]

    def _on_a_profile(self, feeds: Tensors) -> Tensors:
        """Raises NotServed."""
        for name, value in self._package.pinned.items():
            if feeds[name].tolist() != value:
                raise NotServed(f"this input has another {name!r} than the one that the package pins")
        if not self._profiles:
            raise NotServed("there is no GPU")
        too_long = None
        for profile in self._profiles:
            sizes = true_sizes(profile, feeds)
            if sizes is None:
                continue
            check_limits(profile, feeds, feeds)
            try:
                values = self._through(profile, {**self._padded(profile, feeds), **sizes})
            except NotServed as reason:
                if not reason.may_fit_a_larger_profile:
                    raise
                too_long = reason
            else:
                self.migraphx_share = profile.migraphx_share
                return self._cropped(profile, values)
        shapes = ", ".join(f"{name} {list(np.shape(each))}" for name, each in list(feeds.items())[:4])
        outside = f"this input ({shapes}) is outside the sizes that the package was deployed for"
        raise too_long or NotServed(outside, cause=TOO_LONG)

    def _padded(self, profile: Profile, feeds: Tensors) -> Tensors:
        """A cache that is fed straight back is still in its padded buffer."""
        result = dict(feeds)
        for name, shape in profile.shapes.items():
            view, buffer = self._carried.get(id(feeds[name]), (None, None))
            result[name] = buffer if view is feeds[name] and list(buffer.shape) == shape else padded(feeds[name], shape)
        return result

    def _through(self, profile: Profile, values: Tensors) -> Tensors:
        for program in profile.programs:
            step = self._step(program, f"{program.file} is a host part")
            # An input that a program hands on was tested before it was padded.
            made = [each.name for each in program.outputs if each.name not in values]
            try:
                values.update(zip((each.name for each in program.outputs), step(values)))
            except InputError:  # the original decides whether the input is at fault
                raise NotServed(f"the host part {program.file} cannot take this input") from None
            check_flags(profile, values, made)
            check_limits(profile, values, made)
        return values

    def _cropped(self, profile: Profile, values: Tensors) -> Tensors:
        results = {each.name: cropped(profile, values, each.name) for each in self._package.outputs}
        for name in profile.crops.keys() - set(profile.caches):
            results[name] = np.ascontiguousarray(results[name])
        self._carried = {id(results[name]): (results[name], values[name]) for name in profile.caches}
        return results

    def _step(self, program: Program, need: str) -> Step:
        if program.file not in self._steps:
            self._steps[program.file] = self._open(program, need)
        return self._steps[program.file]

    def _open(self, program: Program, need: str) -> Step:
        path = self._package.path(program)
        if program.device == "host":
            return on_host(path, program.inputs, need)
        if self._device is None:
            raise RocmfixError("the session is closed")
        return functools.partial(_on_migraphx, self._device, program, path, self._package.digest(program))

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _on_migraphx(device: Device, program: Program, path: str, digest: str, values: Tensors) -> list[Any]:
    feeds = {name: np.ascontiguousarray(values[name]).reshape(-1).view(np.uint8).data for name in program.inputs}
    try:
        results = device.run(path, digest, feeds)
        if len(results) != len(program.outputs):
            raise ValueError(f"it gives {len(results)} outputs, not {len(program.outputs)}")
        return [_array(port, *result) for port, result in zip(program.outputs, results)]
    except UnavailableError:
        raise
    except Exception as error:
        cause = str(error) or "it has printed the cause"
        raise RocmfixError(
            f"MIGraphX fails on {program.file} ({cause}). Run `rocmfix deploy` on this machine, to get a package for "
            "this MIGraphX and this card"
        ) from None


def _array(port: Port, shape: Shape, data: Buffer) -> Any:
    """MIGraphX may give a view with strides, a list of one for a scalar, and any byte for true."""
    dtype = numpy_dtype(port.dtype or "")
    if 0 in (port.shape or ()):
        return np.zeros(port.shape or (), dtype)
    if shape["dtype"] != port.dtype:
        raise ValueError(f"it gives {port.name!r} as {shape['dtype']}, not {port.dtype}")
    strides = shape["strides"] and [each * dtype.itemsize for each in shape["strides"]]
    array = np.ndarray(shape["lens"], dtype, data, strides=strides or None)
    array = array.view(np.uint8) != 0 if dtype.kind == "b" else array
    return (array if array.flags.carray else array.copy()).reshape(port.shape or ())
