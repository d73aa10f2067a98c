"""Says of each finding whether `fix` mends it."""

from dataclasses import replace

from rocmfix.diagnose.explain import Located
from rocmfix.findings import Exactness
from rocmfix.graph.cost import node_cost
from rocmfix.passes.draft import Draft, Pass
from rocmfix.passes.repair.candidates import candidates
from rocmfix.passes.repair.loop import Kept, Policy, Repairer, Round
from rocmfix.rules import registry
from rocmfix.session import Session

_MOST_TRIALS = 8
_TRIAL_SECONDS = 0.5


def mark_repairable(*, try_repairs: bool) -> Pass:
    """A few cheap repairs are really tried. For the rest, a rewrite that accepts the node is taken at its word."""

    def run(draft: Draft, session: Session) -> Draft:
        known: dict[object, Exactness | None] = {}

        def marked(located: Located) -> Located:
            finding, facts, index, fault = located.finding, located.facts, located.index, located.fault
            is_fault = finding.severity == "error" or (fault and fault.excuse != "drift")
            if facts is None or index is None or finding.cause in ("model", "sizes") or not is_fault:
                return located
            rule, node, fixed = registry.BY_CODE[finding.code], facts.model.nodes[index], facts.dependence.fixed
            kind = (rule.code, node.op_type, str(finding.attributes), tuple(name in fixed for name in node.input))
            if kind not in known:
                trial = try_repairs and len(known) < _MOST_TRIALS
                known[kind] = "exact" if rule.mended_by_freezing else _repairability(draft, session, located, trial)
            advice = finding.advice or (None if known[kind] else rule.sections["At export"])
            return replace(located, finding=replace(finding, fix=known[kind], advice=advice))

        return draft.adding(located=list(map(marked, draft.located)))

    return run


def _repairability(draft: Draft, session: Session, located: Located, trial: bool) -> Exactness | None:
    facts, index, fault = located.facts, located.index, located.fault
    assert facts is not None and index is not None
    found, _ = candidates(facts, index, located.finding.code)
    if found and trial and fault:
        harness = session.harness()
        if harness.target.seconds(node_cost(facts.model, facts.values, index)) <= _TRIAL_SECONDS:
            repairer = Repairer(harness, Policy(allow_approximate=True, release=draft.request.release))
            kept = Round(repairer, [fault.trace], {}).repair(index, located.finding.code, fault)
            return ("approximate" if kept.caveats else "exact") if isinstance(kept, Kept) else None
    likely = [each for each in found if not each.is_unlikely]
    return None if not likely else "approximate" if likely[0].patch.caveat else "exact"
