"""`fix`: freeze, repair what is left, and prove the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Exactness, NextStep, Report
from rocmfix.graph.interval import Interval
from rocmfix.inputs.options import FixOptions
from rocmfix.inputs.request import Request
from rocmfix.inputs.settings import Assignments
from rocmfix.inputs.sizes import Shapes
from rocmfix.passes import sizes
from rocmfix.passes.bound.passes import bound_sizes
from rocmfix.passes.branches import inline_branches
from rocmfix.passes.doubles import require_float32_to_serve
from rocmfix.passes.draft import Draft, Pass
from rocmfix.passes.functions import inline_functions
from rocmfix.passes.half.halve import halve, widen
from rocmfix.passes.half.stage import require_float_values
from rocmfix.passes.keep_outputs import drop_unread_inputs, keep_outputs
from rocmfix.passes.normalise import normalise
from rocmfix.passes.output_shapes import declare_output_shapes, flag_open_outputs
from rocmfix.passes.plain_outputs import copy_strided_outputs, require_plain_outputs
from rocmfix.passes.proof import require_proof
from rocmfix.passes.repair.passes import explain_refusals, repair
from rocmfix.passes.repair.repairability import is_for_fix, marked
from rocmfix.passes.simplify import simplify, start_onnxsim
from rocmfix.passes.switches import advise_switches, note_unused_switches
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.passes.verify import verify
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import decide
from rocmfix.pipeline.report import report_on
from rocmfix.pipeline.run import run
from rocmfix.pipeline.trial import Trials, is_sound
from rocmfix.pipeline.write import Destination
from rocmfix.rules.shapes import data_dependent_shape


@dataclass(frozen=True)
class Fix:
    """The command, up to where it would write."""

    allow_approximate: bool = False
    keep_dynamic: bool = False
    pin: Assignments = ()
    fp16: bool = False
    command = "fix"

    @property
    def flags(self) -> list[str]:
        given = {
            "--allow-approximate": self.allow_approximate,
            "--keep-dynamic": self.keep_dynamic,
            "--fp16": self.fp16,
        }
        return [flag for flag, is_given in given.items() if is_given]

    def run(self, context: Context, request: Request, first: Sequence[Pass] = ()) -> Draft:
        prepare: list[Pass] = [refuse_invalid, normalise, *[widen] * self.fp16]
        static = [sizes.require_sizes, *prepare, start_onnxsim, record_baseline, inline_branches]
        dynamic = [sizes.trial_sizes, *prepare, record_baseline, *[inline_branches] * bool(self.pin)]
        proving = [repair(allow_approximate=self.allow_approximate), verify]
        passes = [
            *(*first, sizes.pin(self.pin), keep_outputs),
            *([require_float_values] if self.fp16 else []),
            bound_sizes,
            *(dynamic if self.keep_dynamic else [*static, simplify(is_last=False)]),
            *(inline_functions, require_proof, require_float32_to_serve, copy_strided_outputs),
            *([halve(proving)] if self.fp16 else proving),
        ]
        last = sizes.reopen_sizes if self.keep_dynamic else declare_output_shapes
        then = [require_plain_outputs, explain_refusals, flag_open_outputs, last, drop_unread_inputs]
        return run(context, request, passes, "cheap", then)


def fix(context: Context, request: Request, output: Path, options: FixOptions) -> Report:
    destination = Destination(output, options.force)
    destination.check(request)
    if options.keep_dynamic:
        request.refuse_bounds("--keep-dynamic")
    plan = Fix(options.allow_approximate, options.keep_dynamic, options.pin, options.fp16)
    draft = plan.run(context, request)
    is_wanted = decide(draft, context).verdict == "pass" or (options.keep_partial and is_sound(draft))
    written = destination.write(draft) if is_wanted else ()
    draft, steps = _next_steps(draft, context, replace(plan, pin=()))
    draft = note_unused_switches(advise_switches(draft, context))
    left = decide(draft, context).errors if draft.provable_ranges is None else []
    if any(each.cause == "migraphx" and not each.fix for each in left):
        draft = draft.adding(notes=[next_steps.DEPLOY_NOTE])
    decision, count = decide(draft, context), len(draft.changes)
    if not draft.is_refused:
        done = f"{count or 'No'} repair{'s' * (count != 1)}." if written else "Nothing was written."
        decision = replace(decision, summary=f"{done} {decision.summary}")
    return report_on("fix", draft, context, decision, [] if options.pin else steps, written)


def offer_fix(draft: Draft, trials: Trials, reason: str, plan: Fix) -> tuple[Draft, list[NextStep]]:
    """Tries the plan, and with --allow-approximate if it asks for that. The findings then say what it mended.

    `reason` has a {} for how many of the errors that is.
    """
    errors = decide(draft, trials.context).errors
    if not any(each.finding in errors and (each.finding.fix or is_for_fix(each)) for each in draft.located):
        return draft, []
    first = last = trials.of(plan)
    if not plan.allow_approximate and any(each.fix == "approximate" for each in first.errors):
        looser = trials.of(replace(plan, allow_approximate=True))
        last = looser if looser.is_sound and len(looser.errors) < len(first.errors) else first
    if (ranges := last.provable_ranges) is not None:
        draft = draft if ranges else marked(draft, lambda _: None)
        return draft, steps_without_proof(trials.request, trials.shapes, ranges, plan)
    if not last.untried:
        before = decide(draft, trials.context).findings

        def outcome(located: Located) -> Exactness | None:
            if not last.mends(located.finding, before):
                return None
            is_exact = first.mends(located.finding, before) and not (plan.allow_approximate and first.is_approximate)
            return "exact" if is_exact else "approximate"

        draft = marked(draft, outcome)
        errors = decide(draft, trials.context).errors
    count = sum(bool(each.fix) for each in errors)
    if not count:
        return draft, []
    is_whole = count == len(errors) if last.untried else last.passes
    if last is not first or any(each.fix == "approximate" for each in errors):
        plan = replace(plan, allow_approximate=True)
    plan = plan if is_whole else replace(plan, fp16=False)
    share = ("it" if count == 1 else "them") if is_whole else f"{count} of the errors"
    return draft, trials.step(reason.format(share), plan, ["--keep-partial"] * (not is_whole))


def steps_without_proof(request: Request, shapes: Shapes, ranges: Mapping[str, Interval], plan: Fix) -> list[NextStep]:
    steps = []
    if ranges:
        flags = [word for name, each in ranges.items() for word in ("--value", f"{name}={each}")]
        reason = "If the inputs never leave these ranges, write one file (not tried):"
        steps = next_steps.step(
            next_steps.without_ranges(request, ranges), reason, "fix", shapes, [*plan.flags, *flags]
        )
    return steps + next_steps.step(
        request, "Make a package that tests the values in each run (not tried):", "deploy", shapes
    )


def _next_steps(draft: Draft, context: Context, plan: Fix) -> tuple[Draft, list[NextStep]]:
    errors, shapes = decide(draft, context).errors, draft.request.sizes.filled()
    if draft.is_refused or not errors:
        return draft, []
    trials = Trials(context, draft.request, shapes)
    if draft.status("fp16") == "failed":
        return draft, next_steps.step(
            draft.request, "Write it in float32:", "fix", shapes, replace(plan, fp16=False).flags
        )
    if draft.provable_ranges is not None:
        return draft, steps_without_proof(draft.request, shapes, draft.provable_ranges, plan)
    if any(each.fix == "approximate" for each in errors):
        draft, steps = offer_fix(draft, trials, "Repair {} approximately", replace(plan, allow_approximate=True))
        if any(each.fix for each in decide(draft, context).errors):
            return draft, steps
        draft = draft.adding(notes=["--allow-approximate was tried too, and did not help."])
    if all(each.code == data_dependent_shape.RULE.code for each in errors):
        return draft, []  # no bug to report: each finding says where to cut the model
    if plan.keep_dynamic:
        static = replace(plan, keep_dynamic=False)
        steps = trials.step_if_it_passes("With fixed sizes it can be repaired", static)
        if not steps and any(each.fix == "approximate" for each in trials.of(static).errors):
            reason = "With fixed sizes it can be repaired approximately"
            steps = trials.step_if_it_passes(reason, replace(static, allow_approximate=True))
        if steps:
            return draft, steps
    if all(each.fault and each.fault.shown for each in draft.located if each.finding.severity == "error"):
        return draft, []  # a bundle holds only what MIGraphX gets wrong on the sample
    return draft, next_steps.bundle(draft.request, shapes)
