"""What `rocmfix explain LOG` says, as text and as JSON."""

from collections.abc import Sequence
from typing import TextIO

from rocmfix.crashlog.build import Build
from rocmfix.crashlog.reader import CrashLog
from rocmfix.crashlog.retrial import not_tried, reproductions
from rocmfix.crashlog.switches import Switch
from rocmfix.findings import SCHEMA_VERSION, Finding, NextStep, Report, TensorInfo, plain
from rocmfix.inputs.phrases import some_of
from rocmfix.report import wording
from rocmfix.report.escape import prose
from rocmfix.report.json import dump
from rocmfix.report.terminal import Terminal
from rocmfix.report.text import write_report
from rocmfix.report.wording import Row
from rocmfix.rules.registry import BY_CODE

_OWNERS = {"model": "the model", "migraphx": "MIGraphX", "installation": "the installation", "machine": "the machine"}
_STAGES = {
    "load": "loading",
    "parse": "reading the model",
    "compile": "compiling",
    "run": "running",
    "exit": "exiting",
}


def write_log(
    log: CrashLog, format: str, stream: TextIO, steps: Sequence[NextStep], report: Report | None = None
) -> None:
    """`report` is the check of the model that the log is about."""
    if format == "json":
        dump(_document(log, steps, report), stream)
    else:
        _write_text(log, Terminal(stream), steps, report)
    stream.flush()


def _document(log: CrashLog, steps: Sequence[NextStep], report: Report | None) -> dict[str, object]:
    same, similar = _suspects(log, report)
    rule, kind = BY_CODE.get(log.rule or ""), log.kind
    return {
        "schema_version": SCHEMA_VERSION,
        **plain(log),
        "kind": kind.name if kind.owner else None,
        "owner": kind.owner,
        "owner_is_certain": kind.is_certain if kind.owner else None,
        "summary": _verdict(log),
        "likely_cause": prose(rule.why if rule else kind.meaning) if rule or kind.owner else None,
        "next_command": steps[0].command if steps else None,
        "next_steps": plain(steps),
        "reproduced": bool(same) if report else None,
        "stage_tried": bool(same) or not not_tried(log, report) if report else None,
        "nodes": [plain(finding.node) for finding in same or similar],
        "report": report.to_dict() if report else None,
    }


def _verdict(log: CrashLog) -> str:
    kind = log.kind
    if kind.owner is None:
        return "This log is not recognized, so rocmfix cannot say whose problem it is."
    return f"The problem is {'' if kind.is_certain else 'probably '}in {_OWNERS[kind.owner]}: {kind.title}."


def _write_text(log: CrashLog, out: Terminal, steps: Sequence[NextStep], report: Report | None) -> None:
    out.paragraph(_verdict(log), style="bold")
    out.gap()
    _write_evidence(log, out)
    out.gap()
    if rule := BY_CODE.get(log.rule or ""):
        out.paragraph(f"Likely cause: {rule.title.rstrip('.')}. {rule.why}", "  ")
        out.paragraph(f"With rocmfix: {rule.with_rocmfix}", "  ")
    else:
        out.paragraph(log.kind.meaning, "  ")
    if log.build.base and log.build.version and not log.build.rocm:
        clues = ", ".join(log.build.clues)
        out.paragraph(f"The log's spelling suggests a base of {log.build.base}: {clues}.", "  ", "dim")
    _write_switches("To avoid it, at some cost in speed, try {} in your program's environment:", log.switches, out)
    _write_switches("To make the next log say more, set {}:", log.probes, out)
    if report:
        out.gap()
        out.paragraph(_pointer(log, report), style="bold")
        write_report(report, out)
    for step in steps:
        if not (report and step in report.next_steps):
            out.gap()
            out.paragraph(wording.lead_in(step.reason))
            out.command(step.command)


def _write_evidence(log: CrashLog, out: Terminal) -> None:
    if log.rule:
        message = log.check.message if log.check and _is_quoted(log) else BY_CODE[log.rule].title
        out.line((f"error[{log.rule}]", "bad"), (f": {message}", "bold"))
    is_known = log.kind.owner is not None
    for line in filter(None, [log.quote, *(() if is_known else log.other_lines)]):
        out.line(("  > ", "dim"), line)
    out.details([*_rows(log), *(("also", line) for line in log.other_lines if is_known)])
    if _shows_progress(log) and log.last_instruction and log.last_instruction.operator != "@return":
        out.paragraph("That instruction is the last one that succeeded; the one that failed is never printed.", "  ")


def _write_switches(lead: str, switches: Sequence[Switch], out: Terminal) -> None:
    if switches:
        out.gap()
        out.paragraph(lead.format("this" if len(switches) == 1 else "one of these"))
        rows = [(f"{each.name}={each.value}", f"{each.effect} (ROCm {each.since} or later)") for each in switches]
        out.table(rows, {})


def _is_quoted(log: CrashLog) -> bool:
    return log.check is not None and (log.quote is None or log.check.message[:40] in log.quote)


def _shows_progress(log: CrashLog) -> bool:
    """Only the parser prints the program as far as it came. A later dump is the whole program."""
    return log.stage in ("parse", None) and log.kind.shows_on is not None


def _build(build: Build) -> str:
    title = f"MIGraphX {build.version}" if build.version else "MIGraphX, version not shown"
    if build.numbering == "hygon":
        return f"{title} · a Hygon DTK build{', in its own numbering' if build.version else ''}"
    return " · ".join(filter(None, [title, build.version and "upstream", build.rocm and f"ROCm {build.rocm}"]))


def _rows(log: CrashLog) -> list[Row]:
    return [*_setting_rows(log), *_place_rows(log), *_ending_rows(log)]


def _setting_rows(log: CrashLog) -> list[Row]:
    rows: list[Row] = [("kind", log.kind.name)] if log.kind.owner else []
    if log.stage:
        rows.append(("failed while", ", in the pass ".join(filter(None, [_STAGES[log.stage], log.compiler_pass]))))
    if log.build.version or log.build.rocm or log.build.numbering == "hygon":
        rows.append(("build", _build(log.build)))
    if log.arch:
        rows.append(("card", log.arch))
    return rows


def _place_rows(log: CrashLog) -> list[Row]:
    rows: list[Row] = []
    if (check := log.check) and check.file and _is_quoted(log):
        rows.append(("check", f"{f'{check.function}, at ' if check.function else ''}{check.file}:{check.line}"))
    sources = f"ONNX {' or '.join(log.onnx_operators)}" if log.onnx_operators else None
    if log.operator or sources:
        rows.append(("operator", ", probably from ".join(filter(None, [log.operator, sources]))))
    if (node := log.traced_node) and _shows_progress(log):
        name = f" '{node.name}'" if node.name else ""
        rows.append(("traced", f"{node.op_type}{name} was the last node that the parser began (a hint only)"))
    return rows


def _ending_rows(log: CrashLog) -> list[Row]:
    rows: list[Row] = []
    last = log.last_instruction if _shows_progress(log) else None
    if last and last.operator == "@return":
        rows.append(("last printed", "the end of a module, so the failure came after that was parsed"))
    elif last:
        result = wording.tensor_type(TensorInfo(name="", dtype=last.dtype, shape=last.shape))
        rows.append(("last printed", f"{last.text} → {result}"))
    rows += [("input", each.name, wording.tensor_type(each)) for each in log.inputs]
    if log.signal:
        is_silent = not log.check and (log.kind.is_weak or not log.kind.owner)
        rows.append(("signal", f"{log.signal}: usually {log.signal_meaning}" if is_silent else log.signal))
    return rows


def _suspects(log: CrashLog, report: Report | None) -> tuple[list[Finding], list[Finding]]:
    """The findings that fail as in the log, and those that only share its rule or its operator."""
    errors = [finding for finding in report.errors if finding.node] if report else []
    same = reproductions(log, report) if report else []
    operators = {*log.onnx_operators, *([log.traced_node.op_type] if log.traced_node else [])}
    return same, [each for each in errors if each.code == log.rule or (each.node and each.node.op_type in operators)]


def _pointer(log: CrashLog, report: Report) -> str:
    same, similar = _suspects(log, report)
    nodes = some_of([wording.node_label(each.node, report.model) for each in same or similar if each.node])
    if same:
        return f"The same failure happens here, at {nodes}."
    if similar and all(each.evidence == "predicted" for each in similar):
        return f"The likeliest node is {nodes}. The failure was not seen here."
    if similar:
        return f"The likeliest node is {nodes}, which fails here too, though in other words."
    if report.verdict == "unknown":
        return "The model's check reached no verdict, so the node is not known."
    if not_tried(log, report):
        return "What failed in the log was not tried here."
    return "This failure did not happen here. The build, the target or the input sizes may differ from the log's."
