"""ONNX Runtime's OrtValue and IOBinding, for a package."""

from __future__ import annotations

import ctypes
from typing import Any, Callable, Sequence

import numpy as np

from rocmfix.errors import InputError
from rocmfix.packages.runner.arrays import Tensors, numpy_dtype
from rocmfix.runners.migraphx.worker.tiny import COMMON_TYPES, NEWER_TYPES

_ONNX_TYPES = {**COMMON_TYPES, **NEWER_TYPES, "object": 8}
_ONNX_SPELLINGS = {"float32": "float", "float64": "double", "object": "string"}


class OrtValue:
    """An output of a run, which can be an input of a later one. It stays on MIGraphX's device until it is read."""

    def __init__(self, content: Any, session: object = None, device_name: str = "cpu") -> None:
        self.content, self._device_name = content, device_name
        self._session = session  # a session that nothing holds closes, and frees its buffers

    def numpy(self) -> Any:
        """As in ONNX Runtime, a value on the CPU shares its memory with the result, and any other is copied."""
        if not self.is_tensor():
            return self.content
        if self._device_name != "cpu":
            return np.array(self.content)
        self.content = np.asarray(self.content)
        return self.content

    def update_inplace(self, array: Any) -> None:
        _check_fits("update_inplace", array, self.content)
        if isinstance(self.content, np.ndarray):
            self.content[...] = array
        else:
            self.content = array.copy()

    def shape(self) -> list[int]:
        return list(self.content.shape)

    def data_type(self) -> str:
        name = self.content.dtype.name
        return f"tensor({_ONNX_SPELLINGS.get(name, name).replace('_', '')})"

    def element_type(self) -> int:
        return _ONNX_TYPES[self.content.dtype.name]

    def device_name(self) -> str:
        return self._device_name

    def is_tensor(self) -> bool:
        return hasattr(self.content, "dtype")

    def has_value(self) -> bool:
        return self.content is not None


def content_of(value: Any) -> Any:
    """An input may be an OrtValue, ONNX Runtime's own too."""
    if isinstance(value, OrtValue):
        return value.content
    return value.numpy() if hasattr(value, "is_sparse_tensor") else value


class IOBinding:
    """Inputs and outputs by name, for `run_with_iobinding`. A pointer has to lead to the host's memory."""

    def __init__(self) -> None:
        self._inputs: Tensors = {}
        self._places: dict[str, Any] = {}
        """For each bound output: the name of a device, or the OrtValue that is to be filled."""
        self._outputs: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _array_at(name, device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._places[name] = device_type
        elif element_type is None or shape is None:
            raise InputError(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self._places[name] = OrtValue(_array_at(name, device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._places[name] = ortvalue

    def get_outputs(self) -> list[Any]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = map(content_of, self._outputs)
        return [np.array(each) if hasattr(each, "dtype") else each for each in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._places, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """A run reads its inputs when it starts."""

    def synchronize_outputs(self) -> None:
        """A run has ended when it returns."""

    def fill(self, session: object, run: Callable[[list[str], Tensors], list[Any]]) -> None:
        if not self._places:
            raise InputError("no output is bound; call bind_output first")
        results, outputs = run(list(self._places), self._inputs), []
        for (name, place), result in zip(self._places.items(), results):
            if isinstance(place, str):
                outputs.append(OrtValue(result, session, place))
            else:
                _check_fits(f"the output {name!r}", result, content_of(place))
                place.update_inplace(np.asarray(result))
                outputs.append(place)
        self._outputs = outputs


def _check_fits(subject: str, given: Any, buffer: Any) -> None:
    if (given.dtype, given.shape) != (buffer.dtype, buffer.shape):
        both = f"{given.dtype}{list(given.shape)}, and the buffer is {buffer.dtype}{list(buffer.shape)}"
        raise InputError(f"{subject} has {both}")


def _array_at(name: str, device_type: str, element_type: Any, shape: Sequence[int], address: int) -> Any:
    if device_type != "cpu":
        raise InputError(f"{name!r} is bound to a pointer on {device_type!r}; bind the host's memory, or an OrtValue")
    names = {number: each for each, number in _ONNX_TYPES.items()}
    dtype = numpy_dtype(names[element_type]) if element_type in names else np.dtype(element_type)
    size = int(np.prod(shape)) * dtype.itemsize
    if dtype.hasobject or (size and not address):
        raise InputError(f"{name!r} cannot be bound to this pointer, which is null or leads to strings")
    memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.ndarray(tuple(shape), dtype, memory)
