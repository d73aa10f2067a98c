"""The warm worker. It loads MIGraphX once and forks for each job, so no job sees another's corrupted heap.

It never touches a GPU itself: HIP does not survive a fork.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import select
import signal
import sys
import tempfile
from typing import IO, Any, ContextManager

from . import limits, wire
from .backend import Backend
from .clock import JobClock
from .job import perform

_LOG_LIMIT = 1 << 16
_TICK = 0.2


def main() -> None:
    settings = json.loads(sys.argv[1])
    limits.die_with_parent(settings["parent"])
    # MIGraphX prints to stdout, so the replies move to a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        backend = _load(settings)
    except Exception as error:
        no_module = isinstance(error, ModuleNotFoundError) and error.name == "migraphx"
        absent = no_module or str(error).startswith(f"{settings['library']}: cannot open shared object")
        wire.send(replies, {"error": str(error) or "MIGraphX cannot parse a model with no nodes", "absent": absent})
        return
    # Creating a target loads its library once, for all jobs.
    try:
        backend.target(settings["required_target"] or "ref")
    except Exception:
        if settings["required_target"]:
            sys.exit(1)  # MIGraphX has printed the cause
    wire.send(replies, {"version": backend.version(), "location": backend.location()})
    if settings["resident"]:
        from .resident import serve_programs

        serve_programs(backend, settings["resident"], replies)
        return
    # From here on this process only waits, so it can be asked to leave, and clear up after a job as it goes.
    signal.signal(signal.SIGTERM, _leave)
    limits.die_with_parent(settings["parent"], signal.SIGTERM)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            job, blobs = wire.receive(sys.stdin.buffer)
            with _scratch_folder(job["is_gpu_pipeline"] or job["action"] == "compile") as scratch:
                ending, printed = _supervise(backend, job, blobs, replies, {"TMPDIR": scratch} if scratch else {})
            wire.send(replies, {"ending": ending}, [printed])


def _leave(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise EOFError


def _scratch_folder(is_needed: bool) -> ContextManager[str | None]:
    """A crash would leave a GPU compile's temporary folders behind, and a failed pass leaves the whole program."""
    if not is_needed:
        return contextlib.nullcontext()
    try:
        return tempfile.TemporaryDirectory(prefix="rocmfix-")
    except OSError:
        return contextlib.nullcontext()


def _load(settings: dict[str, Any]) -> Backend:
    for library in settings["preload"]:
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    if settings["backend"] == "python":
        from .python_api import PythonApi

        return PythonApi(settings["module_path"])
    from .c_api import CApi

    if settings["backend"] == "onnxruntime":
        from .provider import ProviderApi

        api: CApi = ProviderApi(settings["library"], settings["module_path"])
    else:
        api = CApi(settings["library"])
    api.learn_newer_types()  # now, so that its errors are in no job's log
    return api


def _supervise(
    backend: Backend, job: dict[str, Any], blobs: list[bytes], replies: IO[bytes], variables: dict[str, str]
) -> tuple[dict[str, Any], bytes]:
    """How the job's process ended, and what it printed."""
    events, log, server = os.pipe(), os.pipe(), os.getpid()
    limit = ctypes.c_double.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_double)))
    limit.value = job["timeout"]
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            # A group of its own, so that the kernel compilers that a GPU compile starts end with it.
            os.setpgid(0, 0)
            limits.die_with_parent(server)
            limits.limit_memory(job["memory_mb"], job["memory_resource"])
            os.environ.update(job["variables"], **variables)
            os.close(replies.fileno())
            os.dup2(log[1], 1)
            os.dup2(log[1], 2)
            status = perform(backend, job, blobs, os.fdopen(events[1], "wb"), limit)
        finally:
            os._exit(status)
    try:
        os.close(events[1])
        os.close(log[1])
        printed, timed_out = _collect(child, events[0], log[0], limit, replies)
        if not timed_out:
            # Not reaped yet, so that its number cannot pass to another process before the group is ended.
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    finally:
        os.kill(child, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        _, status, usage = os.wait4(child, 0)
        os.close(events[0])
        os.close(log[0])
    ending = {
        "timed_out": limit.value if timed_out else None,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "signal": os.WTERMSIG(status) if os.WIFSIGNALED(status) else None,
        "status": os.WEXITSTATUS(status) if os.WIFEXITED(status) else None,
    }
    return ending, printed


def _collect(child: int, events: int, log: int, limit: ctypes.c_double, replies: IO[bytes]) -> tuple[bytes, bool]:
    """Passes the events on as they come. Each starts the clock again, so the limit is on one call."""
    printed = b""
    watched, clock = [events, log], JobClock(child)
    while watched:
        # Once the job has ended, a compiler that it started may still hold the log open.
        ready = select.select(watched, [], [], min(limit.value, _TICK) if events in watched else _TICK)[0]
        if events in watched and events not in ready and clock.read() >= limit.value:
            return printed, True
        if not ready and events not in watched:
            break
        if events not in ready:
            wire.send(replies, {}, [b""])  # lets rocmfix show the time so far
        for descriptor in ready:
            data = os.read(descriptor, 1 << 20)
            if not data:
                watched.remove(descriptor)
            elif descriptor == events:
                wire.send(replies, {}, [data])
                clock.restart()
            else:
                printed += data
                if len(printed) > _LOG_LIMIT:  # a compiler's message is at the start, and a crash's at the end
                    printed = printed[: _LOG_LIMIT // 4] + b"\n" + printed[-_LOG_LIMIT * 3 // 4 :]
    return printed, False
