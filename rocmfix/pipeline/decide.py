"""From findings and stages to a verdict."""

from dataclasses import dataclass

from rocmfix.context import Context
from rocmfix.findings import Finding, NodeRef, Verdict
from rocmfix.passes.draft import Draft
from rocmfix.rules.builder import Remedy


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    summary: str
    findings: tuple[Finding, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def decide(draft: Draft, context: Context) -> Decision:
    findings, engine = _in_report_order(draft), context.engine
    errors = [finding for finding in findings if finding.severity == "error"]
    counted = f"{len(errors)} error{'s' * (len(errors) != 1)}"
    if draft.is_refused:
        return Decision("fail", "Nothing was written.", findings)
    if any(each.remedy is Remedy.MORE_TIME for refusals in draft.refusals.values() for each in refusals):
        return Decision("unknown", f"{counted}. No verdict: a repair could not be tested to its end.", findings)
    if any(engine or finding.stage == "validate" for finding in errors):
        stopped = " The search stopped there (--fail-fast), so there may be more." * context.settings.fail_fast
        return Decision("fail", f"{counted}.{stopped}", findings)
    if engine is None:
        predicted = f"{counted} predicted. " if errors else ""
        return Decision("unknown", f"{predicted}No verdict: {context.unavailable}.", findings)
    # An ignored finding does not make MIGraphX accept the model.
    is_accepted = draft.status("compile") == "passed" and draft.status("run") != "failed"
    if draft.inconclusive or not is_accepted:
        cause = draft.inconclusive or "an ignored problem stops MIGraphX"
        return Decision("unknown", f"No verdict: {cause}.", findings)
    numbers = {"passed": "and its numbers agree", "failed": "and only ignored findings remain"}
    compared = numbers.get(draft.status("compare") or "", "but its numbers were not compared")
    sentences = [f"MIGraphX accepts the model, {compared}.", engine.target.disclaimer, _what_may_go_wrong(findings)]
    return Decision("pass", " ".join(filter(None, sentences)), findings)


def _what_may_go_wrong(warnings: tuple[Finding, ...]) -> str | None:
    codes = dict.fromkeys(each.code for each in warnings if each.node and each.cause == "migraphx")
    if not codes:
        return None
    return f"But other inputs or a GPU may give wrong numbers ({', '.join(codes)}). Try `rocmfix deploy`."


def _in_report_order(draft: Draft) -> tuple[Finding, ...]:
    """Graph order, each once, without the ignored. Warnings about the whole model come last."""
    model, unique = draft.request.model, dict[object, Finding]()
    for finding in (each.finding for each in draft.located):
        if finding.code not in draft.request.ignored:
            unique.setdefault((finding.node, finding.code, finding.node or finding.message), finding)
    rank = {model.origin(index): index for index in range(len(model.nodes))} if len(unique) > 1 else {}

    def position(finding: Finding) -> tuple[float, ...]:
        if finding.node is None:
            return (-1,) if finding.severity == "error" else (float("inf"),)
        path: list[NodeRef] = [*finding.node.parents, finding.node]
        return (rank.get(path[0], path[0].index), *(each.index for each in path[1:]))

    return tuple(sorted(unique.values(), key=position))
