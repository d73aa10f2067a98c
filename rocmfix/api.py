"""The functions behind the commands. Those in `rocmfix.__all__` take their options as keywords.

Each starts its child processes before it imports onnx, so that the two overlap.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol

from rocmfix.context import Context
from rocmfix.errors import InputError
from rocmfix.findings import Report
from rocmfix.inputs.flags import Options, StrPath
from rocmfix.inputs.options import (
    BundleOptions,
    CheckOptions,
    DeployOptions,
    ExplainOptions,
    FixOptions,
    FreezeOptions,
    InspectOptions,
    LoadOptions,
    RenameOptions,
    RunOptions,
)
from rocmfix.inputs.phrases import did_you_mean
from rocmfix.inputs.settings import InstallOptions, TargetOptions
from rocmfix.runners.provider.engine import OptimizingEngine, ProviderEngine

if TYPE_CHECKING:
    from onnx import ModelProto

    from rocmfix.commands.explain import ExplainedLog
    from rocmfix.diagnose.overview import Overview
    from rocmfix.machine.doctor.checkup import Checkup
    from rocmfix.packages.runner.session import Session as PackageSession
    from rocmfix.rules.rule import Rule

    Source = StrPath | ModelProto

Keywords = ParamSpec("Keywords")


class _Checks(Protocol[Keywords]):
    def __call__(self, model: Source | Sequence[StrPath], *_: Keywords.args, **options: Keywords.kwargs) -> Report: ...


class _Writes(Protocol[Keywords]):
    def __call__(self, model: Source, output: StrPath, *_: Keywords.args, **options: Keywords.kwargs) -> Report: ...


class _Loads(Protocol[Keywords]):
    def __call__(self, folder: StrPath, *_: Keywords.args, **options: Keywords.kwargs) -> PackageSession: ...


def _with_keywords(kind: Any) -> Callable[[Any], Any]:
    """Replaces a function's `options` by the fields of that dataclass. The three below tell type checkers so."""
    known = [each.name for each in fields(kind)]

    def decorate(function: Any) -> Any:
        own = signature(function)
        leading = [each for each in own.parameters.values() if each.name != "options"]

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            named = {each.name: keywords.pop(each.name) for each in leading if each.name in keywords}
            if unknown := next((name for name in keywords if name not in known), None):
                hint = did_you_mean(unknown, known)
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument {unknown!r}{hint}")
            return function(*arguments, **named, options=kind(**keywords))

        call.__signature__ = own.replace(parameters=[*leading, *signature(kind).parameters.values()])  # type: ignore[attr-defined]
        return call

    return decorate


def _checks(kind: Callable[Keywords, Options]) -> Callable[[Any], _Checks[Keywords]]:
    return _with_keywords(kind)


def _writes(kind: Callable[Keywords, Options]) -> Callable[[Any], _Writes[Keywords]]:
    return _with_keywords(kind)


def _loads(kind: Callable[Keywords, Options]) -> Callable[[Any], _Loads[Keywords]]:
    return _with_keywords(kind)


@_checks(CheckOptions)
def check(model: Source | Sequence[StrPath], *, options: CheckOptions) -> Report:
    """Say whether the model works on MIGraphX, and if not, every failing node and why.

    A .zip bundle is replayed. A folder, or a list of paths, is checked model by model.
    """
    if options.ignore:
        options = replace(options, fail_fast=False)  # the first error to be found may be one that does not count
    places = [model] if isinstance(model, str | os.PathLike) and os.path.isdir(model) else model
    if isinstance(places, str) or not isinstance(places, Sequence):
        return _check_one(places, options)
    from rocmfix.commands import batch

    return batch.for_each_model(places, lambda path: _check_one(path, options), options.jobs)


def _check_one(model: Source, options: CheckOptions) -> Report:
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".zip"):
        if options.via:
            raise InputError("a bundle is replayed on MIGraphX itself, so it does not go with --via")
        if options.fp16:
            raise InputError("--fp16 compares a model's numbers, so it does not go with a bundle")
        from rocmfix.commands.replay import replay

        return replay(Path(model), options)
    if options.via:
        with Context(options, reference=True, engine=ProviderEngine) as context:
            from rocmfix.commands import batch
            from rocmfix.commands.check_provider import check_provider

            return batch.check_each_size(check_provider, context, model, options)
    with Context(options, reference=options.compare or options.fail_fast) as context:
        from rocmfix.commands import batch
        from rocmfix.commands.check import check

        return batch.check_each_size(check, context, model, options)


@_writes(FreezeOptions)
def freeze(model: Source, output: StrPath, *, options: FreezeOptions) -> Report:
    """Write the model with static shapes, verified against the original, and check the result."""
    with Context(options, reference=True, simplifier=True) as context:
        from rocmfix.commands import batch
        from rocmfix.commands.freeze import freeze

        return batch.write_each_size(freeze, context, model, Path(output), options)


@_writes(FixOptions)
def fix(model: Source, output: StrPath, *, options: FixOptions) -> Report:
    """Freeze the model, repair the nodes that MIGraphX gets wrong, and write it if the result is proved."""
    with Context(options, reference=True, simplifier=not options.keep_dynamic) as context:
        from rocmfix.commands import batch
        from rocmfix.commands.fix import fix

        return batch.write_each_size(fix, context, model, Path(output), options)


@_writes(DeployOptions)
def deploy(model: Source, output: StrPath, *, options: DeployOptions) -> Report:
    """Write a package that gives the model's outputs, with as much as possible on MIGraphX and the rest on the host.

    With `via="onnxruntime"`, write one ONNX file for ONNX Runtime's MIGraphX provider instead.
    """
    if options.via:
        with Context(options, reference=True, simplifier=True, engine=OptimizingEngine) as context:
            from rocmfix.commands.deploy_provider import deploy_provider
            from rocmfix.inputs.variants import read_profiles

            return deploy_provider(context, read_profiles(model, options), Path(output), options)
    with Context(options, reference=True, simplifier=True) as context:
        from rocmfix.commands.deploy import deploy
        from rocmfix.inputs.variants import read_profiles

        return deploy(context, read_profiles(model, options), Path(output), options)


@_writes(BundleOptions)
def bundle(model: Source, output: StrPath, *, options: BundleOptions) -> Report:
    """Write a bug report with a minimal reproducer for each distinct failure."""
    with Context(options, reference=True) as context:
        from rocmfix.commands import batch
        from rocmfix.commands.bundle import bundle

        return batch.write_each_size(bundle, context, model, Path(output), options)


@_loads(LoadOptions)
def load(folder: StrPath, *, options: LoadOptions) -> PackageSession:
    """Open a package. The result is its runner's `Session`, on any MIGraphX that rocmfix can use."""
    from rocmfix.packages.loading import LoadedSession

    return LoadedSession(folder, options.engine, options.cache, is_isolated=False)


def run(folder: Path, output: Path, options: RunOptions) -> Report:
    from rocmfix.commands.run import run

    return run(folder, output, options)


def explain(subject: str, model: Path | None, options: ExplainOptions) -> Rule | ExplainedLog:
    from rocmfix.commands.explain import explain

    return explain(subject, model, options)


def inspect(model: Path, options: InspectOptions) -> Overview:
    from rocmfix.commands.inspect import inspect

    return inspect(model, options)


def rename_dims(model: Path, output: Path, options: RenameOptions) -> Report:
    from rocmfix.commands.rename_dims import rename_dims

    return rename_dims(model, output, options)


def doctor(options: InstallOptions) -> Checkup:
    from rocmfix.machine.doctor.checkup import examine

    return examine(TargetOptions(**vars(options)).engine)
