"""With --rocm, a fault of the MIGraphX here is no error if the named release has mended it."""

from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located, sites_detected
from rocmfix.diagnose.predict import is_mended
from rocmfix.passes.draft import Draft
from rocmfix.plan.result import Plan
from rocmfix.rules import registry
from rocmfix.runners.migraphx import releases


def excuse_mended(done: Plan, context: Context) -> Plan:
    """Not for a repaired model: that has to be verified on the MIGraphX here."""
    draft, wanted = done.draft, done.request.release
    if wanted is None or context.engine is None:
        return done
    here = releases.of_version(context.engine.info.version)
    located = tuple(_excused(each, wanted, here) for each in draft.record.located)
    draft = draft.recording(located=located)
    if any(each.finding.mended_in for each in located) and not _is_the_rest_tested(draft, done):
        draft = draft.without_verdict(f"a fault that ROCm {wanted} has mended stops the test of the rest here")
    return replace(done, draft=draft)


def _excused(located: Located, wanted: str, here: str | None) -> Located:
    finding = located.finding
    if located.fault is None or located.facts is None or located.index is None:
        return located
    rule = registry.BY_CODE[finding.code]
    sites = [site for site, _ in sites_detected(rule, located.fault, located.facts, located.index)]
    if not (rule.mend and sites and all(is_mended(rule, site, wanted) for site in sites)):
        return located
    first = rule.mend.release
    if here and releases.is_at_least(here, first):
        return located  # the release that should have mended it shows it, so the rule is wrong
    finding = replace(
        finding,
        severity="warning",
        mended_in=first,
        headline=f"{finding.headline} here, which ROCm {wanted} has mended",
        advice=f"By MIGraphX's source, this fault is gone from ROCm {first} on.",
    )
    return replace(located, finding=finding)


def _is_the_rest_tested(draft: Draft, done: Plan) -> bool:
    is_compared = draft.diagnosis is not None and draft.diagnosis.coverage is not None
    return not done.policy.fp16 and (is_compared or done.policy.depth != "full")
