"""Loads an install and runs a tiny model on each of its targets."""

import contextlib
from dataclasses import dataclass

from rocmfix.errors import NoMigraphxError, UnavailableError
from rocmfix.runners.migraphx.engine import start_own_worker, try_target
from rocmfix.runners.migraphx.installs import Install
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.registry import TARGETS
from rocmfix.runners.target import Target


@dataclass(frozen=True, kw_only=True)
class TargetTrial:
    name: str
    works: bool
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class TriedInstall:
    path: str
    found_by: str
    backend: str
    python: str | None = None
    version: str | None = None
    problem: str | None = None
    """Why it does not load."""
    targets: tuple[TargetTrial, ...] = ()
    used: bool = False
    """The one that the other commands take, given the same options."""
    arch: str | None = None
    """The architecture that it simulates."""

    def works_on(self, target: type[Target]) -> bool:
        return any(trial.works for trial in self.targets if trial.name == target.name)


def try_own_install(target: Target, migraphx: str | None) -> TriedInstall:
    """A simulated target's MIGraphX. Raises UnavailableError where it is not installed or does not start."""
    with contextlib.closing(start_own_worker(target, migraphx)) as worker:
        try:
            why_not = try_target(worker, target)
        except UnavailableError as error:
            why_not = str(error)
    return TriedInstall(
        path=worker.path,
        found_by=worker.install.found_by,
        backend=worker.install.backend,
        version=worker.version,
        targets=(TargetTrial(name=target.name, works=why_not is None, problem=why_not),),
        arch=target.arch,
    )


def try_install(install: Install, device: int | None) -> TriedInstall | None:
    """None where a place that was only worth a try holds nothing."""
    path, version, problem, targets = install.path, None, None, []
    try:
        with contextlib.closing(Worker(install, device)) as worker:
            worker.wait_ready()
            path, version = worker.path, worker.version
            for name, kind in TARGETS.items():
                if not kind.is_simulated:
                    why_not = try_target(worker, kind())
                    targets.append(TargetTrial(name=name, works=why_not is None, problem=why_not))
    except NoMigraphxError:
        return None
    except UnavailableError as error:
        problem = str(error)
    return TriedInstall(
        path=path,
        found_by=install.found_by,
        backend=install.backend,
        python=install.python,
        version=version,
        problem=problem,
        targets=tuple(targets),
    )
