"""One job: take a model through MIGraphX's stages, reporting each before it starts."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
import time
from typing import IO, Any, Iterator

from . import wire
from .backend import Backend, CallFailed, Unsupported

_KERNEL = re.compile(rb"= (?:gpu::|hip::copy\()")


def perform(
    backend: Backend, job: dict[str, Any], blobs: list[bytes], replies: IO[bytes], limit: ctypes.c_double
) -> int:
    """Returns the process's exit status. `limit` tells the supervisor how long the present stage may take."""
    try:
        _stages(backend, job, blobs, replies, limit)
    except Unsupported as error:
        wire.send(replies, {"unsupported": str(error)})
        return 1
    except Exception as error:
        text = "std::bad_alloc" if isinstance(error, MemoryError) else str(error)
        if text or not isinstance(error, CallFailed):
            sys.stderr.write(f"MIGraphX Error: {text or type(error).__name__}\n")
            sys.stderr.flush()
        wire.send(replies, {"raised": True})
        return 1
    wire.send(replies, {"finished": True})
    return 0


def _stages(
    backend: Backend, job: dict[str, Any], blobs: list[bytes], replies: IO[bytes], limit: ctypes.c_double
) -> None:
    @contextlib.contextmanager
    def stage(name: str) -> Iterator[None]:
        limit.value = min(job["timeout"], job["stage_timeouts"].get(name, job["timeout"]))
        wire.send(replies, {"stage": name, "cpu_seconds": sum(os.times()[:4])})
        start = time.perf_counter()
        yield
        wire.send(replies, {"passed": name, "seconds": time.perf_counter() - start})

    with stage("parse"):
        if job["folder"]:
            # A model parsed from memory looks for its external data in the working folder.
            os.chdir(job["folder"])
        program = backend.parse(job["path"] or blobs[0], job["shapes"])
        wire.send(replies, {"shapes": backend.output_shapes(program)})
    if job["until"] == "parse":
        return
    if job["optimize"]:
        with stage("optimize"):
            # Quantizing no operator runs the graph optimizer of a GPU compile and changes no type.
            backend.to_fp16(program, ["no-such-operator"])
    with stage("compile"):
        if job["fp16"]:
            backend.to_fp16(program, None)
        backend.compile(program, job["target"])
    if job["count_kernels"]:
        wire.send(replies, {"kernels": len(_KERNEL.findall(_listing(backend, program)))})
    if job["save"]:
        with stage("save"), _nameless_file() as file:
            path = f"/proc/self/fd/{file.fileno()}"
            backend.save(program, path)
            wire.send(replies, {"saved": True}, [file.read()])
            # Loading puts the weights on the GPU again, and two copies may not fit.
            backend.release(program)
            del program
            program = backend.load(path)
    if job["until"] == "compile" and job["scratch_files"]:
        # MIGraphX writes what it has tuned as it frees the program.
        backend.release(program)
        del program
    for count, feeds in enumerate(job["samples"] if job["until"] == "run" else (), 1):
        with stage("run"):
            outputs = backend.run(program, {name: blobs[index] for name, index in feeds.items()})
            if count == len(job["samples"]):
                # Freeing is where a corrupted heap gets noticed.
                backend.release(program)
                del program
            wire.send(replies, {"outputs": [shape for shape, _ in outputs]}, [data for _, data in outputs])


def _listing(backend: Backend, program: Any) -> bytes:
    """MIGraphX prints a program only to the standard output."""
    with _nameless_file() as file:
        os.dup2(file.fileno(), 1)
        backend.print(program)
        os.dup2(2, 1)
        file.seek(0)
        return file.read()


def _nameless_file() -> IO[bytes]:
    import tempfile  # slow to import, and few jobs need it

    return tempfile.TemporaryFile()
