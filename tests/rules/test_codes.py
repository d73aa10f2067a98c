"""`explain` knows every code that a report can print."""

import ast
import json
from pathlib import Path

import pytest

import rocmfix
from rocmfix.rules.registry import BY_CODE
from tests.shared import cli

CODE_PARAMETERS = ("code", "rule")


def literal_codes(source):
    """The strings that are passed as a `code` or a `rule`, by keyword or to a function of the same file."""
    nodes = list(ast.walk(ast.parse(source)))
    formals = {each.name: [arg.arg for arg in each.args.args] for each in nodes if isinstance(each, ast.FunctionDef)}
    for call in (each for each in nodes if isinstance(each, ast.Call)):
        by_position = zip(formals.get(getattr(call.func, "id", None), ()), call.args, strict=False)
        for name, value in (*by_position, *((each.arg, each.value) for each in call.keywords)):
            if name in CODE_PARAMETERS and isinstance(value, ast.Constant) and isinstance(value.value, str):
                yield value.value


def test_every_code_in_the_source_has_a_page():
    files = Path(rocmfix.__file__).parent.rglob("*.py")
    found = {code for file in files for code in literal_codes(file.read_text(encoding="utf-8"))}
    assert found == {rule.code for rule in BY_CODE.values()}


def test_the_search_sees_both_ways_to_pass_a_code():
    assert set(literal_codes("def change(rule, text): ...\nchange('a', 'b')\nFinding(code='c')")) == {"a", "c"}


@pytest.mark.parametrize("code", ["lrn", "old-opset"])
def test_explain(code):
    assert json.loads(cli("explain", code, "--format", "json").stdout)["code"] == code
