"""What a command shows while it works, and when it ends."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from importlib import import_module

import typer

import rocmfix
from rocmfix.cli.flags import Keywords
from rocmfix.findings import ChosenSizes


@contextlib.contextmanager
def watched(verbose: bool) -> Iterator[Keywords]:
    """The keywords for a progress display, and for a way to ask questions where there is a terminal."""
    from rocmfix.report import size_wording
    from rocmfix.report.escape import encoding_of, pasteable, printable
    from rocmfix.report.progress import progress_display

    with progress_display() as display, contextlib.ExitStack() as cleanup:

        def ask(question: str) -> str:
            with display.hidden():
                return str(typer.prompt(printable(question), default="", show_default=False, err=True))

        def announce(chosen: ChosenSizes) -> None:
            display.print(size_wording.TITLE)
            for line in size_wording.lines(chosen):
                display.print(f"  {line}")
            display.print(size_wording.FLAGS)
            display.print(f"  {pasteable(chosen.flags, encoding_of(sys.stderr))}")

        if verbose:
            logger = logging.getLogger("rocmfix")
            logger.setLevel(logging.INFO)
            logger.addHandler(display)
            cleanup.callback(logger.removeHandler, display)
        is_interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        yield {"progress": display.show, "on_chosen_sizes": announce, "ask": ask if is_interactive else None}


def finish(report: "rocmfix.Report", form: str) -> None:
    import_module(f"rocmfix.report.{form}").write(report, sys.stdout)
    raise typer.Exit(report.exit_status)
