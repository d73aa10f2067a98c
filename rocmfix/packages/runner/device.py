"""Runs a program on MIGraphX, once it has passed its test there."""

from __future__ import annotations

import threading
from typing import Any, Mapping, Protocol

import numpy as np

from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.packages.runner.arrays import Tensors, numpy_dtype
from rocmfix.packages.runner.assumed import NotServed
from rocmfix.packages.runner.manifest import Package, Port, ProgramFile
from rocmfix.packages.runner.self_test import read_self_test
from rocmfix.runners.migraphx.worker.backend import Backend, Buffer, Shape
from rocmfix.runners.migraphx.worker.programs import Caches, Programs
from rocmfix.runners.migraphx.worker.tiny import inputs_only

_ADVICE = "Run `rocmfix deploy` on this machine, to get a package for this MIGraphX and this card"


class Device(Protocol):
    def run(self, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None: ...
    def try_out(self, model: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]: ...
    def keep(self, digest: str) -> None: ...
    def close(self) -> None: ...


class ProgramFailed(NotServed):
    """A program does not compile here, or is wrong on its test."""

    def __init__(self, program: ProgramFile, problem: str, *, is_unavailable: bool = False) -> None:
        super().__init__(f"{problem}. {_ADVICE}")
        self.program, self.problem, self.is_unavailable = program, problem, is_unavailable


class DevicePrograms:
    def __init__(self, device: Device, package: Package) -> None:
        self._device, self._package = device, package
        self._failures: dict[str, tuple[str, bool]] = {}
        self._lock = threading.Lock()  # a device has one program on trial at a time

    def refuse_failed(self, program: ProgramFile) -> None:
        """A session does not compile a program again that has failed."""
        if program.file in self._failures:
            problem, is_unavailable = self._failures[program.file]
            raise ProgramFailed(program, problem, is_unavailable=is_unavailable)

    def run(self, program: ProgramFile, values: Tensors) -> list[Any]:
        """Raises ProgramFailed."""
        with self._lock:
            self.refuse_failed(program)
            outputs = self._run_compiled(program, values)
            if outputs is None:
                outputs = self._compile(program, values) or self._run_compiled(program, values)
            if outputs is None:
                raise RocmfixError(f"MIGraphX ended just after it compiled {program.file}; try the run again")
            return outputs

    def close(self) -> None:
        self._device.close()

    def _run_compiled(self, program: ProgramFile, values: Tensors) -> list[Any] | None:
        try:
            results = self._device.run(self._package.digest(program), _as_bytes(program, values))
            return None if results is None else as_arrays(program, results)
        except UnavailableError:
            raise
        except Exception as error:
            raise RocmfixError(f"{_failure_text(program, error)}. {_ADVICE}") from None

    def _compile(self, program: ProgramFile, values: Tensors) -> list[Any] | None:
        """A program with no test is tried out on the run's own values, and those outputs are returned."""
        package, failure = self._package, None
        with package.reading(program):
            test = read_self_test(package.folder / program.self_test) if program.self_test else None
            feeds = _as_bytes(program, test.feeds() if test else values)
            try:
                outputs = as_arrays(program, self._device.try_out(package.path(program), feeds))
            except Exception as error:
                failure = _failure_text(program, error), isinstance(error, UnavailableError)
        if test and not failure and (fault := test.fault(dict(zip((each.name for each in program.outputs), outputs)))):
            failure = f"{program.file} gives wrong outputs here, and fails its self-test ({fault})", False
        if failure:
            self._failures[program.file] = failure
            self.refuse_failed(program)
        self._device.keep(package.digest(program))
        return None if test else outputs


def _failure_text(program: ProgramFile, error: Exception) -> str:
    return f"MIGraphX fails on {program.file} ({str(error) or 'it has printed the cause'})"


def _as_bytes(program: ProgramFile, values: Tensors) -> dict[str, Buffer]:
    return {name: np.ascontiguousarray(values[name]).reshape(-1).view(np.uint8).data for name in program.inputs}


def as_arrays(program: ProgramFile, results: list[tuple[Shape, Buffer]]) -> list[Any]:
    if len(results) != len(program.outputs):
        raise ValueError(f"it gives {len(results)} outputs, not {len(program.outputs)}")
    return [_array(port, *result) for port, result in zip(program.outputs, results)]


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
        backend.compile(backend.parse(inputs_only({"float32": 1}), {}), target)
    except Exception:
        return None
    return Programs(backend, target, caches)
