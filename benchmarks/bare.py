"""The least that a script could do: import onnx, load the model, and have MIGraphX parse, compile and run it.

python bare.py LIBRARY TARGET parse|compile|run MODEL [NAME=1,3,224,224 ...]

It prints the seconds that its last step took.
"""

import ctypes
import sys
import time

import onnx

library_path, target, until, path, *shapes = sys.argv[1:]
inputs = {value.name for value in onnx.load(path).graph.input}
library = ctypes.CDLL(library_path)


def call(name: str, *arguments: object) -> None:
    if getattr(library, f"migraphx_{name}")(*arguments):
        sys.exit(1)


def new(name: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


options = new("onnx_options_create")
for name, sizes in (each.split("=") for each in shapes):
    if name in inputs and sizes:
        dims = [int(size) for size in sizes.split(",")]
        array = (ctypes.c_size_t * len(dims))(*dims)
        call("onnx_options_set_input_parameter_shape", options, name.encode(), array, ctypes.c_size_t(len(dims)))
start = time.perf_counter()
program = new("parse_onnx", path.encode(), options)
if until != "parse":
    options = new("compile_options_create")
    call("compile_options_set_offload_copy", options, ctypes.c_bool(True))
    start = time.perf_counter()
    call("program_compile", program, new("target_create", target.encode()), options)
if until == "run":
    declared, given, buffers = new("program_get_parameter_shapes", program), new("program_parameters_create"), []
    for name in (each.partition("=")[0].encode() for each in shapes):
        shape = new("program_parameter_shapes_get", declared, name)
        buffers.append(ctypes.create_string_buffer(new("shape_bytes", shape).value))
        call("program_parameters_add", given, name, new("argument_create", shape, buffers[-1]))
    start = time.perf_counter()
    new("program_run", program, given)
print(time.perf_counter() - start)
