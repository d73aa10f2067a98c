"""Gives a command a flag for each field of its options, and sorts them into groups in --help."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from rocmfix.inputs.flags import Flag, HelpGroup, Options

Keywords = dict[str, Any]
"""The options as the API takes them."""
Command = Callable[..., None]


def option(flag: Flag, **more: Any) -> Any:
    group = flag.group.value
    return typer.Option(
        *flag.names, metavar=flag.metavar, help=flag.help, rich_help_panel=group, show_default=False, **more
    )


def with_flags(kind: type[Options]) -> Callable[[Command], Command]:
    """The command gets the flags that were given as its `keywords`."""
    declared = kind.declared()
    added = [_parameter(each, declared[each.name]) for each in fields(kind) if each.name in declared]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in declared}
            command(keywords={name: value for name, value in given.items() if value is not None}, **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "keywords"]
        wrapper.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return wrapper

    return decorate


def _parameter(field: Field[Any], flag: Flag) -> inspect.Parameter:
    """The API takes mappings and paths too. On the command line, all but numbers and switches are text."""
    stated = get_args(field.type)[0]
    simple = next((each for each in (bool, int, float) if each in (stated, *get_args(stated))), str)
    parsed: Any = list[str] if field.default == () else simple
    annotation = Annotated[parsed | None, option(flag)]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


class GroupedCommand(TyperCommand):
    """Typer groups options only when it draws with Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], **{group.value: [] for group in HelpGroup}}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                group = getattr(parameter, "rich_help_panel", None) or HelpGroup.COMMON.value
                sections["Arguments" if parameter.param_type_name == "argument" else group].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
