"""The report as SARIF 2.1.0, for code scanning."""

import hashlib
import os
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from rocmfix._version import VERSION
from rocmfix.findings import Finding, Report, plain
from rocmfix.report import finding_wording, wording
from rocmfix.report.escape import pasteable, printable, prose
from rocmfix.report.json import dump
from rocmfix.rules.registry import BY_CODE

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LONGEST_DESCRIPTION = 1000
"""GitHub's limit."""


def write(whole: Report, stream: TextIO) -> None:
    reports = whole.reports
    codes = list(dict.fromkeys(finding.code for report in reports for finding in report.findings))
    # With no verdict, an empty list of results must not read as a clean bill.
    undecided = [report for report in reports if report.error or report.verdict == "unknown"]
    invocation = {"executionSuccessful": not undecided, "toolExecutionNotifications": list(map(_notice, undecided))}
    seen = Counter[str]()
    results = [_result(each, report, codes.index(each.code), seen) for report in reports for each in report.findings]
    run = {
        "tool": {"driver": {"name": "rocmfix", "version": VERSION, "rules": list(map(_rule, codes))}},
        "invocations": [invocation],
        "results": results,
        "properties": {"verdict": whole.verdict, "models": list(map(_model, reports))},
    }
    dump({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, stream)


def _rule(code: str) -> dict[str, Any]:
    rule = BY_CODE.get(code)
    if rule is None:
        return {"id": code}
    remedy = f"At export: {prose(rule.at_export)} With rocmfix: {prose(rule.with_rocmfix)}"
    return {
        "id": code,
        "shortDescription": _message(rule.title),
        "fullDescription": _description(f"{rule.what} {rule.why}"),
        "help": {**_message(remedy), "markdown": _without_placeholders(rule.page)},
    }


def _result(finding: Finding, report: Report, rule_index: int, seen: Counter[str]) -> dict[str, Any]:
    location = _location(report)
    chain = [*finding.node.parents, finding.node] if finding.node else []
    names = [printable(node.name or f"{node.op_type}#{node.index}") for node in chain]
    if names:
        location["logicalLocations"] = [{"name": names[-1], "fullyQualifiedName": " > ".join(names), "kind": "node"}]
    said = " ".join(finding_wording.migraphx_words(finding.migraphx_error or ""))
    sentences = [
        f"{finding_wording.title(finding, report.model).rstrip('.')}.",
        *([f"MIGraphX: {said.rstrip('.')}."] if said else []),
        *([f"{finding.difference.tensor}: {finding.difference.summary.rstrip('.')}."] if finding.difference else []),
        *finding_wording.explanation(finding),
    ]
    identity = ascii([report.model.path, finding.code, names or finding.headline])
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message(" ".join(sentences)),
        "locations": [location],
        "partialFingerprints": {
            "primaryLocationLineHash": _alert_identity(finding, report, seen),
            "rocmfixNode/v1": hashlib.sha256(identity.encode()).hexdigest(),
        },
        "properties": {name: plain(getattr(finding, name)) for name in ("evidence", "stage", "cause", "fix", "node")},
    }


def _alert_identity(finding: Finding, report: Report, seen: Counter[str]) -> str:
    """The only fingerprint that GitHub reads. Left out, it is a hash of the file's start, the same for every finding.

    It holds nothing that a new export or other sizes would change, such as a node's position. Equal ones are numbered.
    """
    chain = [*finding.node.parents, finding.node] if finding.node else []
    identity = ascii([_uri(report), finding.code, [(node.op_type, node.name) for node in chain]])
    seen[identity] += 1
    return f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}:{seen[identity]}"


def _notice(report: Report) -> dict[str, Any]:
    message = _message(report.error or wording.summary(report))
    return {"level": "error" if report.error else "warning", "message": message, "locations": [_location(report)]}


def _model(report: Report) -> dict[str, Any]:
    return {
        "path": printable(report.model.path),
        "verdict": report.verdict,
        "checkedWith": wording.facts(report)[-1:],
        "nextSteps": [pasteable(step.command) for step in report.next_steps],
    }


def _location(report: Report) -> dict[str, Any]:
    # A model has no lines, but code scanning wants a whole region to hang the alert on.
    region = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(report)}, "region": region}}


def _uri(report: Report) -> str:
    """The same however the path was typed."""
    path = Path(os.path.abspath(report.model.path))
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    elif not os.path.isabs(report.model.path):
        path = Path(os.path.normpath(report.model.path))
    return ("file://" if path.is_absolute() else "") + quote(path.as_posix(), errors="surrogateescape")


def _description(text: str) -> dict[str, str]:
    return {"text": textwrap.shorten(_message(text)["text"], _LONGEST_DESCRIPTION, placeholder=" …")}


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads brackets as links."""
    return {"text": _without_placeholders(re.sub(r"[\\\[\]]", r"\\\g<0>", prose(text)))}


def _without_placeholders(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
