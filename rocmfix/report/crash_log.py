"""What `rocmfix explain LOG` says, as text and as JSON."""

import re
from typing import TextIO

from rocmfix.crashlog.build import Build
from rocmfix.crashlog.reader import CrashLog
from rocmfix.errors import InputError
from rocmfix.findings import SCHEMA_VERSION, Finding, Report, TensorInfo, plain
from rocmfix.report import wording
from rocmfix.report.json import dump
from rocmfix.report.terminal import Terminal
from rocmfix.report.text import write_report
from rocmfix.report.wording import Row
from rocmfix.rules.registry import BY_CODE


def write_log(log: CrashLog, format: str, stream: TextIO, next_command: str, report: Report | None = None) -> None:
    """`report` is the check of the model that the log is about. `next_command` may be empty."""
    if format == "json":
        dump(_document(log, next_command, report), stream)
    elif format == "text":
        _write_text(log, Terminal(stream), next_command, report)
    else:
        raise InputError(f"a log is explained as text or json, not as {format!r}")
    stream.flush()


def _document(log: CrashLog, next_command: str, report: Report | None) -> dict[str, object]:
    same, similar = _suspects(log, report)
    rule = BY_CODE.get(log.rule or "")
    return {
        "schema_version": SCHEMA_VERSION,
        **plain(log),
        "likely_cause": " ".join(rule.why.split()) if rule else None,
        "next_command": next_command or None,
        "reproduced": bool(same) if report else None,
        "nodes": [plain(finding.node) for finding in same or similar],
        "report": report.to_dict() if report else None,
    }


def _write_text(log: CrashLog, out: Terminal, next_command: str, report: Report | None) -> None:
    rule = BY_CODE.get(log.rule or "")
    out.line((_build(log.build), "bold"))
    if log.build.base and not log.build.rocm:
        out.paragraph(f"Its spelling suggests a base of {log.build.base}: {', '.join(log.build.clues)}.", style="dim")
    out.gap()
    headline = log.check.message if log.check else f"the process died of {log.signal}, with no message"
    out.line((f"error[{rule.code}]" if rule else "error", "bad"), (f": {headline}", "bold"))
    out.details(_rows(log))
    if log.last_instruction and log.last_instruction.operator != "@return":
        out.paragraph("That instruction is the last one that succeeded; the one that failed is never printed.", "  ")
    if rule:
        out.paragraph(f"Likely cause: {rule.title.rstrip('.')}. {rule.why}", "  ")
        out.paragraph(f"With rocmfix: {rule.with_rocmfix}", "  ")
    elif log.check and log.check.message.startswith("Failed to call function"):
        out.paragraph("ONNX Runtime passes on only that a call failed. MIGraphX's own words are on stderr.", "  ")
    else:
        out.paragraph("No rule knows this failure from its words. With the model, rocmfix can still locate it.", "  ")
    if report:
        out.gap()
        out.paragraph(_pointer(log, report), style="bold")
        write_report(report, out)
    if next_command and not (report and next_command in [step.command for step in report.next_steps]):
        out.gap()
        out.line("Next:" if report else "To find the node, run this on any machine:")
        out.command(next_command)


def _build(build: Build) -> str:
    title = f"MIGraphX {build.version}" if build.version else "MIGraphX, version not shown"
    if build.numbering == "hygon":
        return f"{title} · a Hygon DTK build{', in its own numbering' if build.version else ''}"
    return " · ".join(filter(None, [title, build.version and "upstream", build.rocm and f"ROCm {build.rocm}"]))


def _rows(log: CrashLog) -> list[Row]:
    rows: list[Row] = []
    if (check := log.check) and check.file:
        rows.append(("check", f"{f'{check.function}, at ' if check.function else ''}{check.file}:{check.line}"))
    sources = f"ONNX {' or '.join(log.onnx_operators)}" if log.onnx_operators else None
    if log.operator or sources:
        rows.append(("operator", ", probably from ".join(filter(None, [log.operator, sources]))))
    if node := log.traced_node:
        name = f" '{node.name}'" if node.name else ""
        rows.append(("traced", f"{node.op_type}{name} was the last node that the parser began (a hint only)"))
    if (last := log.last_instruction) and last.operator == "@return":
        rows.append(("last printed", "the end of a module, so the failure came after that was parsed"))
    elif last:
        result = wording.tensor_type(TensorInfo(name="", dtype=last.dtype, shape=last.shape))
        rows.append(("last printed", f"{last.text} → {result}"))
    rows += [("input", each.name, wording.tensor_type(each)) for each in log.inputs]
    if log.signal:
        rows.append(("signal", log.signal if log.check else f"{log.signal}: usually {log.signal_meaning}"))
    return rows


def _suspects(log: CrashLog, report: Report | None) -> tuple[list[Finding], list[Finding]]:
    """The findings that fail as in the log, and those that only share its rule or its operator."""
    errors = [finding for finding in report.errors if finding.node] if report else []
    words = _without_sizes(log.check.message) if log.check else log.signal
    same = [each for each in errors if words and words in _without_sizes(each.migraphx_error or "")]
    operators = {*log.onnx_operators, *([log.traced_node.op_type] if log.traced_node else [])}
    return same, [each for each in errors if each.code == log.rule or (each.node and each.node.op_type in operators)]


def _without_sizes(text: str) -> str:
    return re.sub(r"\d+", "", " ".join(text.split()))


def _pointer(log: CrashLog, report: Report) -> str:
    same, similar = _suspects(log, report)
    nodes = wording.some_of([wording.node_label(each.node, report.model) for each in same or similar if each.node])
    if same:
        return f"The same failure happens here, at {nodes}."
    if similar and all(each.evidence == "predicted" for each in similar):
        return f"The likeliest node is {nodes}. The failure was not seen here."
    if similar:
        return f"The likeliest node is {nodes}, which fails here too, though in other words."
    if report.verdict == "unknown":
        return "The model's check reached no verdict, so the node is not known."
    return "This failure did not happen here. The build, the target or the input sizes may differ from the log's."
