"""`deploy`: a package that gives the model's outputs, with as much as possible on MIGraphX."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmfix.context import Context
from rocmfix.findings import NextStep, Report, WrittenFile
from rocmfix.inputs.choice.completing import with_chosen_sizes
from rocmfix.inputs.command_line import argument, join
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs.report import OBSTACLES, report_of, report_undeployed
from rocmfix.packages import folder
from rocmfix.packages.building import Built, build_package
from rocmfix.packages.summary import profile_summary
from rocmfix.passes import sizes
from rocmfix.passes.accuracy_level import at_full_accuracy
from rocmfix.passes.draft import Draft
from rocmfix.passes.keep_outputs import keep_outputs
from rocmfix.plan.decide import Decision, decide
from rocmfix.plan.policy import Goal, Policy
from rocmfix.plan.profiles.profiles import plan_profiles
from rocmfix.plan.result import Plan
from rocmfix.report.package_wording import waste_sentence
from rocmfix.report.wording import count, percent

_POLICY = Policy(Goal.PACKAGE, prefers_loops=True)


def deploy(context: Context, request: Request, output: Path, options: DeployOptions) -> Report:
    folder.check_destination(output, force=options.force, protected=request.protected)
    draft = Draft(request=request, model=request.model)
    prepared = keep_outputs(sizes.pin(draft, options.pin)).request
    if context.unavailable:
        return report_undeployed(draft, context)
    complete = with_chosen_sizes(prepared, context.reference)
    draft = replace(draft, request=replace(request, chosen_sizes=complete.chosen_sizes))
    try:
        plans = plan_profiles(context, complete, replace(_POLICY, fp16=options.fp16))
        draft = _with_records(draft, plans)
        original = at_full_accuracy(keep_outputs(draft)).model
        pinned = {name: value for name in original.inputs if (value := complete.model.stored_array(name)) is not None}
        built = build_package(context, draft, original, pinned, plans, output, force=options.force)
    except OBSTACLES as obstacle:
        return report_undeployed(draft, context, obstacle)
    return _report(built, context, output)


def _with_records(draft: Draft, plans: Sequence[Plan]) -> Draft:
    """Profiles have the same nodes, so each repair and each note is listed once."""
    records = [each.draft.record for each in plans]
    changes = {(change.node, change.rule): change for each in records for change in each.changes}
    notes = dict.fromkeys(note for each in records for note in each.notes)
    located = [found for each in records for found in each.located]
    return draft.adding(*records[-1].stages, located=located, changes=changes.values(), notes=notes)


def _report(built: Built, context: Context, output: Path) -> Report:
    assert context.engine
    profiles = tuple(profile_summary(number, built.plans) for number in range(len(built.plans)))
    share = min(each.migraphx_share for each in profiles)
    is_uneven = any(each.migraphx_share > share for each in profiles)
    shown = f"at least {percent(share)}" if is_uneven else percent(share)
    waste = max(each.waste for each in profiles)
    sentences = (
        f"The package gives the original's outputs on {count(built.compared, 'input')}, with {shown} of the "
        "arithmetic on MIGraphX.",
        waste_sentence(waste, "the worst run"),
        context.engine.target.disclaimer,
    )
    words = ["rocmfix", "run", argument(output), "--inputs", "INPUTS.npz", "-o", "outputs.npz"]
    decision = Decision("pass", " ".join(filter(None, sentences)), decide(built.draft, context).findings)
    return replace(
        report_of("deploy", built.draft, context, decision),
        next_steps=(NextStep(reason="Run it on your inputs:", command=join(words)),),
        written=(WrittenFile(path=str(output), role="package"),),
        profiles=profiles,
        migraphx_share=share,
        waste=waste,
    )
