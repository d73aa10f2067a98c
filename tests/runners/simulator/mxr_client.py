"""`mxr_client.py FILE`: runs a saved program. It reads its inputs by name and writes its outputs, as pickled bytes."""

import ctypes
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


def main():
    program = get("load", sys.argv[1].encode(), get("file_options_create"))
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
