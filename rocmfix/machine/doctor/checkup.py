"""Gathers the environment, every install's trial and the faults into one result."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from rocmfix.errors import InputError
from rocmfix.machine.doctor.environment import Environment, read_environment
from rocmfix.machine.doctor.faults import Fault, find_faults
from rocmfix.machine.doctor.trials import TriedInstall, try_install
from rocmfix.targets.migraphx.engine import EngineOptions
from rocmfix.targets.migraphx.installs import candidates, discovered


@dataclass(frozen=True, kw_only=True)
class Checkup:
    environment: Environment
    installs: tuple[TriedInstall, ...]
    faults: tuple[Fault, ...]


def examine(options: EngineOptions, root: Path = Path("/")) -> Checkup:
    """--migraphx narrows the search to one place. ROCMFIX_MIGRAPHX does not, since it is easily forgotten."""
    others = [] if options.migraphx else list(discovered(options.backend, options.python))
    faults = []
    try:
        eligible = list(candidates(options.migraphx, options.backend, options.python))
    except InputError as error:
        if options.migraphx:
            raise
        eligible = []
        faults.append(Fault("bad-variable", "error", str(error), "Correct ROCMFIX_MIGRAPHX, or unset it."))
    taken = {install.identity for install in eligible}
    tried: dict[tuple[str, str], TriedInstall] = {}
    for install in [*eligible, *(each for each in others if each.identity not in taken)]:
        if trial := try_install(install, options.device):
            used = install in eligible and not trial.problem and not any(each.used for each in tried.values())
            tried.setdefault((trial.backend, os.path.realpath(trial.path)), replace(trial, used=used))
    environment, installs = read_environment(root), tuple(tried.values())
    faults += find_faults(root, environment, installs)
    return Checkup(environment=environment, installs=installs, faults=tuple(faults))
