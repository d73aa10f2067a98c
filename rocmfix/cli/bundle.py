"""`rocmfix bundle`."""

from typing import Annotated, Any

import typer

from rocmfix.cli import options
from rocmfix.cli.options import Force, ModelArgument, Output, ReportFormat


@options.with_options(options.SIZES, options.MACHINE)
def bundle(
    model: ModelArgument,
    *,
    shared: dict[str, Any],
    output: Output,
    force: Force = False,
    anonymize: Annotated[bool, typer.Option("--anonymize", help="Also rename the nodes and tensors.")] = False,
    include_values: Annotated[
        bool, typer.Option("--include-values", help="Keep real weights and samples where a fault needs them.")
    ] = False,
    include_model: Annotated[bool, typer.Option("--include-model", help="Add the whole model, weights too.")] = False,
    report_format: ReportFormat = "text",
) -> None:
    """Pack a bug report with a minimal reproducer. Nothing is uploaded.

    By default it holds no weights, samples, paths, or user or host names.

    \b
    Examples:
      rocmfix bundle model.onnx -o report.zip
      rocmfix bundle model.onnx --shape x=1,3,640,640 --anonymize -o report.zip
    """
    from rocmfix import api

    options.check_format(report_format)
    with options.on_terminal(shared) as given:
        report = api.bundle(
            model,
            output,
            force=force,
            anonymize=anonymize,
            include_model=include_model,
            include_values=include_values,
            **given,
        )
    options.finish([report], report_format)
