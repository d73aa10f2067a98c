"""`freeze`: static shapes through onnxsim, verified, then checked again."""

from pathlib import Path

from rocmfix.context import Context
from rocmfix.diagnose.attempt import Depth
from rocmfix.findings import Report
from rocmfix.inputs.flags import texts
from rocmfix.inputs.options import FreezeOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs.report import report_on
from rocmfix.outputs.write import Destination
from rocmfix.passes.build import build, require_mxr_target
from rocmfix.plan.advice import QUICK_MODE, advise
from rocmfix.plan.decide import decide
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy


def freeze(context: Context, request: Request, output: Path, options: FreezeOptions) -> Report:
    save_mxr = options.program_file(output)
    destination = Destination(output, options.force, options.tail_file(output), save_mxr)
    destination.check(request)
    if save_mxr:
        require_mxr_target(context)
    if options.outputs:
        request.refuse_bounds("--outputs")
    depth = _depth(request, options.compare)
    policy = Policy(Goal.STATIC, pin=options.pin, fp16=options.fp16, cut_at=texts(options.outputs), depth=depth)
    done = plan(context, request, policy)
    draft, program, tail = done.draft, None, done.halves.tail if done.halves else None
    if save_mxr and decide(draft, context).verdict == "pass":
        draft, program = build(draft, context)
    written = () if draft.record.is_refused else destination.write(draft, tail, program)
    return report_on(advise(context, draft, policy, QUICK_MODE if depth == "quick" else None), context, written)


def _depth(request: Request, compare: bool | None) -> Depth:
    """With `compare` unset, the numbers are compared only where that is quick, or for a bounded model."""
    if compare is None:
        return "full" if request.is_bounding else "cheap"
    return "full" if compare else "quick"
