"""One job: take a model through MIGraphX's stages, reporting each before it starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
import tempfile
import time
from typing import IO, Any, Iterator

from . import limits, wire
from .backend import Backend, CallFailed, InterfaceLacks
from .build import build_and_card
from .memory import memory_for
from .runs import run_on_bytes

_KERNEL = re.compile(rb"= (?:gpu::|hip::copy\()")


def perform(
    backend: Backend, job: dict[str, Any], blobs: list[bytes], replies: IO[bytes], limit: ctypes.c_double
) -> int:
    """Returns the process's exit status. `limit` tells the supervisor how long the present stage may take."""
    try:
        _Stages(backend, job, replies, limit).go_through(blobs)
    except InterfaceLacks as error:
        wire.send(replies, {"unavailable": str(error)})
        return 1
    except Exception as error:
        text = "std::bad_alloc" if isinstance(error, MemoryError) else str(error)
        if text or not isinstance(error, CallFailed):
            sys.stderr.write(f"MIGraphX Error: {text or type(error).__name__}\n")
            sys.stderr.flush()
        return 1
    wire.send(replies, {"finished": True})
    return 0


class _Stages:
    def __init__(self, backend: Backend, job: dict[str, Any], replies: IO[bytes], limit: ctypes.c_double) -> None:
        self._backend, self._job, self._replies, self._limit = backend, job, replies, limit
        self._program: Any = None

    def go_through(self, blobs: list[bytes]) -> None:
        backend, job = self._backend, self._job
        if job["action"] == "describe":
            wire.send(self._replies, {"build": build_and_card(backend, job["target"])})
        elif job["action"] == "session":
            from .provider import watch_session

            watch_session(job["folder"], self._stage)
        elif job["action"] == "load":
            with self._stage("load"):
                self._program = backend.load(job["path"])
        else:
            self._parse(job["path"] or blobs[0])
        if job["action"] == "compile":
            self._compile()
        if job["samples"]:
            self._run_samples(blobs)

    def _run_samples(self, blobs: list[bytes]) -> None:
        samples, memory = self._job["samples"], memory_for(offload_copy=self._job["offload_copy"])
        for count, places in enumerate(samples, 1):
            with self._stage("run"):
                feeds = {name: _input(place, blobs) for name, place in places.items()}
                outputs = run_on_bytes(self._backend, memory, self._program, feeds)
                if count == len(samples):
                    self._release()
                wire.send(self._replies, {"outputs": [shape for shape, _ in outputs]}, [data for _, data in outputs])

    def _parse(self, model: str | bytes) -> None:
        with self._stage("parse"):
            # A model parsed from memory looks for its external data in the working folder.
            os.chdir(self._job["folder"])
            self._program = self._backend.parse(model, self._job["shapes"])
            wire.send(self._replies, {"shapes": self._backend.output_shapes(self._program)})

    def _compile(self) -> None:
        backend, job = self._backend, self._job
        if job["optimize"]:
            with self._stage("optimize"):
                # Quantizing no operator runs the graph optimizer of a GPU compile and changes no type.
                backend.to_fp16(self._program, ["no-such-operator"])
        with self._stage("compile"):
            if job["fp16"]:
                backend.to_fp16(self._program, None)
            backend.compile(self._program, job["target"], offload_copy=job["offload_copy"])
        if job["is_gpu_pipeline"]:
            wire.send(self._replies, {"kernels": len(_KERNEL.findall(_listing(backend, self._program)))})
        if job["save_to"]:
            # Before any run, which may write where it should not.
            with self._stage("save"):
                limits.return_freed_memory()  # saving makes several copies of the weights
                backend.save(self._program, job["save_to"])
        if job["is_gpu_pipeline"] and not job["samples"]:
            self._release()

    def _release(self) -> None:
        """Freeing is where a corrupted heap gets noticed, and where MIGraphX writes what it has tuned."""
        self._backend.release(self._program)
        self._program = None

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self._limit.value = min(self._job["timeout"], self._job["stage_timeouts"].get(name, self._job["timeout"]))
        wire.send(self._replies, {"stage": name, "cpu_seconds": sum(os.times()[:4])})
        start = time.perf_counter()
        yield
        wire.send(self._replies, {"passed": name, "seconds": time.perf_counter() - start})


def _input(place: Any, blobs: list[bytes]) -> Any:
    """A large input is not sent, but named by its file, offset and size."""
    if isinstance(place, int):
        return blobs[place]
    path, offset, size = place
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


def _listing(backend: Backend, program: Any) -> bytes:
    """MIGraphX prints a program only to the standard output."""
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 1)
        backend.print(program)
        os.dup2(2, 1)
        file.seek(0)
        return file.read()
