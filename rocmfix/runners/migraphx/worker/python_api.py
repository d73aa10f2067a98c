"""MIGraphX through its `migraphx` Python module. Arguments go by keyword, since positions shift between releases."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import os
import re
import sys
from importlib.machinery import PathFinder
from typing import Any, Iterator, Mapping

from .backend import InterfaceLacks, RawOutput, Shape, address_of
from .tiny import NEWER_TYPES
from .version import loaded_version

_DTYPES = {
    "half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16",
    "fp8e4m3fn": "float8_e4m3fn", "fp8e4m3fnuz": "float8_e4m3fnuz",
    "fp8e5m2": "float8_e5m2", "fp8e5m2fnuz": "float8_e5m2fnuz", "tuple": None,
}  # fmt: skip


class PythonApi:
    def __init__(self, folders: list[str]) -> None:
        """The module comes from `folders`, or from the interpreter's own path if there are none."""
        self._module = _import(folders)
        if not hasattr(self._module, "parse_onnx"):
            raise ImportError(
                f"{self._module.__file__} has no parse_onnx: it is PyPI's empty placeholder, not MIGraphX"
            )

    def version(self) -> str | None:
        stated = re.match(r"\d+\.\d+\.\d+", getattr(self._module, "__version__", ""))
        return stated.group() if stated else loaded_version()

    def location(self) -> str | None:
        return str(self._module.__file__)

    def target(self, name: str) -> Any:
        return self._module.get_target(name)

    def parse(self, model: bytes | str, shapes: dict[str, list[int]]) -> Any:
        parse = self._module.parse_onnx if isinstance(model, str) else self._module.parse_onnx_buffer
        return parse(model, map_input_dims=shapes)

    def output_shapes(self, program: Any) -> list[Shape]:
        return [_describe(shape) for shape in program.get_output_shapes()]

    def to_fp16(self, program: Any, operators: list[str] | None) -> None:
        self._module.quantize_fp16(program, ins_names=operators or ["all"])

    def compile(self, program: Any, target: str, *, offload_copy: bool) -> None:
        program.compile(self.target(target), offload_copy=offload_copy)

    def parameters(self, program: Any) -> dict[str, int]:
        return {name: shape.bytes() for name, shape in program.get_parameter_shapes().items()}

    @contextlib.contextmanager
    def run(self, program: Any, addresses: Mapping[str, int]) -> Iterator[list[RawOutput]]:
        shapes = program.get_parameter_shapes()
        results = program.run({name: self._argument(shape, addresses[name]) for name, shape in shapes.items()})
        yield [_raw_output(result) for result in results]

    def print(self, program: Any) -> None:
        os.write(1, str(program).encode())

    def save(self, program: Any, path: str) -> None:
        self._module.save(program, path, format="msgpack")

    def load(self, path: str) -> Any:
        return self._module.load(path, format="msgpack")

    def release(self, program: Any) -> None:
        """The module frees a program with its last reference."""

    def _argument(self, shape: Any, address: int) -> Any:
        dtype = _describe(shape)["dtype"]
        if dtype is None or dtype in NEWER_TYPES:
            # `run` reads every argument as a Python buffer, and those have no code for these types.
            raise InterfaceLacks(f"the migraphx Python module cannot take a {dtype or 'tuple'} input; use --backend c")
        if hasattr(self._module, "argument_from_pointer"):
            return self._module.argument_from_pointer(shape, address)
        # Old releases take only a typed buffer, and a memoryview cannot hold float16.
        numpy = importlib.import_module("numpy")
        strides = [each * numpy.dtype(dtype).itemsize for each in shape.strides()]
        return numpy.ndarray(shape.lens(), dtype, (ctypes.c_char * shape.bytes()).from_address(address), 0, strides)


def _import(folders: list[str]) -> Any:
    spec = PathFinder.find_spec("migraphx", folders) if folders else importlib.util.find_spec("migraphx")
    # Since ROCm 6.2 a plain folder named migraphx sits beside the module, and imports as an empty package.
    if spec is not None and spec.has_location:
        sys.path[:0] = folders
        return importlib.import_module("migraphx")
    patterns = (os.path.join(glob.escape(folder), "migraphx.*.so") for folder in folders or sys.path)
    tags = (
        re.search(r"\.cpython-(\d)(\d+)[^/]*$", file) for pattern in patterns for file in sorted(glob.glob(pattern))
    )
    built_for = ", ".join(dict.fromkeys(".".join(tag.groups()) for tag in tags if tag))
    if built_for:
        running = ".".join(map(str, sys.version_info[:2]))
        raise ImportError(f"the migraphx module was built for Python {built_for}, and this is Python {running}")
    raise ModuleNotFoundError("No module named 'migraphx'", name="migraphx")


def _describe(shape: Any) -> Shape:
    name = re.sub(r"_type$", "", shape.type_string())
    dynamic = hasattr(shape, "dynamic") and shape.dynamic()
    lens, strides = (None, None) if dynamic else (list(shape.lens()), list(shape.strides()))
    return {"dtype": _DTYPES.get(name, name), "lens": lens, "strides": strides}


def _raw_output(result: Any) -> RawOutput:
    described = _describe(result.get_shape())
    if described["dtype"] is None or not described["lens"] or 0 in described["lens"]:
        return described, 0, 0
    return described, address_of(result), result.get_shape().bytes()
