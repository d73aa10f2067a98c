"""A working MIGraphX and a target: what the rest of rocmfix asks its questions of."""

from __future__ import annotations

import copy
import struct
from dataclasses import dataclass
from typing import Any

from rocmfix.errors import InputError, NoMigraphxError, UnavailableError
from rocmfix.findings import MigraphxInfo
from rocmfix.targets.migraphx.installs import candidates
from rocmfix.targets.migraphx.outcome import Outcome
from rocmfix.targets.migraphx.process import Job, Worker
from rocmfix.targets.migraphx.worker import tiny
from rocmfix.targets.registry import AUTO, TARGETS
from rocmfix.targets.target import Target

_TRIAL_SECONDS = 120.0


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    migraphx: str | None = None
    backend: str = "auto"
    python: str | None = None
    target: str = "auto"
    device: int | None = None
    timeout: float | None = None
    optimize: bool = False


class Engine:
    """Raises UnavailableError where no install, or not the requested target, works."""

    def __init__(self, options: EngineOptions) -> None:
        if options.target not in ("auto", *TARGETS):
            raise InputError(f"--target must be one of auto, {', '.join(TARGETS)}, not {options.target!r}")
        self._worker, self.passed_over = _first_working(options)
        try:
            self.target, reason = _choose_target(self._worker, options.target)
        except BaseException:
            self.close()
            raise
        self.timeout = options.timeout or self.target.call_seconds
        self.optimize = options.optimize and not self.target.optimizes
        self.operators = self._worker.operators
        install = self._worker.install
        self.info = MigraphxInfo(
            version=self._worker.version,
            target=self.target.name,
            backend=install.backend,
            path=self._worker.path,
            found_by=install.found_by,
            target_reason=reason,
            gpu_tested=self.target.is_card,
        )

    def run(self, model: Any, *, timeout: float | None = None, **job: Any) -> Outcome:
        """One `Job`, with this engine's target, limit and optimizer."""
        limit = min(timeout or self.timeout, self.timeout)
        return self._worker.run(Job(model=model, target=self.target, timeout=limit, optimize=self.optimize, **job))

    def another(self) -> Engine:
        """With a worker of its own, for a job that goes on beside this engine's. The caller closes it."""
        other = copy.copy(self)
        other._worker = Worker(self._worker.install, self._worker.device)
        return other

    def close(self) -> None:
        self._worker.close()


def try_target(worker: Worker, target: Target) -> str | None:
    """Why a tiny model does not work on the target, or None. Creating a target proves nothing about the device."""
    values = (1.0, -2.0, 0.5, 8.0)
    layout = struct.Struct(f"{len(values)}f")
    feeds = {"x": layout.pack(*values)}
    job = Job(model=tiny.doubling(len(values)), target=target, timeout=_TRIAL_SECONDS, until="run", feeds=feeds)
    outcome = worker.run(job)
    if outcome.failure is None:
        right = [output.data for output in outcome.outputs or []] == [layout.pack(*(2 * each for each in values))]
        return None if right else "a tiny model gave wrong numbers"
    if "Dynamic loading" in outcome.failure.text and target.migraphx_name in outcome.failure.text:
        return f"this MIGraphX cannot load a {target.name} target"
    return f"a tiny model fails to {outcome.failure.stage}: {outcome.failure.brief}"


def _first_working(options: EngineOptions) -> tuple[Worker, list[str]]:
    broken = []
    for install in candidates(options.migraphx, options.backend, options.python):
        worker = Worker(install, options.device)
        try:
            worker.wait_ready()
        except NoMigraphxError:
            continue
        except UnavailableError as error:
            broken.append(f"{install.path} ({install.found_by}) does not work: {error}")
        except BaseException:
            worker.close()
            raise
        else:
            return worker, broken
    problem = "; ".join(broken) + ". `rocmfix doctor` says more" if broken else "no MIGraphX was found"
    raise NoMigraphxError(f"{problem}. `rocmfix runtime install` gets a CPU-only MIGraphX")


def _choose_target(worker: Worker, wanted: str) -> tuple[Target, str | None]:
    """The target, and why a better one was not taken."""
    problems: dict[str, str] = {}
    for kind in AUTO if wanted == "auto" else [TARGETS[wanted]]:
        target = kind()
        problem = try_target(worker, target)
        if problem is None:
            return target, next(iter(problems.values()), None)
        problems[target.name] = problem
    if wanted != "auto":
        raise UnavailableError(f"--target {wanted} does not work here: {problem}. `rocmfix doctor` says more")
    listed = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    raise UnavailableError(f"no target works here. {listed}. `rocmfix doctor` says more")
