"""The child processes of one command. They start in the background while rocmfix imports and reads the model."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from rocmfix.api.settings import Settings
from rocmfix.errors import UnavailableError
from rocmfix.findings import MigraphxInfo
from rocmfix.targets.migraphx.engine import Engine
from rocmfix.targets.migraphx.outcome import Outcome
from rocmfix.targets.reference.child import Child

if TYPE_CHECKING:
    from rocmfix.diagnose.subject import Bench
    from rocmfix.targets.reference.reference import Reference

_Result = TypeVar("_Result")


class Session:
    def __init__(self, settings: Settings, *, reference: bool = False, simplifier: bool = False) -> None:
        """The flags name the children that are sure to be needed."""
        self.settings = settings
        self.compiling: dict[object, Future[Outcome]] = {}
        self.simplifier = Child("rocmfix.targets.reference.simplify")
        self._evaluator = Child("rocmfix.targets.reference.evaluate")
        for child, wanted in ((self.simplifier, simplifier), (self._evaluator, reference)):
            if wanted:
                child.start()
        # The kernel ends a worker with the thread that started it, so this one lasts as long as the session.
        self._thread = ThreadPoolExecutor(1)
        self._engine = self._thread.submit(Engine, settings.engine)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_error: object) -> None:
        self.simplifier.close()
        self._evaluator.close()
        with contextlib.suppress(Exception):
            self._engine.result().close()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def in_background(self, work: Callable[[], _Result]) -> Future[_Result]:
        return self._thread.submit(work)

    def compiled(self, model: object) -> Outcome | None:
        """Waits for every compile in the background, since the worker takes one job at a time."""
        outcomes = {each: future.result() for each, future in self.compiling.items()}
        self.compiling.clear()
        return outcomes.get(model)

    @property
    def engine(self) -> Engine | None:
        """None where there is no working MIGraphX or target; `unavailable` says why."""
        return None if self.unavailable else self._engine.result()

    @property
    def info(self) -> MigraphxInfo | None:
        return self.engine.info if self.engine else None

    @property
    def unavailable(self) -> str | None:
        try:
            self._engine.result()
        except UnavailableError as error:
            return str(error)
        return None

    @cached_property
    def reference(self) -> Reference:
        from rocmfix.targets.reference.reference import Reference

        return Reference(self._evaluator, max(self.settings.timeout or 300, 30))

    def bench(self) -> Bench:
        from rocmfix.compare.tolerance import Tolerance
        from rocmfix.diagnose.subject import Bench

        settings, engine = self.settings, self._engine.result()
        return Bench(
            engine=engine,
            reference=self.reference,
            tolerance=Tolerance(settings.rtol, settings.atol),
            budget=settings.budget,
            deadline=time.monotonic() + (settings.time_limit or engine.target.locating_seconds),
            progress=settings.progress,
        )
