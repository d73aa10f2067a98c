"""Says which MIGRAPHX_* switch avoids a fault, and which ones a verdict depends on."""

import contextlib
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.reproducer import Reproducer
from rocmfix.errors import SimulatorGapError
from rocmfix.graph.cut import cut, with_support
from rocmfix.passes.draft import Draft
from rocmfix.runners.migraphx import releases, switches
from rocmfix.search.bisect import OutOfTime

_MOST_KINDS = 4
_MOST_NODES = 24


def advise_switches(draft: Draft, context: Context) -> Draft:
    """Each try is a compile, so only the first finding of each kind gets one."""
    if context.engine is None or not context.engine.target.is_gpu_pipeline:
        return draft
    harness, kinds = context.harness(), set[object]()
    release = draft.request.release or releases.of_version(context.engine.info.version)

    def advised(located: Located) -> Located:
        finding, fault = located.finding, located.fault
        if fault is None or fault.index is None or fault.stage == "parse" or finding.cause != "migraphx":
            return located
        kind = finding.code, fault.model.nodes[fault.index].op_type
        if finding.severity != "error" or kind in kinds or len(kinds) == _MOST_KINDS:
            return located
        kinds.add(kind)
        harness.progress("trying MIGraphX's switches")
        if not (switch := _that_avoids(harness, fault, release)):
            return located
        advice = f"`{switch}` in the environment avoids it in these nodes, and may make the whole model slower."
        return replace(located, finding=replace(finding, advice=" ".join(filter(None, [finding.advice, advice]))))

    return draft.recording(located=tuple(map(advised, draft.record.located)))


def _that_avoids(harness: Harness, fault: Fault, release: str | None) -> str | None:
    assert fault.index is not None
    model, group = fault.model, fault.group or [fault.index]
    if len(group) > _MOST_NODES:
        return None
    nodes = with_support(model, fault.trace, [fault.index, *fault.context], fault.replaced)
    reproducer = Reproducer(harness, fault, cut(model, fault.trace, nodes))
    op_types = [model.nodes[each].op_type for each in group]
    failed_pass = fault.failure.compiler_pass if fault.failure else None
    with contextlib.suppress(OutOfTime):
        if fault.stage == "compare" and reproducer.is_right():
            return None
        likely = switches.likeliest_first(op_types, failed_pass, is_card=harness.target.is_card)
        likely = [(name, value) for name, value in likely if switches.is_read_by(name, release)]
        is_hang = fault.failure and fault.failure.kind == "hang"  # then each try that fails has to be waited out
        for name, value in likely[:1] if is_hang else likely:
            with contextlib.suppress(SimulatorGapError):
                if reproducer.is_right(switches={name: value}):
                    return f"{name}={value}"
    return None


def note_switches(draft: Draft) -> Draft:
    return _noting(draft, "MIGraphX ran with {}, so the result holds only where that is set.")


def note_unused_switches(draft: Draft) -> Draft:
    return _noting(draft, "MIGraphX ran without your {}, because a repaired model must not need a switch.")


def _noting(draft: Draft, sentence: str) -> Draft:
    listed = " ".join(f"{name}={value}" for name, value in switches.in_use().items())
    return draft.adding(notes=[sentence.format(listed)]) if listed else draft
