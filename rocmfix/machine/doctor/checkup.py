"""Gathers the environment, every install's trial and the faults into one result."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rocmfix.errors import InputError, NoMigraphxError, UnavailableError
from rocmfix.machine.doctor.environment import Environment, read_environment, without_names
from rocmfix.machine.doctor.faults import SetupProblem, find_faults, migraphx_package
from rocmfix.machine.doctor.provider import ListedRuntime, listed, runtime_faults
from rocmfix.machine.doctor.trials import TriedInstall, try_install, try_own_install
from rocmfix.runners.migraphx.engine import EngineOptions, wanted_targets
from rocmfix.runners.migraphx.installs import candidates, discovered, named_place, searched
from rocmfix.runners.provider.finding import find_runtime
from rocmfix.runners.target import Target


@dataclass(frozen=True, kw_only=True)
class Searched:
    place: str
    """What an install from there has as `found_by`."""
    folders: tuple[str, ...]
    found: int
    """An install that several places lead to counts for the first."""


@dataclass(frozen=True, kw_only=True)
class Checkup:
    environment: Environment
    installs: tuple[TriedInstall, ...]
    faults: tuple[SetupProblem, ...]
    searched: tuple[Searched, ...] = ()
    migraphx_package: str | None = None
    onnxruntime: ListedRuntime | None = None


def examine(options: EngineOptions, root: Path = Path("/")) -> Checkup:
    """An application's Python has the provider and no MIGraphX module, and then it does not narrow the search."""
    checkup, runtime = _examine_migraphx(options, root), find_runtime(options.python)
    if options.python and runtime.has_provider and not checkup.installs:
        checkup = _examine_migraphx(replace(options, python=None), root)
    return replace(checkup, faults=(*checkup.faults, *runtime_faults(runtime)), onnxruntime=listed(runtime))


def _examine_migraphx(options: EngineOptions, root: Path) -> Checkup:
    """--migraphx narrows the search to one place. ROCMFIX_MIGRAPHX does not, since it is easily forgotten."""
    targets = wanted_targets(options)
    others = [] if options.migraphx else list(discovered(options.backend, options.python))
    faults = []
    try:
        eligible = list(candidates(options.migraphx, options.backend, options.python))
    except InputError as error:
        if options.migraphx:
            raise
        eligible = []
        faults.append(SetupProblem("bad-variable", "error", str(error), "Correct ROCMFIX_MIGRAPHX, or unset it."))
    taken = {install.identity for install in eligible}
    tried: dict[tuple[str, str], TriedInstall] = {}
    for install in [*eligible, *(each for each in others if each.identity not in taken)]:
        if trial := try_install(install, options.device):
            used = install in eligible and not trial.problem and not any(each.used for each in tried.values())
            tried.setdefault((trial.backend, os.path.realpath(trial.path)), replace(trial, used=used))
    found = [*tried.values(), *_simulators(targets, options.migraphx, faults)]
    environment, installs = read_environment(root), _with_one_in_use(found, targets)
    faults += find_faults(root, environment, installs)
    return Checkup(
        environment=environment,
        installs=installs,
        faults=tuple(faults),
        searched=tuple(_searched(options, installs)),
        migraphx_package=migraphx_package(environment),
    )


def _searched(options: EngineOptions, installs: tuple[TriedInstall, ...]) -> Iterator[Searched]:
    named = named_place(options.migraphx)
    places = {"--migraphx" if options.migraphx else "ROCMFIX_MIGRAPHX": [named]} if named else {}
    for place, folders in (places if options.migraphx else places | searched(options.python)).items():
        found = sum(each.found_by == place for each in installs)
        yield Searched(place=place, folders=tuple(map(without_names, folders)), found=found)


def _simulators(targets: list[Target], migraphx: str | None, faults: list[SetupProblem]) -> Iterator[TriedInstall]:
    for target in (each for each in targets if each.is_simulated):
        faults += [SetupProblem("nearest-arch", "note", note, "Check on the card itself too.") for note in target.notes]
        try:
            trial = try_own_install(target, migraphx)
        except NoMigraphxError as error:
            if len(targets) == 1:
                faults.append(SetupProblem("no-simulator", "error", str(error), "Install it, or leave out --arch."))
            continue
        except UnavailableError as error:
            problem: str | None = str(error)
        else:
            problem = trial.targets[0].problem
            yield trial
        if problem:
            faults.append(SetupProblem("simulator-broken", "error", problem, "Until it is repaired, use --target ref."))


def _with_one_in_use(installs: list[TriedInstall], targets: list[Target]) -> tuple[TriedInstall, ...]:
    """A simulator is taken in place of the first install, unless that has a target which comes before it."""
    eligible = [each for each in installs if each.used or each.arch]
    working = (each for target in targets for each in eligible if each.works_on(type(target)))
    needs_simulator = all(target.is_simulated for target in targets)
    taken = next(working, None if needs_simulator else next((each for each in installs if each.used), None))
    return tuple(replace(each, used=each is taken) for each in installs)
