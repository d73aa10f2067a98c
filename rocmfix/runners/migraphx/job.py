"""One job for the worker: what it is told, and what its reports come to."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rocmfix.errors import SimulatorGapError, UnavailableError
from rocmfix.runners.memory import memory_limit_mb
from rocmfix.runners.migraphx.outcome import Outcome, Output, read_failure
from rocmfix.runners.migraphx.worker import wire
from rocmfix.runners.target import Target


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """In place of those that the model declares."""
    optimize: bool = False
    """Run the graph optimizer first, for a target that does not."""
    fp16: bool = False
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
    action: Literal["describe", "parse", "compile", "load"] = "compile"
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

    def outcomes(self) -> list[Outcome]:
        """Each run, with the stages that led to it."""
        built = self.built
        return [
            replace(built, failure=run.failure, outputs=run.outputs, seconds=built.seconds | run.seconds)
            for run in self.runs
        ]


def encode(job: Job, variables: Mapping[str, str]) -> tuple[dict[str, Any], list[bytes]]:
    options, target, places = job.options, job.target, itertools.count(1)
    header = {
        "action": job.action,
        "path": str(job.source.absolute()) if isinstance(job.source, Path) else None,
        "folder": str(job.folder.absolute()),
        "shapes": {name: list(map(int, dims)) for name, dims in options.shapes.items() if dims},
        "optimize": options.optimize,
        "fp16": options.fp16,
        "variables": {**options.switches, **variables},
        "timeout": options.timeout,
        "stage_timeouts": options.stage_timeouts,
        "samples": [{name: next(places) for name in feeds} for feeds in job.samples],
        "save_to": job.save_to,
        "target": target.migraphx_name,
        "is_gpu_pipeline": target.is_gpu_pipeline,
        "memory_mb": memory_limit_mb() if target.memory_resource else None,
        "memory_resource": target.memory_resource,
    }
    arrays = [array.tobytes() for feeds in job.samples for array in feeds.values()]
    return header, [job.source if isinstance(job.source, bytes) else b"", *arrays]


def decode(job: Job, ending: dict[str, Any], reported: bytes, printed: bytes, running_pass: str | None) -> Answer:
    said: dict[str, Any] = {"stage": "parse", "cpu_seconds": 0.0}
    seconds, runs = {}, []
    for event, blobs in _events(reported):
        said |= event
        if event.get("passed") == "run":
            outputs = list(map(Output.described, said["outputs"], said["data"]))
            runs.append(Outcome(seconds={"run": event["seconds"]}, outputs=outputs))
        elif "outputs" in event:
            said["data"] = blobs
        elif event.get("passed") not in (None, "save"):
            seconds[event["passed"]] = event["seconds"]
    if "unavailable" in said:
        raise UnavailableError(said["unavailable"])
    shapes = list(map(Output.described, said["shapes"])) if "shapes" in said else None
    built = Outcome(seconds=seconds, shapes=shapes, kernels=said.get("kernels"))
    if "finished" in said:
        return Answer(built, runs, said.get("build", ""))
    stage, log = said["stage"], printed.decode(errors="replace")
    if stage != "save" and (cause := job.target.gap(ending["status"], log)):
        raise SimulatorGapError(f"the simulator has a gap, so this says nothing about the model: {cause}")
    failure = replace(
        read_failure(stage, log, timeout=ending["timed_out"], signal_number=ending["signal"]),
        compiler_pass=running_pass if stage == "compile" else None,
        cpu_seconds=ending["cpu_seconds"] - said["cpu_seconds"],
    )
    return Answer(built, [*runs, Outcome(failure)]) if stage == "run" else Answer(replace(built, failure=failure), [])


def _events(reported: bytes) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
    stream = io.BytesIO(reported)
    with contextlib.suppress(EOFError):
        while True:
            yield wire.receive(stream)
