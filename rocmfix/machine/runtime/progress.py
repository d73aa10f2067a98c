"""Shows an install's steps on stderr: a bar on a terminal, a line for each elsewhere."""

import contextlib
import sys
from collections.abc import Callable, Iterator


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def step(label: str, total_bytes: int | None = None) -> Iterator[Callable[..., None]]:
    """Yields a function that takes how much is done, and the total if that was not known before."""
    if not sys.stderr.isatty():
        say(f"{label} ({total_bytes / 1e6:.1f} MB)" if total_bytes else label)
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeElapsedColumn, TransferSpeedColumn

    figures = (DownloadColumn(), TransferSpeedColumn()) if total_bytes else (TimeElapsedColumn(),)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), *figures)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total_bytes)
        yield lambda done, total=None: bar.update(task, completed=done, total=total)
