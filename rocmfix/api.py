"""The public functions.

Each starts its child processes before it imports onnx, so that the two overlap.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmfix.context import Context
from rocmfix.errors import InputError
from rocmfix.findings import Report
from rocmfix.inputs.settings import Options, Settings, StrPath, texts

if TYPE_CHECKING:
    from onnx import ModelProto
    from typing_extensions import Unpack

    from rocmfix.packages.runner.session import Session as PackageSession


def check(
    model: StrPath | ModelProto,
    *,
    compare: bool = True,
    fail_fast: bool = False,
    strict: bool = False,
    fp16: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Say whether the model works on MIGraphX, and if not, every failing node and why. A .zip bundle is replayed."""
    # With --ignore, the first error to be found may be one that does not count.
    settings = Settings(fail_fast=fail_fast and not options.get("ignore"), strict=strict, **options)
    is_bundle = isinstance(model, str | Path) and str(model).lower().endswith(".zip")
    if fp16 and (is_bundle or not compare):
        raise InputError("--fp16 compares a model's numbers, so it does not go with --no-compare or a bundle")
    if is_bundle:
        from rocmfix.commands.replay import replay

        return replay(Path(str(model)), settings)
    with Context(settings, reference=compare or fail_fast) as context:
        from rocmfix.commands.check import check
        from rocmfix.inputs.request import read_request

        return check(context, read_request(model, settings), compare=compare, fp16=fp16)


def freeze(
    model: StrPath | ModelProto,
    output: StrPath,
    *,
    force: bool = False,
    outputs: Sequence[str] = (),
    pin: Mapping[str, Any] | Sequence[str] = (),
    compare: bool | None = None,
    save_mxr: StrPath | None = None,
    fp16: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Write the model with static shapes, verified against the original, and check the result."""
    settings = Settings(**options)
    with Context(settings, reference=True, simplifier=True) as context:
        from rocmfix.commands.freeze import freeze
        from rocmfix.inputs.request import read_request

        mxr = None if save_mxr is None else Path(save_mxr)
        return freeze(
            context,
            read_request(model, settings),
            Path(output),
            force=force,
            outputs=texts(outputs),
            pin=pin,
            compare=compare,
            save_mxr=mxr,
            fp16=fp16,
        )


def fix(
    model: StrPath | ModelProto,
    output: StrPath,
    *,
    force: bool = False,
    pin: Mapping[str, Any] | Sequence[str] = (),
    allow_approximate: bool = False,
    keep_partial: bool = False,
    keep_dynamic: bool = False,
    fp16: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Freeze the model, repair the nodes that MIGraphX gets wrong, and write it if the result is proved."""
    settings = Settings(**options)
    with Context(settings, reference=True, simplifier=not keep_dynamic) as context:
        from rocmfix.commands.fix import fix
        from rocmfix.inputs.request import read_request

        return fix(
            context,
            read_request(model, settings),
            Path(output),
            force=force,
            pin=pin,
            allow_approximate=allow_approximate,
            keep_partial=keep_partial,
            keep_dynamic=keep_dynamic,
            fp16=fp16,
        )


def deploy(
    model: StrPath | ModelProto,
    output: StrPath,
    *,
    force: bool = False,
    pin: Mapping[str, Any] | Sequence[str] = (),
    **options: Unpack[Options],
) -> Report:
    """Write a package that gives the model's outputs, with as much as possible on MIGraphX and the rest on the host."""
    with Context(Settings(**options), reference=True, simplifier=True) as context:
        from rocmfix.commands.deploy import deploy

        return deploy(context, model, Path(output), force=force, pin=pin)


def load(
    folder: StrPath,
    *,
    target: str = "auto",
    arch: str | None = None,
    device: int | None = None,
    timeout: float | None = None,
    migraphx: StrPath | None = None,
    backend: str = "auto",
    python: str | None = None,
    cache: StrPath | None = None,
) -> PackageSession:
    """Open a package. The result is its runner's `Session`, on any MIGraphX that rocmfix can use."""
    from rocmfix.packages.loading import LoadedSession

    settings = Settings(
        target=target, arch=arch, device=device, timeout=timeout, migraphx=migraphx, backend=backend, python=python
    )
    return LoadedSession(folder, settings.engine, cache, is_isolated=False)


def bundle(
    model: StrPath | ModelProto,
    output: StrPath,
    *,
    force: bool = False,
    anonymize: bool = False,
    include_model: bool = False,
    include_values: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Write a bug report with a minimal reproducer for each distinct failure."""
    settings = Settings(**options)
    with Context(settings, reference=True) as context:
        from rocmfix.commands.bundle import bundle
        from rocmfix.inputs.request import read_request

        return bundle(
            context,
            read_request(model, settings),
            Path(output),
            force=force,
            anonymize=anonymize,
            include_model=include_model,
            include_values=include_values,
        )
