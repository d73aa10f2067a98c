"""`plan` takes a model through its steps, each once. The policy says which."""

from collections.abc import Callable
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose import size_findings
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import NoVerdictError
from rocmfix.findings import Stage
from rocmfix.inputs.request import Request
from rocmfix.passes import sizes
from rocmfix.passes.accuracy_level import at_full_accuracy
from rocmfix.passes.bound.passes import bound
from rocmfix.passes.doubles import require_float32_to_serve
from rocmfix.passes.draft import Draft, Refused
from rocmfix.passes.half.halve import halve_examined, widen
from rocmfix.passes.half.stage import skipped
from rocmfix.passes.half.values import require_float_values, with_own_caches
from rocmfix.passes.half.whole import check_half
from rocmfix.passes.keep_outputs import drop_unread_inputs, keep_outputs
from rocmfix.passes.normalise import normalise
from rocmfix.passes.output_shapes import declare_output_shapes, flag_open_outputs
from rocmfix.passes.plain_outputs import copy_strided_outputs, flag_strided_outputs, require_plain_outputs
from rocmfix.passes.proof import require_proof
from rocmfix.passes.simplify import start_onnxsim
from rocmfix.passes.split import split, verify_halves
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.plan import hosting
from rocmfix.plan.decide import decide
from rocmfix.plan.diagnose import MIGRAPHX_STAGES, diagnose
from rocmfix.plan.mended import excuse_mended
from rocmfix.plan.open_sizes import diagnose_open
from rocmfix.plan.policy import Goal, Policy
from rocmfix.plan.repairing import repaired, simplified
from rocmfix.plan.result import Plan

Step = Callable[[Plan, Context], Plan]


def plan(context: Context, request: Request, policy: Policy) -> Plan:
    """It writes nothing. A refusal or a missing verdict ends it early, and is in the draft's record."""
    done = Plan(policy, request, Draft(request=request, model=request.model))
    with collecting_crashes() as crashes:
        try:
            for step in STEPS[policy.goal]:
                done = step(done, context)
            draft = done.draft
        except Refused as refused:
            draft = done.draft.refused(refused.finding)
        except NoVerdictError as error:
            untried = (Stage(name=name, status="skipped", reason="there is no verdict") for name in MIGRAPHX_STAGES)
            draft = done.draft.adding_missing(*untried).recording(inconclusive=str(error))
    if request.release and any(rule.predicted_severity == "error" for rule in crashes):
        draft = draft.recording(inconclusive=f"a fault in rocmfix stopped the prediction for ROCm {request.release}")
    notices = () if policy.keep_dynamic else size_findings.notices(draft.request.sizes)
    return replace(done, draft=draft.adding(findings=[*notices, *crashes.values()]))


def _prepare(done: Plan, context: Context) -> Plan:
    draft = at_full_accuracy(keep_outputs(sizes.pin(done.draft, done.policy.pin)))
    draft = sizes.note_refused_samples(draft, context)
    return replace(done, request=draft.request, draft=draft)


def _bound(done: Plan, context: Context) -> Plan:
    if not done.request.is_bounding:
        return done
    draft, bounded = bound(done.draft, context)
    return replace(done, draft=draft, bounded=bounded)


def _real_values(done: Plan, context: Context) -> Plan:
    """It follows bounding, which finds the caches."""
    if not done.policy.fp16:
        return done
    require_float_values(done.request, done.bounded.rewritten.caches.values() if done.bounded else ())
    if not done.bounded:
        return done
    draft, bounded = with_own_caches(done.draft, done.bounded, done.request, context)
    return replace(done, draft=draft, bounded=bounded)


def _freeze(done: Plan, context: Context) -> Plan:
    policy = done.policy
    draft = sizes.trial_sizes(done.draft, context) if policy.keep_dynamic else sizes.require_sizes(done.draft, context)
    draft = refuse_invalid(draft, context)
    if policy.cut_at:
        draft, halves = split(draft, context, policy.cut_at)
        done = replace(done, halves=halves)
    draft = normalise(draft)
    if policy.fp16:
        draft = widen(draft, context)
    if not policy.keep_dynamic:
        start_onnxsim(draft, context)
    return replace(done, draft=simplified(record_baseline(draft, context), context, policy))


def _prove(done: Plan, context: Context) -> Plan:
    """A file cannot fall back to the host, so what a package would test in each run must be proven."""
    return replace(done, draft=require_float32_to_serve(require_proof(done.draft, context), context))


def _repair(done: Plan, context: Context) -> Plan:
    draft = repaired(done.draft, context, done.policy)
    draft = sizes.reopen_sizes(draft) if done.policy.keep_dynamic else declare_output_shapes(draft)
    return replace(done, draft=drop_unread_inputs(draft))


def _examine_as_it_is(done: Plan, context: Context) -> Plan:
    examine = diagnose if done.bounded else diagnose_open
    draft = flag_strided_outputs(examine(done.draft, context, done.policy.depth), context)
    if done.policy.fp16:
        draft = check_half(draft, context)
    return replace(done, draft=draft)


def _count_warnings(done: Plan, _context: Context) -> Plan:
    if not done.policy.strict:
        return done
    located = (
        each if each.finding.mended_in else replace(each, finding=replace(each.finding, severity="error"))
        for each in done.draft.record.located
    )
    return replace(done, draft=done.draft.recording(located=tuple(located)))


def _examine_static(done: Plan, context: Context) -> Plan:
    draft = declare_output_shapes(copy_strided_outputs(done.draft, context))
    if done.halves:
        draft = verify_halves(draft, context, done.halves)
    draft = diagnose(draft, context, done.policy.depth)
    if done.policy.fp16:
        is_right = decide(draft, context).verdict == "pass"
        draft = halve_examined(draft, context) if is_right else skipped(draft, "the model does not pass in float32")
    return replace(done, draft=drop_unread_inputs(flag_open_outputs(require_plain_outputs(draft, context))))


STEPS: dict[Goal, tuple[Step, ...]] = {
    Goal.AS_IT_IS: (_prepare, _bound, _real_values, _examine_as_it_is, excuse_mended, _count_warnings),
    Goal.STATIC: (_prepare, _bound, _real_values, _freeze, _examine_static, excuse_mended),
    Goal.REPAIRED: (_prepare, _bound, _real_values, _freeze, _prove, _repair),
    Goal.PACKAGE: (_prepare, hosting.bound_what_can_be, _real_values, _freeze, hosting.guard, hosting.partition),
}
