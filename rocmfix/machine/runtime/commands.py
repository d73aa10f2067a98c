"""Install, download and remove. Each returns one line that says what was done."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from rocmfix.errors import InputError, RocmfixError, UnavailableError
from rocmfix.files import atomic_write, check_writable
from rocmfix.machine.runtime import progress, store
from rocmfix.machine.runtime.release import architecture
from rocmfix.machine.runtime.resolve import unpack_runtime
from rocmfix.machine.runtime.sources import SourceOptions, open_mirror, open_source
from rocmfix.targets.migraphx.engine import try_target
from rocmfix.targets.migraphx.installs import candidates, runtime_folder
from rocmfix.targets.migraphx.process import Worker
from rocmfix.targets.ref import Ref


def install(options: SourceOptions, *, force: bool = False) -> str:
    architecture()
    runtime = runtime_folder()
    # Asked before locking too, so that a read-only cache folder with a runtime in it is no error.
    if not force and (present := _already_installed(runtime)):
        return present
    with store.workspace(runtime) as work:
        if not force and (present := _already_installed(runtime)):
            return present
        if not force and os.path.lexists(runtime):
            progress.say(f"The runtime in {runtime} does not work; installing it again")
        source = open_source(options, work)
        staged = work / "root"
        staged.mkdir()
        packages = unpack_runtime(source, staged)
        with progress.step("Running a tiny model"):
            try:
                version = _prove(staged)
            except RocmfixError as error:
                raise UnavailableError(f"the packages do not work here, so nothing was installed: {error}") from None
        store.write_manifest(staged, version, source, packages)
        store.publish(staged, runtime)
    return f"Installed {_title(version)} in {runtime}"


def download(options: SourceOptions, folder: Path) -> str:
    """Save what `install` needs on a machine with no network."""
    if options.folder:
        raise InputError("--download-to fetches from a mirror, so it cannot go with --from")
    check_writable(folder / "InRelease", force=True)
    with tempfile.TemporaryDirectory(prefix="rocmfix-") as name:
        source = open_mirror(options, Path(name))
        # Only the unpacked libraries tell which packages are needed.
        root = Path(name, "root")
        root.mkdir()
        files = [source.file(package) for package in unpack_runtime(source, root)]
        for file_name, data in {**{file.name: file.read_bytes() for file in files}, **source.proof}.items():
            with atomic_write(folder / file_name) as stream:
                stream.write(data)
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
