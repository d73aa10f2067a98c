"""`mxr_client.py FILE [NAME=1,3 ...]`: runs a saved program, or an ONNX model, whose program it prints to stderr.

It reads its inputs by name and writes its outputs, as pickled bytes.
"""

import ctypes
import os
import pickle
import sys
from ctypes import byref, c_size_t, c_void_p

library = ctypes.CDLL("libmigraphx_c.so.3")


def call(name, *arguments):
    if library[f"migraphx_{name}"](*arguments):
        sys.exit(f"{name} failed")


def get(name, *arguments):
    result = c_void_p()
    call(name, byref(result), *arguments)
    return result


def compiled(path, shapes):
    options = get("onnx_options_create")
    for name, _, sizes in (each.rpartition("=") for each in shapes):
        dims = [int(size) for size in sizes.split(",")]
        array = (c_size_t * len(dims))(*dims)
        call("onnx_options_set_input_parameter_shape", options, name.encode(), array, c_size_t(len(dims)))
    program, options = get("parse_onnx", path.encode(), options), get("compile_options_create")
    call("compile_options_set_offload_copy", options, True)
    stdout = os.dup(1)
    os.dup2(2, 1)
    call("program_compile", program, get("target_create", b"gpu"), options)
    call("program_print", program)
    os.dup2(stdout, 1)
    return program


def main():
    path, *shapes = sys.argv[1:]
    program = (
        get("load", path.encode(), get("file_options_create")) if path.endswith(".mxr") else compiled(path, shapes)
    )
    feeds, parameters = pickle.load(sys.stdin.buffer), get("program_parameters_create")
    for name, feed in feeds.items():
        shape = get("program_parameter_shapes_get", get("program_get_parameter_shapes", program), name.encode())
        call("program_parameters_add", parameters, name.encode(), get("argument_create", shape, feed))
    results, outputs = get("program_run", program, parameters), []
    for position in range(get("arguments_size", results).value):
        output = get("arguments_get", results, c_size_t(position))
        size = get("shape_bytes", get("argument_shape", output)).value
        outputs.append(ctypes.string_at(get("argument_buffer", output), size))
    pickle.dump(outputs, sys.stdout.buffer)


if __name__ == "__main__":
    main()
