"""Times warm runs of a package with one program: by its runner.py, by rocmfix.load, and by MIGraphX's own call.

python warm_runs.py LIBRARY PACKAGE
"""

import ctypes
import importlib
import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import rocmfix

library_path, folder = sys.argv[1:]
sys.path.insert(0, folder)
library, cache = ctypes.CDLL(library_path), Path(folder, "cache")
own = importlib.import_module("runner").Session(folder, migraphx=library_path, cache=cache)
loaded = rocmfix.load(folder, target="sim", cache=cache)
manifest = json.loads(Path(folder, "manifest.json").read_text())
profile = manifest["profiles"][-1]
(position,) = profile["programs"]
inputs = {each["name"]: np.ones(profile["shapes"][each["name"]], each["dtype"]) for each in manifest["inputs"]}
# One short of the upper size, so that each run pads and crops.
sizes = {span["input"]: np.int32([span["high"] - 1]) for span in profile["ranges"]}
feeds = dict(inputs)
for name, axis in (place for span in profile["ranges"] for place in span["places"]):
    feeds[name] = np.delete(feeds[name], 0, axis)
own.run(None, feeds)


def new(name: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    if getattr(library, f"migraphx_{name}")(ctypes.byref(handle), *arguments):
        sys.exit(1)
    return handle


# The package's own program takes device buffers. This one copies for itself, as a plain caller's does.
model = os.fsencode(Path(folder, manifest["programs"][position]["file"]))
program, options = new("parse_onnx", model, new("onnx_options_create")), new("compile_options_create")
library.migraphx_compile_options_set_offload_copy(options, ctypes.c_bool(True))
library.migraphx_program_compile(program, new("target_create", b"gpu"), options)
declared, given = new("program_get_parameter_shapes", program), new("program_parameters_create")
arrays = inputs | sizes
for name in manifest["programs"][position]["inputs"]:
    array = arrays[name]
    shape = new("program_parameter_shapes_get", declared, name.encode())
    argument = new("argument_create", shape, ctypes.c_void_p(array.ctypes.data))
    library.migraphx_program_parameters_add(given, name.encode(), argument)
runs = {
    "runner.py": lambda: own.run(None, feeds),
    "rocmfix.load": lambda: loaded.run(None, feeds),
    "bare": lambda: library.migraphx_arguments_destroy(new("program_run", program, given)),
}
seconds: dict[str, list[float]] = {name: [] for name in runs}
for _ in range(61):
    next(iter(feeds.values())).flat[0] ^= 1  # an input that stays the same is not sent again
    for name, run in runs.items():
        start = time.perf_counter()
        run()
        seconds[name].append(time.perf_counter() - start)
assert own.migraphx_share == loaded.migraphx_share == 1
print(json.dumps({name: statistics.median(each[1:]) for name, each in seconds.items()}))
