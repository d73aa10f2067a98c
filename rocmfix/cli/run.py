"""`rocmfix run`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from rocmfix.cli import options
from rocmfix.cli.options import Force, Output, PlainFormat

_TARGET = {
    name: options.MACHINE[name] for name in ("target", "arch", "device", "timeout", "migraphx", "backend", "python")
}


@options.with_options(_TARGET)
def run(
    package: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `deploy` wrote.", readable=False)],
    *,
    shared: dict[str, Any],
    inputs: Annotated[
        list[str] | None, typer.Option("--inputs", metavar="PATH", help="The inputs: .npz, a folder, or NAME=FILE.")
    ] = None,
    values: Annotated[
        list[str] | None, typer.Option("--value", metavar="NAME=V", help="A small input's value.")
    ] = None,
    output: Output,
    force: Force = False,
    report_format: PlainFormat = "text",
) -> None:
    """Run a package, and write its outputs to an .npz file.

    \b
    Example:
      rocmfix run package --inputs inputs.npz -o outputs.npz
    """
    from rocmfix.commands.run import run
    from rocmfix.inputs.settings import Settings
    from rocmfix.report.escape import printable

    options.check_format(report_format, ("text", "json"))
    with options.on_terminal(shared) as given:
        report = run(Settings(**given), package, output, inputs or [], values or [], force=force)
    for note in report.notes:
        print(f"warning: {printable(note)}", file=sys.stderr)
    options.finish([replace(report, notes=()) if report_format == "text" else report], report_format)
