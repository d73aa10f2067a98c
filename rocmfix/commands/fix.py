"""`fix`: freeze, repair what is left, and prove the result."""

from dataclasses import replace
from pathlib import Path

from rocmfix.context import Context
from rocmfix.findings import Report
from rocmfix.inputs import sizes
from rocmfix.inputs.options import FixOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs.report import report_on
from rocmfix.outputs.write import Destination
from rocmfix.passes.build import build, require_mxr_target
from rocmfix.passes.switches import advise_switches, note_unused_switches
from rocmfix.plan.advice import advise
from rocmfix.plan.decide import decide
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy
from rocmfix.report.wording import count


def fix(context: Context, request: Request, output: Path, options: FixOptions) -> Report:
    destination = Destination(output, options.force, program=options.program_file(output))
    destination.check(request)
    if destination.program:
        require_mxr_target(context)
    if options.keep_dynamic and options.fp16 and request.ranges and not request.sizes.open_axes:
        # The largest sizes decide what overflows.
        request = replace(request, sizes=sizes.resolve(request.model, request.sizes.filled(), {}))
    if options.keep_dynamic:
        request.refuse_bounds("--keep-dynamic")
    policy = Policy(
        Goal.REPAIRED,
        pin=options.pin,
        fp16=options.fp16,
        allow_approximate=options.allow_approximate,
        keep_dynamic=options.keep_dynamic,
    )
    draft, program = plan(context, request, policy).draft, None
    if destination.program and decide(draft, context).verdict == "pass":
        draft, program = build(draft, context)
    is_wanted = decide(draft, context).verdict == "pass" or (options.keep_partial and draft.repairs and draft.is_sound)
    written = destination.write(draft, program=program) if is_wanted else ()
    draft = note_unused_switches(advise_switches(draft, context))
    report = report_on(advise(context, draft, policy), context, written)
    if not written:
        return report
    repairs = count(len(report.changes), "repair") if report.changes else "No repairs"
    return replace(report, summary=f"{repairs}. {report.summary}")
