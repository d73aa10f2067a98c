"""A package's session on any MIGraphX that rocmfix can use, the simulator and its own runtime included."""

import contextlib
import os
from dataclasses import replace

from rocmfix.errors import UnavailableError
from rocmfix.findings import MigraphxInfo
from rocmfix.inputs.flags import StrPath
from rocmfix.packages.runner.manifest import Package
from rocmfix.packages.runner.on_device import Device
from rocmfix.packages.runner.session import Session
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from rocmfix.runners.migraphx.resident import ResidentPrograms


class LoadedSession(Session):
    info: MigraphxInfo | None = None
    """None where MIGraphX has nothing to do."""

    def __init__(
        self, folder: StrPath, options: EngineOptions, cache: StrPath | None = None, *, is_isolated: bool = True
    ) -> None:
        """Without `is_isolated`, MIGraphX runs in this process where it can, which spares two copies of each tensor."""
        self._options, self._is_isolated = options, is_isolated
        super().__init__(folder, target=options.target, cache=cache)

    @property
    def package(self) -> Package:
        return self._package

    def _start(self, target: str, migraphx: str | None) -> tuple[str, Device | None]:
        with contextlib.closing(self._engine()) as engine:
            install, chosen, device = engine.install, engine.target, self._options.device
        if target == "auto" and not chosen.is_gpu_pipeline and chosen.migraphx_name != self._package.target:
            return target, None
        self.info = engine.info
        if not self._is_isolated and install.backend == "c" and install.loader is None and device is None:
            with contextlib.suppress(UnavailableError):
                return super()._start(chosen.migraphx_name, engine.info.path)
        # What the simulator compiles suits no card, so it stays out of the package.
        caches = self._caches(in_package=not chosen.is_simulated)
        return chosen.migraphx_name, ResidentPrograms(install, device, chosen, caches, engine.timeout)

    def _engine(self) -> Engine:
        """Where the user leaves it open and there is no card, the target is the one that the package was made on."""
        options, package = self._options, self._package
        engine = Engine(options)
        if not engine.target.is_simulated or options.arch or os.environ.get("ROCMFIX_ARCH"):
            return engine
        if options.target == "auto" and package.target != engine.target.migraphx_name:
            options = replace(options, target=package.target)
        elif package.arch not in (None, engine.target.arch):
            options = replace(options, arch=package.arch)
        else:
            return engine
        engine.close()
        return Engine(options)
