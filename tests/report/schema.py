"""Derives the JSON schema from the result types: `python -m tests.report.schema` rewrites the published one."""

import ast
import dataclasses
import inspect
import json
import typing
from itertools import pairwise
from pathlib import Path

from rocmfix import findings

PUBLISHED = Path(__file__).parents[2] / "docs" / "report.schema.json"
_SIMPLE = {
    str: {"type": "string"},
    int: {"type": "integer"},
    bool: {"type": "boolean"},
    type(None): {"type": "null"},
    float: {"$ref": "#/$defs/Number"},
}


def derive():
    definitions = {}
    report = _schema(findings.Report, definitions)
    version = {"const": findings.SCHEMA_VERSION}
    definitions["Report"]["properties"] = {"schema_version": version, **definitions["Report"]["properties"]}
    definitions["Report"]["required"].insert(0, "schema_version")
    several = {"verdict": _schema(findings.Verdict, definitions), "reports": {"type": "array", "items": report}}
    definitions["Reports"] = {
        "description": "The result of `check` on several models or a folder. The verdict is the worst of them.",
        "type": "object",
        "required": ["schema_version", *several],
        "properties": {"schema_version": version, **several},
    }
    definitions["Number"] = {
        "description": "JSON has no NaN or infinity, so those are strings.",
        "anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "rocmfix report",
        "description": "The output of --format json. Fields may be added without a new schema_version.",
        "anyOf": [report, {"$ref": "#/$defs/Reports"}],
        "$defs": definitions,
    }


def _schema(hint, definitions):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        if hint.__name__ not in definitions:
            _define(hint, definitions)
        return {"$ref": f"#/$defs/{hint.__name__}"}
    if origin is None:
        return _SIMPLE[hint]
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _schema(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1], definitions)}
    choices = [_schema(each, definitions) for each in arguments]
    if all(list(choice) == ["type"] for choice in choices):
        return {"type": [choice["type"] for choice in choices]}
    return {"anyOf": choices}


def _define(kind, definitions):
    source = ast.parse(inspect.getsource(kind)).body[0]
    notes = {
        field.target.id: {"description": after.value.value}
        for field, after in pairwise(source.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    hints, text = typing.get_type_hints(kind), ast.get_docstring(source)
    definition = {**({"description": text} if text else {}), "type": "object", "required": list(hints)}
    definitions[kind.__name__] = definition
    definition["properties"] = {name: notes.get(name, {}) | _schema(hint, definitions) for name, hint in hints.items()}


if __name__ == "__main__":
    PUBLISHED.write_text(json.dumps(derive(), indent=2) + "\n")
