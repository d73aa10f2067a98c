"""The commands that a plan's report ends on. The last one is the one to run."""

from collections.abc import Sequence
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Finding, NextStep
from rocmfix.inputs.command_line import size_flags
from rocmfix.inputs.ranges import Extents
from rocmfix.outputs import next_steps
from rocmfix.passes.draft import Draft
from rocmfix.plan.advice import Advice
from rocmfix.plan.decide import decide
from rocmfix.plan.policy import Goal, Policy
from rocmfix.rules.general import input_sizes
from rocmfix.rules.shapes import data_dependent_shape

_GUESSED = " (the sizes are guesses; put in your own)"


def suggestions(advice: Advice, context: Context) -> list[NextStep]:
    draft, asked, decision = advice.draft, advice.asked, decide(advice.draft, context)
    if draft.record.is_refused:
        is_unbounded = decision.errors and decision.errors[0].code == input_sizes.CANNOT_BOUND.code and not asked.pin
        return _deploy(advice, "what cannot be bounded") if is_unbounded else next_steps.inspect(draft.request)
    if context.unavailable:
        return next_steps.without_migraphx(context.unavailable)
    if decision.verdict == "unknown" and draft.diagnosis and draft.diagnosis.budget_needed:
        return _compare_the_rest(draft, asked)
    if asked.pin or asked.cut_at or asked.goal is Goal.PACKAGE:
        return []
    return _from_advice(advice, decision.errors)


def _from_advice(advice: Advice, errors: Sequence[Finding]) -> list[NextStep]:
    draft = advice.draft
    if draft.samples is None:
        return next_steps.inspect(draft.request)
    if advice.policy:
        return _one_file(advice, advice.policy)
    if errors:
        return _without_a_file(advice, errors)
    if draft.request.sizes.is_open:
        again = next_steps.step(draft.request, f"Check it at real sizes{_GUESSED}:", "check", _shapes(draft))
        return [*again, *_package(advice, "Or make a package for the sizes that rocmfix chose:")]
    return []


def _one_file(advice: Advice, policy: Policy) -> list[NextStep]:
    """A file that is right only roughly, or only within ranges, is followed by the package that always is."""
    draft, request, flags = advice.draft, advice.draft.request, _flags(policy)
    if advice.ranges:
        flags += [word for name, each in advice.ranges.items() for word in ("--value", f"{name}={each}")]
        request = next_steps.without_ranges(request, advice.ranges)
    reason = _purpose(advice, policy)
    if request.sizes.is_open:
        reason += _GUESSED
    if advice.untried:
        reason += f" ({advice.untried})"
    steps = next_steps.step(request, f"{reason}:", policy.goal.value, _shapes(draft), flags)
    if advice.ranges or policy.allow_approximate:
        steps += _deploy(advice, "what a GPU cannot do exactly")
    return steps


def _purpose(advice: Advice, policy: Policy) -> str:
    if advice.ranges:
        return "If the inputs never leave these ranges, write one file"
    if policy.goal is Goal.STATIC:
        return "Freezing the shapes is enough"
    if policy.fp16:
        return "Write a half-precision model that keeps float32 where it must"
    if advice.asked.fp16:
        return "Write it in float32"
    if advice.asked.keep_dynamic and not policy.keep_dynamic:
        return "With fixed sizes it can be repaired"
    return "Repair it approximately" if policy.allow_approximate else "Repair it"


def _without_a_file(advice: Advice, errors: Sequence[Finding]) -> list[NextStep]:
    draft = advice.draft
    if any(each.cause in ("model", "sizes") and not each.fix for each in errors):
        return next_steps.inspect(draft.request)
    has_bug = any(_is_a_bug(each) for each in draft.record.located if each.finding in errors)
    report = next_steps.bundle(draft.request, _shapes(draft)) if has_bug else []
    return [*report, *_deploy(advice, "what has no repair")]


def _is_a_bug(located: Located) -> bool:
    """One that a bundle can hold: MIGraphX gets it wrong on the sample, and no repair mends it."""
    finding, fault = located.finding, located.fault
    is_seen = fault is not None and not fault.excuse and not fault.shown
    return is_seen and not finding.fix and finding.code != data_dependent_shape.RULE.code


def _deploy(advice: Advice, what: str) -> list[NextStep]:
    return _package(advice, f"Make a package that runs {what} on the host, and the rest on MIGraphX:")


def _package(advice: Advice, reason: str) -> list[NextStep]:
    """Sizes that are open stay so, since `deploy` chooses those that the report gives."""
    request = advice.draft.request
    if request.sizes.open_axes and request.size_flags is None:
        request = replace(request, size_flags=size_flags(request.model, request.sizes.extents, request.sizes.named))
    flags = ["--fp16"] if advice.asked.fp16 else []
    return next_steps.step(request, reason, "deploy", _shapes(advice.draft), flags)


def _compare_the_rest(draft: Draft, asked: Policy) -> list[NextStep]:
    """The comment says what is missing, since the command is the report's last line."""
    assert draft.diagnosis and draft.diagnosis.coverage
    coverage, flags = draft.diagnosis.coverage, ["--budget", f"{draft.diagnosis.budget_needed:g}", *_flags(asked)]
    if asked.goal is Goal.STATIC:
        flags.append("--compare")
    steps = next_steps.step(draft.request, "Compare the rest too:", asked.goal.value, _shapes(draft), flags)
    comment = f"  # covers the other {coverage.nodes - coverage.covered:,} of {coverage.nodes:,} nodes"
    return [replace(each, command=each.command + comment) for each in steps]


def _flags(policy: Policy) -> list[str]:
    given = {
        "--allow-approximate": policy.allow_approximate,
        "--keep-dynamic": policy.keep_dynamic,
        "--fp16": policy.fp16,
    }
    return [flag for flag, is_given in given.items() if is_given]


def _shapes(draft: Draft) -> Extents:
    if draft.samples is None:
        return draft.request.sizes.with_spans(draft.request.sizes.filled())
    return {name: array.shape for name, array in draft.sample.items()}
