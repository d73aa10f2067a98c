"""What programs rely on. Names may be added to contract.json, and never taken out."""

import dataclasses
import inspect
import json
from pathlib import Path

import typer.main

import rocmfix
from rocmfix import findings
from rocmfix.cli.app import app
from rocmfix.errors import Exit
from rocmfix.rules.registry import BY_CODE, RULES

PINNED = Path(__file__).with_name("contract.json")


def flags(command, path):
    yield path, sorted(flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-")
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def surface():
    functions = {name: getattr(rocmfix, name) for name in ("check", "freeze", "fix", "bundle", "deploy", "load")}
    results = {name: each for name, each in vars(findings).items() if dataclasses.is_dataclass(each)}
    return {
        "names": rocmfix.__all__,
        "exit statuses": [f"{each.name}={each.value}" for each in Exit],
        "rule codes": sorted(BY_CODE),
        **{f"{name}()": list(inspect.signature(each).parameters) for name, each in functions.items()},
        **{name: [field.name for field in dataclasses.fields(each)] for name, each in results.items()},
        **dict(flags(typer.main.get_command(app), "rocmfix")),
    }


def test_the_public_surface_is_the_pinned_one():
    assert surface() == json.loads(PINNED.read_text())


def test_rule_codes_are_unique_and_every_page_is_whole():
    assert len(BY_CODE) == len(RULES)
    assert all(rule.title and all(rule.sections.values()) for rule in RULES)
