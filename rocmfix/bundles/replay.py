"""Runs a bundle's reproducer on this machine's MIGraphX."""

from dataclasses import dataclass, replace

from rocmfix.bundles.case import Case, observe
from rocmfix.bundles.manifest import Entry
from rocmfix.bundles.shared_report import rule_sentence
from rocmfix.diagnose import explain
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.findings import Cause, Exactness, Finding
from rocmfix.graph.tensors import Array
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.migraphx.process import Until
from rocmfix.search.signature import Signature

_CAUSES: dict[str, Cause] = {"migraphx": "migraphx", "model": "model", "sizes": "sizes"}
_FIXES: dict[str, Exactness] = {"exact": "exact", "approximate": "approximate"}
_CRASH_TRIES = 3


@dataclass(frozen=True)
class Replayed:
    finding: Finding | None
    """None where it no longer fails."""
    was_run: bool
    was_compared: bool


def replay_one(harness: Harness, entry: Entry, case: Case, expected: list[Array]) -> Replayed:
    """Past the recorded stage too, where that is cheap: a build that parses the node may still get it wrong."""
    trace = harness.reference.trace(case.model, case.feeds)
    recorded = Signature(entry.stage, entry.kind, entry.identity)
    can_run = case.feeds.keys() >= case.model.inputs.keys() and not trace.errors
    is_cheap = harness.run_seconds(trace) < harness.budget
    until: Until = "run" if recorded.needs_run or (can_run and is_cheap) else "compile"
    for _ in range(_CRASH_TRIES if recorded.is_bare_crash else 1):
        if fault := observe(harness, trace, case.index, recorded, until, expected=expected):
            return Replayed(_finding(entry, recorded, fault), until == "run", until == "run")
    return Replayed(None, until == "run", until == "run" and (can_run or bool(expected)))


def _finding(entry: Entry, recorded: Signature, fault: Fault) -> Finding:
    """Told of the node in the user's model. A rule may have needed that model to see the cause, so its code stands."""
    finding = explain.to_finding(fault, GraphFacts(fault.model, fault.trace))
    finding = replace(finding, node=entry.node if finding.node else None)
    now = fault.signature
    # Source locations move between builds.
    has_same_words = now.kind == recorded.kind and now.identity[-1] == recorded.identity[-1]
    if not (recorded.matches(fault.seen) or has_same_words):
        return replace(finding, advice=f"It fails in another way than was recorded, which was: {entry.said}")
    finding = replace(finding, fix=_FIXES.get(entry.fix or ""))
    if finding.code == entry.code:
        return finding
    cause = _CAUSES.get(entry.cause, "unknown")
    return replace(finding, code=entry.code, message=rule_sentence(entry.code), cause=cause)
