"""The options of each command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rocmfix.errors import InputError
from rocmfix.inputs.flags import Flag, Options, StrPath, whole_numbers
from rocmfix.inputs.settings import (
    COMMON,
    INPUTS,
    Assignments,
    ReleaseOptions,
    Settings,
    SizeOptions,
    TargetOptions,
    Texts,
)

BESIDE_OUTPUT = "."
"""What --save-mxr stands for when it names no file."""


@dataclass(frozen=True, kw_only=True)
class WriteOptions(Options):
    force: Annotated[bool, Flag("--force", "Replace an earlier output. An input is never replaced.", COMMON)] = False


@dataclass(frozen=True, kw_only=True)
class RewriteOptions(Settings, WriteOptions):
    """What `freeze`, `fix` and `deploy` share."""

    pin: Annotated[Assignments, Flag("--pin NAME=VALUE", "Turn an input into a constant.", INPUTS)] = ()


@dataclass(frozen=True, kw_only=True)
class PrecisionOptions(Options):
    fp16: Annotated[bool, Flag("--fp16", "Convert the model to float16, keeping float32 where it must.")] = False


@dataclass(frozen=True, kw_only=True)
class RouteOptions(Settings):
    via: Annotated[
        str | None, Flag("--via onnxruntime", "Go through ONNX Runtime's MIGraphX provider, which --python has.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.via not in (None, "onnxruntime"):
            raise InputError(f"--via must be onnxruntime, not {self.via!r}")
        if self.via and self.backend != "auto":
            raise InputError("the provider brings its own MIGraphX, so --via does not go with --backend")


@dataclass(frozen=True, kw_only=True)
class CheckOptions(RouteOptions):
    compare: Annotated[
        bool, Flag("--compare/--no-compare", "Compare the numbers. Without that, a run of over 1 s is skipped too.")
    ] = True
    fail_fast: Annotated[bool, Flag("--fail-fast", "Stop at the first error that is located.")] = False
    strict: Annotated[bool, Flag("--strict", "Count warnings as errors.")] = False
    fp16: Annotated[bool, Flag("--fp16", "Also name the first node that fails in float16.")] = False
    jobs: Annotated[int, Flag("--jobs -j N", "Models to check at once.", allowed=whole_numbers(1))] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fp16 and not self.compare:
            raise InputError("--fp16 compares a model's numbers, so it does not go with --no-compare")
        if self.via and (self.fp16 or not self.compare):
            raise InputError("--via runs the model as it is, and compares it, so it takes no --fp16 or --no-compare")


@dataclass(frozen=True, kw_only=True)
class ProgramOptions(Options):
    save_mxr: Annotated[
        StrPath | None, Flag("--save-mxr [FILE]", "Also save the compiled program, by default beside the output.")
    ] = None

    def program_file(self, output: Path) -> Path | None:
        if self.save_mxr is None:
            return None
        return output.with_suffix(".mxr") if Path(self.save_mxr) == Path(BESIDE_OUTPUT) else Path(self.save_mxr)


@dataclass(frozen=True, kw_only=True)
class FreezeOptions(RewriteOptions, ProgramOptions, PrecisionOptions):
    outputs: Annotated[
        Texts, Flag("--outputs TENSOR...", "End the model at these; the tail goes in a second file.")
    ] = ()
    compare: Annotated[
        bool | None,
        Flag("--compare/--no-compare", "Compare the numbers on MIGraphX. By default only where that is quick."),
    ] = None

    def tail_file(self, output: Path) -> Path | None:
        return output.with_name(f"{output.stem}.tail{output.suffix}") if self.outputs else None


@dataclass(frozen=True, kw_only=True)
class FixOptions(RewriteOptions, ProgramOptions, PrecisionOptions):
    allow_approximate: Annotated[
        bool, Flag("--allow-approximate", "Also use repairs that hold in a range or change precision.")
    ] = False
    keep_partial: Annotated[bool, Flag("--keep-partial", "Write the model even if errors remain.")] = False
    keep_dynamic: Annotated[
        bool, Flag("--keep-dynamic", "Leave the shapes open, and use only repairs that need no sizes.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fp16 and self.keep_partial:
            raise InputError("--fp16 converts only a model with no errors left, so it does not go with --keep-partial")
        if self.save_mxr and self.keep_dynamic:
            raise InputError("--save-mxr compiles for fixed sizes, so it does not go with --keep-dynamic")


@dataclass(frozen=True, kw_only=True)
class DeployOptions(RouteOptions, RewriteOptions, PrecisionOptions):
    offload_copy = False  # a package has device buffers of its own
    covers_samples = True


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(Settings):
    max_length: int | None = None  # no flag, since the command does not bound a model


@dataclass(frozen=True, kw_only=True)
class BundleOptions(Settings, WriteOptions):
    anonymize: Annotated[bool, Flag("--anonymize", "Also rename the nodes and tensors.")] = False
    include_values: Annotated[
        bool, Flag("--include-values", "Keep real weights and samples where a fault needs them.")
    ] = False
    include_model: Annotated[bool, Flag("--include-model", "Add the whole model, weights too.")] = False
    max_length: int | None = None  # no flag, since the command does not bound a model


@dataclass(frozen=True, kw_only=True)
class RunOptions(WriteOptions, TargetOptions):
    inputs: Annotated[Texts, Flag("--inputs PATH", "The inputs: .npz, a folder, or NAME=FILE.", COMMON)] = ()
    values: Annotated[Texts, Flag("--value NAME=V", "A small input's value.", COMMON)] = ()


@dataclass(frozen=True, kw_only=True)
class LoadOptions(TargetOptions):
    cache: StrPath | None = None


@dataclass(frozen=True, kw_only=True)
class InspectOptions(ReleaseOptions, SizeOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class RenameOptions(WriteOptions, SizeOptions):
    rename: Annotated[Texts, Flag("--rename TENSOR:AXIS=NAME", "Name one axis; OLD=NEW renames all. Repeatable.")] = ()
