"""Stands in for MIGraphX's Python module, which Debian does not ship, over the real C library.

It follows src/py/migraphx_py.cpp of ROCm 6.4: the same keywords, strided buffers in and out, and errors as
exceptions. It shares no code with rocmfix, and runs on Python 3.8.

STANDIN_LIBRARY names the C library. STANDIN_GPUS=N pretends to have N cards, which compute on `ref`.
STANDIN_COMPILER is a shell command that a GPU compile starts, as the real one starts its kernel compiler.
"""

import ctypes
import os
import re
import subprocess
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_ssize_t, c_void_p

__version__ = "dev"

_library = ctypes.CDLL(os.environ["STANDIN_LIBRARY"])
# The C API's numbering from ROCm 7.1 on, with each type's buffer format and size.
_TYPES = {
    2: ("bool", b"?", 1), 3: ("half", b"e", 2), 4: ("float", b"f", 4), 5: ("double", b"d", 8),
    6: ("uint8", b"B", 1), 7: ("int8", b"b", 1), 8: ("uint16", b"H", 2), 9: ("int16", b"h", 2),
    10: ("int32", b"i", 4), 11: ("int64", b"q", 8), 12: ("uint32", b"I", 4), 13: ("uint64", b"Q", 8),
    14: ("fp8e4m3fnuz", b"z", 1), 15: ("fp8e4m3fn", b"z", 1), 16: ("fp8e5m2", b"z", 1), 17: ("bf16", b"z", 2),
    18: ("fp8e5m2fnuz", b"z", 1),
}  # fmt: skip


def _call(name, *arguments):
    """The C API prints the exception that the module would raise."""
    stderr, captured = os.dup(2), os.memfd_create("stderr")
    os.dup2(captured, 2)
    status = getattr(_library, "migraphx_" + name)(*arguments)
    os.dup2(stderr, 2)
    text = re.sub(r"^\w+: Error: ", "", os.pread(captured, 1 << 16, 0).decode()).strip()
    os.close(stderr)
    os.close(captured)
    if status:
        raise (MemoryError if "bad_alloc" in text else RuntimeError)(text)


def _get(kind, name, *arguments):
    result = kind()
    _call(name, byref(result), *arguments)
    return result if kind is c_void_p else result.value


def _new(name, *arguments):
    return _get(c_void_p, name, *arguments)


def _items(kind, handle):
    return [_new(f"{kind}_get", handle, c_size_t(index)) for index in range(_get(c_size_t, f"{kind}_size", handle))]


def _array(kind, values):
    return (kind * len(values))(*values)


class shape:
    def __init__(self, handle):
        self._handle = handle
        self._type, self._format, self._size = _TYPES[_get(c_int, "shape_type", handle)]

    def _sizes(self, name):
        data, count = POINTER(c_size_t)(), c_size_t()
        _call(name, byref(data), byref(count), self._handle)
        return data[: count.value]

    def lens(self):
        return self._sizes("shape_lengths")

    def strides(self):
        return self._sizes("shape_strides")

    def bytes(self):
        return _get(c_size_t, "shape_bytes", self._handle)

    def dynamic(self):
        return _get(c_bool, "shape_dynamic", self._handle)

    def type_string(self):
        return f"{self._type}_type"


class argument:
    def __init__(self, handle):
        self._handle = handle

    def get_shape(self):
        return shape(_new("argument_shape", self._handle))


class _Buffer(ctypes.Structure):
    _fields_ = (
        *(("buf", c_void_p), ("obj", c_void_p), ("len", c_ssize_t), ("itemsize", c_ssize_t)),
        *(("readonly", c_int), ("ndim", c_int), ("format", c_char_p), ("shape", POINTER(c_ssize_t))),
        *(("strides", POINTER(c_ssize_t)), ("suboffsets", c_void_p), ("internal", c_void_p)),
    )


@ctypes.PYFUNCTYPE(c_int, ctypes.py_object, POINTER(_Buffer), c_int)
def _get_buffer(self, view, _flags):
    form = self.get_shape()
    lens, length = form.lens(), form._size
    for each in lens:
        length *= each
    self._layout = _array(c_ssize_t, lens), _array(c_ssize_t, [each * form._size for each in form.strides()])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
    data = _new("argument_buffer", self._handle)
    view[0] = _Buffer(data, id(self), length, form._size, 0, len(lens), form._format, *self._layout)
    return 0


# Before Python 3.12 a class cannot export a buffer, so fill in its tp_as_buffer slot, the type's 21st word.
_buffer_slots = c_void_p.from_address(id(argument) + 20 * ctypes.sizeof(c_void_p)).value
c_void_p.from_address(_buffer_slots).value = ctypes.cast(_get_buffer, c_void_p).value


def argument_from_pointer(shape, address):
    return argument(_new("argument_create", shape._handle, c_void_p(address)))


class target:
    def __init__(self, name):
        self._is_gpu = name == "gpu" and "STANDIN_GPUS" in os.environ
        self._handle = _new("target_create", b"ref" if self._is_gpu else name.encode())


def get_target(name):
    return target(name)


class program:
    def __init__(self, handle):
        self._handle = handle

    def get_output_shapes(self):
        return [shape(each) for each in _items("shapes", _new("program_get_output_shapes", self._handle))]

    def get_parameter_shapes(self):
        shapes = _new("program_get_parameter_shapes", self._handle)
        names = (c_char_p * _get(c_size_t, "program_parameter_shapes_size", shapes))()
        _call("program_parameter_shapes_names", names, shapes)
        return {name.decode(): shape(_new("program_parameter_shapes_get", shapes, name)) for name in names}

    def compile(self, t, offload_copy=True, fast_math=True, exhaustive_tune=False):
        if t._is_gpu:
            if int(os.environ.get("HIP_VISIBLE_DEVICES", "0").split(",")[0]) >= int(os.environ["STANDIN_GPUS"]):
                raise RuntimeError("src/targets/gpu/device_name.cpp:39: get_device_id: No device")
            if not offload_copy:
                raise RuntimeError("without offload_copy, the program would want device pointers")
            subprocess.run(os.environ.get("STANDIN_COMPILER", ":"), shell=True, check=True)
        options = _new("compile_options_create")
        _call("compile_options_set_offload_copy", options, c_bool(offload_copy))
        _call("program_compile", self._handle, t._handle, options)

    def run(self, params):
        parameters = _new("program_parameters_create")
        for name, value in params.items():
            if memoryview(value).format == "z":
                raise RuntimeError("MIGRAPHX PYTHON: Unsupported data type.")
            _call("program_parameters_add", parameters, name.encode(), value._handle)
        return [argument(each) for each in _items("arguments", _new("program_run", self._handle, parameters))]


def _onnx_options(map_input_dims):
    options = _new("onnx_options_create")
    for name, dims in (map_input_dims or {}).items():
        lens = _array(c_size_t, dims)
        _call("onnx_options_set_input_parameter_shape", options, name.encode(), lens, c_size_t(len(dims)))
    return options


def parse_onnx(filename, default_dim_value=0, default_dyn_dim_value=None, map_input_dims=None):
    return program(_new("parse_onnx", filename.encode(), _onnx_options(map_input_dims)))


def parse_onnx_buffer(filename, default_dim_value=0, default_dyn_dim_value=None, map_input_dims=None):
    return program(_new("parse_onnx_buffer", filename, c_size_t(len(filename)), _onnx_options(map_input_dims)))


def quantize_fp16(prog, ins_names=("all",)):
    names = _new("quantize_op_names_create")
    for name in ins_names:
        _call("quantize_op_names_add", names, name.encode())
    _call("quantize_fp16_with_op_names", prog._handle, names)


def _file_options(file_format):
    options = _new("file_options_create")
    _call("file_options_set_file_format", options, file_format.encode())
    return options


def save(p, filename, format="msgpack"):
    _call("save", p._handle, filename.encode(), _file_options(format))


def load(filename, format="msgpack"):
    return program(_new("load", filename.encode(), _file_options(format)))
