"""Install, download and remove. Each returns a line or two that say what was done."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rocmfix.errors import InputError, RocmfixError, UnavailableError
from rocmfix.files import atomic_write, check_writable
from rocmfix.machine.runtime import progress, simulator, store, tested
from rocmfix.machine.runtime.release import architecture
from rocmfix.machine.runtime.resolve import UnsuitableError, unpack_runtime
from rocmfix.machine.runtime.simulator_packages import unpack_simulator
from rocmfix.machine.runtime.sources import Source, SourceOptions, open_mirror, open_source
from rocmfix.runners.migraphx import tuning
from rocmfix.runners.migraphx.cache_settings import PROGRAMS_FOLDER
from rocmfix.runners.migraphx.engine import try_target
from rocmfix.runners.migraphx.installs import candidates, runtime_folder
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.ref import Ref
from rocmfix.runners.simulator import installation

_DOWNLOADS = ".downloads"
_WITHOUT_SIMULATOR = "The simulated GPU was left out: {}"


@dataclass
class _Part:
    """The runtime or the simulator. Each function gives a line for the user."""

    find: Callable[[Path], str | None]
    add: Callable[[Source, Path, Path], str]
    outcome: str | None = None


def install(options: SourceOptions, *, force: bool = False, with_simulator: bool | None = None) -> str:
    """With `with_simulator` unset, the simulator comes too where it can."""
    architecture()
    runtime = runtime_folder()
    parts = [_Part(_already_installed, _install_runtime)]
    if wants_simulator := _wants_simulator(with_simulator):
        add = simulator.install if with_simulator else _install_simulator_if_able
        parts.append(_Part(simulator.already_installed, add))
    # Asked before locking too, so that a read-only cache folder with a runtime in it is no error.
    for part in parts:
        part.outcome = None if force else part.find(runtime)
    try:
        if not all(part.outcome for part in parts):
            _install_missing(parts, options, runtime, force=force)
    except RocmfixError:
        if parts[0].outcome and with_simulator is None:
            progress.say("The runtime works, and only the simulator is missing. --no-simulator leaves it out")
        raise
    said = "\n".join(str(part.outcome) for part in parts)
    if with_simulator is None and not wants_simulator:
        return f"{said}\n{_WITHOUT_SIMULATOR.format('it runs only on x86-64')}"
    return said


def _install_missing(parts: list[_Part], options: SourceOptions, runtime: Path, *, force: bool) -> None:
    with store.workspace(runtime) as work:
        # The simulator's downloads are large, so they outlast an install that fails or is interrupted.
        downloads, source = runtime.with_name(_DOWNLOADS) if len(parts) > 1 else work, None
        for part in parts:
            if not part.outcome and not force:
                part.outcome = part.find(runtime)
            if part.outcome:
                continue
            if not force and part is parts[0] and os.path.lexists(runtime):
                progress.say(f"The runtime in {runtime} does not work; installing it again")
            source = source or open_source(options, work, downloads)
            part.outcome = part.add(source, runtime, work)
        shutil.rmtree(downloads, ignore_errors=True)


def _wants_simulator(with_simulator: bool | None) -> bool:
    if with_simulator:
        simulator.require_x86()
    return simulator.is_x86() and with_simulator is not False


def _install_simulator_if_able(source: Source, runtime: Path, work: Path) -> str:
    """A download that fails, or a file that was altered, is still an error."""
    try:
        return simulator.install(source, runtime, work)
    except UnsuitableError as error:
        return _WITHOUT_SIMULATOR.format(error)


def _install_runtime(source: Source, runtime: Path, work: Path) -> str:
    staged = work / "root"
    staged.mkdir()
    packages = unpack_runtime(source, staged)
    with progress.step("Running a tiny model"):
        try:
            version = _prove(staged)
        except RocmfixError as error:
            problem = f"the packages do not work here, so nothing was installed: {error}"
            raise UnavailableError(problem + tested.differences(packages)) from None
    if note := tested.note(version):
        progress.say(note)
    store.write_manifest(staged, version, source, packages)
    if (runtime / installation.FOLDER).is_dir():
        # It needs nothing of the runtime around it. Moved by copying where it is in a lower layer of a container.
        shutil.move(runtime / installation.FOLDER, staged)
    store.publish(staged, runtime)
    return f"Installed {_title(version)} in {runtime}"


def download(options: SourceOptions, folder: Path, *, with_simulator: bool | None = None) -> str:
    """Save what `install` needs on a machine with no network."""
    if options.folder:
        raise InputError("--download-to fetches from a mirror, so it cannot go with --from")
    check_writable(folder / "InRelease", force=True)
    if with_simulator is None and simulator.is_x86():
        try:
            return _download(options, folder, with_simulator=True)
        except UnsuitableError as error:
            return f"{_download(options, folder, with_simulator=False)}\n{_WITHOUT_SIMULATOR.format(error)}"
    return _download(options, folder, with_simulator=_wants_simulator(with_simulator))


def _download(options: SourceOptions, folder: Path, *, with_simulator: bool) -> str:
    unpack = unpack_simulator if with_simulator else unpack_runtime
    with tempfile.TemporaryDirectory(prefix="rocmfix-") as name:
        downloads = folder / _DOWNLOADS if with_simulator else Path(name)
        # Only the unpacked libraries tell which packages are needed.
        root = Path(name, "root")
        root.mkdir()
        try:
            source = open_mirror(options, Path(name), downloads)
            files = [source.file(package) for package in unpack(source, root)]
        except OSError as error:
            raise InputError(f"cannot write {error.filename or folder}: {error.strerror or error}") from None
        for file_name, data in {**{file.name: file.read_bytes() for file in files}, **source.proof}.items():
            with atomic_write(folder / file_name) as stream:
                stream.write(data)
        shutil.rmtree(folder / _DOWNLOADS, ignore_errors=True)
    return (
        f"Saved {len(files)} packages and their signed index in {folder}. "
        "Copy it to the other machine and run `rocmfix runtime install --from DIR` there"
    )


def remove() -> str:
    runtime = runtime_folder()
    found = False
    if runtime.parent.is_dir():
        with store.workspace(runtime) as work:
            if found := os.path.lexists(runtime):
                runtime.rename(work / "removed")
            for name in (_DOWNLOADS, installation.KERNEL_CACHE, tuning.FOLDER, PROGRAMS_FOLDER):
                shutil.rmtree(runtime.with_name(name), ignore_errors=True)
        with contextlib.suppress(OSError):
            runtime.parent.rmdir()
    return f"Removed {runtime}" if found else f"No runtime is installed in {runtime}"


def _already_installed(runtime: Path) -> str | None:
    if not store.has_manifest(runtime):
        return None
    try:
        return f"{_title(_prove(runtime))} is already in {runtime}; --force installs it again"
    except RocmfixError:
        return None


def _prove(root: Path) -> str | None:
    """The version of the MIGraphX under `root`, once it has computed a tiny model."""
    with contextlib.closing(Worker(next(candidates(str(root), "c")))) as worker:
        if problem := try_target(worker, Ref()):
            raise UnavailableError(problem)
        return worker.version


def _title(version: str | None) -> str:
    return f"MIGraphX {version} (CPU only)" if version else "MIGraphX (CPU only)"
