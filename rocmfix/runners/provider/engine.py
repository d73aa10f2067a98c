"""MIGraphX as ONNX Runtime's provider uses it: the same library, and the same compile options."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rocmfix.errors import InputError, UnavailableError
from rocmfix.runners.migraphx.engine import Engine, EngineOptions, try_target, wanted_targets
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.migraphx.job import CompileOptions
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.migraphx.worker.provider import BACKEND
from rocmfix.runners.provider.finding import NO_TELEMETRY, find_provider
from rocmfix.runners.remembered import Remembered
from rocmfix.runners.target import Target

if TYPE_CHECKING:
    from rocmfix.graph.model import Model
    from rocmfix.runners.migraphx.program import MigraphxProgram

_REMEMBERED_BYTES = 256 << 20
_ENTRY_BYTES = 1 << 14


class ProviderEngine(Engine):
    """It compiles a model as it is, which suits a partition that the provider has made."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(replace(options, offload_copy=False))
        self.info = replace(self.info, provider=self.runtime.name, provider_python=self.runtime.python)
        if damage := self.runtime.damage:
            self.notes.append(f"In {self.runtime.python}, {damage}. `rocmfix doctor` says what to do.")

    def _start(self, options: EngineOptions) -> tuple[Worker, Target, str | None]:
        targets = [each for each in wanted_targets(replace(options, python=None)) if each.is_gpu_pipeline]
        if not targets:
            raise InputError(
                f"the provider needs a GPU or the simulator, so it cannot go with --target {options.target}"
            )
        self.runtime = find_provider(options.python)
        first, *others = targets
        try:
            return self._started(first, options), first, None
        except UnavailableError as error:
            if not others:
                raise
            reason = str(error)
        try:
            return self._started(others[0], options), others[0], reason
        except UnavailableError as error:
            raise type(error)(f"{reason}, and {error}") from None

    def _started(self, target: Target, options: EngineOptions) -> Worker:
        runtime = self.runtime
        if target.is_simulated:
            install = replace(_allowing_old_builds(target.own_install(options.migraphx)), python=runtime.executable)
        elif runtime.migraphx:
            install = Install(path=runtime.migraphx, found_by="the provider", python=runtime.python)
        else:
            raise UnavailableError(f"the provider does not start on a card ({runtime.complaint})")
        install = replace(
            install,
            backend=BACKEND,
            module_path=tuple(map(Path, runtime.module_path)),
            environment=(*install.environment, *NO_TELEMETRY.items()),
        )
        with contextlib.ExitStack() as unless_ready:
            worker = unless_ready.enter_context(contextlib.closing(Worker(install, options.device)))
            try:
                worker.wait_ready()
            except UnavailableError as error:
                raise UnavailableError(f"{runtime.name} does not start on the {target.name} target: {error}") from None
            if target.is_card and (problem := try_target(worker, target)):
                raise UnavailableError(problem)
            unless_ready.pop_all()
            return worker


def _allowing_old_builds(simulator: Install) -> Install:
    """Builds before 1.27 ask for an executable stack, which the simulator's new C library refuses by default."""
    environment = dict(simulator.environment)
    tunables = filter(None, [environment.get("GLIBC_TUNABLES"), "glibc.rtld.execstack=2"])
    return replace(simulator, environment=tuple({**environment, "GLIBC_TUNABLES": ":".join(tunables)}.items()))


class OptimizingEngine(ProviderEngine):
    """It compiles what the provider would hand over for a model, after ONNX Runtime's optimizer.

    A node that the provider rejects is a failure like any other. So it is located and repaired, or stays on the CPU.
    """

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self._handed: Remembered[Model | Failure] = Remembered(_REMEMBERED_BYTES)

    def compile(self, model: Model, options: CompileOptions) -> MigraphxProgram:
        from rocmfix.graph import digest  # the engine starts while onnx is being imported
        from rocmfix.runners.provider.handing import Unbuilt, handed_over

        key = digest.as_migraphx_reads(model, {}), digest.of_declarations(model)
        if (handed := self._handed.get(key)) is None:
            handed = handed_over(self, model)
            self._handed.put(key, handed, model.weight_bytes + _ENTRY_BYTES)
        return Unbuilt(handed) if isinstance(handed, Failure) else super().compile(handed, options)
