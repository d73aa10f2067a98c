"""`rocmfix freeze`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rocmfix.cli import options
from rocmfix.cli.options import Force, ModelArgument, Output, Pin, ReportFormat


@options.with_options(options.SIZES, options.INTERFACE, options.MACHINE)
def freeze(
    model: ModelArgument,
    *,
    shared: dict[str, Any],
    output: Output,
    force: Force = False,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--outputs", metavar="TENSOR...", help="End the model at these; the tail goes in a second file."),
    ] = None,
    pin: Pin = None,
    compare: Annotated[
        bool | None, typer.Option(help="Compare the numbers on MIGraphX. By default only where that is quick.")
    ] = None,
    save_mxr: Annotated[
        Path | None,
        typer.Option(metavar="[FILE]", help="Also save the compiled program, by default beside the output."),
    ] = None,
    fp16: Annotated[bool, typer.Option("--fp16", help="Compile in half precision, and report the error.")] = False,
    report_format: ReportFormat = "text",
) -> None:
    """Write the model with fixed shapes, and check it again.

    The result is verified against the original.

    \b
    Examples:
      rocmfix freeze model.onnx --shape x=1,640,84 -o model.static.onnx
      rocmfix freeze model.onnx --dim batch=1,4,8 -o model.static.onnx
      rocmfix freeze model.onnx --dim sequence_length=1..64 -o model.bounded.onnx
      rocmfix freeze detector.onnx --outputs boxes scores -o head.onnx
    """
    from rocmfix.context import Context
    from rocmfix.inputs.settings import Settings

    options.check_format(report_format)
    with options.on_terminal(shared) as given, Context(Settings(**given), reference=True, simplifier=True) as context:
        from rocmfix.commands.freeze import freeze_each

        mxr = output.with_suffix(".mxr") if save_mxr == Path() else save_mxr
        reports = list(
            freeze_each(
                context,
                model,
                output,
                force=force,
                outputs=outputs or (),
                pin=pin or (),
                compare=compare,
                save_mxr=mxr,
                fp16=fp16,
            )
        )
    options.finish(reports, report_format, several=len(reports) > 1)
