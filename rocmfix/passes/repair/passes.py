"""The repair loop as a pass, and the pass that says why it left a node."""

import time
from dataclasses import replace

from rocmfix.context import Context
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Stage
from rocmfix.passes.draft import Draft, Pass, since
from rocmfix.passes.repair import upgrade
from rocmfix.passes.repair.loop import OpenShapes, Policy, Repairer
from rocmfix.rules import registry
from rocmfix.rules.builder import Refusal, Remedy

_SAMPLES = 4


def repair(*, allow_approximate: bool) -> Pass:
    def run(draft: Draft, context: Context) -> Draft:
        request, baseline, start = draft.request, draft.baseline, time.perf_counter()
        if context.engine is None or baseline is None:
            why = str(context.unavailable or "the reference cannot run the original, so no repair could be verified")
            skipped = Stage(name="repair", status="skipped", reason=why)
            return draft.adding(skipped, inconclusive="the reference cannot run the model")
        specs = {} if draft.other_sizes is None else request.model.input_specs
        open_shapes: OpenShapes = {name: spec.shape for name, spec in specs.items() if spec.dims is None}
        repairer = Repairer(replace(context.harness(), certifies=True), Policy(allow_approximate, request.release))
        samples, others = (
            [each.feeds for each in baseline.samples[:_SAMPLES] if not each.is_extreme],
            draft.other_samples,
        )
        done = repairer.repair(draft.model, samples, open_shapes, others)
        remedies = {each.remedy for refusals in done.refusals.values() for each in refusals}
        if not done.clean and Remedy.NEWER_OPSET in remedies:
            upgraded = upgrade.to_newer_opset(done.model, baseline, approximate=bool(done.caveats))
            if upgraded and (again := repairer.repair(upgraded[0], samples, open_shapes, others)).clean:
                changes = [*done.changes, upgraded[1], *again.changes]
                done = replace(again, changes=changes, caveats=done.caveats + again.caveats)
        return draft.adding(
            Stage(name="repair", status="passed" if done.clean else "failed", seconds=since(start)),
            model=done.model,
            diagnosis=done.diagnosis,
            changes=done.changes,
            refusals=done.refusals,
            is_approximate=bool(done.caveats),
        )

    return run


def explain_refusals(draft: Draft, _context: Context) -> Draft:
    skipped = next((each.reason for each in draft.stages if (each.name, each.status) == ("repair", "skipped")), None)

    def explained(located: Located) -> Located:
        finding, facts, index = located.finding, located.facts, located.index
        if skipped:
            refusals = [Refusal(skipped)]
        elif facts is None or index is None or finding.cause in ("model", "sizes") or finding.advice:
            return located
        else:
            refusals = [*draft.refusals.get(facts.model.nodes[index].name, ())]
        reasons = "; ".join(map(str, refusals[:3])).rstrip(".") or "rocmfix has no rewrite for this node"
        advice = f"Not repaired: {reasons}. {registry.BY_CODE[finding.code].sections['At export']}"
        needs_flag = any(each.remedy is Remedy.APPROXIMATE for each in refusals)
        return replace(located, finding=replace(finding, advice=advice, fix="approximate" if needs_flag else None))

    return draft.adding(
        located=[explained(each) if each.finding.severity == "error" else each for each in draft.located]
    )
