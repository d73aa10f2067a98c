"""The command table."""

from typing import Annotated

import typer

from rocmfix._version import VERSION
from rocmfix.cli import runtime
from rocmfix.cli.commands import COMMANDS
from rocmfix.cli.flags import GroupedCommand

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rocmfix {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find, explain and repair what stops an ONNX model from running on MIGraphX.

    \b
    Examples:
      rocmfix runtime install                  # no AMD GPU: get a CPU-only MIGraphX
      rocmfix check model.onnx
      rocmfix freeze model.onnx --shape x=1,3,640,640 -o model.static.onnx
      rocmfix fix model.onnx --shape x=1,3,640,640 -o model.fixed.onnx
      rocmfix deploy model.onnx --shape x=1,3,640,640 -o package
      rocmfix bundle model.onnx -o report.zip

    \b
    Exit status: 0 accepted, 1 the model has errors, 2 bad usage or input,
    3 no verdict, 4 a fault in rocmfix.
    """


for command in COMMANDS:
    app.command(cls=GroupedCommand)(command)
app.add_typer(runtime.app, name="runtime")
