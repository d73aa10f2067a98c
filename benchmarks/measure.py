"""Runs commands, and measures their time and memory."""

import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmfix.runners.migraphx.installs import cache_folder, candidates, runtime_folder
from rocmfix.runners.simulator.cards import find_card
from rocmfix.runners.simulator.installation import KERNEL_CACHE, simulator_install, simulator_root

Command = Sequence[object]
SCRIPTS = Path(sysconfig.get_path("scripts"))
_WITH_PEAK = (
    "import atexit, sys; from rocmfix.cli import main; "
    "atexit.register(lambda: print(*[l for l in open('/proc/self/status') if 'VmHWM' in l], file=sys.stderr)); main()"
)
# A process's CPU time passes to its parent when it is reaped, so closing the worker shows what MIGraphX used.
_WITH_WORKER_TIME = """
import os, sys
from rocmfix.cli import main
from rocmfix.runners.migraphx.process import Worker

def close(worker, close=Worker.close):
    before = sum(os.times()[2:4])
    close(worker)
    print("worker:", sum(os.times()[2:4]) - before, file=sys.stderr)

Worker.close = close
main()
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    largest_process_mb: float
    stdout: str
    stderr: str


def run(command: Command, expect: int = 0, cwd: Path | None = None) -> Run:
    """It keeps no program, since a repeat would otherwise time the cache."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "ROCMFIX_CACHE_MB": "0"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors, cwd=cwd, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        out.seek(0), errors.seek(0)
        result = Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, out.read(), errors.read())
    if process.returncode != expect:
        sys.exit(f"{command} exited with {process.returncode}:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result


def medians(*commands: Command, repeats: int = 5, expect: int = 0) -> list[float]:
    """The commands take turns, so that a busy moment falls on all of them."""
    rounds = [[run(command, expect).seconds for command in commands] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def rocmfix(*words: object) -> Command:
    return [SCRIPTS / "rocmfix", *words]


def only_kernels_cached(parent: Path, source: Path | None = None) -> Command:
    """Goes before a command. It gives a new cache folder, with the kernels of `source` or of the user's cache."""
    home = Path(tempfile.mkdtemp(dir=parent))
    kernels = (source or cache_folder()) / KERNEL_CACHE
    kernels.mkdir(parents=True, exist_ok=True)
    (home / "rocmfix").mkdir()
    (home / "rocmfix" / KERNEL_CACHE).symlink_to(kernels)
    usual_cache = ["-u", "ROCMFIX_CACHE", "-u", "ROCMFIX_CACHE_MB"]
    return ["env", *usual_cache, f"XDG_CACHE_HOME={home}", f"ROCMFIX_MIGRAPHX={runtime_folder()}"]


def own_peak_mb(*words: object, expect: int = 0) -> tuple[float, Run]:
    """The peak memory of rocmfix's own process, without its workers."""
    result = run([sys.executable, "-c", _WITH_PEAK, *words], expect)
    return int(result.stderr.split("VmHWM:")[-1].split()[0]) / 1000, result


def own_cpu_seconds(*words: object, expect: int = 0) -> tuple[float, Run]:
    """The CPU time of rocmfix, its reference and onnxsim: all but the worker that holds MIGraphX."""
    result = run([sys.executable, "-c", _WITH_WORKER_TIME, *words], expect)
    workers = [float(line.split()[1]) for line in result.stderr.splitlines() if line.startswith("worker:")]
    return result.cpu_seconds - sum(workers), result


def bare(until: str, model: object, shapes: dict[str, str], arch: str | None = None) -> Command:
    """bare.py, on the `ref` target that rocmfix finds, or on its simulator."""
    words = ["gpu" if arch else "ref", until, model, *(f"{name}={shape}" for name, shape in shapes.items())]
    return [*script_with_migraphx("bare.py", arch), *words]


def script_with_migraphx(script: str, arch: str | None) -> Command:
    """In a Python that can load MIGraphX itself. The script's first argument is the library."""
    found = (each for each in candidates(backend="c") if not each.speculative)
    install = simulator_install(simulator_root(None), find_card(arch)) if arch else next(found)
    libraries = os.pathsep.join(map(str, install.library_path))
    python: Command = [f"LD_LIBRARY_PATH={libraries}", sys.executable]
    if install.loader:
        loader = [install.loader, "--library-path", libraries, "--preload", " ".join(map(str, install.preload))]
        path = os.pathsep.join([str(Path(__file__).parents[1]), sysconfig.get_path("purelib")])
        python = [f"PYTHONPATH={path}", *loader, os.path.realpath(sys.executable)]
    variables = [f"{name}={value}" for name, value in install.environment]
    return ["env", *variables, *python, Path(__file__).with_name(script), install.path]
