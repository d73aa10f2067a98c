"""What a command shows while it works, and when it ends."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from rocmfix.cli.flags import Keywords

if TYPE_CHECKING:
    from rocmfix.findings import Report


@contextlib.contextmanager
def watched() -> Iterator[Keywords]:
    """The keywords for a progress display, and for a way to ask questions where there is a terminal."""
    from rocmfix.report.escape import printable
    from rocmfix.report.progress import progress_display

    with contextlib.ExitStack() as display:
        show = [display.enter_context(progress_display())]

        def ask(question: str) -> str:
            display.close()
            answer = str(typer.prompt(printable(question), err=True))
            show[0] = display.enter_context(progress_display())
            return answer

        interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        yield {"progress": lambda message: show[0](message), "ask": ask if interactive else None}


def finish(report: "Report", report_format: str) -> None:
    from rocmfix.report.render import write
    from rocmfix.report.several import JointReport

    write(report.reports, report_format, sys.stdout, several=isinstance(report, JointReport))
    raise typer.Exit(report.exit_status)
