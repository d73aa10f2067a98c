"""The command table."""

import typer

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def _root() -> None:
    """Find, explain and repair what stops an ONNX model from running on MIGraphX."""
