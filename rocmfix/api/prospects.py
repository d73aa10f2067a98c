"""Says of each finding whether `fix` mends it."""

from dataclasses import replace

from rocmfix.api.assessment import Located
from rocmfix.api.request import Request
from rocmfix.api.session import Session
from rocmfix.findings import Exactness
from rocmfix.graph.cost import node_cost
from rocmfix.passes.candidates import candidates
from rocmfix.passes.loop import Kept, Mender, Policy, Round
from rocmfix.rules import registry

_MOST_TRIALS = 8
_TRIAL_SECONDS = 0.5


def with_prospects(session: Session, request: Request, located: list[Located], *, try_them: bool) -> list[Located]:
    """A few cheap repairs are really tried. For the rest, a rewrite that accepts the node is taken at its word."""
    known: dict[object, Exactness | None] = {}
    result = []
    for each in located:
        finding = each.finding
        rule = registry.BY_CODE[finding.code]
        if finding.node is None or each.scene is None or each.index is None or finding.cause in ("model", "sizes"):
            result.append(each)
            continue
        if finding.severity != "error" and (each.fault is None or each.fault.excuse == "drift"):
            result.append(each)
            continue
        node, fixed = each.scene.model.nodes[each.index], each.scene.dependence.fixed
        kind = (rule.code, node.op_type, str(finding.attributes), tuple(name in fixed for name in node.input))
        if kind not in known:
            trial = try_them and len(known) < _MOST_TRIALS
            known[kind] = "exact" if rule.mended_by_freezing else _prospect(session, request, each, trial)
        advice = finding.advice or (None if known[kind] else rule.sections["At export"])
        result.append(replace(each, finding=replace(finding, fix=known[kind], advice=advice)))
    return result


def _prospect(session: Session, request: Request, located: Located, trial: bool) -> Exactness | None:
    scene, index, fault = located.scene, located.index, located.fault
    assert scene is not None and index is not None
    drafts, _ = candidates(scene, index, located.finding.code)
    if (
        not drafts
        or not trial
        or not fault
        or session.bench().engine.target.seconds(node_cost(scene.model, scene.values, index)) > _TRIAL_SECONDS
    ):
        # Restating a node seldom helps, and a general repair keeps a size that depends on data.
        sized_by_data = index in scene.dependence.roots
        likely = [d for d in drafts if not d.repair.speculative and not (sized_by_data and d.repair.ops is None)]
        return None if not likely else "approximate" if likely[0].patch.caveat else "exact"
    mender = Mender(session.bench(), Policy(allow_approximate=True, release=request.release))
    kept = Round(mender, [fault.subject.trace], {}).repair(index, located.finding.code, fault)
    return ("approximate" if kept.caveats else "exact") if isinstance(kept, Kept) else None
