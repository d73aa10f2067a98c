"""From plans to a verified folder."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocmfix.context import Context
from rocmfix.findings import Stage
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.packages import folder
from rocmfix.packages.contents import program_file, write_contents
from rocmfix.packages.half_precision import Inaccurate, with_figures, with_more_float32
from rocmfix.packages.verifying import Untestable, Verifier
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.passes.half.stage import finding, kept_in_float32
from rocmfix.passes.verify import departure
from rocmfix.plan.parts.refusals import Reason
from rocmfix.plan.result import Plan
from rocmfix.verify.baseline import Differs

_UNTESTABLE = Reason("fault", "no made-up input suits its program, which so could not test itself where it runs")


@dataclass(frozen=True)
class Built:
    draft: Draft
    plans: Sequence[Plan]
    compared: int
    """The number of inputs that the package was right on."""


def build_package(
    context: Context, draft: Draft, original: Model, pinned: Feeds, plans: Sequence[Plan], output: Path, *, force: bool
) -> Built:
    """`original` is the model that the package stands for. Raises Refused, and then nothing is written."""
    assert context.engine
    try:
        with folder.staged(output, force=force) as partial:
            context.settings.progress(f"writing {output}")
            write_contents(partial, original, pinned, plans, context.engine)
            start, verifier = time.perf_counter(), Verifier(context, partial)
            verifier.verify(plans)
    except Untestable as program:
        plans = [_with_on_host(number, each, program.file) for number, each in enumerate(plans)]
        return build_package(context, draft, original, pinned, plans, output, force=force)
    except Inaccurate as reason:
        if (wider := with_more_float32(plans, reason.profile)) is None:
            raise Refused(finding("The package cannot be made right in half precision", f"{reason}.")) from None
        draft = draft.adding(findings=[kept_in_float32(f"With that part in float16, {reason}.")])
        return build_package(context, draft, original, pinned, wider, output, force=force)
    except Differs as reason:
        headline = "The package does not give the original's numbers"
        raise Refused(departure(headline, f"Each part held on its own, but {reason}.")) from None
    draft = draft.adding(
        Stage(name="verify", status="passed", seconds=since(start)), notes=dict.fromkeys(verifier.notes)
    )
    if plans[0].policy.fp16:
        draft = with_figures(draft, plans, verifier.deviations)
    return Built(draft.recording(max_abs_difference=verifier.largest), plans, verifier.compared)


def _with_on_host(number: int, plan: Plan, file: str) -> Plan:
    parts = list(plan.parts)
    for position, part in enumerate(parts):
        if program_file(number, position, part) == file:
            parts[position] = replace(part, reasons={node.name: _UNTESTABLE for node in part.model.nodes})
    return replace(plan, parts=parts)
