"""The worker's side of ONNX Runtime's MIGraphX provider. It runs in the application's Python."""

from __future__ import annotations

import os
import pickle
import re
import signal
import sys
from contextlib import ExitStack
from ctypes import c_bool, c_void_p
from pathlib import Path
from typing import Any, Callable, ContextManager

from . import limits, wire
from .c_api import CApi

BACKEND = "onnxruntime"
PROVIDER = "MIGraphXExecutionProvider"
# The files of a session's folder.
MODEL, REQUEST, LOG, RESULTS, STATUS = "model/model.onnx", "request", "log", "results", "status"
# Lines of its log.
READY, ANOTHER_SIZE, FAILED = "rocmfix: the session is ready", "rocmfix: another size", "rocmfix: it failed: "
NOT_LOADED_STATUS = 87


class ProviderApi(CApi):
    """The MIGraphX that the provider uses, with the provider's compile options."""

    def __init__(self, library: str, module_path: list[str]) -> None:
        sys.path[:] = module_path
        import onnxruntime  # noqa: F401 - once, for all jobs

        super().__init__(library)

    def compile(self, program: c_void_p, target: str, *, offload_copy: bool) -> None:
        options = self._new("compile_options_create")
        self._call("compile_options_set_fast_math", options, c_bool(False))
        self._call("compile_options_set_offload_copy", options, c_bool(offload_copy))
        self._call("program_compile", program, self.target(target), options)


def watch_session(folder: str, stage: Callable[[str], ContextManager[None]]) -> None:
    """The session runs in a child, so that its log can be followed. Nothing else could stop it before a compile."""
    os.chdir(folder)
    request = pickle.loads(Path(REQUEST).read_bytes())
    (reading, writing), watcher = os.pipe(), os.getpid()
    child = os.fork()
    if child == 0:
        limits.die_with_parent(watcher)
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        try:
            _use_session(request)
        except Exception as error:
            _say(f"{FAILED}{error}")
            os._exit(1)
        finally:
            os._exit(0)
    os.close(writing)
    if is_stopped := _follow(reading, request, stage):
        os.kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    Path(STATUS).write_text(str(0 if is_stopped else code))


def _follow(reading: int, request: dict[str, Any], stage: Callable[[str], ContextManager[None]]) -> bool:
    """Whether the log has shown each line of `stop_after`. Some other lines begin a stage, with its own time limit."""
    awaited = list(request["stop_after"])
    with open(reading, encoding="utf-8", errors="replace") as lines, open(
        LOG, "w", buffering=1, encoding="utf-8"
    ) as log, ExitStack() as current:
        for line in lines:
            log.write(line)
            if awaited and re.search(awaited[0], line):
                awaited.pop(0)
                if not awaited:
                    return True
            for name in (name for name, sign in request["stages"].items() if re.search(sign, line)):
                current.close()
                current.enter_context(stage(name))
    return False


def _use_session(request: dict[str, Any]) -> None:
    import onnxruntime

    for name in [each for each in os.environ if each.startswith(request["settings_prefix"])]:
        del os.environ[name]
    os.environ.update(request["variables"])
    onnxruntime.set_default_logger_severity(1)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 2
    # Without `enable_fallback`, Python would hide a failure, and go on with the CPU alone.
    session = onnxruntime.InferenceSession(MODEL, options, [PROVIDER, "CPUExecutionProvider"], enable_fallback=0)
    if PROVIDER not in session.get_providers():
        os._exit(NOT_LOADED_STATUS)
    session.disable_fallback()
    _say(READY)
    with open(RESULTS, "wb", buffering=0) as results:
        for feeds in request["samples"]:
            results.write(pickle.dumps(packed(session.run(None, unpacked(feeds))), wire.PICKLE_PROTOCOL))
            _say(READY)
    if request["resized"] is not None:
        _say(ANOTHER_SIZE)
        session.run(None, unpacked(request["resized"]))


def _say(line: str) -> None:
    os.write(2, f"\n{line}\n".encode(errors="replace"))


def packed(value: Any) -> Any:
    """With a tuple for each array. The two sides may have different NumPys, which do not read each other's pickles."""
    import numpy as np

    def pack(array: Any) -> tuple[Any, ...]:
        return array.dtype.str, array.shape, array.ravel().tolist() if array.dtype.hasobject else array.tobytes()

    return _with_each(np.ndarray, pack, value)


def unpacked(value: Any) -> Any:
    import numpy as np

    def unpack(parts: tuple[Any, ...]) -> Any:
        dtype, shape, data = parts
        return (np.frombuffer(data, dtype) if isinstance(data, bytes) else np.array(data, dtype)).reshape(shape)

    return _with_each(tuple, unpack, value)


def _with_each(kind: type, convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_each(kind, convert, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_each(kind, convert, each) for each in value]
    return convert(value) if isinstance(value, kind) else value
