"""The nodes that MIGraphX cannot have, each with the reason."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rocmfix.findings import Finding, HostCause
from rocmfix.graph import infer
from rocmfix.graph.cost import node_cost, total
from rocmfix.graph.model import Model, is_random
from rocmfix.graph.operator_classes import SELECTORS
from rocmfix.passes.draft import Draft
from rocmfix.rules.general import gpu_precision
from rocmfix.rules.site import GraphFacts

_LIGHT_SHARE = 0.01


@dataclass(frozen=True)
class Reason:
    cause: HostCause
    detail: str
    code: str | None = None


Reasons = dict[str, Reason]
"""By node name."""
_NOT_WORTH_COPYING = Reason("copies", "MIGraphX could run it, but the copies would cost more than that saves")
_SIZED_BY_DATA = Reason("size", "it works on a tensor whose size is known only at run time")


def of_finding(finding: Finding) -> Reason:
    return Reason("fault", f"on MIGraphX it {finding.headline}" if finding.node else finding.headline, finding.code)


def random_nodes(model: Model) -> Reasons:
    reason = Reason("random", "MIGraphX draws random numbers once, as it compiles, and not in each run")
    return {node.name: reason for node in model.nodes if is_random(node, model)}


def doubles(facts: GraphFacts) -> Reasons:
    reason = Reason("fault", "a GPU computes float64 as float32, which loses the result", gpu_precision.DOUBLES.code)
    sites = map(facts.site, range(len(facts.model.nodes)))
    return {site.node.name: reason for site in sites if gpu_precision.has_doubles(site)}


def not_static(facts: GraphFacts) -> Reasons:
    """The nodes that read or write what cannot be an input or an output of a program."""
    model, reasons = facts.model, {}
    for index, node in enumerate(model.nodes):
        names = [*model.reads[index], *filter(model.is_used, model.writes[index])]
        if odd := [name for name in names if (spec := facts.values.spec(name)) is None or spec.dtype.kind in "Oc"]:
            reasons[node.name] = Reason("type", f"'{odd[0]}' is not a tensor of real numbers")
        elif not facts.dependence.unsure.isdisjoint(names):
            reasons[node.name] = _SIZED_BY_DATA
    return reasons


def blamed(draft: Draft, model: Model) -> Reasons:
    """`model`'s nodes that the repairs left wrong. A fault that only other inputs show counts too."""
    reasons, origins = Reasons(), {node.name: model.origin(index) for index, node in enumerate(model.nodes)}
    for each in draft.record.located:
        is_hidden = each.fault is not None and each.fault.excuse in ("latent", "masked")
        finding, node = each.finding, each.finding.node
        if node and (finding.severity == "error" or is_hidden) and finding.code not in draft.request.ignored:
            # The node itself if the model has it, else all that stand for it or for a node around it.
            own = each.facts.model.nodes[each.index].name if each.facts and each.index is not None else None
            akin = (name for name, origin in origins.items() if origin in (node, *node.parents))
            reasons |= dict.fromkeys([own] if own and own in origins else akin, of_finding(finding))
    return reasons


def light_selections(facts: GraphFacts) -> Reasons:
    """Where nothing heavy follows a selection, the host is quicker with it than any bounded form.

    One whose size no output keeps may have a repair, unless it is NonMaxSuppression.
    """
    model, unsure, reasons = facts.model, facts.dependence.unsure, Reasons()
    for root in (index for index in facts.dependence.roots if model.nodes[index].op_type in SELECTORS):
        after = _descendants(model, [root])
        sizes_output = any(name in unsure and name in model.output_set for at in after for name in model.writes[at])
        if (sizes_output or model.nodes[root].op_type == "NonMaxSuppression") and not _is_heavy(facts, after):
            sized = (at for at in after if not unsure.isdisjoint([*model.reads[at], *model.writes[at]]))
            reasons |= {model.nodes[at].name: _SIZED_BY_DATA for at in sized}
            reasons[model.nodes[root].name] = Reason("size", "data decides the size of its output")
    return reasons


def suppressions(model: Model) -> Reasons:
    """The bounded form is a Loop of many small kernels."""
    reason = Reason("size", "data decides the size of its output")
    return {node.name: reason for node in model.nodes if node.op_type == "NonMaxSuppression"}


def not_bounded(hosted: Mapping[str, str | None], asked: Reasons) -> Reasons:
    """`hosted` are the nodes that bounding left as they were, and `asked` those that it was told to leave."""
    return {
        name: Reason("unbounded", f"it cannot be bounded: {why}") if why else asked.get(name, _SIZED_BY_DATA)
        for name, why in hosted.items()
    }


def left_by_bounding(facts: GraphFacts, known: Reasons) -> Reasons:
    """For a bounded model: the nodes that are known to be unfit, and the crops and pads around them."""
    reasons = (not_static(facts) if known or facts.dependence.unsure else {}) | random_nodes(facts.model) | known
    return {node.name: reasons[node.name] for node in facts.model.nodes if node.name in reasons}


def on_the_host(facts: GraphFacts, unfit: Reasons) -> Reasons:
    """For a host part: why each node that computes is there."""
    model = facts.model
    computing = (node for node, out in zip(model.nodes, model.writes, strict=True) if not model.constants >= {*out})
    reasons = {node.name: _NOT_WORTH_COPYING for node in computing} | not_static(facts)
    return reasons | {node.name: unfit[node.name] for node in model.nodes if node.name in unfit}


def has_heavy_open_sizes(facts: GraphFacts) -> bool:
    """Whether enough work has a size that data decides, to be worth bounding."""
    model, unsure = facts.model, facts.dependence.unsure
    return _is_heavy(facts, (index for index, reads in enumerate(model.reads) if not unsure.isdisjoint(reads)))


def _is_heavy(facts: GraphFacts, nodes: Iterable[int]) -> bool:
    """Pointwise work gains nothing from a bound. A sample that selects nothing says nothing of the work."""
    costs = [node_cost(facts.model, facts.values, index) for index in range(len(facts.model.nodes))]
    heavy = 0.0
    for index in nodes:
        cost = costs[index] if costs[index].operations else node_cost(facts.model, infer.infer(facts.model), index)
        amount = cost.convolution + cost.product + cost.window
        heavy += amount if costs[index].operations or not amount else math.inf
    return heavy > _LIGHT_SHARE * total(costs).operations


def _descendants(model: Model, start: Iterable[int]) -> list[int]:
    found = list(start)
    seen = set(found)
    for index in found:
        readers = {each for name in model.writes[index] for each in model.consumers.get(name, ())} - seen
        seen |= readers
        found += sorted(readers)
    return found
