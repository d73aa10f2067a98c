"""The child's side of `Child`."""

import contextlib
import gc
import importlib
import logging
import os
import pickle
import sys
from functools import partial
from typing import IO, Any

from rocmfix.graph import shelf
from rocmfix.runners import log
from rocmfix.runners.migraphx.worker.limits import die_with_parent, limit_memory, return_freed_memory


def main() -> None:
    gc.set_threshold(100_000)
    module_name, parent, megabytes = sys.argv[2:]
    die_with_parent(int(parent))
    # Both libraries print to stdout, so the replies move to a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def ask(kind: str, content: Any = None) -> Any:
        _send(replies, (kind, content))
        return pickle.load(sys.stdin.buffer)

    def pass_on(record: logging.LogRecord) -> bool:
        ask("job", vars(record)["job"])
        return False

    def perform(name: str, arguments: tuple[Any, ...], has_items: bool) -> None:
        function = partial(getattr(module, name), partial(ask, "progress"), *arguments)
        results = function(iter(partial(ask, "next"), None)) if has_items else [function()]
        for result in results:
            ask("result", result)
            del result

    log.LOGGER.setLevel(logging.INFO)
    log.LOGGER.addFilter(pass_on)

    module = importlib.import_module(module_name)
    limit_memory(int(megabytes))  # only now, since OpenBLAS tries for ever to get the memory that it starts with
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            call = pickle.load(sys.stdin.buffer)
            try:
                perform(*call)
                _send(replies, ("end", None))
            except Exception as error:
                _send(replies, ("error", f"{type(error).__name__}: {error}"))
            del call
            return_freed_memory()


def _send(stream: IO[bytes], message: Any) -> None:
    large: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < shelf.LEAST_BYTES:
            return True
        large.append(buffer.raw())
        return False

    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=is_small)
    pickle.dump((pickled, list(map(len, large))), stream, pickle.HIGHEST_PROTOCOL)
    stream.writelines(large)
    stream.flush()
