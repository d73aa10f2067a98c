"""`rocmfix deploy`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rocmfix.cli import options
from rocmfix.cli.options import ModelArgument, Pin, ReportFormat


@options.with_options(options.SIZES, options.INTERFACE, options.MACHINE)
def deploy(
    model: ModelArgument,
    *,
    shared: dict[str, Any],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.", readable=False)],
    force: Annotated[bool, typer.Option("--force", help="Replace a package. No other folder is replaced.")] = False,
    pin: Pin = None,
    report_format: ReportFormat = "text",
) -> None:
    """Write a package that runs, with the most on the GPU.

    It freezes or bounds the model and repairs it. What MIGraphX still cannot do runs on ONNX Runtime.

    \b
    Examples:
      rocmfix deploy model.onnx --shape x=1,3,640,640 -o package
      rocmfix deploy model.onnx --dim batch=1 --dim sequence_length=1..64 -o package
      rocmfix deploy model.onnx --dim batch=1,4,16 -o package
    """
    from rocmfix import api

    options.check_format(report_format)
    with options.on_terminal(shared) as given:
        report = api.deploy(model, output, force=force, pin=pin or (), **given)
    options.finish([report], report_format)
