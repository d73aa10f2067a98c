"""The functions behind the commands. Only what `rocmfix` itself exports is public.

Each starts its child processes before it imports onnx, so that the two overlap.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmfix.api.session import Session
from rocmfix.api.settings import Options, Settings, StrPath, texts
from rocmfix.findings import Report

if TYPE_CHECKING:
    from onnx import ModelProto
    from typing_extensions import Unpack


def check(model: StrPath | ModelProto, *, compare: bool = True, **options: Unpack[Options]) -> Report:
    """Say whether the model works on MIGraphX, and if not, every failing node and why. A .zip bundle is replayed."""
    settings = Settings(**options)
    if is_bundle(model):
        from rocmfix.api.bundling import replay

        return replay(Path(str(model)), settings)
    with Session(settings, reference=compare) as session:
        from rocmfix.api.checking import run_check
        from rocmfix.api.request import read_request

        return run_check(session, read_request(model, settings), compare=compare).report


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
    with Session(settings, reference=True, simplifier=True) as session:
        from rocmfix.api.freezing import FreezeOptions, run_freeze
        from rocmfix.api.request import read_request

        mxr = None if save_mxr is None else Path(save_mxr)
        chosen = FreezeOptions(force=force, outputs=texts(outputs), pin=pin, compare=compare, save_mxr=mxr, fp16=fp16)
        return run_freeze(session, read_request(model, settings), Path(output), chosen)


def fix(
    model: StrPath | ModelProto,
    output: StrPath,
    *,
    force: bool = False,
    pin: Mapping[str, Any] | Sequence[str] = (),
    allow_approximate: bool = False,
    keep_partial: bool = False,
    keep_dynamic: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Freeze the model, repair the nodes that MIGraphX gets wrong, and write it if the result is proved."""
    settings = Settings(**options)
    with Session(settings, reference=True, simplifier=not keep_dynamic) as session:
        from rocmfix.api.fixing import FixOptions, run_fix
        from rocmfix.api.request import read_request

        chosen = FixOptions(
            force=force,
            pin=pin,
            allow_approximate=allow_approximate,
            keep_partial=keep_partial,
            keep_dynamic=keep_dynamic,
        )
        return run_fix(session, read_request(model, settings), Path(output), chosen)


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
    with Session(settings, reference=True) as session:
        from rocmfix.api.bundling import BundleOptions, run_bundle
        from rocmfix.api.request import read_request

        chosen = BundleOptions(
            force=force, anonymize=anonymize, include_model=include_model, include_values=include_values
        )
        return run_bundle(session, read_request(model, settings), Path(output), chosen)


def is_bundle(model: object) -> bool:
    return isinstance(model, str | Path) and str(model).lower().endswith(".zip")
