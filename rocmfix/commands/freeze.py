"""`freeze`: static shapes through onnxsim, verified, then checked again."""

from pathlib import Path

from rocmfix.context import Context
from rocmfix.diagnose.attempt import Depth
from rocmfix.errors import UnavailableError
from rocmfix.findings import Report
from rocmfix.inputs.flags import texts
from rocmfix.inputs.options import FreezeOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs.report import report_on
from rocmfix.outputs.write import Destination
from rocmfix.passes.build import build
from rocmfix.plan.advice import QUICK_MODE, advise
from rocmfix.plan.decide import decide
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy


def freeze(context: Context, request: Request, output: Path, options: FreezeOptions) -> Report:
    save_mxr = options.program_file(output)
    destination = Destination(output, options.force, options.tail_file(output), save_mxr)
    destination.check(request)
    if save_mxr:
        _require_mxr_target(context)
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


def _require_mxr_target(context: Context) -> None:
    """A program for `ref` is useless on a GPU, so `auto` must not fall back to one."""
    engine = context.engine
    if engine is None:
        raise UnavailableError(f"--save-mxr needs MIGraphX: {context.unavailable}")
    if engine.target.is_simulated:
        raise UnavailableError(
            "--save-mxr needs the card itself: a program that was compiled on the simulator does not run on a GPU. "
            "Freeze the model here, and run `freeze --save-mxr` on the machine that has the card"
        )
    if context.settings.target == "auto" and not engine.target.is_card:
        reason = engine.info.target_reason
        raise UnavailableError(f"--save-mxr compiles for the GPU, and {reason}. --target ref saves a CPU program")
