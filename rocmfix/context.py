"""The child processes of one command. They start in the background while rocmfix imports and reads the model."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmfix.errors import UnavailableError
from rocmfix.findings import MigraphxInfo
from rocmfix.inputs.settings import Settings
from rocmfix.runners import log
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.reference.child import Child

if TYPE_CHECKING:
    from rocmfix.compare.tolerance import Tolerance
    from rocmfix.diagnose.harness import Harness
    from rocmfix.runners.reference.reference import Reference


class Context:
    def __init__(
        self, settings: Settings, *, reference: bool = False, simplifier: bool = False, engine: type[Engine] = Engine
    ) -> None:
        """The flags name the children that are sure to be needed."""
        self.settings = replace(settings, progress=log.noting_steps(settings.progress))
        self.simplifier = Child("rocmfix.runners.reference.simplify")
        self._evaluator = Child("rocmfix.runners.reference.evaluate")
        for child, wanted in ((self.simplifier, simplifier), (self._evaluator, reference)):
            if wanted:
                child.start()
        # The kernel ends a worker with the thread that started it, so this one lasts as long as the context.
        self._thread = ThreadPoolExecutor(1)
        self._engine = self._thread.submit(engine, settings.engine)
        self._prefetched: dict[Hashable, Future[Any]] = {}
        self._folders = contextlib.ExitStack()

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *_error: object) -> None:
        self.simplifier.close()
        self._evaluator.close()
        with contextlib.suppress(Exception):
            self._engine.result().close()
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._folders.close()

    @contextlib.contextmanager
    def working_on(self, noun: str, number: int, count: int | None = None) -> Iterator[None]:
        """Meanwhile, the progress says which of several it is about. Their `count` may not be known yet."""
        outer, which = self.settings, f"{noun} {number} of {count}" if count else f"{noun} {number}"
        if (count or number) > 1:
            self.settings = replace(outer, progress=lambda step: outer.progress(f"{which}, {step}"))
        try:
            yield
        finally:
            self.settings = outer

    def scratch(self) -> Path:
        """A new folder that lasts as long as the context."""
        return Path(self._folders.enter_context(tempfile.TemporaryDirectory(prefix="rocmfix-")))

    def prefetch(self, key: Hashable, work: Callable[[], object]) -> None:
        if key not in self._prefetched:
            self._prefetched[key] = self._thread.submit(work)

    def take(self, key: Hashable) -> Any:
        """None if it was not prefetched. It waits for all such work, since a child takes one job at a time."""
        futures, self._prefetched = self._prefetched, {}
        wait(futures.values())
        return futures[key].result() if key in futures else None

    @property
    def engine(self) -> Engine | None:
        """None where there is no working MIGraphX or target; `unavailable` says why."""
        return None if self.unavailable else self._engine.result()

    @property
    def info(self) -> MigraphxInfo | None:
        return self.engine.info if self.engine else None

    @property
    def unavailable(self) -> UnavailableError | None:
        error = self._engine.exception()
        if error is None or isinstance(error, UnavailableError):
            return error
        raise error

    @cached_property
    def reference(self) -> Reference:
        from rocmfix.runners.reference.reference import Reference

        return Reference(self._evaluator, max(self.settings.timeout or 300, 30))

    @property
    def tolerance(self) -> Tolerance:
        from rocmfix.compare.tolerance import Tolerance

        return Tolerance(self.settings.rtol, self.settings.atol)

    def harness(self) -> Harness:
        """Each has the whole of --time-limit."""
        from rocmfix.diagnose.harness import Harness

        settings, engine = self.settings, self._engine.result()
        return Harness(
            engine=engine,
            reference=self.reference,
            tolerance=self.tolerance,
            budget=settings.budget,
            deadline=time.monotonic() + (settings.time_limit or engine.target.locating_seconds),
            stops_at=lambda _fault: settings.fail_fast,
            progress=settings.progress,
        )
