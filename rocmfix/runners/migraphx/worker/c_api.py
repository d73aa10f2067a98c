"""MIGraphX through its C API, from ROCm 5.2 on. Only `run` is called again and again, so it frees its handles."""

from __future__ import annotations

import contextlib
import ctypes
import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Iterator, Mapping

from .backend import CallFailed, RawOutput, Shape
from .tiny import COMMON_TYPES, NEWER_TYPES, inputs_only
from .version import loaded_libraries, loaded_version


class CApi:
    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)
        self._known_parameters: dict[int | None, dict[str, tuple[c_void_p, int]]] = {}
        # The numbers moved in 7.1 and are unknown on vendors' forks, so ask.
        self._dtypes = self._calibrate(COMMON_TYPES)
        self._untried = list(NEWER_TYPES.items())

    def learn_newer_types(self) -> None:
        """It waits until it is needed, because MIGraphX prints an error for each type that it lacks."""
        while self._untried:
            with contextlib.suppress(CallFailed):
                self._dtypes = {**self._calibrate(dict([self._untried.pop(0)])), **self._dtypes}

    def version(self) -> str | None:
        return loaded_version()

    def location(self) -> str | None:
        return next((path for path in loaded_libraries() if "libmigraphx_c." in path), None)

    def target(self, name: str) -> c_void_p:
        return self._new("target_create", name.encode())

    def parse(self, model: bytes | str, shapes: dict[str, list[int]]) -> c_void_p:
        options = self._new("onnx_options_create")
        for name, dims in shapes.items():
            array = (c_size_t * len(dims))(*dims)
            self._call("onnx_options_set_input_parameter_shape", options, name.encode(), array, c_size_t(len(dims)))
        if isinstance(model, str):
            return self._new("parse_onnx", os.fsencode(model), options)
        return self._new("parse_onnx_buffer", model, c_size_t(len(model)), options)

    def output_shapes(self, program: c_void_p) -> list[Shape]:
        shapes = self._new("program_get_output_shapes", program)
        count = self._size("shapes_size", shapes)
        return [self._describe(self._new("shapes_get", shapes, c_size_t(index))) for index in range(count)]

    def to_fp16(self, program: c_void_p, operators: list[str] | None) -> None:
        if operators is None:
            self._call("quantize_fp16", program)
            return
        names = self._new("quantize_op_names_create")
        for operator in operators:
            self._call("quantize_op_names_add", names, operator.encode())
        self._call("quantize_fp16_with_op_names", program, names)

    def compile(self, program: c_void_p, target: str, *, offload_copy: bool) -> None:
        options = self._new("compile_options_create")
        self._call("compile_options_set_offload_copy", options, c_bool(offload_copy))
        self._call("program_compile", program, self.target(target), options)

    def parameters(self, program: c_void_p) -> dict[str, int]:
        return {name: size for name, (_, size) in self._sized_parameters(program).items()}

    @contextlib.contextmanager
    def run(self, program: c_void_p, addresses: Mapping[str, int]) -> Iterator[list[RawOutput]]:
        parameters = self._new("program_parameters_create")
        for name, (shape, _) in self._sized_parameters(program).items():
            argument = self._new("argument_create", shape, c_void_p(addresses[name]))
            self._call("program_parameters_add", parameters, name.encode(), argument)
            self._call("argument_destroy", argument)
        results = self._new("program_run", program, parameters)
        yield [self._output(results, index) for index in range(self._size("arguments_size", results))]
        self._call("arguments_destroy", results)
        self._call("program_parameters_destroy", parameters)

    def print(self, program: c_void_p) -> None:
        self._call("program_print", program)

    def save(self, program: c_void_p, path: str) -> None:
        self._call("save", program, os.fsencode(path), self._file_options())

    def load(self, path: str) -> c_void_p:
        return self._new("load", os.fsencode(path), self._file_options())

    def release(self, program: c_void_p) -> None:
        self._known_parameters.pop(program.value, None)
        self._call("program_destroy", program)

    def _file_options(self) -> c_void_p:
        options = self._new("file_options_create")
        self._call("file_options_set_file_format", options, b"msgpack")
        return options

    def _calibrate(self, types: dict[str, int]) -> dict[int, str]:
        program = self.parse(inputs_only(types), {})
        return {self._type_number(shape): name for name, shape in self._parameters(program).items()}

    def _parameters(self, program: c_void_p) -> dict[str, c_void_p]:
        shapes = self._new("program_get_parameter_shapes", program)
        names = (c_char_p * self._size("program_parameter_shapes_size", shapes))()
        if len(names):
            self._call("program_parameter_shapes_names", names, shapes)
        return {name.decode(): self._new("program_parameter_shapes_get", shapes, name) for name in names if name}

    def _sized_parameters(self, program: c_void_p) -> dict[str, tuple[c_void_p, int]]:
        if program.value not in self._known_parameters:
            self._known_parameters[program.value] = {
                name: (shape, self._size("shape_bytes", shape)) for name, shape in self._parameters(program).items()
            }
        return self._known_parameters[program.value]

    def _output(self, results: c_void_p, index: int) -> RawOutput:
        argument = self._new("arguments_get", results, c_size_t(index))
        shape = self._new("argument_shape", argument)
        described = self._describe(shape)
        # For an empty slice of a larger tensor, the size in bytes wraps around to a huge number.
        if described["lens"] is None or described["dtype"] is None or 0 in described["lens"]:
            return described, 0, 0
        size = self._size("shape_bytes", shape)
        address = self._new("argument_buffer", argument).value if size else None
        return (described, address, size) if address else (described, 0, 0)

    def _describe(self, shape: c_void_p) -> Shape:
        dynamic = c_bool(False)
        if self._has("shape_dynamic"):
            self._call("shape_dynamic", byref(dynamic), shape)
        lens = None if dynamic.value else self._sizes("shape_lengths", shape)
        strides = self._sizes("shape_strides", shape) if lens else None
        if (number := self._type_number(shape)) not in self._dtypes:
            self.learn_newer_types()
        return {"dtype": self._dtypes.get(number), "lens": lens, "strides": strides}

    def _type_number(self, shape: c_void_p) -> int:
        number = c_int()
        self._call("shape_type", byref(number), shape)
        return number.value

    def _has(self, name: str) -> bool:
        return hasattr(self._library, "migraphx_" + name)

    def _call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._library, "migraphx_" + name, None)
        if function is None:
            raise CallFailed(f"this MIGraphX has no function migraphx_{name}")
        if function(*arguments):
            raise CallFailed

    def _new(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self._call(name, byref(handle), *arguments)
        return handle

    def _size(self, name: str, *arguments: Any) -> int:
        size = c_size_t()
        self._call(name, byref(size), *arguments)
        return size.value

    def _sizes(self, name: str, shape: c_void_p) -> list[int]:
        data, count = POINTER(c_size_t)(), c_size_t()
        self._call(name, byref(data), byref(count), shape)
        return list(data[: count.value])
