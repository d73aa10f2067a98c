"""The usual faults of a ROCm or DTK machine, each with its remedy."""

import grp
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rocmfix.machine.doctor.devices import has_card, matching
from rocmfix.machine.doctor.environment import Environment, rocm_wheel_version, toolkit_folders
from rocmfix.machine.doctor.trials import TriedInstall
from rocmfix.runners.gpu import Gpu
from rocmfix.runners.migraphx import releases
from rocmfix.runners.migraphx.worker import places

_DOCKER_DEVICES = "--device /dev/kfd --device /dev/dri --group-add video"
_DTK_MOUNT = "-v /opt/hyhal:/opt/hyhal:ro"
_WHEEL = "migraphx (pip)"


@dataclass(frozen=True)
class SetupProblem:
    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    remedy: str


def find_faults(root: Path, environment: Environment, installs: Sequence[TriedInstall]) -> list[SetupProblem]:
    faults = [fault for install in installs for fault in _install_faults(install)]
    if not any(trial.works for install in installs for trial in install.targets):
        remedy = f"{_how_to_install(environment)} Or run `rocmfix runtime install` for a CPU-only one."
        message = "no MIGraphX here works" if installs else "no MIGraphX was found"
        faults.append(SetupProblem("no-migraphx", "error", message, remedy))
    if not any(install.works_on(Gpu) for install in installs):
        causes = [*_device_faults(root, environment), *_dtk_faults(root, environment), *_hidden_devices()]
        faults += causes or _unexplained_gpu(environment, installs)
    if (named := os.environ.get("MIGRAPHX_PATH")) and not [
        *places.libraries_under(named),
        *places.modules_under(named),
    ]:
        message = f"MIGRAPHX_PATH names {named}, but there is no MIGraphX there"
        faults.append(SetupProblem("bad-variable", "warning", message, "Correct MIGRAPHX_PATH, or unset it."))
    if override := os.environ.get("HSA_OVERRIDE_GFX_VERSION"):
        message = f"HSA_OVERRIDE_GFX_VERSION={override} makes ROCm run code built for another GPU"
        remedy = "It can cause crashes and wrong numbers. Unset it if ROCm supports the card; else name it in reports."
        faults.append(SetupProblem("gfx-override", "warning", message, remedy))
    return list(dict.fromkeys(faults))


def migraphx_package(environment: Environment) -> str | None:
    """AMD's package of MIGraphX for the ROCm that is here."""
    release = releases.named_in(environment.rocm_version or "")
    if release is None:
        return None
    return _WHEEL if environment.rocm_version == rocm_wheel_version() else releases.package(release)


def _how_to_install(environment: Environment) -> str:
    package, release = migraphx_package(environment), releases.named_in(environment.rocm_version or "")
    if package is None or release is None:
        if environment.dtk_version:
            return f"Install Hygon's MIGraphX for DTK {environment.dtk_version}, which comes apart from DTK."
        return "Install ROCm's or DTK's MIGraphX."
    version = releases.version_in(release)
    what = f"MIGraphX {version}" if version else "MIGraphX"
    if package == _WHEEL:
        return f"Install {what} for ROCm {release} with pip, from AMD's own index: the one on PyPI is empty."
    apart = "" if package == "migraphx" else ', which comes apart from ROCm: see "Install MIGraphX" in its manual'
    return f"Install {what} for ROCm {release}: AMD's package `{package}`{apart}."


def _install_faults(install: TriedInstall) -> Iterator[SetupProblem]:
    problems = "\n".join(filter(None, [install.problem, *(trial.problem for trial in install.targets)]))
    if "SIGILL" in problems:
        remedy = (
            "It was probably built for a newer CPU. Use a build for this one; "
            "in a virtual machine, pass the host's CPU type through."
        )
        yield SetupProblem("illegal-instruction", "error", f"{install.path} dies with SIGILL", remedy)
    elif "empty placeholder" in problems:
        remedy = (
            f"Run `{install.python} -m pip uninstall migraphx`. "
            "The real module is in AMD's own wheel, or comes with ROCm or DTK: put its lib folder on PYTHONPATH."
        )
        yield SetupProblem(
            "placeholder-module", "warning", "the migraphx module here is PyPI's empty placeholder", remedy
        )
    elif built := re.search(r"was built for Python ([\d.]+\d)", problems):
        remedy = f"Pass --python python{built[1]}, which needs none of rocmfix's packages, or use --backend c."
        yield SetupProblem("module-for-other-python", "warning", problems, remedy)
    elif library := re.search(r"([^\s/]+\.so[.\d]*): cannot open shared object", problems):
        remedy = "Install the package that holds it, or add its folder to LD_LIBRARY_PATH."
        yield SetupProblem("missing-library", "error", f"{install.path} needs {library[1]}, which is not found", remedy)
    elif install.problem:
        remedy = "Reinstall it, or choose another with --migraphx."
        yield SetupProblem("install-broken", "error", f"{install.path} cannot be used: {install.problem}", remedy)


def _device_faults(root: Path, environment: Environment) -> Iterator[SetupProblem]:
    if os.path.exists(root / "dev/dxg"):  # WSL reaches the GPU without /dev/kfd
        return
    kfd, renderers = root / "dev/kfd", matching(root, "dev/dri/renderD*")
    absent = [name for name, there in (("/dev/kfd", os.path.exists(kfd)), ("/dev/dri", renderers)) if not there]
    is_dtk = bool(toolkit_folders(root, "dtk"))
    if not absent:
        yield from _permission_faults(root, kfd, renderers, environment.container)
    elif not (
        environment.gpus or is_dtk or environment.rocm_version or toolkit_folders(root, "rocm") or has_card(root)
    ):
        remedy = (
            "None is needed. The simulator (`rocmfix runtime install --simulator`) shows the GPU compiler's faults."
        )
        yield SetupProblem("no-gpu", "note", f"there is no {absent[0]} and no sign of an AMD or Hygon GPU", remedy)
    elif environment.container:
        flags = f"{_DOCKER_DEVICES} {_DTK_MOUNT}" if is_dtk else _DOCKER_DEVICES
        message = f"this container was started without {' and '.join(absent)}"
        yield SetupProblem("container-without-devices", "error", message, f"Start it with `docker run {flags}`.")
    else:
        driver = "Install Hygon's DCU driver" if is_dtk else "Run `sudo modprobe amdgpu`, or install amdgpu-dkms"
        message = f"there is no {absent[0]}, so the GPU's kernel driver is not running"
        yield SetupProblem("no-kfd", "error", message, f"{driver}; `sudo dmesg` says why a driver did not load.")


def _permission_faults(root: Path, kfd: Path, renderers: list[Path], container: bool) -> Iterator[SetupProblem]:
    # A scheduler may grant one card of several, so one usable renderer is enough.
    for group_of_devices in ([kfd], renderers):
        if any(os.access(device, os.R_OK | os.W_OK) for device in group_of_devices):
            continue
        device = group_of_devices[0]
        number = device.lstat().st_gid
        if container:
            remedy = f"Start the container with `--group-add {number}`, the device's group on the host."
        else:
            groups = _group_name(number) or "render,video"
            remedy = f"Run `sudo usermod -aG {groups} $USER`, then log in again."
        message = f"you may not use /{device.relative_to(root)}: that takes the render or video group"
        yield SetupProblem("device-permission", "error", message, remedy)


def _group_name(number: int) -> str | None:
    """Joining root's group is never the remedy."""
    try:
        return grp.getgrgid(number).gr_name if number else None
    except KeyError:
        return None


def _dtk_faults(root: Path, environment: Environment) -> Iterator[SetupProblem]:
    folders = [folder for folder in toolkit_folders(root, "dtk") if os.path.isfile(folder / "env.sh")]
    if not folders:
        return
    searched = [Path(os.path.realpath(each)) for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    if not any(each.is_relative_to(os.path.realpath(folder)) for each in searched for folder in folders):
        message = "DTK is installed, but its env.sh was not sourced in this shell"
        yield SetupProblem("dtk-env-not-sourced", "error", message, f"Run `source {folders[0] / 'env.sh'}`.")
    if environment.container and not os.path.exists(root / "opt/hyhal"):
        message = "this container lacks /opt/hyhal, the host's part of the DCU driver"
        yield SetupProblem("container-without-hyhal", "error", message, f"Start it with `docker run {_DTK_MOUNT}`.")


def _hidden_devices() -> Iterator[SetupProblem]:
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        value = os.environ.get(name)
        if value == "-1" or (value == "" and name == "ROCR_VISIBLE_DEVICES"):
            yield SetupProblem("devices-hidden", "warning", f"{name}={value} hides every GPU", f"Run `unset {name}`.")


def _unexplained_gpu(environment: Environment, installs: Sequence[TriedInstall]) -> list[SetupProblem]:
    if not environment.gpus or not any(install.targets for install in installs):
        return []
    cards = ", ".join(dict.fromkeys(gpu.gfx or gpu.vendor for gpu in environment.gpus))
    remedy = f"{_how_to_install(environment)} Use a release that supports {cards}. rocmfix's own runtime is CPU-only."
    return [SetupProblem("gpu-target-fails", "warning", "there is a GPU, but no MIGraphX here works on it", remedy)]
