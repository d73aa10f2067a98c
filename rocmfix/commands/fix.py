"""`fix`: freeze, repair what is left, and prove the result."""

from dataclasses import replace
from pathlib import Path

from rocmfix.findings import NextStep, Report
from rocmfix.inputs.request import Request
from rocmfix.inputs.settings import Assignments
from rocmfix.passes import sizes
from rocmfix.passes.normalise import normalise
from rocmfix.passes.output_shapes import declare_output_shapes, flag_open_outputs
from rocmfix.passes.repair.passes import explain_refusals, repair
from rocmfix.passes.simplify import simplify, start_onnxsim
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.passes.verify import verify
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import Decision, decide
from rocmfix.pipeline.report import report_on
from rocmfix.pipeline.run import run
from rocmfix.pipeline.write import Destination
from rocmfix.rules.shapes import data_dependent_shape
from rocmfix.session import Session


def fix(
    session: Session,
    request: Request,
    output: Path,
    *,
    force: bool = False,
    pin: Assignments = (),
    allow_approximate: bool = False,
    keep_partial: bool = False,
    keep_dynamic: bool = False,
) -> Report:
    destination = Destination(output, force)
    destination.check(request)
    static = [sizes.require_sizes, refuse_invalid, normalise, start_onnxsim, record_baseline, simplify(is_last=False)]
    dynamic = [sizes.trial_sizes, refuse_invalid, normalise, record_baseline]
    passes = [
        sizes.pin(pin),
        *(dynamic if keep_dynamic else static),
        repair(allow_approximate=allow_approximate),
        verify,
    ]
    then = [explain_refusals, flag_open_outputs, sizes.reopen_sizes if keep_dynamic else declare_output_shapes]
    draft = run(session, request, passes, "cheap", then)
    decision, count = decide(draft, session), len(draft.changes)
    is_sound = not draft.is_refused and draft.status("verify") != "failed"
    written = destination.write(draft) if decision.verdict == "pass" or (keep_partial and is_sound) else ()
    if not draft.is_refused:
        done = f"{count or 'No'} repair{'s' * (count != 1)}." if written else "Nothing was written."
        decision = replace(decision, summary=f"{done} {decision.summary}")
    steps = [] if pin else _next_steps(draft.request, decision, keep_dynamic)
    return report_on("fix", draft, session, decision, steps, written)


def _next_steps(request: Request, decision: Decision, keep_dynamic: bool) -> list[NextStep]:
    shapes = request.sizes.filled()
    if flag := next_steps.approximate_flag(decision.errors):
        return next_steps.step(request, "Accept the approximate repairs:", "fix", shapes, flag)
    if all(each.code == data_dependent_shape.RULE.code for each in decision.errors):
        return []  # no bug to report: each finding says where to cut the model
    if keep_dynamic:
        return next_steps.step(request, "With fixed sizes more repairs apply:", "fix", shapes)
    return next_steps.bundle(request, shapes)
