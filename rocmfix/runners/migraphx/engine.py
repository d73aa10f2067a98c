"""A working MIGraphX and a target: what the rest of rocmfix asks its questions of."""

from __future__ import annotations

import contextlib
import os
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from rocmfix._version import VERSION
from rocmfix.errors import InputError, NoMigraphxError, UnavailableError
from rocmfix.findings import MigraphxInfo
from rocmfix.runners.memory import memory_limit_mb
from rocmfix.runners.migraphx.cache import ProgramCache
from rocmfix.runners.migraphx.installs import candidates
from rocmfix.runners.migraphx.job import CompileOptions, Job
from rocmfix.runners.migraphx.outcome import Outcome
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.migraphx.worker import tiny
from rocmfix.runners.migraphx.worker.build import compile_variables
from rocmfix.runners.registry import AUTO, TARGETS
from rocmfix.runners.runner import Runner
from rocmfix.runners.target import Target

if TYPE_CHECKING:
    from rocmfix.graph.model import Model
    from rocmfix.runners.migraphx.program import MigraphxProgram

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
    arch: str | None = None
    """The card to simulate."""
    offload_copy: bool = True


class Engine(Runner[CompileOptions, Outcome]):
    """MIGraphX as a runner. Raises UnavailableError where no install, or not the requested target, works."""

    def __init__(self, options: EngineOptions) -> None:
        self.cache = ProgramCache()
        self.passed_over: list[str] = []
        self.worker, self.target, reason = self._start(options)
        self.notes = [*self.passed_over, *self.target.notes]
        """What a report has to say of the install and the target."""
        self.timeout = options.timeout or self.target.call_seconds
        self.has_own_timeout = options.timeout is not None
        self.optimize = options.optimize and not self.target.optimizes
        self.offload_copy = options.offload_copy
        self.install = install = self.worker.install
        self.info = MigraphxInfo(
            version=self.worker.version,
            target=self.target.name,
            backend=install.backend,
            path=self.worker.path,
            found_by=install.found_by,
            target_reason=reason,
            gpu_tested=self.target.is_card,
            arch=self.target.arch,
        )

    def _start(self, options: EngineOptions) -> tuple[Worker, Target, str | None]:
        return _choose(wanted_targets(options), options, self.passed_over)

    def compile(self, model: Model, options: CompileOptions) -> MigraphxProgram:
        from rocmfix.runners.migraphx.program import MigraphxProgram  # the engine starts while onnx is being imported

        limit = min(options.timeout or self.timeout, self.timeout)
        offload_copy = self.offload_copy or not self.target.is_gpu_pipeline
        return MigraphxProgram(self, model, replace(options, timeout=limit, offload_copy=offload_copy))

    def build(self, switches: Mapping[str, str]) -> list[object]:
        """All that a result depends on, apart from the model and its options. Little memory can cause a crash."""
        variables = compile_variables({**self.worker.environment, **switches})
        return [VERSION, self._libraries_and_card, self.install.backend, variables, memory_limit_mb()]

    @cached_property
    def _libraries_and_card(self) -> str:
        return self.worker.build(self.target)

    def close(self) -> None:
        self.worker.close()


def wanted_targets(options: EngineOptions) -> list[Target]:
    """In the order that they are tried. `--arch` asks for the simulator; its variable gives way to `--target`."""
    if options.target not in ("auto", *TARGETS):
        raise InputError(f"--target must be one of auto, {', '.join(TARGETS)}, not {options.target!r}")
    kinds = list(AUTO) if options.target == "auto" else [TARGETS[options.target]]
    simulated = [kind for kind in kinds if kind.is_simulated]
    if options.arch is not None and not simulated:
        raise InputError(f"--arch chooses the card to simulate, so it cannot go with --target {options.target}")
    arch = options.arch if options.arch is not None else os.environ.get("ROCMFIX_ARCH") or None
    if arch is not None and simulated:
        kinds = simulated
    if options.backend not in ("auto", "c") or options.python:
        kinds = _with_python_module(kinds)
    return [kind(arch) for kind in kinds]


def _with_python_module(kinds: list[type[Target]]) -> list[type[Target]]:
    if all(kind.is_simulated for kind in kinds):
        raise InputError("the simulator has only MIGraphX's C API, so it cannot go with --backend python or --python")
    return [kind for kind in kinds if not kind.is_simulated]


def start_own_worker(target: Target, migraphx: str | None) -> Worker:
    try:
        with contextlib.ExitStack() as unless_ready:
            worker = unless_ready.enter_context(contextlib.closing(Worker(target.own_install(migraphx))))
            worker.wait_ready()
            unless_ready.pop_all()
            return worker
    except NoMigraphxError:
        raise
    except UnavailableError as error:
        repair = "`rocmfix runtime install --simulator` repairs it"
        raise UnavailableError(f"the simulator does not start: {error}. {repair}") from None


def try_target(worker: Worker, target: Target) -> str | None:
    """Why a tiny model does not work on the target, or None. Creating a target proves nothing about the device."""
    values = (1.0, -2.0, 0.5, 8.0)
    options = CompileOptions(timeout=_TRIAL_SECONDS)
    answer = worker.run(Job(tiny.doubling(len(values)), target, options, samples=[{"x": array("f", values)}]))
    outcome = answer.first()
    if outcome.failure is None:
        doubled = array("f", [2 * each for each in values])
        right = [output.data for output in outcome.outputs or []] == [doubled.tobytes()]
        return None if right else "a tiny model gave wrong numbers"
    if "Dynamic loading" in outcome.failure.text and target.migraphx_name in outcome.failure.text:
        return _cannot_load(target)
    return f"a tiny model fails to {outcome.failure.stage}: {outcome.failure.brief}"


def _cannot_load(target: Target) -> str:
    return f"this MIGraphX cannot load a {target.name} target"


def _first_surely_lacks(target: Target, options: EngineOptions) -> bool:
    first = next(candidates(options.migraphx, options.backend, options.python), None)
    return first is not None and target.is_card and first.surely_lacks(target.migraphx_name)


def _first_working(options: EngineOptions, broken: list[str]) -> Worker:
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
            return worker
    problem = "; ".join(broken) + ". `rocmfix doctor` says more" if broken else "no MIGraphX was found"
    raise NoMigraphxError(f"{problem}. `rocmfix runtime install` gets a CPU-only MIGraphX")


def _choose(targets: list[Target], options: EngineOptions, passed_over: list[str]) -> tuple[Worker, Target, str | None]:
    """The first target that works, its worker, and why a better one was not taken."""
    problems: dict[str, str] = {}
    shared = None
    with contextlib.ExitStack() as unused:
        for target in targets:
            reason = next(iter(problems.values()), None)
            if target.is_simulated:
                # It ran a tiny model when it was installed, so starting is proof enough.
                try:
                    return start_own_worker(target, options.migraphx), target, reason
                except UnavailableError as error:
                    if len(targets) == 1:
                        raise
                    if not isinstance(error, NoMigraphxError):
                        passed_over.append(str(error))
                    continue
            if shared is None and _first_surely_lacks(target, options):
                problems[target.name] = _cannot_load(target)
                continue
            shared = shared or unused.enter_context(contextlib.closing(_first_working(options, passed_over)))
            problem = try_target(shared, target)
            if problem is None:
                unused.pop_all()
                return shared, target, reason
            problems[target.name] = problem
    if len(targets) == 1:
        problem = problems[targets[0].name]
        raise UnavailableError(f"--target {options.target} does not work here: {problem}. `rocmfix doctor` says more")
    listed = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    raise UnavailableError(f"no target works here. {listed}. `rocmfix doctor` says more")
