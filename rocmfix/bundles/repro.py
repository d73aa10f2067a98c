"""Runs the reproducers beside this file. It needs Python 3.8 and MIGraphX, and nothing else.

    python3 repro.py [--target ref|gpu|cpu] [--library libmigraphx_c.so] [--timeout SECONDS] [FOLDER ...]

It uses MIGraphX's C API if there is one, and the `migraphx` module otherwise.
Exit status: 1 if a reproducer fails, 0 if none does, 3 if MIGraphX or the target cannot be used.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import signal
import struct
import sys
from typing import Any

from rocmfix.runners.migraphx.in_process import find_migraphx
from rocmfix.runners.migraphx.worker.backend import Buffer, InterfaceLacks, Shape
from rocmfix.runners.migraphx.worker.memory import HostMemory
from rocmfix.runners.migraphx.worker.runs import run_on_bytes
from rocmfix.runners.migraphx.worker.tiny import inputs_only

HERE = os.path.dirname(os.path.abspath(__file__))
FORMATS = {
    "bool": "B", "float16": "e", "float32": "f", "float64": "d", "uint8": "B", "int8": "b",
    "uint16": "H", "int16": "h", "int32": "i", "int64": "q", "uint32": "I", "uint64": "Q",
}  # fmt: skip
UNAVAILABLE = 3


def stored_bytes(tensor: dict[str, Any]) -> bytes:
    """The data of a .npy file, after its header."""
    with open(os.path.join(HERE, tensor["file"]), "rb") as file:
        data = file.read()
    return data[10 + int.from_bytes(data[8:10], "little") :]


def numbers(data: bytes, dtype: str) -> list[Any]:
    if dtype == "bfloat16":
        data, dtype = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)), "float32"
    return [each for (each,) in struct.iter_unpack("<" + FORMATS.get(dtype, "B"), data)]


def difference(shape: Shape, data: Buffer, tensor: dict[str, Any]) -> str | None:
    dtype, lens = shape["dtype"], shape["lens"]
    if not all(tensor["shape"]):
        return f"shape {lens}, expected {tensor['shape']}" if data else None
    # MIGraphX has no scalars.
    if lens != (tensor["shape"] or [1]):
        return f"shape {lens}, expected {tensor['shape']}"
    if dtype != tensor["dtype"]:
        return f"type {dtype}, expected {tensor['dtype']}"
    got, expected = numbers(data, dtype), numbers(stored_bytes(tensor), dtype)
    if shape["strides"]:
        steps = [[index * shape["strides"][axis] for index in range(size)] for axis, size in enumerate(lens)]
        got = [got[sum(each)] for each in itertools.product(*steps)]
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
            migraphx.compile(migraphx.parse(inputs_only({"float32": 1}), {}), options.target, offload_copy=True)
    except Exception as error:
        print(f"  MIGraphX cannot be used: {str(error) or 'it cannot compile for this target'}")
        return UNAVAILABLE
    reproducer = failure["reproducer"]
    begin("parse")
    program = migraphx.parse(os.path.join(HERE, reproducer["folder"], "model.onnx"), reproducer["shapes"])
    if optimize:
        # Quantizing no operator runs the graph optimizer of a GPU compile, and changes no type.
        begin("optimize")
        migraphx.to_fp16(program, ["no-such-operator"])
    begin("compile")
    migraphx.compile(program, options.target, offload_copy=True)
    if not reproducer["expected"] and failure["stage"] != "run":
        return 0
    begin("run")
    feeds = {tensor["name"]: stored_bytes(tensor) for tensor in reproducer["inputs"]}
    outputs = run_on_bytes(migraphx, HostMemory(), program, feeds)
    migraphx.release(program)  # freeing is where a corrupted heap gets noticed
    signal.setitimer(signal.ITIMER_REAL, 0)
    expected = reproducer["expected"]
    if expected and len(outputs) != len(expected):
        raise RuntimeError(f"{len(outputs)} outputs, expected {len(expected)}")
    for index, tensor in enumerate(expected):
        if wrong := difference(*outputs[index], tensor):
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
            print(f"  {str(error) or 'MIGraphX reports an error'}")
            status = UNAVAILABLE if isinstance(error, InterfaceLacks) else 1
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
    parser.add_argument("--library", help="the path of libmigraphx_c.so, or of the migraphx module")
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
