"""`explain`: a rule's page, or the meaning of a crash log from another machine."""

import difflib
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from rocmfix import files
from rocmfix.commands.check import check
from rocmfix.crashlog.reader import CrashLog, read_log
from rocmfix.diagnose.explain import detect
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.diagnose.size_findings import shape_flags
from rocmfix.errors import InputError
from rocmfix.findings import Finding, Report
from rocmfix.graph.describe import node_details
from rocmfix.inputs.request import Request, read_request
from rocmfix.inputs.settings import Settings
from rocmfix.inputs.sizes import bind
from rocmfix.pipeline import next_steps
from rocmfix.rules import registry
from rocmfix.rules.general import unexplained
from rocmfix.rules.rule import Rule
from rocmfix.rules.site import GraphFacts
from rocmfix.session import Session
from rocmfix.targets.migraphx.outcome import Failure

_MOST_SUSPECTS = 5


@dataclass(frozen=True)
class ExplainedLog:
    log: CrashLog
    next_command: str
    report: Report | None = None


def explain(subject: str, model: Path | None, settings: Settings) -> Rule | ExplainedLog:
    if rule := registry.BY_CODE.get(subject.lower().removeprefix("error[").removeprefix("warning[").rstrip("]:")):
        return rule
    if subject != "-" and not os.path.exists(subject):
        close = difflib.get_close_matches(subject, registry.BY_CODE, 3)
        hint = f"Did you mean {' or '.join(close)}?" if close else "`rocmfix explain` lists the codes."
        raise InputError(f"{subject!r} is neither a rule's code nor a log file. {hint}")
    log = read_log(files.decode_text(sys.stdin.buffer.read() if subject == "-" else files.read_bytes(Path(subject))))
    if model is None:
        known = {each.name: each.shape for each in log.inputs if each.shape}
        shapes = {name: tuple(int(size or 1) for size in shape) for name, shape in known.items()}
        name = Path(log.model_path).name if log.model_path else "model.onnx"
        return ExplainedLog(log, next_steps.join(["rocmfix", "check", name, *shape_flags(shapes)]))
    with Session(settings) as session:
        request = read_request(model, settings)
        request.refuse_bounds("explain")
        report = check(session, request, compare=False)
        if not any(each.node and each.node.op_type in log.onnx_operators for each in report.errors):
            with collecting_crashes() as crashes:
                suspects = _suspects(session, request, log)
            report = replace(report, findings=(*suspects, *report.findings, *crashes.values()))
    return ExplainedLog(log, report.next_steps[0].command if report.next_steps else "", report)


def _suspects(session: Session, request: Request, log: CrashLog) -> list[Finding]:
    """Where the failure does not happen here: the traced node, else those that the rule recognises, else the kind."""
    shapes = request.sizes.filled()
    model = bind(request.model, shapes)
    facts = GraphFacts(model, session.reference.trace(model, request.sample(shapes)))
    rule = registry.BY_CODE.get(log.rule or "") or unexplained.for_failure("parse", "exception")
    failure = Failure("parse", "exception", log.check.message if log.check else "")
    traced = log.traced_node.name if log.traced_node else None
    of_kind = [index for index, node in enumerate(model.nodes) if node.op_type in log.onnx_operators]
    reasons = {
        index: "The parser's trace in the log ends at it." for index in of_kind if model.origin(index).name == traced
    }
    reasons = reasons or {index: text for index in of_kind if (text := detect(rule, facts, index, failure, None))}
    reasons = reasons or dict.fromkeys(of_kind, f"It is one of {len(of_kind)} nodes of the kind that the log names.")
    return [
        Finding(
            code=rule.code,
            severity="error",
            evidence="predicted",
            stage="parse",
            headline="may be the node in the log",
            message=message,
            **node_details(model, facts.values, index),
        )
        for index, message in list(reasons.items())[:_MOST_SUSPECTS]
    ]
