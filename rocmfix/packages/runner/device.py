"""Runs a program on MIGraphX, once it has passed its test there."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.packages.runner.arrays import numpy_dtype
from rocmfix.packages.runner.assumed import NotServed
from rocmfix.packages.runner.manifest import Package, Port, ProgramFile
from rocmfix.packages.runner.on_device import Device, DeviceArray, DeviceBuffer, DeviceTensors, bytes_of
from rocmfix.packages.runner.run_values import RunValues
from rocmfix.packages.runner.self_test import SelfTest, read_self_test
from rocmfix.runners.migraphx.worker.backend import Backend, Buffer, RawOutput, Shape
from rocmfix.runners.migraphx.worker.memory import all_of
from rocmfix.runners.migraphx.worker.programs import Caches, Programs
from rocmfix.runners.migraphx.worker.tiny import inputs_only

_ADVICE = "Run `rocmfix deploy` on this machine, to get a package for this MIGraphX and this card"


class ProgramFailed(NotServed):
    """A program does not compile here, or is wrong on its test."""

    def __init__(self, program: ProgramFile, problem: str, *, is_unavailable: bool = False) -> None:
        super().__init__(f"{problem}. {_ADVICE}")
        self.program, self.problem, self.is_unavailable = program, problem, is_unavailable


class DevicePrograms:
    def __init__(self, device: Device, package: Package) -> None:
        self._tensors, self._package = DeviceTensors(device), package
        self._failures: dict[str, tuple[str, bool]] = {}

    def refuse_failed(self, program: ProgramFile) -> None:
        """A session does not compile a program again that has failed."""
        if program.file in self._failures:
            problem, is_unavailable = self._failures[program.file]
            raise ProgramFailed(program, problem, is_unavailable=is_unavailable)

    def run(self, program: ProgramFile, values: RunValues) -> list[Any]:
        """Raises ProgramFailed."""
        digest = self._package.digest(program)
        with self._tensors.using() as device:
            self.refuse_failed(program)
            if not device.has(digest):
                self._bring_up(device, program, values)
        inputs = {name: values.on_device(name, self._tensors) for name in program.inputs}
        with self._tensors.using() as device:
            addresses = {name: each.buffer.address for name, each in inputs.items()}
            try:
                results = device.run(digest, addresses)
                _check_count(program, results)
                return [self._output(device, port, result) for port, result in zip(program.outputs, results)]
            except UnavailableError:
                raise
            except Exception as error:
                raise RocmfixError(f"{_failure_text(program, error)}. {_ADVICE}") from None

    def close(self) -> None:
        self._tensors.close()

    def _output(self, device: Device, port: Port, result: RawOutput) -> Any:
        """It stays on the device, unless it has to be put in order first."""
        shape, address, size = result
        buffer = DeviceBuffer(self._tensors, address, numpy_dtype(port.dtype or ""), tuple(port.shape or ()))
        if _is_plain(port, shape):
            return DeviceArray(buffer, buffer.shape)
        return _array(port, shape, device.read(address, all_of(size)))

    def _bring_up(self, device: Device, program: ProgramFile, values: RunValues) -> None:
        """From the cache, or else compiled. A program with no test is tried out on the run's own values."""
        package, digest = self._package, self._package.digest(program)
        with package.reading(program):
            test = read_self_test(package.folder / program.self_test) if program.self_test else None
            arrays = test.feeds() if test else values
            feeds = {name: bytes_of(arrays[name]) for name in program.inputs}
            failure = _tried(program, test, lambda: device.try_out_cached(digest, feeds))
            failure = failure and _tried(program, test, lambda: device.try_out(package.path(program), feeds))
        if failure:
            self._failures[program.file] = failure
            self.refuse_failed(program)
        device.keep(digest)


def _tried(
    program: ProgramFile, test: SelfTest | None, try_out: Callable[[], list[tuple[Shape, Buffer]] | None]
) -> tuple[str, bool] | None:
    """None if it passes. Otherwise why not, and whether that is because MIGraphX is unavailable."""
    try:
        outputs = as_arrays(program, try_out() or [])
    except Exception as error:
        return _failure_text(program, error), isinstance(error, UnavailableError)
    if test and (fault := test.fault(dict(zip((each.name for each in program.outputs), outputs)))):
        return f"{program.file} gives wrong outputs here, and fails its self-test ({fault})", False
    return None


def _failure_text(program: ProgramFile, error: Exception) -> str:
    return f"MIGraphX fails on {program.file} ({str(error) or 'it has printed the cause'})"


def as_arrays(program: ProgramFile, results: list[tuple[Shape, Buffer]]) -> list[Any]:
    _check_count(program, results)
    return [_array(port, *result) for port, result in zip(program.outputs, results)]


def _check_count(program: ProgramFile, results: list[Any]) -> None:
    if len(results) != len(program.outputs):
        raise ValueError(f"it gives {len(results)} outputs, not {len(program.outputs)}")


def _is_plain(port: Port, shape: Shape) -> bool:
    """Whether its bytes are those of a NumPy array."""
    if shape["dtype"] != port.dtype or port.dtype == "bool" or not shape["lens"] or 0 in shape["lens"]:
        return False
    elements = 1
    for size, stride in zip(reversed(shape["lens"]), reversed(shape["strides"])):
        if size > 1 and stride != elements:
            return False
        elements *= size
    return elements == math.prod(port.shape or ())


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


def programs_on(backend: Backend, target: str, caches: Caches) -> Programs | None:
    """None where the target does not work. Only a compile looks for a card, and one with no kernel is quick."""
    try:
        backend.compile(backend.parse(inputs_only({"float32": 1}), {}), target, offload_copy=True)
    except Exception:
        return None
    return Programs(backend, target, caches)
