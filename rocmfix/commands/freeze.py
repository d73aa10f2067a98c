"""`freeze`: static shapes through onnxsim, verified, then checked again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmfix.commands.fix import Fix, offer_fix
from rocmfix.context import Context
from rocmfix.diagnose.attempt import Depth
from rocmfix.errors import UnavailableError
from rocmfix.findings import NextStep, Report
from rocmfix.inputs.options import FreezeOptions
from rocmfix.inputs.request import Request
from rocmfix.inputs.settings import Assignments, texts
from rocmfix.passes import sizes
from rocmfix.passes.bound.passes import bound_sizes
from rocmfix.passes.branches import inline_branches
from rocmfix.passes.build import build
from rocmfix.passes.draft import Draft, Pass
from rocmfix.passes.half.locate import check_half
from rocmfix.passes.half.stage import require_float_values
from rocmfix.passes.keep_outputs import drop_unread_inputs, keep_outputs
from rocmfix.passes.normalise import normalise
from rocmfix.passes.output_shapes import declare_output_shapes, flag_open_outputs
from rocmfix.passes.plain_outputs import copy_strided_outputs, require_plain_outputs
from rocmfix.passes.repair.repairability import estimate_repairs
from rocmfix.passes.simplify import simplify, start_onnxsim
from rocmfix.passes.split import split, verify_halves
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.pipeline.decide import decide
from rocmfix.pipeline.report import report_on
from rocmfix.pipeline.run import if_accepted, run
from rocmfix.pipeline.trial import QUICK_MODE, Trials
from rocmfix.pipeline.write import Destination


@dataclass(frozen=True)
class Freeze:
    """The command, up to where it would write."""

    depth: Depth
    outputs: Sequence[str] = ()
    pin: Assignments = ()
    fp16: bool = False
    save: bool = False
    command = "freeze"

    @property
    def flags(self) -> list[str]:
        return [word for name in self.outputs for word in ("--outputs", name)]

    def run(self, context: Context, request: Request) -> Draft:
        passes = [
            *(sizes.pin(self.pin), keep_outputs),
            *([require_float_values] if self.fp16 else []),
            *(bound_sizes, sizes.require_sizes, refuse_invalid),
            *([split(self.outputs)] if self.outputs else []),
            *(normalise, start_onnxsim, record_baseline, inline_branches, simplify(is_last=True)),
            *(copy_strided_outputs, declare_output_shapes),
            *([verify_halves] if self.outputs else []),
        ]
        then: list[Pass] = [require_plain_outputs, estimate_repairs, flag_open_outputs, drop_unread_inputs]
        then += [if_accepted(check_half)] if self.fp16 else []
        then += [if_accepted(build(fp16=self.fp16))] if self.save else []
        return run(context, request, passes, self.depth, then)


def freeze(context: Context, request: Request, output: Path, options: FreezeOptions) -> Report:
    """With `compare` unset, the numbers are compared only where that is quick, or for a bounded model."""
    outputs, save_mxr, compare = texts(options.outputs), options.program_file(output), options.compare
    destination = Destination(output, options.force, options.tail_file(output), save_mxr)
    destination.check(request)
    if save_mxr:
        _require_mxr_target(context)
    if outputs:
        request.refuse_bounds("--outputs")
    compare = request.is_bounding or None if compare is None else compare
    depth: Depth = "cheap" if compare is None else "full" if compare else "quick"
    draft = Freeze(depth, outputs, options.pin, options.fp16, bool(save_mxr)).run(context, request)
    written, steps = () if draft.is_refused else destination.write(draft), list[NextStep]()
    if not outputs:
        untried = QUICK_MODE if depth == "quick" else None
        trials = Trials(context, draft.request, draft.request.sizes.filled(), untried)
        draft, steps = offer_fix(draft, trials, "Freezing is not enough. Repair {}", Fix())
    return report_on("freeze", draft, context, decide(draft, context), [] if options.pin else steps, written)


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
