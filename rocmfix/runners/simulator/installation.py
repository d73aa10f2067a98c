"""An installed simulator: where it is, which build of the native libraries it uses, and how it is started."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from rocmfix.errors import UnavailableError
from rocmfix.runners.migraphx.installs import Install, cache_folder, named_place, runtime_folder
from rocmfix.runners.simulator.cards import Card
from rocmfix.runners.simulator.libraries import BLAS_LOCK, NATIVE, SPEED_UPS, WRAPPERS
from rocmfix.runners.simulator.toolchain import Toolchain

FOLDER = "simulator"
"""Inside the runtime. It has its own MIGraphX and glibc, so it need not be from the same day as the runtime."""
KERNEL_CACHE = "kernels"
NO_SPEED_UPS = "ROCMFIX_SIM_NO_SPEED_UPS"
"""With this variable set, MIGraphX does all its own work. The compiled program is the same."""
# MIGraphX's passes free small blocks by the hundred. mimalloc is faster still, but does not notice a corrupted heap.
_KEEP_FREED_BLOCKS = "glibc.malloc.tcache_count=2000"
_PRELOADED = ("libgcc_s", "libstdc++", "libgfortran")
_KERNEL_FOLDERS_KEPT = 3
_KERNEL_SOURCES = ("common", "compiler", "hiprtc", "kernel")


def simulator_root(migraphx: str | None) -> Path:
    """A runtime that the user names is the only one that is looked in."""
    named = named_place(migraphx)
    return (Path(named).expanduser().absolute() if named else runtime_folder()) / FOLDER


def how_to_get_one(migraphx: str | None) -> str:
    command = "`rocmfix runtime install --simulator` gets one"
    return f"{command}; then leave out --migraphx and ROCMFIX_MIGRAPHX" if named_place(migraphx) else command


def build_folder(root: Path) -> Path:
    """Named for the sources, so that two releases of rocmfix can share a runtime."""
    recipe = [NATIVE.with_name("libraries.py"), NATIVE.with_name("build.py")]
    return root / "builds" / _digest([*recipe, *_files(NATIVE)])


def build_if_missing(root: Path, on_compiled: Callable[[int, int], None] = lambda _done, _total: None) -> None:
    folder = build_folder(root)
    if folder.is_dir():
        return
    import filelock  # these two are slow to import, and only a build needs them

    from rocmfix.runners.simulator.build import build

    partial = folder.with_name("partial")
    try:
        folder.parent.mkdir(exist_ok=True)
        with filelock.FileLock(folder.with_name("lock")):
            if not folder.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
                build(Toolchain(root), partial, on_compiled=on_compiled)
                partial.rename(folder)
    except OSError as error:
        raise UnavailableError(f"cannot build the simulator's libraries in {root}: {error.strerror or error}") from None


def simulator_install(root: Path, card: Card, kernel_cache: Path | None = None) -> Install:
    toolchain, built = Toolchain(root), build_folder(root)
    settings = {
        "ARCH": card.arch,
        "WAVE_SIZE": card.wave_size,
        "COMPUTE_UNITS": card.multiprocessors,
        "CACHE": kernel_cache or _kernel_cache(root),
        "LINKER": toolchain.compiler.with_name("ld.lld"),
        "LOADER": toolchain.loader,
    }
    environment = {f"ROCMFIX_SIM_{name}": str(value) for name, value in settings.items()}
    # An interpreter's RPATH (conda's) outranks the library path, and may hold older copies of Debian's libraries.
    preload = [*map(toolchain.library, _PRELOADED), built / f"{BLAS_LOCK}.so", toolchain.library("libopenblas")]
    if not os.environ.get(NO_SPEED_UPS):
        preload += built.glob(f"{SPEED_UPS}.so")
        environment["GLIBC_TUNABLES"] = _KEEP_FREED_BLOCKS
    return Install(
        path=str(toolchain.library("libmigraphx_c")),
        found_by="rocmfix's simulator",
        loader=toolchain.loader,
        library_path=(built, *toolchain.library_path),
        preload=(*preload, built / f"{WRAPPERS}.so"),
        environment=tuple(environment.items()),
        required_target="gpu",
    )


def _kernel_cache(root: Path) -> Path:
    """One folder for each toolchain and each way of building kernels."""
    sources = [file for name in _KERNEL_SOURCES for file in _files(NATIVE / name)]
    folder = cache_folder() / KERNEL_CACHE / _digest([*root.glob("manifest.json"), *sources])
    # Where it cannot be written, as for a container's user with no home folder, kernels are kept in memory.
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True)
        for unused in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_KERNEL_FOLDERS_KEPT]:
            shutil.rmtree(unused, ignore_errors=True)
    return folder


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("[!.]*") if file.is_file())


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file.name) + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:16]
