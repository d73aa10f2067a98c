"""The rewrites that might mend a node, cheapest first."""

import contextlib
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnx import GraphProto

from rocmfix.diagnose.guard import ask_rule, guard
from rocmfix.findings import Change
from rocmfix.graph import edit, infer, protos, tensors
from rocmfix.graph.cost import model_cost
from rocmfix.graph.cut import declaration, frontier, hoist
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model
from rocmfix.rules import registry
from rocmfix.rules.builder import Refusal
from rocmfix.rules.integers._stretch import has_moved
from rocmfix.rules.patch import Patch, draft
from rocmfix.rules.rule import Deployment, Repair, Rule
from rocmfix.rules.site import GraphFacts

# What a node and a stored byte weigh against one arithmetic operation.
_NODE_WEIGHT = 10_000
_BYTE_WEIGHT = 4


@dataclass(frozen=True)
class Proposal:
    """A patch that is not verified yet."""

    patch: Patch
    description: str
    key: object = None
    """What `barred` takes."""
    is_unlikely: bool = False
    """Restating a node seldom helps, and a general repair keeps a size that depends on data."""
    exposes: bool = False
    """MIGraphX judges it in the whole model, and not on its own."""
    kernels_added: int | None = None
    inner_changes: list[Change] = field(default_factory=list)
    """The repairs made in the node's bodies, which are reported in its place."""


class _Rewritten(NamedTuple):
    repair: Repair
    proposal: Proposal
    mends_the_pattern: bool


def candidates(
    facts: GraphFacts, index: int, code: str, barred: Collection[object] = (), group: Collection[int] = ()
) -> tuple[list[Proposal], list[Refusal]]:
    """The rules' proposals, exact ones first, and why the others refused. The rule `code` explains the fault."""
    found: dict[tuple[Repair, tuple[int, ...]], _Rewritten] = {}
    reasons = []
    for member, rule, repair in _repairs(facts.model, index, group):
        if (key := (repair, facts.model.nodes[member].op_type)) in barred:
            continue
        try:
            patch = _guarded_draft(rule, repair, facts, member, group)
        except Refusal as refusal:
            # That another problem's rewrite does not apply is no news, unless the user can change that.
            if str(refusal) and (rule.code == code or (repair.ops is not None and refusal.remedy)):
                reasons.append(refusal)
            continue
        if patch is None:
            reasons.append(Refusal(f"the rewrite that would {repair.description} crashed"))
            continue
        is_unlikely = repair.speculative or (repair.ops is None and member in facts.dependence.roots)
        proposal = Proposal(patch, repair.description, key, is_unlikely, repair.exposes)
        found.setdefault((repair, patch.replaced), _Rewritten(repair, proposal, rule.spans_nodes and rule.code == code))
    return _cheapest_first(facts, list(found.values())), reasons


def _cheapest_first(facts: GraphFacts, found: list[_Rewritten]) -> list[Proposal]:
    def rank(each: _Rewritten) -> tuple[bool, bool, bool, float]:
        patch = each.proposal.patch
        return patch.caveat is not None, not each.mends_the_pattern, each.repair.speculative, _weight(facts, patch)

    return [each.proposal for each in (sorted(found, key=rank) if len(found) > 1 else found)]


def _guarded_draft(rule: Rule, repair: Repair, facts: GraphFacts, index: int, group: Collection[int]) -> Patch | None:
    """None where the rule crashed."""
    with guard(rule, facts, index):
        return draft(repair, facts, index, group)
    return None


def precautions(
    facts: GraphFacts, deployment: Deployment, done: Container[int]
) -> Iterator[tuple[int, Rule, Repair, Patch]]:
    """The drafts for the problems that are predicted, and need no run to be seen. The caller adds to `done`."""
    offers = [(rule, repair) for rule in registry.RULES for repair in rule.precautions]
    unseen = replace(deployment, gpu_pipeline_seen=False)
    for index, node in enumerate(facts.model.nodes):
        for rule, repair in (each for each in offers if node.op_type in (each[1].ops or ())):
            site, patch = facts.site(index), None
            if index in done or has_moved(site):
                break
            is_needed = ask_rule(rule, site, rule.needs_precaution, site)
            if is_needed or ask_rule(rule, site, rule.predict, site, unseen if rule.is_sure_on_a_gpu else deployment):
                with contextlib.suppress(Refusal), guard(rule, facts, index):
                    patch = draft(repair, facts, index)
            if patch:
                yield index, rule, repair, patch


def _repairs(model: Model, index: int, group: Collection[int]) -> Iterator[tuple[int, Rule, Repair]]:
    for member in (index, *(each for each in group if each != index)):
        for rule, repair in registry.repairs_for(model.nodes[member].op_type):
            if member == index or rule.spans_nodes:
                yield member, rule, repair


def replaced_outputs(model: Model, patch: Patch) -> list[str]:
    made = {name for node in patch.nodes for name in node.output}
    names = [name for index in patch.replaced for name in model.writes[index] if name in made]
    ends = set(frontier(model, patch.replaced))
    return [name for name in names if name in ends and model.is_used(name)] or names


def as_model(facts: GraphFacts, patch: Patch, context: Collection[int] = ()) -> Model:
    """The patch on its own, or among some of its neighbours."""
    model = facts.model
    nodes = [*(model.nodes[index] for index in sorted(set(context) - set(patch.replaced))), *patch.nodes]
    # Among neighbours, an extra output would stop the fusion that is being tested.
    names = frontier(model, {*context, *patch.replaced}) if context else replaced_outputs(model, patch)
    outputs = [declaration(model, facts.values, name) for name in names]
    graph = GraphProto(node=nodes, initializer=patch.initializers, output=outputs)
    proto = hoist(model, facts.values, graph, facts.dependence.fixed).proto
    edit.add_imports(proto, patch.imports)
    edit.raise_ir_version(proto)
    sort_nodes(proto.graph)
    edit.prune(proto.graph)
    return facts.with_ranges(model.derive(proto, patch.origins_in(model)))


def constant_bytes(patch: Patch) -> int:
    new = (tensor for tensor in patch.initializers if not tensors.is_external(tensor))
    held = (tensors.constant_tensor(node) for node in patch.nodes)
    specs = (tensors.stored_spec(tensor) for tensor in (*new, *held) if tensor is not None)
    return sum(spec.size * spec.dtype.itemsize for spec in specs if spec)


def _weight(facts: GraphFacts, patch: Patch) -> float:
    piece = as_model(facts, patch)
    operations = model_cost(piece, infer.infer(piece)).operations
    nodes = sum(1 for each in patch.nodes for _ in protos.all_nodes_of(each))
    return operations + _NODE_WEIGHT * nodes + _BYTE_WEIGHT * constant_bytes(patch)
