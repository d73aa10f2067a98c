"""`rocmfix runtime install` and `rocmfix runtime remove`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Get or remove a CPU-only MIGraphX and a simulated GPU. With them you can check models without a GPU.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def install(
    simulator: Annotated[
        bool | None,
        typer.Option(
            "--simulator/--no-simulator",
            help="Insist on the simulated GPU, or leave it out. By default it comes too, where it can run.",
            show_default=False,
        ),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A Debian mirror. Default: ROCMFIX_MIRROR, else the one that apt uses."),
    ] = None,
    keyring: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Debian's archive keys. Default: this machine's copy.")
    ] = None,
    suite: Annotated[str, typer.Option(metavar="NAME", help="The Debian suite to take the packages from.")] = "sid",
    allow_expired: Annotated[
        bool, typer.Option("--allow-expired", help="Accept a signed index past its date, as a snapshot's is.")
    ] = False,
    from_folder: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Install from the .deb files in DIR, offline.")
    ] = None,
    download_to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Install nothing; save the files that --from needs in DIR.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a runtime that is already there.")] = False,
) -> None:
    """Put Debian's MIGraphX and a simulated GPU in your cache folder.

    It needs no root and changes nothing else. Debian's signature is checked, and a tiny model must run before the
    runtime appears.

    \b
    Examples:
      rocmfix runtime install
      rocmfix runtime install --no-simulator
      rocmfix runtime install --mirror URL --keyring debian-archive-keyring.gpg
      rocmfix runtime install --download-to debs
      rocmfix runtime install --from debs
    """
    from rocmfix.machine.runtime import commands, sources

    source = sources.SourceOptions(
        mirror=mirror, keyring=keyring, suite=suite, allow_expired=allow_expired, folder=from_folder
    )
    if download_to:
        print(commands.download(source, download_to, with_simulator=simulator))
    else:
        print(commands.install(source, force=force, with_simulator=simulator))


@app.command()
def remove() -> None:
    """Delete the runtime and the simulator from your cache folder."""
    from rocmfix.machine.runtime import commands

    print(commands.remove())
