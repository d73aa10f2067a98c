"""Starts the worker for one install and hands it jobs."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from rocmfix.errors import InputError, NoMigraphxError, UnavailableError
from rocmfix.graph import shelf
from rocmfix.runners import log
from rocmfix.runners.migraphx import tuning
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.migraphx.job import Answer, CompileOptions, Job, Reports, encode
from rocmfix.runners.migraphx.outcome import Outcome, error_text, signal_name
from rocmfix.runners.migraphx.worker import limits, wire
from rocmfix.runners.migraphx.worker.card import CARD_VARIABLES
from rocmfix.runners.migraphx.worker.store import path_of
from rocmfix.runners.target import Target

Until = Literal["parse", "compile", "run"]

_START_SECONDS = 120
_CLEAR_UP_SECONDS = 5
_PASS_FILE = "ROCMFIX_PASS_FILE"
# The working folder comes off the path: a stray json.py or migraphx/ there must not be imported.
# This package's folder goes first for one import only, to outrank any other package called `worker`.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [sys.argv.pop()] + [p for p in sys.path if p]; import worker; del sys.path[0]; "
    "from worker.serve import main; main()"
)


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
        self.version, self._ready = hello["version"], True

    def run(self, job: Job, on_outcome: Callable[[Outcome], None] = lambda _outcome: None) -> Answer:
        """`on_outcome` gets each part of the answer as soon as it is known."""
        self._revive()
        if job.action != "parse":
            shelf.let_go()
            limits.return_freed_memory()
        tuned = self._tuning_cache(job)
        # The job finds these files by their variables, and they can be read however it ends.
        with tempfile.TemporaryFile(buffering=0) as passes, tempfile.TemporaryFile(buffering=0) as solutions:
            variables = {_PASS_FILE: path_of(passes)}
            if tuned:
                with contextlib.suppress(OSError):
                    solutions.write(tuned.read())
                    variables |= tuning.variables_for(path_of(solutions), self.environment)
            answer = self._exchange(job, variables, partial(_running_pass, passes), on_outcome)
            if tuned:
                solutions.seek(0)
                tuned.add(solutions.read())
        return answer

    def build(self, target: Target) -> str:
        """Differs between two builds of MIGraphX, and between two cards."""
        answer = self.run(Job(b"", target, CompileOptions(timeout=_START_SECONDS), "describe"))
        if failure := answer.built.failure:
            raise UnavailableError(f"MIGraphX's {target.name} target does not load: {failure.brief}")
        return answer.build

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                assert stream
                stream.close()

    def _exchange(
        self,
        job: Job,
        variables: dict[str, str],
        running_pass: Callable[[], str | None],
        on_outcome: Callable[[Outcome], None],
    ) -> Answer:
        assert self._process.stdin
        outcomes = []
        try:
            wire.send(self._process.stdin, *encode(job, variables))
            with log.showing(running_pass) as tick:
                reports = Reports(partial(self._receive, tick))
                for outcome in reports.outcomes(job.target, running_pass):
                    outcomes.append(outcome)
                    on_outcome(outcome)
        except BrokenPipeError:
            raise self._ended() from None
        except UnavailableError:  # the job or the worker has ended already
            raise
        except BaseException:
            self._abandon_job()
            raise
        return Answer(outcomes[0], outcomes[1:], reports.said.get("build", ""))

    def _receive(self, tick: Callable[[], None]) -> tuple[dict[str, Any], list[bytes]]:
        assert self._process.stdout
        tick()
        try:
            return wire.receive(self._process.stdout)
        except EOFError:
            raise self._ended() from None

    def _ended(self) -> UnavailableError:
        return UnavailableError(f"the MIGraphX worker ended unexpectedly: {self._cause_of_death()}")

    def _revive(self) -> None:
        if self._process.poll() is not None and self._ready:
            self.close()
            self._start()
        self.wait_ready()

    def _tuning_cache(self, job: Job) -> tuning.TuningCache | None:
        """None where nothing is tuned, or where the user keeps the results."""
        compiles = job.action in ("compile", "session")
        if not job.target.is_gpu_pipeline or not compiles or tuning.is_kept_by_user(self.environment):
            return None
        built = os.path.getmtime(self.path) if os.path.exists(self.path) else None
        build = (os.path.realpath(self.path), self.version, built, self.install.library_path)
        return tuning.TuningCache([*build, job.target.hardware(), *map(self.environment.get, CARD_VARIABLES)])

    def _abandon_job(self) -> None:
        """Let the worker stop the job's compilers and remove their files. The next job gets a new worker."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLEAR_UP_SECONDS)
        self.close()

    def _start(self) -> None:
        self._ready = False
        self.environment = _environment(self.install, self.device)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        try:
            self._process = subprocess.Popen(
                _command(self.install, self._resident),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self.environment,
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


def _running_pass(file: IO[bytes]) -> str | None:
    """Only the simulator writes it."""
    return os.pread(file.fileno(), 256, 0).partition(b"\n")[0].decode(errors="replace") or None
