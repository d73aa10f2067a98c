"""A package's programs in a child process, which can have its own C library and can crash without harm."""

import contextlib
import hashlib
import os
import pickle
import select
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from rocmfix.errors import RocmfixError, SimulatorGapError, UnavailableError
from rocmfix.runners import log
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.migraphx.worker import wire
from rocmfix.runners.migraphx.worker.backend import Buffer, RawOutput, Shape
from rocmfix.runners.migraphx.worker.memory import Rows
from rocmfix.runners.migraphx.worker.programs import Caches
from rocmfix.runners.target import Target

_ACTIONS = {"try_out": "compile", "try_out_saved": "load", "try_out_cached": "load", "run": "run"}


class ResidentPrograms:
    """It has the methods of the worker's `Programs`."""

    def __init__(self, install: Install, device: int | None, target: Target, caches: Caches, timeout: float) -> None:
        self.saved: Mapping[str, str] = {}
        """For the name of a model's file, a compiled copy of it."""
        self._subject = f"a package's program on {target.name}"
        # The kernel ends a worker with the thread that started it, and a caller's thread may be short-lived.
        self._thread = ThreadPoolExecutor(1)
        self._worker = self._thread.submit(_Resident, install, device, target, caches, timeout).result()

    def generation(self) -> int:
        return self._thread.submit(self._worker.generation).result()

    def has(self, digest: str) -> bool:
        return bool(self._ask("has", digest))

    def run(self, digest: str, inputs: Mapping[str, int]) -> list[RawOutput]:
        return list(self._ask("run", digest, inputs))

    def write(self, size: int, base: int | None, rows: Rows, data: Buffer) -> int:
        return cast(int, self._ask("write", size, base, rows, pickle.PickleBuffer(data)))

    def read(self, address: int, rows: Rows) -> Buffer:
        return self._ask("read", address, rows)

    def free(self, addresses: Sequence[int]) -> None:
        self._ask("free", addresses)

    def try_out(self, model: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]]:
        if saved := self.saved.get(os.path.basename(model)):
            with contextlib.suppress(RocmfixError):  # only the program itself can fail, not its copy
                if (results := self._ask("try_out_saved", saved, _uncopied(feeds))) is not None:
                    return list(results)
        return list(self._ask("try_out", model, _uncopied(feeds)))

    def try_out_cached(self, digest: str, feeds: Mapping[str, Buffer]) -> list[tuple[Shape, Buffer]] | None:
        results = self._ask("try_out_cached", digest, _uncopied(feeds))
        return None if results is None else list(results)

    def keep(self, digest: str) -> None:
        self._ask("keep", digest)

    def close(self) -> None:
        self._worker.interrupt()
        self._thread.shutdown(cancel_futures=True)
        self._worker.close()

    def _ask(self, call: str, *arguments: Any) -> Any:
        start = time.perf_counter()
        try:
            result = self._thread.submit(self._worker.ask, call, arguments).result()
        except (KeyboardInterrupt, SystemExit):
            self._worker.interrupt()
            raise
        if call in _ACTIONS and result is not None:
            key = hashlib.sha256(ascii(arguments[0]).encode()).hexdigest()
            log.Line(_ACTIONS[call], key, self._subject, time.perf_counter() - start).write()
        return result


def _uncopied(feeds: Mapping[str, Buffer]) -> dict[str, pickle.PickleBuffer]:
    return {name: pickle.PickleBuffer(data) for name, data in feeds.items()}


class _Resident(Worker):
    def __init__(self, install: Install, device: int | None, target: Target, caches: Caches, timeout: float) -> None:
        self._resident = {"target": target.migraphx_name, "caches": list(caches)}
        self._target, self._timeout = target, timeout
        super().__init__(install, device)

    def generation(self) -> int:
        self._revive()
        return self._process.pid

    def ask(self, call: str, arguments: Sequence[Any]) -> Any:
        self._revive()
        assert self._process.stdin and self._process.stdout
        try:
            wire.send(self._process.stdin, {"call": call}, [pickle.dumps(arguments, wire.PICKLE_PROTOCOL)])
            if not select.select([self._process.stdout], [], [], self._timeout)[0]:
                self.close()
                raise UnavailableError(f"MIGraphX gave no answer in {self._timeout:g} s; raise --timeout")
            _, (result,) = wire.receive(self._process.stdout)
        except (EOFError, BrokenPipeError):
            if gap := self._target.gap(self._process.wait(), self._printed()):
                raise SimulatorGapError(f"the simulator has a gap: {gap}") from None
            raise RocmfixError(self._cause_of_death()) from None
        return pickle.loads(result)

    def interrupt(self) -> None:
        self._process.kill()
        self._process.wait()  # so that the next call knows that its buffers are lost
