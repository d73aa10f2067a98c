"""Runs a command on each of several models, or on each size of a list in --dim."""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from rocmfix.context import Context
from rocmfix.errors import Exit, InputError, RocmfixError
from rocmfix.findings import ModelInfo, Report
from rocmfix.graph.load import ModelSource
from rocmfix.inputs.flags import StrPath
from rocmfix.inputs.given import read_values
from rocmfix.inputs.options import (
    BundleOptions,
    CheckOptions,
    FixOptions,
    FreezeOptions,
    ProgramOptions,
    RewriteOptions,
)
from rocmfix.inputs.request import Request
from rocmfix.inputs.variants import Variant, in_words, named_for, read_variants
from rocmfix.outputs.report import new_report
from rocmfix.outputs.write import Destination
from rocmfix.plan.decide import Decision
from rocmfix.report.several import joined

Writing = TypeVar("Writing", bound=FreezeOptions | FixOptions | BundleOptions)


def check_each_size(
    check: Callable[[Context, Request, CheckOptions], Report],
    context: Context,
    source: ModelSource,
    options: CheckOptions,
) -> Report:
    variants = read_variants(source, options)
    return _each_size(context, [(variant, partial(check, context, request, options)) for variant, request in variants])


def write_each_size(
    command: Callable[[Context, Request, Path, Writing], Report],
    context: Context,
    source: ModelSource,
    output: Path,
    options: Writing,
) -> Report:
    """Bad input for any size is refused before the first file is written."""
    jobs = []
    for variant, request in read_variants(source, options):
        path, own = named_for(output, variant), _for_variant(options, variant)
        tail = own.tail_file(path) if isinstance(own, FreezeOptions) else None
        program = own.program_file(path) if isinstance(own, ProgramOptions) else None
        Destination(path, own.force, tail, program).check(request)
        if isinstance(own, RewriteOptions):
            read_values(request.model, own.pin, request.sizes.specs, "--pin")
        jobs.append((variant, partial(command, context, request, path, own)))
    return _each_size(context, jobs)


def _for_variant(options: Writing, variant: Variant) -> Writing:
    if isinstance(options, ProgramOptions) and options.save_mxr and Path(options.save_mxr).name:
        return cast(Writing, replace(options, save_mxr=named_for(Path(options.save_mxr), variant)))
    return options


def _each_size(context: Context, jobs: Sequence[tuple[Variant, Callable[[], Report]]]) -> Report:
    reports = []
    for number, (variant, job) in enumerate(jobs, 1):
        with context.working_on("size", number, len(jobs)):
            reports.append(replace(job(), variant=in_words(variant) or None))
    return joined(reports) if len(reports) > 1 else reports[0]


def _find_models(places: Sequence[StrPath]) -> list[Path]:
    """A folder stands for every .onnx file under it, hidden folders aside."""
    models = []
    for place in map(Path, places):
        if not place.is_dir():
            models.append(place)
            continue
        files = (each for each in sorted(place.rglob("*")) if each.suffix.lower() == ".onnx" and not each.is_dir())
        found = [each for each in files if not any(part.startswith(".") for part in each.relative_to(place).parts)]
        if not found:
            raise InputError(f"there is no .onnx file in the folder {place}")
        models += found
    return list(dict.fromkeys(models))


def for_each_model(places: Sequence[StrPath], check: Callable[[Path], Report], jobs: int) -> Report:
    """A model that cannot be checked gets a report that says why."""
    if not (models := _find_models(places)):
        raise InputError("the list of models is empty")
    waiting: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
    reports: dict[Path, Report] = {}

    def work() -> None:
        while (model := waiting.get()) is not None:
            reports[model] = _guarded(check, model)

    # Daemon threads, so that Ctrl-C does not wait for them; their workers end with this process.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(jobs, len(models)))]
    for item in (*models, *[None] * len(threads)):
        waiting.put(item)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return joined([each for model in models for each in reports[model].reports])


def _guarded(check: Callable[[Path], Report], model: Path) -> Report:
    try:
        return check(model)
    except RocmfixError as error:
        status, text = error.exit_status, str(error)
    except Exception as error:
        status, text = Exit.INTERNAL, f"a fault in rocmfix itself ({type(error).__name__}: {error})"
    return new_report("check", ModelInfo(path=str(model)), Decision("unknown", "Not checked."), status, error=text)
