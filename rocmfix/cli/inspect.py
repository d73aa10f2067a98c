"""`rocmfix inspect`."""

import sys
from typing import Any

from rocmfix.cli import options


@options.with_options(options.SIZES, options.RELEASE, options.UNUSED_MACHINE)
def inspect(
    model: options.ModelArgument, *, shared: dict[str, Any], report_format: options.PlainFormat = "text"
) -> None:
    """Show a model's inputs, outputs, dimensions and operators.

    It also shows the shapes that depend on data.

    \b
    Examples:
      rocmfix inspect model.onnx
      rocmfix inspect model.onnx --rocm 6.2 --format json
    """
    from rocmfix.commands import inspect as command
    from rocmfix.inputs.settings import Settings
    from rocmfix.report.overview import write_overview

    options.check_format(report_format, ("text", "json"))
    write_overview(command.inspect(model, Settings(**shared)), report_format, sys.stdout)
