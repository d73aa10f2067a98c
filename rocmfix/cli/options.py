"""The options that several commands share, declared once."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocmfix.errors import InputError

if TYPE_CHECKING:
    from rocmfix.findings import Report

Command = Callable[..., None]


def _option(*names: str, metavar: str | None = None, help: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **more)


ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", readable=False)]
Output = Annotated[Path, _option("--output", "-o", metavar="FILE", help="The file to write.", readable=False)]
Force = Annotated[bool, _option("--force", help="Replace an existing output. The input is never replaced.")]
Pin = Annotated[list[str] | None, _option("--pin", metavar="NAME=VALUE", help="Turn an input into a constant.")]
ReportFormat = Annotated[
    str, _option("--format", metavar="text|json|markdown|sarif|html", help="The report's form, on stdout.")
]
PlainFormat = Annotated[str, _option("--format", metavar="text|json", help="The report's form, on stdout.")]

_Texts = list[str] | None
SIZES = {
    "shapes": Annotated[
        _Texts, _option("--shape", "--input-dim", metavar="NAME=1,3,640,640", help="One input's shape. Repeatable.")
    ],
    "dims": Annotated[_Texts, _option("--dim", metavar="NAME=N", help="Every axis with that name. 1..64 is a range.")],
    "shapes_file": Annotated[str | None, _option("--shapes-file", metavar="FILE", help="Shapes in JSON or TOML.")],
    "inputs": Annotated[
        _Texts,
        _option("--inputs", metavar="PATH", help="Samples, which also give the shapes: .npz, a folder, or NAME=FILE."),
    ],
    "values": Annotated[
        _Texts, _option("--value", metavar="NAME=V", help="An input's range of values, as LO..HI, or its sample value.")
    ],
}
INTERFACE = {
    "max_length": Annotated[
        int | None, _option("--max-length", metavar="N", help="The bound on a length that data decides.")
    ],
    "keep_outputs": Annotated[
        _Texts, _option("--keep-outputs", metavar="PATTERN", help="Keep only these outputs. Repeatable.")
    ],
}
RELEASE = {"rocm": Annotated[str | None, _option("--rocm", metavar="X.Y", help="Also predict for this ROCm release.")]}
MACHINE = {
    "target": Annotated[
        str | None,
        _option("--target", metavar="auto|gpu|sim|ref|cpu", help="auto: a GPU, else the simulator, else ref."),
    ],
    "arch": Annotated[
        str | None, _option("--arch", metavar="CARD", help="The card to simulate, as gfx90a (the default) or MI210.")
    ],
    "device": Annotated[int | None, _option("--device", metavar="N", min=0, help="The GPU, counted from 0.")],
    "optimize": Annotated[bool, _option("--optimize", help="On ref, also run the optimizer of a GPU compile.")],
    "timeout": Annotated[
        float | None, _option("--timeout", metavar="SECONDS", help="For one call into MIGraphX (1800; on ref 120).")
    ],
    "time_limit": Annotated[
        float | None, _option("--time-limit", metavar="SECONDS", help="For locating faults (3600; on ref 1800).")
    ],
    "budget": Annotated[
        float | None, _option("--budget", metavar="SECONDS", help="For comparing numbers on ref (20).")
    ],
    "rtol": Annotated[float | None, _option("--rtol", metavar="X", help="The relative tolerance.")],
    "atol": Annotated[float | None, _option("--atol", metavar="X", help="The absolute tolerance.")],
    "ignore": Annotated[_Texts, _option("--ignore", metavar="CODE", help="Leave out a rule's findings. Repeatable.")],
    **RELEASE,
    "migraphx": Annotated[
        str | None, _option("--migraphx", metavar="PATH", help="The install to use: a prefix, library or module.")
    ],
    "backend": Annotated[
        str | None, _option("--backend", metavar="auto|c|python", help="MIGraphX's C API, or its Python module.")
    ],
    "python": Annotated[str | None, _option("--python", metavar="PATH", help="The interpreter that has that module.")],
}
UNUSED_MACHINE = {
    "target": Annotated[str | None, typer.Option("--target", hidden=True)],
    "arch": Annotated[str | None, typer.Option("--arch", hidden=True)],
    "timeout": Annotated[float | None, typer.Option("--timeout", hidden=True)],
    "optimize": Annotated[bool, typer.Option("--optimize", hidden=True)],
}
"""For the commands that never call MIGraphX, so that a script can pass the same options to every command."""


def with_options(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Add groups of options to a command, which gets those that were given as its `shared` argument."""
    added = {name: annotation for group in groups for name, annotation in group.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            shared = {name: arguments.pop(name) for name in added}
            command(shared={name: value for name, value in shared.items() if value is not None}, **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "shared"]
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_default(annotation), annotation=annotation)
            for name, annotation in added.items()
        ]
        wrapper.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *more)}
        return wrapper

    return decorate


def _default(annotation: Any) -> bool | None:
    return False if annotation.__origin__ is bool else None


def check_format(chosen: str, allowed: Sequence[str] = ("text", "json", "markdown", "sarif", "html")) -> None:
    if chosen not in allowed:
        raise InputError(f"--format must be one of {', '.join(allowed)}, not {chosen!r}")


@contextlib.contextmanager
def on_terminal(shared: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with a progress display and a way to ask questions where there is a terminal."""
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
        yield {**shared, "progress": lambda message: show[0](message), "ask": ask if interactive else None}


def finish(reports: "Sequence[Report]", report_format: str, *, several: bool = False) -> None:
    from rocmfix.commands.batch import worst_status
    from rocmfix.report.render import write

    write(reports, report_format, sys.stdout, several=several)
    raise typer.Exit(worst_status(reports))
