"""The manual says what the product does."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest
import typer.main

import rocmfix
from rocmfix.cli.app import app
from rocmfix.cli.arguments import regroup
from tools import reference

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
EACH_PAGE = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
# rocmfix sets these for its own child processes.
INTERNAL = {"ROCMFIX_PASS_FILE", "ORT_DISABLE_TELEMETRY", "OPENBLAS_NUM_THREADS"}
INTERNAL |= {f"ROCMFIX_SIM_{name}" for name in ("ARCH", "CACHE", "COMPUTE_UNITS", "LINKER", "LOADER", "WAVE_SIZE")}


def read(path):
    return path.read_text(encoding="utf-8")


def commands_in(text):
    """The words of each rocmfix command that starts a line, without a redirection."""
    lines = re.findall(r"^(?:\$ )?rocmfix (.*)", "\n".join(re.findall(r"```\w+\n(.*?)```", text, re.S)), re.M)
    return [shlex.split(line.partition(" >")[0], comments=True) for line in lines]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_generated_pages_are_current():
    assert not [name for name, text in reference.pages().items() if read(ROOT / "docs" / name) != text], "make docs"


@EACH_PAGE
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@EACH_PAGE
def test_every_command_line_is_one_that_rocmfix_takes(page):
    """The guides' commands are also run, in test_guides.py."""
    root = typer.main.get_command(app)
    for words in commands_in(read(page)):
        command, rest = root, regroup(words)
        while hasattr(command, "commands"):
            command, rest = command.commands[rest[0]], rest[1:]
        with contextlib.closing(command.make_context("rocmfix", rest)) as parsed:
            assert not parsed.args


def test_the_list_of_environment_variables_is_the_sources():
    files = [file for suffix in ("py", "cpp", "hpp") for file in ROOT.glob(f"rocmfix/**/*.{suffix}")]
    source = "\n".join(map(read, files))
    own = set(re.findall(r'"(ROCMFIX_\w*[A-Z])"', source))
    others = set(re.findall(r'(?:environ\.get|getenv|\b_variable)\("([A-Z]\w+)"', source))
    listed = set(re.findall(r"`([A-Z][A-Z_]+)`", read(ROOT / "docs" / "environment.md")))
    assert (own | others) - INTERNAL <= listed
    assert not [name for name in listed if f'"{name}"' not in source]


def test_the_changelog_starts_with_this_version():
    assert re.search(r"^## (.*)", read(ROOT / "CHANGELOG.md"), re.M)[1] == rocmfix.__version__
