"""Runs a HIP kernel of the test's own, for what no healthy MIGraphX kernel does."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

import numpy as np

from rocmfix.runners.simulator.target import Simulator

PRELUDE = """
#define KERNEL extern "C" __global__ void probe
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
"""


@dataclass
class Result:
    status: int
    log: str
    code: bytes = b""
    arrays: tuple = ()
    milliseconds: float = 0


@dataclass
class Unwritten:
    count: int
    dtype: type = np.float32


def client(script, arch="gfx90a", **settings):
    """The command and environment that run a script on the simulator. `settings` replace ROCMFIX_SIM_* variables."""
    install = Simulator(arch).own_install(None)
    environment = {**os.environ, **dict(install.environment)}
    environment.update({f"ROCMFIX_SIM_{name.upper()}": str(value) for name, value in settings.items()})
    search, preload = (os.pathsep.join(map(str, paths)) for paths in (install.library_path, install.preload))
    python = [os.path.realpath(sys.executable), "-I", "-S", Path(__file__).with_name(script)]
    return [install.loader, "--library-path", search, "--preload", preload, *python], environment


def start_kernel(source, *buffers, work_items=1, block=1, arch="gfx90a", options=(), headers=(), code=None, **settings):
    """Gives the process, and a function that waits for its Result."""
    built = Simulator(arch).own_install(None).library_path[0]
    job = {
        "hiprtc": str(next(built.glob("libhiprtc.so*"))),
        "hip": str(next(built.glob("libamdhip64.so*"))),
        "source": PRELUDE + source,
        "headers": dict(headers),
        "options": [*options, "-std=c++17", "-fno-gpu-rdc", "-O3", f"--offload-arch={arch}"],
        "code": code,
        "buffers": [
            each.count * np.dtype(each.dtype).itemsize if isinstance(each, Unwritten) else each.tobytes()
            for each in buffers
        ],
        "work_items": work_items,
        "block": block,
    }
    command, environment = client("hip_client.py", arch, **settings)
    with tempfile.TemporaryFile() as request:
        pickle.dump(job, request)
        request.seek(0)
        process = subprocess.Popen(command, stdin=request, stdout=PIPE, stderr=PIPE, env=environment)

    def finish():
        answer, log = process.communicate()
        if process.returncode:
            return Result(process.returncode, log.decode())
        code, contents, milliseconds = pickle.loads(answer)
        arrays = tuple(np.frombuffer(data, each.dtype) for data, each in zip(contents, buffers, strict=True))
        return Result(0, log.decode(), code, arrays, milliseconds)

    return process, finish


def run_kernel(*arguments, **options):
    return start_kernel(*arguments, **options)[1]()


def output_of(*arguments, **options):
    """The last buffer of a kernel that has to work."""
    result = run_kernel(*arguments, **options)
    assert result.status == 0, result.log
    return result.arrays[-1]
