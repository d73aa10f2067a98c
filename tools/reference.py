"""The manual's generated pages. `python -m tools.reference` writes them."""

import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer.main

from rocmfix.cli.app import app
from rocmfix.crashlog.kinds import KINDS
from rocmfix.crashlog.switches import EFFECTS
from rocmfix.inputs.flags import HelpGroup
from rocmfix.report.rules import manual
from rocmfix.runners.migraphx.switches import FIRST_RELEASE
from rocmfix.runners.simulator.cards import CARDS, HYGON

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = "`make docs` writes this page from the source."


def pages() -> dict[str, str]:
    return {"commands.md": _page(_commands()), "tables.md": _page(_tables()), "rules.md": manual()}


def _page(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    escaped = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *escaped))


def _commands() -> Iterator[str]:
    root = typer.main.get_command(app)
    commands = dict(_leaves(root))
    flags_by_group: dict[str, dict[tuple[str, str], list[str]]] = {}
    yield from ("# Commands and flags", f"{_GENERATED} Every command has `--help` (`-h`).")
    yield _table(("Flag of `rocmfix` itself", "Meaning"), map(_flag, root.params))
    for name, command in commands.items():
        yield f"## {name}"
        yield from _description(name, command)
        own = []
        for option in (each for each in command.params if each.param_type_name == "option"):
            if (group := option.rich_help_panel) in (None, HelpGroup.OWN.value):
                own.append(_flag(option))
            else:
                flags_by_group.setdefault(group, {}).setdefault(_flag(option), []).append(name)
        if own:
            yield _table(("Flag", "Meaning"), own)
    for group in (each.value for each in HelpGroup if each.value in flags_by_group):
        yield f"## {group}"
        rows = ((*flag, ", ".join(names)) for flag, names in flags_by_group[group].items())
        yield _table(("Flag", "Meaning", "Commands"), rows)


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaves(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _description(name: str, command: Any) -> Iterator[str]:
    for argument in (each for each in command.params if each.param_type_name == "argument"):
        yield f"`rocmfix {name} {argument.metavar}`: {argument.help}"
    prose, _, examples = inspect.cleandoc(command.help).partition("\b\n")
    yield " ".join(prose.split())
    if examples:
        lines = textwrap.dedent(examples.partition("\n")[2])
        yield f"```sh\n{lines}\n```"


def _flag(option: Any) -> tuple[str, str]:
    names = ", ".join(f"`{each}`" for each in (*option.opts, *option.secondary_opts))
    return f"{names} `{option.metavar}`" if option.metavar else names, option.help


def _tables() -> Iterator[str]:
    yield from ("# Tables", _GENERATED)
    yield from ("## Cards", "`--arch` takes any of these names. Case, spaces and brand words do not matter.")
    cards = ((arch, ", ".join(names), ", ".join(HYGON.get(arch, ()))) for arch, names in CARDS.items())
    yield _table(("Architecture", "AMD's cards", "Hygon's cards that it stands in for"), cards)
    yield "## Kinds of failure in a log"
    kinds = {kind.name: (f"`{kind.name}`", f"`{kind.owner}`", kind.title) for kind in KINDS if kind.owner}
    yield _table(("Kind", "Owner", "What happened"), sorted(kinds.values(), key=lambda row: (row[1], row[0])))
    yield from ("## Switches", "`explain` offers these variables of MIGraphX, if the log's release has them.")
    switches = ((f"`{name}`", FIRST_RELEASE[name], effect) for name, effect in EFFECTS.items())
    yield _table(("Variable", "From ROCm", "With it, MIGraphX"), switches)


if __name__ == "__main__":
    for file, text in pages().items():
        (DOCS / file).write_text(text, encoding="utf-8")
