"""The repair loop as a pass, and the pass that says why it left a node."""

import time
from collections.abc import Callable
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Stage
from rocmfix.graph.model import Model
from rocmfix.passes.draft import Draft, Repairs, since
from rocmfix.passes.repair import upgrade
from rocmfix.passes.repair.loop import Repaired, Repairer, RepairScope
from rocmfix.rules import registry
from rocmfix.rules.builder import Refusal, Remedy
from rocmfix.verify.baseline import Baseline

_SAMPLES = 4


def repair(draft: Draft, context: Context, scope: RepairScope) -> Draft:
    baseline, start = draft.baseline, time.perf_counter()
    if context.engine is None or baseline is None:
        why = str(context.unavailable or "the reference cannot run the original, so no repair could be verified")
        draft = replace(draft, repairs=Repairs(is_clean=False, skipped=why))
        draft = draft.adding(Stage(name="repair", status="skipped", reason=why))
        return draft.without_verdict("the reference cannot run the model")
    repairer = Repairer(replace(context.harness(), certifies=True), scope)
    samples = [each.feeds for each in baseline.samples[:_SAMPLES] if not each.is_extreme]

    def repair_all(model: Model) -> Repaired:
        return repairer.repair(model, samples, draft.open_shapes, draft.inputs.others)

    done = _at_a_newer_opset(repair_all(draft.model), repair_all, baseline)
    repairs = Repairs(
        count=len(done.changes), is_clean=done.clean, is_approximate=bool(done.caveats), refusals=done.refusals
    )
    stage = Stage(name="repair", status="passed" if done.clean else "failed", seconds=since(start))
    draft = replace(draft, model=done.model, diagnosis=done.diagnosis, repairs=repairs)
    return draft.adding(stage, changes=done.changes)


def _at_a_newer_opset(done: Repaired, repair_all: Callable[[Model], Repaired], baseline: Baseline) -> Repaired:
    """Where a repair lacks an operator. The upgrade is kept only if it leaves no fault."""
    remedies = {each.remedy for refusals in done.refusals.values() for each in refusals}
    if done.clean or Remedy.NEWER_OPSET not in remedies:
        return done
    upgraded = upgrade.to_newer_opset(done.model, baseline, approximate=bool(done.caveats))
    if not upgraded or not (again := repair_all(upgraded[0])).clean:
        return done
    return replace(again, changes=[*done.changes, upgraded[1], *again.changes], caveats=done.caveats + again.caveats)


def explain_refusals(draft: Draft) -> Draft:
    repairs = draft.repairs or Repairs()

    def explained(located: Located) -> Located:
        finding, facts, index = located.finding, located.facts, located.index
        if finding.severity != "error":
            return located
        if repairs.skipped:
            refusals = [Refusal(repairs.skipped)]
        elif facts is None or index is None or finding.cause in ("model", "sizes") or finding.advice:
            return located
        else:
            refusals = [*repairs.refusals.get(facts.model.nodes[index].name, ())]
        reasons = "; ".join(map(str, refusals[:3])).rstrip(".") or "rocmfix has no rewrite for this node"
        advice = f"Not repaired: {reasons}. {registry.BY_CODE[finding.code].sections['At export']}"
        needs_flag = any(each.remedy is Remedy.APPROXIMATE for each in refusals)
        return replace(located, finding=replace(finding, advice=advice, fix="approximate" if needs_flag else None))

    return draft.recording(located=tuple(map(explained, draft.record.located)))
