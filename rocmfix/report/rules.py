"""The rules' pages. `python -m rocmfix.report.rules` prints docs/rules.md."""

from typing import TextIO

from rocmfix.findings import SCHEMA_VERSION
from rocmfix.report.json import dump
from rocmfix.report.terminal import Terminal
from rocmfix.rules.registry import RULES
from rocmfix.rules.rule import Rule


def write_rule(rule: Rule, format: str, stream: TextIO) -> None:
    if format == "json":
        dump({"schema_version": SCHEMA_VERSION, "code": rule.code, "title": rule.title, "page": rule.page}, stream)
        return
    out = Terminal(stream)
    out.line((rule.code, "bold"), f": {rule.title}")
    for heading, text in rule.sections.items():
        out.gap()
        out.line((heading, "bold"))
        out.paragraph(text, "  ")


def write_index(format: str, stream: TextIO) -> None:
    titles = {rule.code: rule.title for rule in sorted(RULES, key=lambda rule: rule.code)}
    if format == "json":
        dump({"schema_version": SCHEMA_VERSION, "rules": titles}, stream)
    else:
        Terminal(stream).table(list(titles.items()), {})


def manual() -> str:
    rules = sorted(RULES, key=lambda rule: rule.code)
    introduction = (
        "# Rules\n\nEach finding has the code of one rule. `rocmfix explain CODE` prints its page, and `--ignore CODE` "
        "leaves its findings out. Releases are ROCm's, and 7.1.1 has the tested MIGraphX 2.14.0.\n\n"
        "<!-- Generated from the rules by `make docs`. -->\n"
    )
    table = ["| Code | Problem |", "| --- | --- |", *(f"| [{r.code}](#{r.code}) | {r.title} |" for r in rules), ""]
    return "\n".join([introduction, *table, *(rule.page for rule in rules)])


if __name__ == "__main__":
    print(manual(), end="")
