"""Joins a script and the modules of rocmfix that it imports into one file that stands alone."""

import ast
import importlib.util
from pathlib import Path


def joined(entry: str, docstring: str) -> str:
    sections: dict[str, str] = {}
    imports: dict[str, None] = {}
    _gather(entry, sections, imports)
    head = f'"""{docstring}"""\n\nfrom __future__ import annotations\n\n'
    return head + "\n".join(sorted(imports, key=lambda line: (line[0] == "f", line))) + "".join(sections.values())


def _gather(module: str, sections: dict[str, str], imports: dict[str, None]) -> None:
    """Each module comes after those that it imports. All share one namespace, so their names must differ."""
    if module in sections:
        return
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text(encoding="utf-8")
    tree, start = ast.parse(source), 0
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            start = statement.end_lineno or start
            name = "." * statement.level + (statement.module or "") if isinstance(statement, ast.ImportFrom) else ""
            if name.startswith((".", "rocmfix.")):
                _gather(importlib.util.resolve_name(name, spec.parent), sections, imports)
            elif name != "__future__":
                imports[ast.unparse(statement)] = None
    title = (ast.get_docstring(tree) or module).splitlines()[0]
    sections[module] = f"\n\n\n# {title}\n" + "\n".join(source.splitlines()[start:]) + "\n"
