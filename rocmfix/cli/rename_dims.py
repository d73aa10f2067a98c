"""`rocmfix rename-dims`."""

from typing import Annotated, Any

import typer

from rocmfix.cli import options


@options.with_options(options.SIZES, options.UNUSED_MACHINE)
def rename_dims(
    model: options.ModelArgument,
    *,
    shared: dict[str, Any],
    output: options.Output,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="TENSOR:AXIS=NAME", help="Name one axis; OLD=NEW renames all. Repeatable."),
    ] = None,
    force: options.Force = False,
    report_format: options.ReportFormat = "text",
) -> None:
    """Give axes that wrongly share a name their own. The model stays dynamic.

    \b
    Examples:
      rocmfix rename-dims model.onnx --shape p3=1,2,32,32 --shape p4=1,2,16,16 -o renamed.onnx
      rocmfix rename-dims model.onnx --rename p4:2=height4 --rename p4:3=width4 -o renamed.onnx
    """
    from rocmfix.commands import rename_dims as command
    from rocmfix.inputs.settings import Settings

    options.check_format(report_format)
    options.finish([command.rename_dims(model, output, rename or (), Settings(**shared), force=force)], report_format)
