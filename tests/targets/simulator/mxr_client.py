"""`mxr_client.py FILE INPUT`: runs a saved program on the bytes of stdin, and writes its first output."""

import ctypes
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


def main():
    path, name = map(str.encode, sys.argv[1:])
    program = get("load", path, get("file_options_create"))
    shape = get("program_parameter_shapes_get", get("program_get_parameter_shapes", program), name)
    feed, parameters = sys.stdin.buffer.read(), get("program_parameters_create")
    call("program_parameters_add", parameters, name, get("argument_create", shape, feed))
    output = get("arguments_get", get("program_run", program, parameters), c_size_t(0))
    size = get("shape_bytes", get("argument_shape", output)).value
    sys.stdout.buffer.write(ctypes.string_at(get("argument_buffer", output), size))


if __name__ == "__main__":
    main()
