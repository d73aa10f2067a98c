"""Takes a request through a command's passes and the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose import size_findings
from rocmfix.diagnose.attempt import Depth
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import SimulatorGapError
from rocmfix.findings import Stage
from rocmfix.inputs.request import Request
from rocmfix.passes.draft import Draft, Pass, Refused
from rocmfix.pipeline.decide import decide
from rocmfix.pipeline.diagnose import MIGRAPHX_STAGES, diagnose
from rocmfix.pipeline.open_sizes import diagnose_open


def run(context: Context, request: Request, passes: Sequence[Pass], depth: Depth, then: Sequence[Pass] = ()) -> Draft:
    """The passes in `then` come after the diagnosis, and may not change what the model computes."""
    draft = Draft(request=request, model=request.model)
    with collecting_crashes() as crashes:
        try:
            for step in passes:
                draft = step(draft, context)
            draft = (diagnose_open if draft.feeds is None else diagnose)(draft, context, depth)
            for step in then:
                draft = step(draft, context)
        except SimulatorGapError as gap:
            untried = (Stage(name=name, status="skipped", reason="the simulator has a gap") for name in MIGRAPHX_STAGES)
            draft = draft.adding(*(each for each in untried if not draft.status(each.name)), inconclusive=str(gap))
        except Refused as refused:
            draft = Draft(request=draft.request, model=draft.model, is_refused=True)
            draft = draft.adding(Stage(name="validate", status="failed"), findings=[refused.finding])
    if request.release and any(rule.predicted_severity == "error" for rule in crashes):
        draft = replace(draft, inconclusive=f"a fault in rocmfix stopped the prediction for ROCm {request.release}")
    notices = size_findings.notices(draft.request.sizes) if draft.other_sizes is None else ()
    return draft.adding(findings=[*notices, *crashes.values()])


def if_accepted(step: Pass) -> Pass:
    return lambda draft, context: step(draft, context) if decide(draft, context).verdict == "pass" else draft
