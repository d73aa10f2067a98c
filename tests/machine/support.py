"""What the tests of this folder share."""

import os
import shlex
import sys
import time
from pathlib import Path

import onnx

from rocmfix.runners.migraphx.installs import Install, runtime_folder

STANDIN = Path(__file__).parent / "standin/migraphx.py"
# Read now, since tests move the cache folder and clear the variable. The stand-in is written for the runtime's release.
REAL_PLACE = str(
    runtime_folder() if runtime_folder().exists() else os.environ.get("ROCMFIX_MIGRAPHX", runtime_folder())
)


def model(graph: str) -> bytes:
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {graph}').SerializeToString()


def launcher(path: Path, real: Install, python: str = sys.executable) -> str:
    """An interpreter that can load the real library, which may need its own glibc."""
    search = os.pathsep.join(map(str, real.library_path))
    if real.loader:
        start = [str(real.loader), "--library-path", search, "--preload", " ".join(map(str, real.preload))]
    else:
        start = [f"LD_LIBRARY_PATH={search}"]
    variables = [f"{name}={value}" for name, value in (("STANDIN_LIBRARY", real.path), *real.environment)]
    command = ["env", *variables, *start, os.path.realpath(python), "-S"]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)
    return str(path)


def write(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def eventually(condition):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children(parent: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
        except OSError:
            continue
    return found
