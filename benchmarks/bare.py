"""The least that a script could do: import onnx, load the model, and have MIGraphX parse and compile it.

python bare.py LIBRARY parse|compile MODEL [NAME=1,3,224,224 ...]
"""

import ctypes
import sys

import onnx

library_path, until, path, *shapes = sys.argv[1:]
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
program = new("parse_onnx", path.encode(), options)
if until == "compile":
    call("program_compile", program, new("target_create", b"ref"), new("compile_options_create"))
