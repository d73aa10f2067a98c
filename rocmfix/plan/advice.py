"""What to do about a plan's errors. One more plan, which may do all that a file allows, tells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import InputError, UnavailableError
from rocmfix.findings import Exactness, Finding
from rocmfix.graph import protos
from rocmfix.graph.interval import Interval
from rocmfix.inputs import sizes
from rocmfix.passes.draft import Draft
from rocmfix.passes.repair.repairability import estimate_repairs, is_for_fix, marked
from rocmfix.plan.decide import Decision, decide
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy
from rocmfix.rules import registry
from rocmfix.rules.general import unexplained

QUICK_MODE = "not tried in the quick mode"
_MOST_COMPILED_NODES = 100


@dataclass(frozen=True)
class Advice:
    draft: Draft
    """Each of its findings says whether a repair mends it."""
    asked: Policy
    policy: Policy | None = None
    """The least that writes one right file. None where no file can serve, or none is needed."""
    untried: str | None = None
    """Why that is only expected."""
    ranges: Mapping[str, Interval] | None = None
    """The policy holds only for inputs within these."""


def advise(context: Context, draft: Draft, asked: Policy, untried: str | None = None) -> Advice:
    """`untried` is a reason not to plan again. A rewrite that accepts a node is then taken at its word."""
    if draft.repairs is None:
        with collecting_crashes() as crashes:
            draft = estimate_repairs(draft)
        draft = draft.adding(findings=crashes.values())
    advice, errors = Advice(draft, asked), decide(draft, context).errors
    if draft.samples is None or not _needs_advice(draft, errors):
        return advice
    if draft.repairs and (ended := _where_no_repair_helps(advice, draft, asked, errors)):
        return ended
    for policy in _further_policies(asked, errors):
        why = untried or _obstacle(context, draft)
        advice = _expected(advice, policy, errors, why) if why else _tried(context, advice, policy)
        if advice.policy:
            return advice
    if (
        draft.repairs
        and _asks_to_approximate(errors)
        and not _asks_to_approximate(decide(advice.draft, context).errors)
    ):
        return replace(
            advice, draft=advice.draft.adding(notes=["--allow-approximate was tried too, and did not help."])
        )
    return advice


def _asks_to_approximate(errors: Sequence[Finding]) -> bool:
    return any(each.fix == "approximate" for each in errors)


def _needs_advice(draft: Draft, errors: Sequence[Finding]) -> bool:
    """Neither an invalid model nor sizes that it cannot take can be mended. A warning about float16 can."""
    located = draft.record.located
    if any(_is_about_fp16(each.finding) for each in located):
        return True
    mendable = (
        each.finding for each in located if each.finding.fix or is_for_fix(each) or _goes_by_freezing(each.finding)
    )
    return any(each in errors for each in mendable)


def _goes_by_freezing(finding: Finding) -> bool:
    return registry.BY_CODE[finding.code].mended_by_freezing


def _where_no_repair_helps(advice: Advice, repaired: Draft, policy: Policy, errors: Sequence[Finding]) -> Advice | None:
    """For a plan with repairs that lacks only a proof, or that fails only in half precision."""
    if ranges := repaired.record.provable_ranges:
        return replace(advice, policy=policy, untried="not tried", ranges=ranges)
    if ranges is not None:
        return _unmended(advice)
    if errors and all(map(_is_about_fp16, errors)):
        return replace(advice, policy=replace(policy, fp16=False))
    return None


def _unmended(advice: Advice) -> Advice:
    return replace(advice, draft=marked(advice.draft, lambda _: None))


def _is_about_fp16(finding: Finding) -> bool:
    return finding.code == unexplained.FP16_ERROR.code


def _further_policies(asked: Policy, errors: Sequence[Finding]) -> list[Policy]:
    """Exact repairs come first among a node's, so an approximate one is made only where it is needed."""
    if asked.cut_at:
        return []
    loosest = Policy(Goal.REPAIRED, fp16=asked.fp16, allow_approximate=True, keep_dynamic=asked.keep_dynamic)
    policies = []
    if asked.goal is not Goal.REPAIRED or _asks_to_approximate(errors):
        policies.append(loosest)
    if asked.keep_dynamic:
        policies.append(replace(loosest, keep_dynamic=False))
    return policies


def _obstacle(context: Context, draft: Draft) -> str | None:
    if context.engine is None:
        return "not tried without MIGraphX"
    nodes = sum(1 for _ in protos.all_nodes(draft.request.model.proto.graph))
    if context.engine.target.optimizes and nodes > _MOST_COMPILED_NODES:
        return "not tried, since a model of this size is slow to compile"
    return None


def _expected(advice: Advice, policy: Policy, errors: Sequence[Finding], untried: str) -> Advice:
    if all(map(_goes_by_freezing, errors)) and not policy.fp16:
        return replace(advice, policy=Policy(Goal.STATIC), untried=untried)
    if all(each.fix or _goes_by_freezing(each) or _is_about_fp16(each) for each in errors):
        return replace(advice, policy=replace(policy, allow_approximate=_asks_to_approximate(errors)), untried=untried)
    return advice


def _tried(context: Context, advice: Advice, policy: Policy) -> Advice:
    context.settings.progress("trying the repairs before suggesting them")
    draft, request = advice.draft, advice.draft.request
    shapes = {name: array.shape for name, array in draft.sample.items()}
    try:
        tried = plan(context, replace(request, sizes=sizes.resolve(request.model, shapes, {})), policy).draft
    except InputError:
        return _unmended(advice)
    except UnavailableError as error:
        return _expected(advice, policy, decide(draft, context).errors, f"not tried to the end: {error}")
    decision = decide(tried, context)
    if decision.why_unknown and not (tried.repairs and tried.repairs.skipped):
        return _expected(advice, policy, decide(draft, context).errors, f"not tried to the end: {decision.why_unknown}")
    policy = replace(policy, allow_approximate=tried.is_approximate)
    if ended := _where_no_repair_helps(advice, tried, policy, decision.errors):
        return ended
    advice = replace(advice, draft=marked(draft, lambda each: _how_mended(each, draft, tried, decision)))
    if decision.verdict != "pass":
        return advice
    return replace(advice, policy=Policy(Goal.STATIC) if _only_freezes(advice.asked, tried) else policy)


def _only_freezes(asked: Policy, tried: Draft) -> bool:
    """Whether a plan that passes has needed nothing that `freeze` does not do."""
    return asked.goal is Goal.AS_IT_IS and not asked.fp16 and tried.repairs is not None and not tried.repairs.count


def _how_mended(located: Located, before: Draft, after: Draft, decision: Decision) -> Exactness | None:
    finding = located.finding
    own = [each for each in after.record.changes if each.node in _nodes_of(finding)]
    if not _is_gone(finding, before, after, decision, has_repair=bool(own)):
        return None
    is_approximate = any(each.exactness == "approximate" for each in own) if own else after.is_approximate
    return "approximate" if is_approximate else "exact"


def _is_gone(finding: Finding, before: Draft, after: Draft, decision: Decision, *, has_repair: bool) -> bool:
    is_error = finding.severity == "error"
    if decision.verdict == "unknown" or not after.is_sound:
        return False
    if decision.verdict == "pass" and is_error:
        return True
    left = decision.errors if is_error else decision.findings
    if finding.node is None or any(finding.node in (each.node, *each.group) for each in left):
        return False
    # Without a repair of its own, it may only have turned into an error somewhere else.
    known = {each.finding.node for each in before.record.located} - {None}
    return has_repair or all(each.node in known for each in decision.errors)


def _nodes_of(finding: Finding) -> set[object]:
    return {finding.node, *finding.node.parents, *finding.group} if finding.node else set()
