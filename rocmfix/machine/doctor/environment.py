"""The facts about this machine that a bug report needs, with no user or host name among them."""

import contextlib
import getpass
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from rocmfix._version import VERSION
from rocmfix.files import system_text
from rocmfix.machine.doctor.devices import FoundGpu, read_gpus
from rocmfix.runners.migraphx.worker import places

VARIABLES = (
    "CUDA_VISIBLE_DEVICES", "DTKROOT", "GPU_DEVICE_ORDINAL", "HIP_PATH", "HIP_VISIBLE_DEVICES", "HSA_ENABLE_SDMA",
    "HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK", "LD_LIBRARY_PATH", "MIGRAPHX_DISABLE_MLIR", "MIGRAPHX_DISABLE_PASSES",
    "MIGRAPHX_DYNAMIC_SHAPE", "MIGRAPHX_ENABLE_CK", "MIGRAPHX_ENABLE_NHWC", "MIGRAPHX_MLIR_USE_SPECIFIC_OPS",
    "MIGRAPHX_PATH", "MIOPEN_FIND_MODE", "PYTHONPATH", "ROCMFIX_ARCH", "ROCMFIX_MEMORY_MB", "ROCMFIX_MIGRAPHX",
    "ROCM_PATH", "ROCR_VISIBLE_DEVICES",
)  # fmt: skip
_PACKAGES = ("onnx", "onnxruntime", "onnxsim", "numpy", "protobuf", "ml_dtypes", "migraphx", "migraphx-libs")
_CONTAINER_MARKS = (".dockerenv", "run/.containerenv", ".singularity.d")


@dataclass(frozen=True, kw_only=True)
class Environment:
    os: str
    kernel: str
    architecture: str
    cpu: str | None
    container: bool
    rocm_version: str | None
    dtk_version: str | None
    gpus: tuple[FoundGpu, ...]
    python: str
    packages: dict[str, str]
    variables: dict[str, str]
    """Those of `VARIABLES` that are set."""


def read_environment(root: Path = Path("/")) -> Environment:
    release = system_text(root / "etc/os-release") or system_text(root / "usr/lib/os-release")
    return Environment(
        os=_match(r"""^PRETTY_NAME=["']?([^"'\n]+)""", release) or platform.system(),
        kernel=platform.release(),
        architecture=platform.machine(),
        cpu=_match(r"^model name\s*: *(.+)", system_text(root / "proc/cpuinfo")),
        container=_in_container(root),
        rocm_version=_toolkit_version(root, "rocm", "version", "version-dev") or rocm_wheel_version(),
        dtk_version=_toolkit_version(root, "dtk", "rocm_version", "version"),
        gpus=read_gpus(root),
        python=platform.python_version(),
        packages={"rocmfix": VERSION, **dict(_package_versions())},
        variables={name: without_names(os.environ[name]) for name in VARIABLES if name in os.environ},
    )


def toolkit_folders(root: Path, family: str) -> list[Path]:
    """The ROCm or the DTK installs, the one in use first. DTK's env.sh sets ROCM_PATH too."""
    named = [Path(value) for value in map(os.environ.get, ("ROCM_PATH", "DTKROOT")) if value]
    of_family = [folder for folder in named if ("dtk" in Path(os.path.realpath(folder)).name) == (family == "dtk")]
    prefixes = [*map(str, of_family), *places.prefixes(str(root / "opt"), family)]
    folders = [Path(each) for prefix in prefixes for each in places.with_cores(prefix)]
    # Debian's and Fedora's ROCM_PATH is /usr, which says nothing of a toolkit.
    return [folder for folder in folders if os.path.isdir(folder) and folder != Path("/usr")]


def rocm_wheel_version() -> str | None:
    """The ROCm that pip installed."""
    return next(
        (each.version for each in metadata.distributions(name="rocm-sdk-core", path=places.site_folders())), None
    )


def without_names(paths: str) -> str:
    """Paths with the home folder as ~, and with the user's and the host's names taken out of the rest."""
    home = os.path.expanduser("~").rstrip("/")
    homes = "|".join([*filter(None, [re.escape(home)]), r"[^:\s]*/(?:home|Users)/[^/:\s]+"])
    paths = re.sub(rf"(?<![^:\s])(?:{homes})(?![^/:\s])", "~", paths)
    names = {platform.node(): "HOST", platform.node().partition(".")[0]: "HOST"}
    with contextlib.suppress(KeyError, OSError):
        names[getpass.getuser()] = "USER"
    for name, replacement in names.items():
        if "/" in paths and name not in ("", "root"):
            paths = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", replacement, paths)
    return paths


def _toolkit_version(root: Path, family: str, *files: str) -> str | None:
    for folder in toolkit_folders(root, family):
        stated = (system_text(folder / ".info" / name).partition("\n")[0] for name in files)
        if version := next(filter(None, stated), None) or _match(r"-(\d[\d.]*)", Path(os.path.realpath(folder)).name):
            return version
    return None


def _in_container(root: Path) -> bool:
    marked = any(os.path.exists(root / mark) for mark in _CONTAINER_MARKS)
    return marked or bool(re.search("docker|kubepods|containerd|lxc", system_text(root / "proc/1/cgroup")))


def _package_versions() -> Iterator[tuple[str, str]]:
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)


def _match(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1].strip() if found else None
