"""`rocmfix explain`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rocmfix.cli import options


@options.with_options(options.SIZES, options.MACHINE)
def explain(
    subject: Annotated[
        str | None, typer.Argument(metavar="[CODE|LOG]", help="A rule's code, a log file, or - for standard input.")
    ] = None,
    *,
    shared: dict[str, Any],
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="The model that the log is about.")] = None,
    report_format: options.PlainFormat = "text",
) -> None:
    """Show a rule's page, or what a crash log means.

    The log may come from another machine. rocmfix says whose problem it is, quotes the line that matters, and gives
    the next command.

    \b
    Examples:
      rocmfix explain                       # list the rules
      rocmfix explain empty-concat-input
      docker logs server 2>&1 | rocmfix explain -
      rocmfix explain crash.log --model model.onnx
    """
    from rocmfix.commands import explain as command
    from rocmfix.inputs.settings import Settings
    from rocmfix.report import crash_log, rules

    options.check_format(report_format, ("text", "json"))
    if subject is None:
        rules.write_index(report_format, sys.stdout)
        return
    result = command.explain(subject, model, Settings(**shared))
    if isinstance(result, command.ExplainedLog):
        crash_log.write_log(result.log, report_format, sys.stdout, result.next_steps, result.report)
    else:
        rules.write_rule(result, report_format, sys.stdout)
