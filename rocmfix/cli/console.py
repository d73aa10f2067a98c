"""What a command shows while it works, and when it ends."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import typer

from rocmfix.cli.flags import Keywords

if TYPE_CHECKING:
    from rocmfix.findings import Report


class _LogLines(logging.Handler):
    def __init__(self, print_line: Callable[[str], None]) -> None:
        super().__init__()
        self._print_line = print_line

    def emit(self, record: logging.LogRecord) -> None:
        self._print_line(record.getMessage())


@contextlib.contextmanager
def watched(verbose: bool) -> Iterator[Keywords]:
    """The keywords for a progress display, and for a way to ask questions where there is a terminal."""
    from rocmfix.report.escape import printable
    from rocmfix.report.progress import progress_display

    with progress_display() as display, contextlib.ExitStack() as cleanup:

        def ask(question: str) -> str:
            with display.hidden():
                return str(typer.prompt(printable(question), err=True))

        if verbose:
            logger, handler = logging.getLogger("rocmfix"), _LogLines(display.print)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            cleanup.callback(logger.removeHandler, handler)
        is_interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        yield {"progress": display.show, "ask": ask if is_interactive else None}


def finish(report: "Report", form: str) -> None:
    import_module(f"rocmfix.report.{form}").write(report, sys.stdout)
    raise typer.Exit(report.exit_status)
