"""Adds the simulator to a runtime."""

from __future__ import annotations

import contextlib
import filecmp
import os
import tempfile
from pathlib import Path

from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.machine.runtime import progress, store, tested
from rocmfix.machine.runtime.release import architecture
from rocmfix.machine.runtime.resolve import UnsuitableError
from rocmfix.machine.runtime.simulator_packages import unpack_simulator
from rocmfix.machine.runtime.sources import FolderSource, Source
from rocmfix.runners.migraphx.engine import try_target
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.simulator.cards import DEFAULT_ARCH, find_card
from rocmfix.runners.simulator.installation import FOLDER, build_folder, build_if_missing, simulator_install
from rocmfix.runners.simulator.target import Simulator
from rocmfix.runners.simulator.toolchain import Toolchain


def is_x86() -> bool:
    return architecture() == "amd64"


def require_x86() -> None:
    if not is_x86():
        raise UnsuitableError(f"the simulator runs only on x86-64, not on {architecture()}")


def install(source: Source, runtime: Path, work: Path) -> str:
    staged = work / FOLDER
    staged.mkdir()
    try:
        packages = unpack_simulator(source, staged)
    except UnsuitableError as error:
        if not isinstance(source, FolderSource):
            raise
        problem = f"the folder lacks the simulator's packages, which `--simulator --download-to DIR` saves: {error}"
        raise UnsuitableError(problem) from None
    _share_files(runtime, staged)
    try:
        Toolchain(staged).write_launchers()
        version = _prove(staged)
    except RocmfixError as error:
        problem = f"the simulator does not work here, so it was not installed: {error}"
        raise UnsuitableError(problem + tested.differences(packages)) from None
    store.write_manifest(staged, version, source, packages)
    store.publish(staged, runtime / FOLDER)
    return f"Installed the simulated GPU in {runtime / FOLDER}"


def already_installed(runtime: Path) -> str | None:
    root = runtime / FOLDER
    if not store.has_manifest(root):
        return None
    try:
        _prove(root)
    except RocmfixError:
        return None
    return f"The simulated GPU is already in {root}"


def _prove(root: Path) -> str | None:
    """Builds what is missing, and gives MIGraphX's version once both compilers have made a tiny model's kernel."""
    if not build_folder(root).is_dir():
        with progress.step("Building the simulator's libraries") as show:
            build_if_missing(root, show)
    with progress.step("Running a tiny model on the simulator"), tempfile.TemporaryDirectory() as no_kernels:
        install = simulator_install(root, find_card(DEFAULT_ARCH), Path(no_kernels))
        with contextlib.closing(Worker(install)) as worker:
            if problem := try_target(worker, Simulator()):
                raise UnavailableError(problem)
            return worker.version


def _share_files(runtime: Path, staged: Path) -> None:
    """Hard links save the room of a second MIGraphX, as long as Debian has not changed it."""
    for original in (runtime / "usr").rglob("*.so*"):
        copy, link = staged / original.relative_to(runtime), staged / "link"
        with contextlib.suppress(OSError):
            if not original.is_symlink() and not copy.is_symlink() and filecmp.cmp(original, copy, shallow=False):
                os.link(original, link)
                link.replace(copy)
