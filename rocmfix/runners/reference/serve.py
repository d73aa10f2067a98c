"""The child's side of `Child`."""

import contextlib
import gc
import importlib
import logging
import os
import pickle
import sys
from typing import Any

from rocmfix.runners import log
from rocmfix.runners.migraphx.worker.limits import die_with_parent, limit_memory, return_freed_memory


def main() -> None:
    gc.set_threshold(100_000)
    module_name, parent, megabytes = sys.argv[2:]
    die_with_parent(int(parent))
    limit_memory(int(megabytes))
    # Both libraries print to stdout, so the replies move to a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(kind: str, content: Any) -> None:
        pickle.dump((kind, content), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    def announce(content: Any, kind: str = "progress") -> None:
        send(kind, content)
        sys.stdin.buffer.read(1)

    def pass_on(record: logging.LogRecord) -> bool:
        announce(vars(record)["job"], "job")
        return False

    log.LOGGER.setLevel(logging.INFO)
    log.LOGGER.addFilter(pass_on)

    module = importlib.import_module(module_name)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                send("result", getattr(module, function)(announce, *arguments))
            except Exception as error:
                send("error", f"{type(error).__name__}: {error}")
            del arguments
            return_freed_memory()
