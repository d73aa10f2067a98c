"""`check`: does it work on MIGraphX, and if not, where and why."""

from rocmfix.context import Context
from rocmfix.diagnose.attempt import Depth
from rocmfix.findings import Report
from rocmfix.inputs.options import CheckOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs.report import report_on
from rocmfix.passes.switches import advise_switches, note_switches
from rocmfix.plan.advice import QUICK_MODE, advise
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy


def check(context: Context, request: Request, options: CheckOptions) -> Report:
    depth: Depth = "full" if options.compare else "quick"
    policy = Policy(Goal.AS_IT_IS, fp16=options.fp16, strict=options.strict, depth=depth)
    draft = note_switches(plan(context, request, policy).draft)
    if options.fail_fast or not options.compare:
        return report_on(advise(context, draft, policy, QUICK_MODE), context)
    return report_on(advise(context, advise_switches(draft, context), policy), context)
