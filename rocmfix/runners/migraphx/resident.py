"""A package's programs in a child process, which can have its own C library and can crash without harm."""

import contextlib
import hashlib
import os
import select
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from rocmfix.errors import RocmfixError, SimulatorGapError, UnavailableError
from rocmfix.runners import log
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.migraphx.worker import wire
from rocmfix.runners.migraphx.worker.backend import Buffer, Shape
from rocmfix.runners.migraphx.worker.programs import Caches
from rocmfix.runners.target import Target

_ACTIONS = {"try_out": "compile", "try_out_saved": "load", "run": "run"}


class ResidentPrograms:
    """It has the methods of the worker's `Programs`."""

    def __init__(self, install: Install, device: int | None, target: Target, caches: Caches, timeout: float) -> None:
        self.saved: Mapping[str, str] = {}
        """For the name of a model's file, a compiled copy of it."""
        self._subject = f"a package's program on {target.name}"
        # The kernel ends a worker with the thread that started it, and a caller's thread may be short-lived.
        self._thread = ThreadPoolExecutor(1)
        self._worker = self._thread.submit(_Resident, install, device, target, caches, timeout).result()

    def run(self, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        return self._ask("run", digest, feeds)

    def try_out(self, model: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]:
        if saved := self.saved.get(os.path.basename(model)):
            with contextlib.suppress(RocmfixError):  # only the program itself can fail, not its copy
                return self._ask("try_out_saved", saved, feeds) or []
        return self._ask("try_out", model, feeds) or []

    def keep(self, digest: str) -> None:
        self._ask("keep", digest, {})

    def close(self) -> None:
        self._worker.interrupt()
        self._thread.shutdown(cancel_futures=True)
        self._worker.close()

    def _ask(self, call: str, subject: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        start = time.perf_counter()
        try:
            outputs = self._thread.submit(self._worker.ask, call, subject, feeds).result()
        except (KeyboardInterrupt, SystemExit):
            self._worker.interrupt()
            raise
        if outputs is not None:
            key = hashlib.sha256(ascii(subject).encode()).hexdigest()
            log.Line(_ACTIONS[call], key, self._subject, time.perf_counter() - start).write()
        return outputs


class _Resident(Worker):
    def __init__(self, install: Install, device: int | None, target: Target, caches: Caches, timeout: float) -> None:
        self._resident = {"target": target.migraphx_name, "caches": list(caches)}
        self._target, self._timeout = target, timeout
        super().__init__(install, device)

    def ask(self, call: str, subject: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        self._revive()
        assert self._process.stdin and self._process.stdout
        try:
            wire.send(self._process.stdin, {"call": call, "subject": subject, "names": list(feeds)}, [*feeds.values()])
            if not select.select([self._process.stdout], [], [], self._timeout)[0]:
                self.close()
                raise UnavailableError(f"MIGraphX gave no answer in {self._timeout:g} s; raise --timeout")
            reply, blobs = wire.receive(self._process.stdout)
        except (EOFError, BrokenPipeError):
            if gap := self._target.gap(self._process.wait(), self._printed()):
                raise SimulatorGapError(f"the simulator has a gap: {gap}") from None
            raise RocmfixError(self._cause_of_death()) from None
        return None if reply["outputs"] is None else list(zip(reply["outputs"], blobs, strict=True))

    def interrupt(self) -> None:
        self._process.kill()
