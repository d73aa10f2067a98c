"""`check`: does it work on MIGraphX, and if not, where and why."""

from rocmfix.diagnose.explain import Located
from rocmfix.findings import NextStep, Report
from rocmfix.inputs.request import Request
from rocmfix.passes.draft import Draft
from rocmfix.passes.repair.repairability import mark_repairable
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import Decision, decide
from rocmfix.pipeline.report import report_on
from rocmfix.pipeline.run import run
from rocmfix.rules import registry
from rocmfix.rules.shapes import data_dependent_shape
from rocmfix.session import Session

_FOLDED_ELEMENTS = 1 << 14


def check(session: Session, request: Request, *, compare: bool = True) -> Report:
    return checked(session, request, compare=compare)[0]


def checked(session: Session, request: Request, *, compare: bool = True) -> tuple[Report, Draft]:
    marking = mark_repairable(try_repairs=compare and not session.settings.fail_fast)
    draft = run(session, request, [], "full" if compare else "quick", then=[marking])
    decision = decide(draft, session)
    return report_on("check", draft, session, decision, _next_steps(draft, decision)), draft


def _next_steps(draft: Draft, decision: Decision) -> list[NextStep]:
    request, errors = draft.request, decision.errors
    if draft.feeds is None:
        return next_steps.inspect(request)
    shapes = {name: array.shape for name, array in draft.feeds.items()}
    guess = " (the sizes are guesses; put in your own)" * request.sizes.is_open
    if not errors:
        return next_steps.step(request, f"Check it at real sizes{guess}:", "check", shapes) if guess else []
    them = "it" if len(errors) == 1 else "them"
    constant = {each.finding.node for each in draft.located if _is_constant(each)}
    if all(registry.BY_CODE[each.code].mended_by_freezing or (each.node in constant and each.fix) for each in errors):
        return next_steps.step(request, f"Freezing the shapes removes {them}{guess}:", "freeze", shapes)
    steps, left = [], [each for each in errors if not each.fix]
    if len(left) < len(errors):
        share = f"{len(errors) - len(left)} of them" if left else them
        flags = [*next_steps.approximate_flag(errors), *["--keep-partial"] * bool(left)]
        steps += next_steps.step(request, f"Repair {share}{guess}:", "fix", shapes, flags)
    unsized = [each for each in left if each.code == data_dependent_shape.RULE.code]
    if cut_at := next((_cut_before(each) for each in draft.located if each.finding in unsized[:1]), None):
        reason = "Cut the model before the size depends on data, and do the rest on the host:"
        steps += next_steps.step(request, reason, "freeze", shapes, [w for n in cut_at for w in ("--outputs", n)])
    elif any(each.evidence == "observed" and each.cause not in ("model", "sizes") for each in left):
        steps += next_steps.bundle(request, shapes)
    return steps or next_steps.inspect(request)


def _is_constant(located: Located) -> bool:
    facts, index = located.facts, located.index
    if facts is None or index is None or facts.model.nodes[index].op_type in ("Constant", "DequantizeLinear"):
        return False
    writes = facts.model.writes[index]
    return facts.dependence.fixed.issuperset(writes) and all(
        spec and spec.size < _FOLDED_ELEMENTS for spec in map(facts.spec, writes)
    )


def _cut_before(located: Located) -> list[str]:
    if located.facts is None or located.index is None or (located.finding.node and located.finding.node.parents):
        return []
    return located.facts.model.computed_inputs(located.index)
