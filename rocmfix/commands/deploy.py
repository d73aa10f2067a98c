"""`deploy`: a package that gives the model's outputs, with as much as possible on MIGraphX."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmfix.commands.fix import Fix
from rocmfix.context import Context
from rocmfix.errors import UnavailableError
from rocmfix.findings import Finding, NextStep, Report, Stage, WrittenFile
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.request import Request
from rocmfix.packages import folder
from rocmfix.packages.contents import program_file, write_contents
from rocmfix.packages.placing import Undecided
from rocmfix.packages.planning import Plan, plan
from rocmfix.packages.refusals import Reason
from rocmfix.packages.summary import profile_summary
from rocmfix.packages.verifying import Untestable, Verifier
from rocmfix.passes import sizes
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.passes.keep_outputs import keep_outputs
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import Decision, decide
from rocmfix.pipeline.report import report_on
from rocmfix.report.wording import count, percent
from rocmfix.rules.general import unexplained
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Differs


def deploy(context: Context, request: Request, output: Path, options: DeployOptions) -> Report:
    force, pin = options.force, options.pin
    folder.check_destination(output, force=force, protected=request.protected)
    draft = Draft(request=request, model=request.model)
    original = keep_outputs(draft, context).model
    prepared = keep_outputs(sizes.pin(pin)(draft, context), context)
    pinned = {name: value for name in original.inputs if (value := prepared.model.stored_array(name)) is not None}
    complete = prepared.request.with_all_sizes()
    if context.unavailable:
        return report_on("deploy", draft, context, decide(draft, context), [])
    try:
        start = time.perf_counter()
        requests = complete.each_profile()
        plans = [plan(Draft(request=each, model=each.model), context, Fix().run) for each in requests]
        draft = _with_plans(draft, plans).adding(Stage(name="partition", status="passed", seconds=since(start)))
        compared = None
        while compared is None:
            try:
                draft, compared = _written(draft, context, output, force, original, pinned, plans)
            except Untestable as program:
                plans = [_with_on_host(number, each, program.file) for number, each in enumerate(plans)]
    except Refused as refused:
        failed = Stage(name=refused.finding.stage, status="failed")
        draft = draft.adding(failed, findings=[refused.finding], is_refused=True)
    except Undecided as stop:
        draft = replace(stop.draft, request=request, changes=())
    except (CannotRun, UnavailableError) as error:
        draft = replace(draft, inconclusive=str(error))
    else:
        return _report(draft, context, output, plans, compared)
    decision = decide(draft, context)
    if not draft.is_refused:
        decision = replace(decision, summary=f"Nothing was written. {decision.summary}")
    return report_on("deploy", draft, context, decision, [])


def _with_plans(draft: Draft, plans: Sequence[Plan]) -> Draft:
    """Profiles have the same nodes, so each repair and each note is listed once."""
    placers = [each.placer for each in plans]
    changes = {(change.node, change.rule): change for each in placers for change in each.changes}
    notes = dict.fromkeys(note for each in placers for note in each.notes)
    return draft.adding(findings=[w for each in placers for w in each.warnings], changes=changes.values(), notes=notes)


def _with_on_host(number: int, plan: Plan, file: str) -> Plan:
    reason = Reason("fault", "no made-up input suits its program, which so could not test itself where it runs")
    parts = [
        replace(part, reasons={node.name: reason for node in part.model.nodes})
        if program_file(number, position, part) == file
        else part
        for position, part in enumerate(plan.parts)
    ]
    return replace(plan, parts=parts)


def _written(
    draft: Draft, context: Context, output: Path, force: bool, original: Model, pinned: Feeds, plans: Sequence[Plan]
) -> tuple[Draft, int]:
    """Also gives the number of inputs that the package was right on."""
    assert context.engine
    with folder.staged(output, force=force) as partial:
        context.settings.progress(f"writing {output}")
        write_contents(partial, original, pinned, plans, context.engine)
        start, verifier = time.perf_counter(), Verifier(context, partial)
        try:
            verifier.verify(plans)
        except Differs as reason:
            raise Refused(
                Finding(
                    code=unexplained.WRONG_RESULT.code,
                    severity="error",
                    evidence="observed",
                    stage="verify",
                    node=None,
                    headline="The package does not give the original's numbers",
                    message=f"Each part held on its own, but {reason}.",
                )
            ) from None
    verified = Stage(name="verify", status="passed", seconds=since(start))
    draft = draft.adding(verified, notes=dict.fromkeys(verifier.notes), max_abs_difference=verifier.largest)
    return draft, verifier.compared


def _report(draft: Draft, context: Context, output: Path, plans: Sequence[Plan], runs: int) -> Report:
    assert context.engine
    profiles = tuple(profile_summary(number, each) for number, each in enumerate(plans))
    share = min(each.migraphx_share for each in profiles)
    summary = (
        f"The package gives the original's outputs on {count(runs, 'input')}, with {'at least ' * (len(plans) > 1)}"
        f"{percent(share)} of the arithmetic on MIGraphX. {context.engine.target.disclaimer}"
    )
    decision = Decision("pass", summary.strip(), decide(draft, context).findings)
    words = ["rocmfix", "run", next_steps.argument(output), "--inputs", "INPUTS.npz", "-o", "outputs.npz"]
    steps = [NextStep(reason="Run it on your inputs:", command=next_steps.join(words))]
    report = report_on("deploy", draft, context, decision, steps)
    written = WrittenFile(path=str(output), role="package")
    return replace(report, written=(written,), profiles=profiles, migraphx_share=share)
