"""The worker for a package. It runs the programs in its own process, so that they stay compiled."""

from __future__ import annotations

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
            request, blobs = wire.receive(sys.stdin.buffer)
            subject, feeds = request["subject"], dict(zip(request["names"], blobs))
            outputs = None
            if request["call"] == "keep":
                programs.keep(subject)
            else:
                outputs = getattr(programs, request["call"])(subject, feeds)
            if outputs is None:
                wire.send(replies, {"outputs": None})
            else:
                wire.send(replies, {"outputs": [shape for shape, _ in outputs]}, [data for _, data in outputs])
    except (EOFError, BrokenPipeError):
        return
    except Exception as error:
        sys.exit(1 if isinstance(error, CallFailed) and not str(error) else f"MIGraphX Error: {error}")
