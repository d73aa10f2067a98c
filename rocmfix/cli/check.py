"""`rocmfix check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rocmfix.cli.options import INTERFACE, MACHINE, SIZES, ReportFormat, check_format, finish, on_terminal, with_options


@with_options(SIZES, INTERFACE, MACHINE)
def check(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="ONNX files, folders of them, or a bundle.", readable=False)
    ],
    *,
    shared: dict[str, Any],
    compare: Annotated[
        bool, typer.Option(help="Compare the numbers. Without that, a run of over 1 s is skipped too.")
    ] = True,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first error that is located.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Count warnings as errors.")] = False,
    fp16: Annotated[bool, typer.Option("--fp16", help="Also name the first node that fails in float16.")] = False,
    jobs: Annotated[int, typer.Option("--jobs", "-j", metavar="N", min=1, help="Models to check at once.")] = 1,
    report_format: ReportFormat = "text",
) -> None:
    """Say whether a model works on MIGraphX, and if not, why.

    It names every node that fails.

    \b
    Examples:
      rocmfix check model.onnx --shape x=1,3,640,640
      rocmfix check model.onnx --inputs sample.npz --rocm 6.2
      rocmfix check exports/ --no-compare --jobs 4 --format sarif
      rocmfix check report.zip
    """
    from rocmfix import Report, api
    from rocmfix.commands import batch

    check_format(report_format)
    several = len(models) > 1 or models[0].is_dir()
    with on_terminal(shared) as options:

        def one(model: Path) -> Report:
            return api.check(model, compare=compare, fail_fast=fail_fast, strict=strict, fp16=fp16, **options)

        reports = batch.check_all(batch.find_models(models), one, jobs) if several else [one(models[0])]
    finish(reports, report_format, several=several)
