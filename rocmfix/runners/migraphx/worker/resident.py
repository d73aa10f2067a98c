"""The worker for a package. It runs the programs in its own process, so that they stay compiled."""

from __future__ import annotations

import pickle
import sys
from typing import IO, Any

from . import wire
from .backend import Backend, CallFailed
from .programs import Programs


def serve_programs(backend: Backend, settings: dict[str, Any], replies: IO[bytes]) -> None:
    """A failure ends the process, since MIGraphX's state is then unknown."""
    try:
        programs = Programs(backend, settings["target"], settings["caches"])
        while True:
            request, (arguments,) = wire.receive(sys.stdin.buffer)
            result = getattr(programs, request["call"])(*pickle.loads(arguments))
            wire.send(replies, {}, [pickle.dumps(result, wire.PICKLE_PROTOCOL)])
    except (EOFError, BrokenPipeError):
        return
    except Exception as error:
        sys.exit(1 if isinstance(error, CallFailed) and not str(error) else f"MIGraphX Error: {error}")
