"""From findings and stages to a verdict."""

from dataclasses import dataclass
from typing import TypeGuard

from rocmfix.context import Context
from rocmfix.diagnose.examine import Diagnosis
from rocmfix.findings import Finding, NodeRef, Verdict
from rocmfix.passes.draft import Draft
from rocmfix.report.wording import count
from rocmfix.rules import registry
from rocmfix.rules.builder import Remedy


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    summary: str
    findings: tuple[Finding, ...] = ()
    why_unknown: str | None = None

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def decide(draft: Draft, context: Context) -> Decision:
    findings = _in_report_order(draft)
    errors = [finding for finding in findings if finding.severity == "error"]
    counted = count(len(errors), "error")

    def unknown(why: str, so_far: str = "") -> Decision:
        return Decision("unknown", f"{so_far}No verdict: {why}.", findings, why)

    if draft.record.is_refused:
        return Decision("fail", f"{counted}.", findings)
    if _needs_more_time(draft):
        return unknown("a repair could not be tested to its end", f"{counted}. ")
    if any(context.engine or finding.stage == "validate" for finding in errors):
        stopped = " The search stopped there (--fail-fast), so there may be more." if context.settings.fail_fast else ""
        return Decision("fail", f"{counted}.{stopped}", findings)
    if context.engine is None:
        return unknown(str(context.unavailable), f"{counted} predicted. " if errors else "")
    if why := draft.record.inconclusive:
        return unknown(why)
    if _fails_only_where_mended(draft):
        accepted = f"ROCm {draft.request.release} has mended what fails here, by its source. That release was not run."
    elif _is_accepted(draft.diagnosis):
        accepted = _accepted(draft.diagnosis)
    else:
        return unknown("an ignored problem stops MIGraphX")
    sentences = [accepted, context.engine.target.disclaimer, _what_may_go_wrong(findings)]
    return Decision("pass", " ".join(filter(None, sentences)), findings)


def _needs_more_time(draft: Draft) -> bool:
    refusals = draft.repairs.refusals.values() if draft.repairs else ()
    return any(each.remedy is Remedy.MORE_TIME for reasons in refusals for each in reasons)


def _fails_only_where_mended(draft: Draft) -> bool:
    located = draft.record.located
    failures = [each for each in located if each.fault and each.fault.failure]
    return any(each.finding.mended_in for each in located) and all(each.finding.mended_in for each in failures)


def _is_accepted(diagnosis: Diagnosis | None) -> TypeGuard[Diagnosis]:
    """An ignored finding does not make MIGraphX accept the model."""
    if diagnosis is None or diagnosis.whole_failure:
        return False
    return not any(leaf.failure for fault in diagnosis.errors for leaf in fault.leaves())


def _accepted(diagnosis: Diagnosis) -> str:
    if diagnosis.errors:
        return "MIGraphX accepts the model, and only ignored findings remain."
    if diagnosis.coverage is None:
        return "MIGraphX accepts the model, but its numbers were not compared."
    return "MIGraphX accepts the model, and its numbers agree."


def _what_may_go_wrong(warnings: tuple[Finding, ...]) -> str | None:
    left = [each for each in warnings if not each.mended_in]
    found = dict.fromkeys(each.code for each in left if each.node and each.cause == "migraphx")
    codes = [code for code in found if not registry.BY_CODE[code].only_slows]
    if not codes:
        return None
    return f"But other inputs or a GPU may give wrong numbers ({', '.join(codes)}). Try `rocmfix deploy`."


def _in_report_order(draft: Draft) -> tuple[Finding, ...]:
    """Graph order, each once, without the ignored. Warnings about the whole model come last."""
    model, unique = draft.request.model, dict[object, Finding]()
    for finding in (each.finding for each in draft.record.located):
        if finding.code not in draft.request.ignored:
            unique.setdefault((finding.node, finding.code, finding.node or finding.message), finding)
    rank = {model.origin(index): index for index in range(len(model.nodes))} if len(unique) > 1 else {}

    def position(finding: Finding) -> tuple[float, ...]:
        if finding.node is None:
            return (-1,) if finding.severity == "error" else (float("inf"),)
        path: list[NodeRef] = [*finding.node.parents, finding.node]
        return (rank.get(path[0], path[0].index), *(each.index for each in path[1:]))

    return tuple(sorted(unique.values(), key=position))
