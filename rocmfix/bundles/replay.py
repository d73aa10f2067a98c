"""Runs a bundle's reproducer on this machine's MIGraphX."""

from dataclasses import dataclass, replace

from rocmfix.bundles.manifest import Entry
from rocmfix.bundles.shared_report import rule_sentence
from rocmfix.bundles.specimen import Specimen, Symptom, observe
from rocmfix.diagnose import explain
from rocmfix.diagnose.subject import Bench, Fault, Subject
from rocmfix.findings import Cause, Exactness, Finding
from rocmfix.graph.cost import model_cost
from rocmfix.graph.tensors import Array
from rocmfix.rules.site import Scene
from rocmfix.targets.migraphx.process import Until

_CAUSES: dict[str, Cause] = {"migraphx": "migraphx", "model": "model", "sizes": "sizes"}
_FIXES: dict[str, Exactness] = {"exact": "exact", "approximate": "approximate"}
_CRASH_TRIES = 3


@dataclass(frozen=True)
class Replayed:
    finding: Finding | None
    """None where it no longer fails."""
    was_run: bool
    was_compared: bool


def replay_one(bench: Bench, entry: Entry, specimen: Specimen, expected: list[Array]) -> Replayed:
    """Past the recorded stage too, where that is cheap: a build that parses the node may still get it wrong."""
    subject = Subject(bench, specimen.model, specimen.feeds)
    recorded = Symptom(entry.stage, entry.kind, entry.identity)
    can_run = specimen.feeds.keys() >= specimen.model.inputs.keys() and not subject.trace.errors
    is_cheap = bench.engine.target.seconds(model_cost(subject.model, subject.trace)) < bench.budget
    until: Until = "run" if recorded.needs_run or (can_run and is_cheap) else "compile"
    for _ in range(_CRASH_TRIES if recorded.identity == ("crash",) else 1):
        if fault := observe(subject, specimen.index, recorded, until, expected=expected):
            return Replayed(_finding(entry, recorded, fault), until == "run", until == "run")
    return Replayed(None, until == "run", until == "run" and (can_run or bool(expected)))


def _finding(entry: Entry, recorded: Symptom, fault: Fault) -> Finding:
    """Told of the node in the user's model. A rule may have needed that model to see the cause, so its code stands."""
    finding = explain.to_finding(fault, Scene(fault.subject.model, fault.subject.trace))
    finding = replace(finding, node=entry.node if finding.node else None)
    now = Symptom.of(fault)
    # Source locations move between builds.
    has_same_words = now.kind == recorded.kind and now.identity[-1] == recorded.identity[-1]
    if not (recorded.is_shown_by(fault) or has_same_words):
        return replace(finding, advice=f"It fails in another way than was recorded, which was: {entry.said}")
    finding = replace(finding, fix=_FIXES.get(entry.fix or ""))
    if finding.code == entry.code:
        return finding
    cause = _CAUSES.get(entry.cause, "unknown")
    return replace(finding, code=entry.code, message=rule_sentence(entry.code), cause=cause)
