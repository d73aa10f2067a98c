"""Whether a check of the model on this machine tried what failed in the log."""

import re

from rocmfix.crashlog.kinds.kind import Place
from rocmfix.crashlog.kinds.program import MISMATCH
from rocmfix.crashlog.reader import CrashLog
from rocmfix.crashlog.recognize import nearest_card
from rocmfix.findings import Finding, Report
from rocmfix.runners.simulator.cards import find_card


def place_needed(log: CrashLog) -> Place | None:
    """The least that must pass before the model is cleared. None where the model is not the cause."""
    if "mlir_op" in (log.quote or ""):
        return "gpu"  # the simulator has no MLIR
    if log.kind.shows_on == "ref":
        # The same checks run again in each pass of a GPU compile.
        return "ref" if log.stage == "parse" else "sim"
    return log.kind.shows_on


def not_tried(log: CrashLog, report: Report) -> str | None:
    """Why the check says nothing about the log's failure. None if it does."""
    needed, migraphx = place_needed(log), report.migraphx
    if needed is None:
        return "the failure in the log does not come from the model"
    if needed == "provider":
        return "the failure in the log is in ONNX Runtime's provider, which was not used here"
    if migraphx is None:
        return "there is no MIGraphX here"
    if needed != "ref" and migraphx.target not in ("gpu", "sim"):
        verb = "was" if log.stage in ("compile", "run") else "may have been"
        return f"the failure in the log {verb} on the GPU target, and this was `{migraphx.target}`"
    if needed == "gpu" and migraphx.target != "gpu":
        return "only a real card can show the failure in the log"
    stage = log.stage or "run"
    if not any(each.name == stage and each.status != "skipped" for each in report.stages):
        return f"the stage `{stage}` was not reached here"
    if needed != "ref" and is_other_card(log, report):
        return f"the log is from a {log.arch}, and this was a {migraphx.arch}"
    return None


def is_other_card(log: CrashLog, report: Report) -> bool:
    simulated = report.migraphx.arch if report.migraphx else None
    return bool(log.arch and simulated and find_card(nearest_card(log.arch)).arch != simulated)


def reproductions(log: CrashLog, report: Report) -> list[Finding]:
    """The findings that fail in the log's words."""
    if log.kind.name == MISMATCH.name:
        return [each for each in report.errors if each.node and each.difference]
    words = _without_sizes(log.check.message) if log.check else log.signal
    # A compiler's message starts with a temporary folder, and MIGraphX's words after it vary.
    compiler = _without_sizes((log.quote or "").partition(" error: ")[2])
    return [
        each
        for each in report.errors
        if each.node and any(said and said in _without_sizes(each.migraphx_error or "") for said in (words, compiler))
    ]


def _without_sizes(text: str) -> str:
    return re.sub(r"\d+", "", " ".join(text.split()))
