"""The commands that a report suggests, ready to paste."""

import itertools
import os
import shlex
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmfix.diagnose.size_findings import shape_flags
from rocmfix.errors import NoMigraphxError, NoSimulatorError, UnavailableError
from rocmfix.findings import NextStep
from rocmfix.inputs.input_files import parse_value_ranges
from rocmfix.inputs.ranges import Extents
from rocmfix.inputs.request import IN_MEMORY, Request
from rocmfix.inputs.settings import Settings, texts

INSTALL = NextStep(reason="Get a CPU-only MIGraphX, then run this again:", command="rocmfix runtime install")
INSTALL_SIMULATOR = NextStep(
    reason="Get the simulated GPU, then run this again:", command=f"{INSTALL.command} --simulator"
)
DOCTOR = NextStep(reason="See what this machine has and lacks:", command="rocmfix doctor")
_SUFFIXES = {"freeze": ".static.onnx", "fix": ".fixed.onnx", "bundle": ".report.zip", "deploy": ".package"}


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
    files = [] if isinstance(settings.inputs, Mapping) else texts(settings.inputs)
    values = [] if isinstance(settings.values, Mapping) else texts(settings.values)
    # A raw sample records no shape, so sizes that came with the samples are repeated.
    is_sized = settings.shapes or settings.dims or settings.shapes_file
    sampled = {name for name, array in request.given.items() if array.ndim} if files and not is_sized else set()
    needed = {name: shape for name, shape in shapes.items() if request.model.input_specs[name].dims != shape}
    words = ["rocmfix", command, argument(path)]
    if request.size_flags is None:
        words += shape_flags({name: shape for name, shape in needed.items() if name not in sampled})
    elif command != "inspect":
        words += [*request.size_flags, *settings.flags("max_length")]
    if command in ("check", "freeze", "fix", "deploy"):
        words += settings.flags("keep_outputs")
    words += [
        word for flag, items in (("--inputs", files), ("--value", values)) for each in items for word in (flag, each)
    ]
    words += machine_flags(settings)
    if command in ("freeze", "fix", "deploy"):
        words += [word for code in sorted(request.ignored) for word in ("--ignore", code)]
        words += settings.flags("budget")
    words += extra
    if command in _SUFFIXES:
        words += ["-o", argument(_unused_name(path, _SUFFIXES[command]))]
    return [NextStep(reason=reason, command=join(words))]


def without_ranges(request: Request, names: Container[str]) -> Request:
    """For a command that gives these inputs other ranges."""
    values, specs = request.settings.values, request.model.input_specs
    if isinstance(values, Mapping):
        return request
    kept = [each for each in texts(values) if not any(name in names for name in parse_value_ranges([each], specs)[0])]
    return replace(request, settings=replace(request.settings, values=kept))


def machine_flags(settings: Settings) -> list[str]:
    return settings.flags(
        "optimize", "target", "arch", "device", "timeout", "migraphx", "backend", "python", "rocm", "rtol", "atol"
    )


def join(words: Sequence[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """A control character is spelled out, so that the command survives being shown and copied."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (each if each.isalnum() else "".join(f"\\x{byte:02x}" for byte in os.fsencode(each)) for each in word)
    return f"$'{''.join(spelled)}'"


def argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _unused_name(model: Path, suffix: str) -> Path:
    writable = os.access(model.parent, os.W_OK) and model.parent.stat().st_mode & 0o222
    folder = model.parent if writable else Path()
    names = itertools.chain([model.stem], (f"{model.stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := folder / (name + suffix)))
