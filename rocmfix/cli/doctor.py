"""`rocmfix doctor`."""

from enum import Enum
from typing import Annotated

import typer


class Format(str, Enum):
    text = "text"
    json = "json"


def doctor(
    report_format: Annotated[Format, typer.Option("--format", help="The report's form.")] = Format.text,
    migraphx: Annotated[
        str | None, typer.Option(metavar="PATH", help="Try only this install: a prefix, a library or a module.")
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="auto|c|python", help="Try only MIGraphX's C API, or only its Python module.")
    ] = "auto",
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter that has the migraphx module.")
    ] = None,
    device: Annotated[int | None, typer.Option(metavar="N", min=0, help="The GPU to try, counted from 0.")] = None,
    arch: Annotated[
        str | None, typer.Option(metavar="CARD", help="The card to try the simulator as, such as gfx1100 or MI300X.")
    ] = None,
) -> None:
    """Show which MIGraphX installs and GPUs work here.

    It also says how to mend those that do not.

    Each target is proved with a tiny model. The exit status is 0 whatever is found.

    \b
    Examples:
      rocmfix doctor
      rocmfix doctor --format json
      rocmfix doctor --arch MI300X
      rocmfix doctor --python /usr/bin/python3.8 --device 1
    """
    from rocmfix.machine.doctor import examine
    from rocmfix.report.doctor import as_json, as_text
    from rocmfix.runners.migraphx.engine import EngineOptions

    checkup = examine(EngineOptions(migraphx=migraphx, backend=backend, python=python, device=device, arch=arch))
    print(as_json(checkup) if report_format is Format.json else as_text(checkup))
