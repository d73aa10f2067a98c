"""`rocmfix fix`."""

from typing import Annotated, Any

import typer

from rocmfix.cli import options
from rocmfix.cli.options import Force, ModelArgument, Output, Pin, ReportFormat


@options.with_options(options.SIZES, options.INTERFACE, options.MACHINE)
def fix(
    model: ModelArgument,
    *,
    shared: dict[str, Any],
    output: Output,
    force: Force = False,
    pin: Pin = None,
    allow_approximate: Annotated[
        bool, typer.Option("--allow-approximate", help="Also use repairs that hold in a range or change precision.")
    ] = False,
    keep_partial: Annotated[
        bool, typer.Option("--keep-partial", help="Write the model even if errors remain.")
    ] = False,
    keep_dynamic: Annotated[
        bool, typer.Option("--keep-dynamic", help="Leave the shapes open, and use only repairs that need no sizes.")
    ] = False,
    fp16: Annotated[
        bool, typer.Option("--fp16", help="Write a half-precision model that keeps float32 where it must.")
    ] = False,
    report_format: ReportFormat = "text",
) -> None:
    """Repair what MIGraphX gets wrong, and prove the result.

    It freezes the model first.

    \b
    Examples:
      rocmfix fix model.onnx --shape x=1,3,640,640 -o model.fixed.onnx
      rocmfix fix model.onnx --inputs sample.npz --rocm 6.2 -o model.fixed.onnx
      rocmfix fix model.onnx --keep-dynamic -o model.fixed.onnx
    """
    from rocmfix import api

    options.check_format(report_format)
    with options.on_terminal(shared) as given:
        report = api.fix(
            model,
            output,
            force=force,
            pin=pin or (),
            allow_approximate=allow_approximate,
            keep_partial=keep_partial,
            keep_dynamic=keep_dynamic,
            fp16=fp16,
            **given,
        )
    options.finish([report], report_format)
