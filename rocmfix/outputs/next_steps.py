"""The commands that a report suggests, ready to paste."""

import itertools
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rocmfix.errors import NoMigraphxError, NoSimulatorError, UnavailableError
from rocmfix.findings import NextStep
from rocmfix.inputs import options
from rocmfix.inputs.command_line import argument, join, size_flags
from rocmfix.inputs.flags import Options, texts
from rocmfix.inputs.input_files import parse_value_ranges
from rocmfix.inputs.ranges import Extents
from rocmfix.inputs.request import IN_MEMORY, Request

INSTALL = NextStep(reason="Get a CPU-only MIGraphX, then run this again:", command="rocmfix runtime install")
INSTALL_SIMULATOR = NextStep(
    reason="Get the simulated GPU, then run this again:", command=f"{INSTALL.command} --simulator"
)
DOCTOR = NextStep(reason="See what this machine has and lacks:", command="rocmfix doctor")
MACHINE = ("optimize", "target", "arch", "device", "timeout", "migraphx", "backend", "python", "rocm", "rtol", "atol")
_CARRIED = ("max_length", "keep_outputs", "inputs", "values", "via", *MACHINE, "ignore", "budget")
"""The options that a suggested command repeats, if it has them."""
_COMMANDS: dict[str, tuple[type[Options], str | None]] = {
    "inspect": (options.InspectOptions, None),
    "check": (options.CheckOptions, None),
    "freeze": (options.FreezeOptions, ".static.onnx"),
    "fix": (options.FixOptions, ".fixed.onnx"),
    "deploy": (options.DeployOptions, ".package"),
    "bundle": (options.BundleOptions, ".report.zip"),
}
"""Each with the ending of what it writes."""


def without_migraphx(unavailable: UnavailableError) -> list[NextStep]:
    if isinstance(unavailable, NoSimulatorError):
        return [INSTALL_SIMULATOR]
    return [INSTALL if isinstance(unavailable, NoMigraphxError) else DOCTOR]


def inspect(request: Request) -> list[NextStep]:
    return step(request, "See the inputs and their dimensions:", "inspect", {})


def bundle(request: Request, shapes: Extents) -> list[NextStep]:
    if request.size_flags is not None:
        return []  # it has to be made from the bounded model, once that is written
    return step(request, "Make a bug report for MIGraphX's maintainers:", "bundle", shapes)


def step(request: Request, reason: str, command: str, shapes: Extents, extra: Sequence[str] = ()) -> list[NextStep]:
    """The same model, sizes and machine, under another command. A model in memory has no command line."""
    if request.info.path == IN_MEMORY:
        return []
    path, settings = Path(request.info.path), request.settings
    kind, suffix = _COMMANDS[command]
    shared = kind.declared().keys() & settings.declared().keys()
    carried = [name for name in _CARRIED if name in shared and not isinstance(getattr(settings, name), Mapping)]
    if suffix and "via" in carried and settings.flags("via"):
        suffix = ".rocm.onnx"
    sizes = [] if command == "inspect" else _size_flags(request, shapes)
    words = ["rocmfix", command, argument(path), *sizes, *settings.flags(*carried), *extra]
    if suffix:
        words += ["-o", argument(_unused_name(path, suffix))]
    return [NextStep(reason=reason, command=join(words))]


def _size_flags(request: Request, shapes: Extents) -> Sequence[str]:
    if request.size_flags is not None:
        return request.size_flags
    settings = request.settings
    needed = {name: shape for name, shape in shapes.items() if request.model.input_specs[name].dims != shape}
    # A raw sample records no shape, so sizes that came with the samples are repeated.
    is_sized = settings.shapes or settings.dims or settings.shapes_file
    if not is_sized and not isinstance(settings.inputs, Mapping):
        needed = {name: shape for name, shape in needed.items() if not np.ndim(request.given.get(name, 0))}
    return size_flags(request.model, needed, {})


def without_ranges(request: Request, names: Container[str]) -> Request:
    """For a command that gives these inputs other ranges."""
    values, specs = request.settings.values, request.model.input_specs
    if isinstance(values, Mapping):
        return request
    kept = [each for each in texts(values) if not any(name in names for name in parse_value_ranges([each], specs)[0])]
    return replace(request, settings=replace(request.settings, values=kept))


def _unused_name(model: Path, suffix: str) -> Path:
    writable = os.access(model.parent, os.W_OK) and model.parent.stat().st_mode & 0o222
    folder = model.parent if writable else Path()
    names = itertools.chain([model.stem], (f"{model.stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := folder / (name + suffix)))
