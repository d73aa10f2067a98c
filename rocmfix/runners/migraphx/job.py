"""One job for the worker: what it is told, and what its reports come to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal, cast

from rocmfix.errors import SimulatorGapError, UnavailableError
from rocmfix.graph import shelf
from rocmfix.runners.memory import memory_limit_mb
from rocmfix.runners.migraphx.outcome import Failure, Outcome, Output, read_failure
from rocmfix.runners.migraphx.worker import wire
from rocmfix.runners.target import Target


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """In place of those that the model declares."""
    optimize: bool = False
    """Run the graph optimizer first, for a target that does not."""
    fp16: bool = False
    offload_copy: bool = True
    """Whether MIGraphX copies to and from a card itself. Otherwise the worker does."""
    switches: Mapping[str, str] = field(default_factory=dict)
    """MIGRAPHX_* variables, for this program alone."""
    timeout: float | None = None
    """For each stage. It is never more than the engine's."""
    stage_timeouts: Mapping[str, float] = field(default_factory=dict)
    """Shorter limits for some stages."""


@dataclass(frozen=True)
class Job:
    source: bytes | Path
    """A model, or the saved program to load."""
    target: Target
    options: CompileOptions
    action: Literal["describe", "parse", "compile", "load", "session"] = "compile"
    folder: Path = Path()
    """Where a model given as bytes keeps its external data."""
    samples: Sequence[Mapping[str, Any]] = ()
    """The arrays for each run."""
    save_to: str | None = None


@dataclass(frozen=True)
class Answer:
    built: Outcome
    """Of the stages before the first run."""
    runs: list[Outcome]
    """Up to the first that failed."""
    build: str = ""

    def first(self) -> Outcome:
        """The first run, if it came to one, with the stages that led to it."""
        if not self.runs:
            return self.built
        run = self.runs[0]
        return replace(self.built, failure=run.failure, outputs=run.outputs, seconds=self.built.seconds | run.seconds)


def encode(job: Job, variables: Mapping[str, str]) -> tuple[dict[str, Any], list[bytes]]:
    options, target = job.options, job.target
    blobs = [job.source if isinstance(job.source, bytes) else b""]

    def place(array: Any) -> int | shelf.FileRange:
        """The worker reads a shelved input when its run begins."""
        if shelved := shelf.range_of(array):
            return shelved
        blobs.append(array.tobytes())
        return len(blobs) - 1

    header = {
        "action": job.action,
        "path": str(job.source.absolute()) if isinstance(job.source, Path) else None,
        "folder": str(job.folder.absolute()),
        "shapes": {name: list(map(int, dims)) for name, dims in options.shapes.items() if dims},
        "optimize": options.optimize,
        "fp16": options.fp16,
        "offload_copy": options.offload_copy,
        "variables": {**options.switches, **variables},
        "timeout": options.timeout,
        "stage_timeouts": options.stage_timeouts,
        "samples": [{name: place(array) for name, array in feeds.items()} for feeds in job.samples],
        "save_to": job.save_to,
        "target": target.migraphx_name,
        "is_gpu_pipeline": target.is_gpu_pipeline,
        "memory_mb": memory_limit_mb() if target.memory_resource else None,
        "memory_resource": target.memory_resource,
    }
    return header, blobs


class Reports:
    """The events of one job, read as they come. `receive` gives the worker's next message."""

    def __init__(self, receive: Callable[[], tuple[dict[str, Any], list[bytes]]]) -> None:
        self._receive, self._unread = receive, bytearray()
        self._ending: dict[str, Any] = {}
        self._printed = b""
        self.said: dict[str, Any] = {"stage": "parse", "cpu_seconds": 0.0}
        """The last value of each key in any event."""

    def outcomes(self, target: Target, running_pass: Callable[[], str | None]) -> Iterator[Outcome]:
        """First that of the stages before any run, and then that of each run."""
        said, seconds = self.said, dict[str, float]()
        for event, blobs in self._events():
            if event.get("stage") == "run" and said["stage"] != "run":
                yield self._built(seconds, None)
            said |= event
            if "outputs" in event:
                said["outputs"] = list(map(Output.described, event["outputs"], blobs))
            elif event.get("passed") == "run":
                yield Outcome(seconds={"run": event["seconds"]}, outputs=said.pop("outputs"))
            elif event.get("passed") not in (None, "save"):
                seconds[event["passed"]] = event["seconds"]
        failure = None if "finished" in said else self._failure(target, running_pass())
        if said["stage"] != "run":
            yield self._built(seconds, failure)
        elif failure:
            yield Outcome(failure)

    def read(self, size: int) -> bytes:
        while len(self._unread) < size and not self._ending:
            message, (data,) = self._receive()
            if "ending" in message:
                self._ending, self._printed = message["ending"], data
            else:
                self._unread += data
        data = bytes(memoryview(self._unread)[:size])
        del self._unread[:size]
        return data

    def _events(self) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
        with contextlib.suppress(EOFError):
            while True:
                yield wire.receive(cast(IO[bytes], self))

    def _built(self, seconds: dict[str, float], failure: Failure | None) -> Outcome:
        shapes = list(map(Output.described, self.said["shapes"])) if "shapes" in self.said else None
        return Outcome(failure, seconds, shapes, kernels=self.said.get("kernels"))

    def _failure(self, target: Target, running_pass: str | None) -> Failure:
        stage, log, ending = self.said["stage"], self._printed.decode(errors="replace"), self._ending
        if "unavailable" in self.said:
            raise UnavailableError(self.said["unavailable"])
        if stage != "save" and (cause := target.gap(ending["status"], log)):
            raise SimulatorGapError(f"the simulator has a gap, so this says nothing about the model: {cause}")
        failure = read_failure(
            stage, log, timeout=ending["timed_out"], signal_number=ending["signal"], running_pass=running_pass
        )
        return replace(failure, cpu_seconds=ending["cpu_seconds"] - self.said["cpu_seconds"])
