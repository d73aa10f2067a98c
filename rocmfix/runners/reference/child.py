"""Calls functions in a child process, because ONNX Runtime and onnxsim can abort, hang or eat the memory."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import IO, Any

from rocmfix.graph import shelf
from rocmfix.runners.memory import memory_limit_mb

_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from rocmfix.runners.reference.serve import main; main()"
)


class ChildFailed(Exception):
    def __init__(self, reason: str, *, progress: Any = None, hung: bool = False) -> None:
        super().__init__(reason)
        self.progress = progress
        """The last thing that the function said it was working on."""
        self.hung = hung


class Child:
    """Serves the functions of one module. It starts on first use, and again after a crash."""

    def __init__(self, module: str, *, limits_memory: bool = True) -> None:
        """A child that starts MIGraphX gets no limit, since a GPU runtime reserves far more than it uses."""
        self._module, self._limits_memory = module, limits_memory
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Call early to overlap the child's imports with other work."""
        with self._starting:
            return self._process or self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        path = [os.path.abspath(entry) for entry in sys.path]
        arguments = [json.dumps(path), self._module, str(os.getpid()), str(memory_limit_mb() * self._limits_memory)]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("ROCMFIX_DEBUG") else subprocess.DEVNULL,
            # ONNX Runtime's telemetry would write files, and report on a model that may be private.
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            start_new_session=True,
        )
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
        return self._process

    def call(self, function: str, *arguments: Any, timeout: float) -> Any:
        (result,) = self._exchange(function, arguments, None, timeout)
        return result

    def call_each(self, function: str, *arguments: Any, items: Iterable[Any], timeout: float) -> list[Any]:
        """For a generator, whose last argument is the items. They and its results cross over one at a time."""
        return self._exchange(function, arguments, iter(items), timeout)

    def _exchange(self, function: str, arguments: Any, items: Iterator[Any] | None, timeout: float) -> list[Any]:
        process, progress, results = self.start(), None, list[Any]()
        assert process.stdin and process.stdout
        try:
            _send(process.stdin, (function, arguments, items is not None))
            while select.select([process.stdout], [], [], timeout)[0]:
                kind, content = _receive(process.stdout)
                if kind == "end":
                    return results
                if kind == "error":
                    raise ChildFailed(content)
                if kind == "result":
                    results.append(content)
                elif kind == "job":
                    content.write()
                elif kind == "progress":
                    progress = content
                # The answer keeps the two in step: a second message would sit unseen in the read buffer.
                _send(process.stdin, next(items, None) if items and kind == "next" else None)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self.close()
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise ChildFailed(f"it crashed ({ending})", progress=progress) from None
        self.close()
        raise ChildFailed(f"it gave no answer in {timeout:g} s", progress=progress, hung=True)

    def close(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        for stream in (process.stdin, process.stdout):
            with contextlib.suppress(OSError):
                assert stream
                stream.close()
        return process.wait()


def _send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()
    shelf.let_go()


def _receive(stream: IO[bytes]) -> Any:
    """The large tensors follow the message, and go on the shelf."""
    message, sizes = pickle.load(stream)
    buffers = [shelf.put_bytes(stream.read(size)) for size in sizes]
    if list(map(len, buffers)) != sizes:
        raise EOFError
    return pickle.loads(message, buffers=buffers)
