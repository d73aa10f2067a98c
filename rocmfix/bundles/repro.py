"""Runs the reproducers beside this file. It needs Python 3.8 and MIGraphX, and nothing else.

    python3 repro.py [--target ref|gpu|cpu] [--library libmigraphx_c.so] [--timeout SECONDS] [FOLDER ...]

It uses the `migraphx` module if there is one, and the C API otherwise.
Exit status: 1 if a reproducer fails, 0 if none does, 3 if MIGraphX or the target cannot be used.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import importlib
import itertools
import json
import math
import os
import signal
import struct
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
LIBRARIES = ["libmigraphx_c.so.3", "/opt/rocm/lib/libmigraphx_c.so.3", "/opt/dtk/lib/libmigraphx_c.so.3"]
# In the order of migraphx_shape_datatype_t, whose first number differs between releases.
FORMATS = {
    "bool": "B", "float16": "e", "float32": "f", "float64": "d", "uint8": "B", "int8": "b",
    "uint16": "H", "int16": "h", "int32": "i", "int64": "q", "uint32": "I", "uint64": "Q",
}  # fmt: skip
MODULE_TYPES = {"half": "float16", "float": "float32", "double": "float64", "bf16": "bfloat16"}
# An ONNX model whose one input, a float, is its output.
TINY = bytes.fromhex("08073a251201745a0f0a0178120a0a08080112040a020801620f0a0178120a0a08080112040a0208014202100d")
UNAVAILABLE = 3


class Module:
    def __init__(self, module: Any) -> None:
        self.module = module

    def parse(self, model: str | bytes, shapes: dict[str, list[int]]) -> Any:
        parse = self.module.parse_onnx if isinstance(model, str) else self.module.parse_onnx_buffer
        return parse(model, map_input_dims=shapes)

    def optimize(self, program: Any) -> None:
        self.module.quantize_fp16(program, ins_names=["no-such-operator"])

    def compile(self, program: Any, target: str) -> None:
        program.compile(self.module.get_target(target), offload_copy=True)

    def run(self, program: Any, inputs: dict[str, Any], types: dict[str, str]) -> list[Any]:
        arguments = {}
        for name, shape in program.get_parameter_shapes().items():
            if hasattr(self.module, "argument_from_pointer"):
                arguments[name] = self.module.argument_from_pointer(shape, ctypes.addressof(inputs[name]))
            else:
                code = "?" if types[name] == "bool" else FORMATS[types[name]]
                view: Any = memoryview(inputs[name]).cast("B")
                arguments[name] = view.cast(code, shape.lens())
        return [self.read(result) for result in program.run(arguments)]

    def read(self, result: Any) -> Any:
        shape = result.get_shape()
        name, lens = shape.type_string().replace("_type", ""), list(shape.lens())
        return MODULE_TYPES.get(name, name), lens, memoryview(result).tobytes() if lens and all(lens) else b""


class Library:
    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        shape = self.new("shapes_get", self.new("program_get_output_shapes", self.parse(TINY, {})), ctypes.c_size_t(0))
        first = self.get(ctypes.c_int, "shape_type", shape) - list(FORMATS).index("float32")
        self.types = dict(enumerate(FORMATS, first))

    def parse(self, model: str | bytes, shapes: dict[str, list[int]]) -> Any:
        options = self.new("onnx_options_create")
        for name, dims in shapes.items():
            sizes, rank = (ctypes.c_size_t * len(dims))(*dims), ctypes.c_size_t(len(dims))
            self.call("onnx_options_set_input_parameter_shape", options, name.encode(), sizes, rank)
        if isinstance(model, str):
            return self.new("parse_onnx", os.fsencode(model), options)
        return self.new("parse_onnx_buffer", model, ctypes.c_size_t(len(model)), options)

    def optimize(self, program: Any) -> None:
        names = self.new("quantize_op_names_create")
        self.call("quantize_op_names_add", names, b"no-such-operator")
        self.call("quantize_fp16_with_op_names", program, names)

    def compile(self, program: Any, target: str) -> None:
        options = self.new("compile_options_create")
        self.call("compile_options_set_offload_copy", options, ctypes.c_bool(True))
        self.call("program_compile", program, self.new("target_create", target.encode()), options)

    def run(self, program: Any, inputs: dict[str, Any], _types: dict[str, str]) -> list[Any]:
        shapes, parameters = self.new("program_get_parameter_shapes", program), self.new("program_parameters_create")
        names = (ctypes.c_char_p * self.get(ctypes.c_size_t, "program_parameter_shapes_size", shapes))()
        if len(names):
            self.call("program_parameter_shapes_names", names, shapes)
        for name in filter(None, names):
            shape = self.new("program_parameter_shapes_get", shapes, name)
            argument = self.new("argument_create", shape, inputs[name.decode()])
            self.call("program_parameters_add", parameters, name, argument)
        results = self.new("program_run", program, parameters)
        count = self.get(ctypes.c_size_t, "arguments_size", results)
        outputs = [self.read(self.new("arguments_get", results, ctypes.c_size_t(index))) for index in range(count)]
        # Freeing is where a corrupted heap gets noticed.
        self.call("arguments_destroy", results)
        self.call("program_destroy", program)
        return outputs

    def read(self, argument: Any) -> Any:
        shape = self.new("argument_shape", argument)
        dtype = self.types.get(self.get(ctypes.c_int, "shape_type", shape))
        lens, strides = self.sizes("shape_lengths", shape), self.sizes("shape_strides", shape)
        if not lens or not all(lens):
            return dtype, lens, b""
        data = ctypes.string_at(self.new("argument_buffer", argument), self.get(ctypes.c_size_t, "shape_bytes", shape))
        steps = [[index * strides[axis] for index in range(size)] for axis, size in enumerate(lens)]
        width = len(data) // (1 + sum(each[-1] for each in steps))
        places = (sum(each) * width for each in itertools.product(*steps))
        return dtype, lens, b"".join(data[place : place + width] for place in places)

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.library, "migraphx_" + name)(*arguments):
            raise RuntimeError(f"migraphx_{name} failed")

    def new(self, name: str, *arguments: Any) -> Any:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def get(self, kind: Any, name: str, *arguments: Any) -> int:
        number = kind()
        self.call(name, ctypes.byref(number), *arguments)
        return int(number.value)

    def sizes(self, name: str, shape: Any) -> list[int]:
        data, count = ctypes.POINTER(ctypes.c_size_t)(), ctypes.c_size_t()
        self.call(name, ctypes.byref(data), ctypes.byref(count), shape)
        return list(data[: count.value])


def find_migraphx(library: str | None) -> Module | Library:
    with contextlib.suppress(ImportError):
        # PyPI's `migraphx` is an empty placeholder.
        if not library and hasattr(module := importlib.import_module("migraphx"), "parse_onnx"):
            return Module(module)
    problems = []
    for path in [library] if library else LIBRARIES:
        try:
            return Library(path)
        except OSError as error:
            problems.append(str(error))
    raise OSError(f"{problems[0]}; set PYTHONPATH to the migraphx module's folder, or pass --library")


def stored_bytes(tensor: dict[str, Any]) -> bytes:
    """The data of a .npy file, after its header."""
    with open(os.path.join(HERE, tensor["file"]), "rb") as file:
        data = file.read()
    return data[10 + int.from_bytes(data[8:10], "little") :]


def numbers(data: bytes, dtype: str) -> list[Any]:
    if dtype == "bfloat16":
        data, dtype = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)), "float32"
    return [each for (each,) in struct.iter_unpack("<" + FORMATS.get(dtype, "B"), data)]


def difference(output: Any, tensor: dict[str, Any]) -> str | None:
    dtype, lens, data = output
    if not all(tensor["shape"]):
        return f"shape {lens}, expected {tensor['shape']}" if data else None
    # MIGraphX has no scalars.
    if lens != (tensor["shape"] or [1]):
        return f"shape {lens}, expected {tensor['shape']}"
    if dtype != tensor["dtype"] and (dtype in FORMATS or tensor["dtype"] in FORMATS):
        return f"type {dtype}, expected {tensor['dtype']}"
    got, expected = numbers(data, tensor["dtype"]), numbers(stored_bytes(tensor), tensor["dtype"])
    wrong = [at for at in range(len(expected)) if not agree(got[at], expected[at], tensor)]
    if not wrong:
        return None
    first = wrong[0]
    return f"{len(wrong)} of {len(expected)} values differ; element {first} is {got[first]}, not {expected[first]}"


def agree(got: float, expected: float, tensor: dict[str, Any]) -> bool:
    if not math.isfinite(got) or not math.isfinite(expected):
        return got == expected or (math.isnan(got) and math.isnan(expected))
    return bool(abs(got - expected) <= max(tensor["atol"], tensor["rtol"] * abs(expected)))


def attempt(failure: dict[str, Any], optimize: bool, options: argparse.Namespace) -> int:
    """In a process of its own, which may crash, or be ended by the alarm."""

    def begin(stage: str) -> None:
        print(f"  {stage}", flush=True)
        signal.setitimer(signal.ITIMER_REAL, options.timeout)

    try:
        migraphx = find_migraphx(options.library)
        if failure["stage"] != "parse":
            migraphx.compile(migraphx.parse(TINY, {}), options.target)
    except (OSError, RuntimeError, AttributeError) as error:
        print(f"  MIGraphX cannot be used: {error}")
        return UNAVAILABLE
    reproducer = failure["reproducer"]
    begin("parse")
    program = migraphx.parse(os.path.join(HERE, reproducer["folder"], "model.onnx"), reproducer["shapes"])
    if optimize:
        # Quantizing no operator runs the graph optimizer of a GPU compile, and changes no type.
        begin("optimize")
        migraphx.optimize(program)
    begin("compile")
    migraphx.compile(program, options.target)
    if not reproducer["expected"] and failure["stage"] != "run":
        return 0
    begin("run")
    stored = {tensor["name"]: stored_bytes(tensor) for tensor in reproducer["inputs"]}
    inputs = {name: ctypes.create_string_buffer(data, len(data)) for name, data in stored.items()}
    outputs = migraphx.run(program, inputs, {tensor["name"]: tensor["dtype"] for tensor in reproducer["inputs"]})
    signal.setitimer(signal.ITIMER_REAL, 0)
    expected = reproducer["expected"]
    if expected and len(outputs) != len(expected):
        raise RuntimeError(f"{len(outputs)} outputs, expected {len(expected)}")
    for index, tensor in enumerate(expected):
        if wrong := difference(outputs[index], tensor):
            raise RuntimeError(f"output {tensor['name']!a}: {wrong}")
    return 0


def in_child(failure: dict[str, Any], optimize: bool, options: argparse.Namespace) -> int:
    print(f"{failure['reproducer']['folder']}, recorded as: {failure['said']!a}", flush=True)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            status = attempt(failure, optimize, options)
        except Exception as error:
            print(f"  {error}")
        finally:
            sys.stdout.flush()
            os._exit(status)
    ending = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(ending):
        cause = signal.Signals(os.WTERMSIG(ending))
        print(f"  no answer in {options.timeout:g} s" if cause == signal.SIGALRM else f"  killed by {cause.name}")
    status = 1 if os.WIFSIGNALED(ending) else os.WEXITSTATUS(ending)
    print({0: "  passes", UNAVAILABLE: "  not run"}.get(status, "  FAILS"), flush=True)
    return status


def main() -> int:
    with open(os.path.join(HERE, "manifest.json"), encoding="utf-8") as file:
        manifest = json.load(file)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", metavar="FOLDER", help="the reproducers to run; all by default")
    parser.add_argument("--target", default=manifest.get("migraphx_target", manifest["target"]))
    parser.add_argument("--library", help="the path of libmigraphx_c.so, to use the C API")
    parser.add_argument("--timeout", type=float, default=manifest["timeout"], help="seconds for each stage")
    options = parser.parse_args()
    wanted = {os.path.basename(os.path.normpath(each)) for each in options.folders}
    failures = [each for each in manifest["failures"] if each["reproducer"]]
    failures = [each for each in failures if not wanted or each["reproducer"]["folder"] in wanted]
    if not failures:
        print("There is no such reproducer." if wanted else "This bundle holds no reproducer; ISSUE.md says why.")
        return UNAVAILABLE
    statuses = {in_child(each, manifest["optimize"], options) for each in failures}
    return 1 if statuses - {0, UNAVAILABLE} else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
