"""Starts the worker for one install and hands it jobs."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rocmfix.errors import InputError, NoMigraphxError, SimulatorGapError, UnavailableError
from rocmfix.runners.memory import memory_limit_mb
from rocmfix.runners.migraphx import tuning
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.migraphx.outcome import Outcome, Output, error_text, read_failure, signal_name
from rocmfix.runners.migraphx.worker import wire
from rocmfix.runners.migraphx.worker.card import CARD_VARIABLES
from rocmfix.runners.target import Target

Until = Literal["parse", "compile", "run"]

_START_SECONDS = 120
_CLEAR_UP_SECONDS = 5
_PLAIN_FIELDS = ("timeout", "stage_timeouts", "until", "optimize", "fp16", "switches", "count_kernels", "save")
_PASS_FILE = "ROCMFIX_PASS_FILE"
# The working folder comes off the path: a stray json.py or migraphx/ there must not be imported.
# This package's folder goes first for one import only, to outrank any other package called `worker`.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [sys.argv.pop()] + [p for p in sys.path if p]; import worker; del sys.path[0]; "
    "from worker.serve import main; main()"
)


@dataclass(frozen=True, kw_only=True)
class Job:
    model: bytes | Path
    target: Target
    timeout: float
    stage_timeouts: Mapping[str, float] = field(default_factory=dict)
    """Shorter limits for some stages."""
    until: Until = "compile"
    folder: Path | None = None
    """Where a model given as bytes keeps its external data."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    feeds: Mapping[str, bytes] = field(default_factory=dict)
    other_feeds: Sequence[Mapping[str, bytes]] = ()
    """More inputs for the same compiled program."""
    optimize: bool = False
    fp16: bool = False
    switches: Mapping[str, str] = field(default_factory=dict)
    """MIGRAPHX_* variables, for this job alone."""
    count_kernels: bool = False
    save: bool = False
    """Save the compiled program, and run the copy loaded from it."""


class Worker:
    """Starts loading at once, in the background; `wait_ready` says whether that worked."""

    _process: subprocess.Popen[bytes]
    _ready: bool
    _resident: dict[str, Any] | None = None

    def __init__(self, install: Install, device: int | None = None) -> None:
        self.install = install
        self.path = install.path
        """Once it is ready, also the file that the loader or Python chose."""
        self.version: str | None = None
        self.operators: list[str] | None = None
        self.device = device
        self._start()

    def wait_ready(self) -> None:
        if self._ready:
            return
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], _START_SECONDS)[0]:
            self.close()
            raise UnavailableError(f"it did not load in {_START_SECONDS} s")
        try:
            hello, _ = wire.receive(self._process.stdout)
        except EOFError:
            hello = {"error": self._cause_of_death()}
        if "error" in hello:
            self.close()
            is_absent = self.install.speculative and hello.get("absent")
            raise (NoMigraphxError if is_absent else UnavailableError)(hello["error"])
        if self.install.speculative:
            self.path = hello["location"] or self.path
        self.version, self.operators, self._ready = hello["version"], hello["operators"], True

    def run(self, job: Job) -> Outcome:
        self._revive()
        assert self._process.stdin and self._process.stdout
        tuned = self._tuning_cache(job)
        scratch_files = {tuning.VARIABLE: tuned.read()} if tuned else {}
        if job.target.is_simulated:
            scratch_files[_PASS_FILE] = ""
        try:
            wire.send(self._process.stdin, *_encode(job, scratch_files))
            ending, (reported, printed) = wire.receive(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise UnavailableError(f"the MIGraphX worker ended unexpectedly: {self._cause_of_death()}") from None
        except BaseException:
            self._abandon_job()
            raise
        outcome = _decode(job, ending, reported, printed.decode(errors="replace"))
        if tuned and outcome.failure is None:
            tuned.add(ending["scratch_files"].get(tuning.VARIABLE, ""))
        return outcome

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                assert stream
                stream.close()

    def _revive(self) -> None:
        if self._process.poll() is not None and self._ready:
            self.close()
            self._start()
        self.wait_ready()

    def _tuning_cache(self, job: Job) -> tuning.TuningCache | None:
        """None where nothing is tuned, or where the user keeps the results."""
        if not job.target.is_gpu_pipeline or job.until == "parse" or tuning.VARIABLE in self._environment:
            return None
        built = os.path.getmtime(self.path) if os.path.exists(self.path) else None
        build = (os.path.realpath(self.path), self.version, built, self.install.library_path)
        return tuning.TuningCache([*build, job.target.hardware(), *map(self._environment.get, CARD_VARIABLES)])

    def _abandon_job(self) -> None:
        """Let the worker stop the job's compilers and remove their files. The next job gets a new worker."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLEAR_UP_SECONDS)
        self.close()

    def _start(self) -> None:
        self._ready = False
        self._environment = _environment(self.install, self.device)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        try:
            self._process = subprocess.Popen(
                _command(self.install, self._resident),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise UnavailableError(f"cannot start {error.filename}: {error.strerror}") from None

    def _printed(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        said = error_text(self._printed())
        ending = f"died with {signal_name(-status)}" if status < 0 else f"exited with status {status}"
        return f"it {ending}: {said}" if said else f"it {ending}"


def _command(install: Install, resident: dict[str, Any] | None) -> list[str]:
    settings = {
        "parent": os.getpid(),
        "resident": resident,
        "backend": install.backend,
        "library": install.path,
        "required_target": install.required_target,
        "preload": [str(library) for library in install.preload],
        "module_path": [str(folder) for folder in install.module_path],
    }
    python = install.python or sys.executable
    flags = ["-I", "-S"] if install.backend == "c" else []
    command = [python, *flags, "-c", _BOOTSTRAP, json.dumps(settings), str(Path(__file__).parent)]
    if install.loader is None:
        return command
    search = os.pathsep.join([*map(str, install.library_path), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    return [str(install.loader), "--library-path", search, os.path.realpath(python), *command[1:]]


def _environment(install: Install, device: int | None) -> dict[str, str]:
    environment = {**os.environ, **dict(install.environment)}
    if install.loader is None and install.library_path:
        inherited = filter(None, [environment.get("LD_LIBRARY_PATH")])
        environment["LD_LIBRARY_PATH"] = os.pathsep.join([*map(str, install.library_path), *inherited])
    if device is not None:
        if device < 0:
            raise InputError(f"--device counts the cards from 0, so it cannot be {device}")
        # MIGraphX takes HIP's current device, so show it just one of the cards that the user can see.
        listed = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES")
        cards = listed.split(",") if listed else None
        if cards and device >= len(cards):
            raise UnavailableError(f"--device {device} is not among the {len(cards)} visible devices ({listed})")
        environment["HIP_VISIBLE_DEVICES"] = cards[device].strip() if cards else str(device)
    return environment


def _encode(job: Job, scratch_files: dict[str, str]) -> tuple[dict[str, Any], list[bytes]]:
    samples, places = [job.feeds, *job.other_feeds], itertools.count(1)
    header = {
        "path": str(job.model.absolute()) if isinstance(job.model, Path) else None,
        "folder": str(job.folder.absolute()) if job.folder else None,
        "shapes": {name: list(dims) for name, dims in job.shapes.items() if dims},
        "samples": [{name: next(places) for name in feeds} for feeds in samples],
        "memory_mb": memory_limit_mb() if job.target.memory_resource else None,
        "memory_resource": job.target.memory_resource,
        "scratch_files": scratch_files,
        "target": job.target.migraphx_name,
        "needs_scratch": job.target.is_gpu_pipeline,
        **{key: getattr(job, key) for key in _PLAIN_FIELDS},
    }
    return header, [
        job.model if isinstance(job.model, bytes) else b"",
        *(data for feeds in samples for data in feeds.values()),
    ]


def _decode(job: Job, ending: dict[str, Any], reported: bytes, log: str) -> Outcome:
    outcome, stage, finished, cpu_before = Outcome(), "parse", False, 0.0
    events = io.BytesIO(reported)
    with contextlib.suppress(EOFError):
        while True:
            event, blobs = wire.receive(events)
            stage, finished = event.get("stage", stage), "finished" in event
            cpu_before = event.get("cpu_seconds", cpu_before)
            if "passed" in event:
                outcome.seconds.setdefault(event["passed"], event["seconds"])
            elif "shapes" in event:
                outcome.shapes = [_output(shape, b"") for shape in event["shapes"]]
            elif "outputs" in event:
                outputs = [_output(shape, data) for shape, data in zip(event["outputs"], blobs, strict=True)]
                if outcome.outputs is None:
                    outcome.outputs = outputs
                else:
                    outcome.others.append(Outcome(outputs=outputs))
            elif "kernels" in event:
                outcome.kernels = event["kernels"]
            elif "saved" in event:
                outcome.saved = blobs[0]
            elif "unsupported" in event:
                raise UnavailableError(event["unsupported"])
    if not finished:
        if cause := job.target.gap(ending["status"], log):
            raise SimulatorGapError(f"the simulator has a gap, so this says nothing about the model: {cause}")
        failure = read_failure(stage, log, timeout=ending["timed_out"], signal_number=ending["signal"])
        running = ending["scratch_files"].get(_PASS_FILE, "").partition("\n")[0] if stage == "compile" else ""
        failure = replace(failure, compiler_pass=running or None, cpu_seconds=ending["cpu_seconds"] - cpu_before)
        if outcome.outputs is not None and job.other_feeds:
            outcome.others.append(Outcome(failure))
        else:
            outcome.failure = failure
    return outcome


def _output(shape: dict[str, Any], data: bytes) -> Output:
    lens, strides = shape["lens"], shape.get("strides")
    return Output(shape["dtype"], None if lens is None else tuple(lens), data, tuple(strides) if strides else None)
