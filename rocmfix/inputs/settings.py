"""The options that several commands share. This module stays light, since --help imports it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from rocmfix.inputs.flags import NOT_NEGATIVE, POSITIVE, Flag, HelpGroup, Options, StrPath, whole_numbers

if TYPE_CHECKING:
    from rocmfix.runners.migraphx.engine import EngineOptions

COMMON, _, INPUTS, TARGET, JUDGING, LIMITS = HelpGroup

Texts = Sequence[str] | str
SizeOption = int | range | str
"""A size, or a range of sizes: "1..64" is range(1, 65), and "32..128:32" is range(32, 129, 32)."""
Assignments = Mapping[str, Any] | Texts
"""Values by input name, or as the flag spells them."""


@dataclass(frozen=True, kw_only=True)
class SizeOptions(Options):
    shapes: Annotated[
        Mapping[str, Sequence[SizeOption]] | Texts,
        Flag("--shape --input-dim NAME=1,3,640,640", "One input's shape. Repeatable.", COMMON),
    ] = ()
    dims: Annotated[
        Mapping[str, SizeOption | Sequence[SizeOption]] | Texts,
        Flag("--dim NAME=N", "Every axis with that name. Also a range, 1..64 or 32..640:32, or a list, 1,4,8.", COMMON),
    ] = ()
    inputs: Annotated[
        Mapping[str, Any] | Sequence[StrPath] | StrPath,
        Flag("--inputs PATH", "Samples, which give the shapes: .npz, a folder, or NAME=FILE. Repeatable.", COMMON),
    ] = ()
    shapes_file: Annotated[StrPath | None, Flag("--shapes-file FILE", "Shapes in JSON or TOML.", INPUTS)] = None
    values: Annotated[
        Assignments, Flag("--value NAME=V", "An input's range of values, as LO..HI, or its sample value.", INPUTS)
    ] = ()


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(Options):
    rocm: Annotated[str | None, Flag("--rocm X.Y", "The ROCm release that you deploy to.", JUDGING)] = None


@dataclass(frozen=True, kw_only=True)
class InstallOptions(Options):
    arch: Annotated[
        str | None, Flag("--arch CARD", "The card to simulate, as gfx90a (the default) or MI210.", TARGET)
    ] = None
    device: Annotated[int | None, Flag("--device N", "The GPU, counted from 0.", TARGET, whole_numbers(0))] = None
    migraphx: Annotated[
        StrPath | None, Flag("--migraphx PATH", "The install to use: a prefix, library or module.", TARGET)
    ] = None
    backend: Annotated[str, Flag("--backend auto|c|python", "MIGraphX's C API, or its Python module.", TARGET)] = "auto"
    python: Annotated[
        str | None, Flag("--python PATH", "The interpreter with that module, or the provider.", TARGET)
    ] = None


@dataclass(frozen=True, kw_only=True)
class TargetOptions(InstallOptions):
    target: Annotated[
        str, Flag("--target auto|gpu|sim|ref|cpu", "auto: a GPU, else the simulator, else ref.", TARGET)
    ] = "auto"
    timeout: Annotated[
        float | None, Flag("--timeout SECONDS", "For one call into MIGraphX (1800; on ref 120).", LIMITS, POSITIVE)
    ] = None

    offload_copy: ClassVar[bool] = True
    """Whether programs are compiled to make their own copies to and from a card."""

    @property
    def engine(self) -> "EngineOptions":
        from rocmfix.runners.migraphx.engine import EngineOptions

        return EngineOptions(
            migraphx=None if self.migraphx is None else os.fspath(self.migraphx),
            backend=self.backend,
            python=self.python,
            target=self.target,
            arch=self.arch,
            device=self.device,
            timeout=self.timeout,
            optimize=isinstance(self, Settings) and self.optimize,
            offload_copy=self.offload_copy,
        )


@dataclass(frozen=True, kw_only=True)
class Settings(TargetOptions, ReleaseOptions, SizeOptions):
    """What every command takes that puts a model through MIGraphX."""

    max_length: Annotated[
        int | None,
        Flag("--max-length N", "The bound on a length that data decides.", INPUTS, whole_numbers(1, (1 << 24) - 1)),
    ] = None
    keep_outputs: Annotated[Texts, Flag("--keep-outputs PATTERN", "Keep only these outputs. Repeatable.", INPUTS)] = ()
    optimize: Annotated[bool, Flag("--optimize", "On ref, also run the optimizer of a GPU compile.", TARGET)] = False
    rtol: Annotated[float | None, Flag("--rtol X", "The relative tolerance.", JUDGING, NOT_NEGATIVE)] = None
    atol: Annotated[float | None, Flag("--atol X", "The absolute tolerance.", JUDGING, NOT_NEGATIVE)] = None
    ignore: Annotated[Texts, Flag("--ignore CODE", "Leave out a rule's findings. Repeatable.", JUDGING)] = ()
    time_limit: Annotated[
        float | None, Flag("--time-limit SECONDS", "For locating faults (3600; on ref 1800).", LIMITS, POSITIVE)
    ] = None
    budget: Annotated[float, Flag("--budget SECONDS", "For comparing numbers on ref (20).", LIMITS, POSITIVE)] = 20.0

    fail_fast = False  # an option only of `check`
    covers_samples = False  # whether samples of several sizes give ranges
