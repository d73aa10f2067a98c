"""Replaces each If whose condition is constant with the branch that it takes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from onnx import GraphProto, NodeProto, ValueInfoProto

from rocmfix.context import Context
from rocmfix.findings import NodeRef
from rocmfix.graph import edit, protos
from rocmfix.graph.branches import branch, inlined
from rocmfix.graph.cut import hoist
from rocmfix.graph.model import Model
from rocmfix.passes.draft import Draft
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Differs


def has_branches(model: Model) -> bool:
    return any(map(_is_if, protos.all_nodes(model.proto.graph)))


def inline_branches(draft: Draft, context: Context) -> Draft:
    """onnxsim is not relied on for this: it does not see large weights, and its result may be refused."""
    model = draft.model
    while draft.baseline and has_branches(model):
        inliner = _Inliner(draft.facts(context.reference.trace(model, draft.sample)), context)
        if not inliner.visit([inliner.proto.graph]):
            break
        # With the If gone, more shapes are known, and they may settle other conditions.
        model = model.derive(inliner.proto, inliner.origins)
    if draft.baseline is None or model is draft.model:
        return draft
    try:
        return replace(draft, model=model).recording(max_abs_difference=draft.baseline.check(model))
    except Differs as reason:
        return draft.adding(notes=[f"An If with a constant condition was kept, since without it {reason}."])


def _is_if(node: NodeProto) -> bool:
    return node.op_type == "If" and not protos.domain_of(node)


class _Inliner:
    """One walk over a copy of the model."""

    def __init__(self, facts: GraphFacts, context: Context) -> None:
        self._facts, self._reference, self.proto = facts, context.reference, facts.model.copy_proto()
        self._definitions = _definitions(self.proto.graph)
        self.origins: dict[str, NodeRef] = {}

    def visit(self, scopes: Sequence[GraphProto]) -> bool:
        """Whether it changed the last of the graphs, each of which lies in the one before."""
        graph, changed = scopes[-1], False
        # From the end, so that what computes a condition is still as the facts know it.
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            taken = self._condition(node.input[0], scopes[1:]) if _is_if(node) else None
            if taken is None:
                changed |= sum(self.visit([*scopes, body]) for body in protos.subgraphs(node)) > 0
                continue
            nodes = self._hoisted(node, taken, graph)
            del graph.node[index]
            for position, each in enumerate(nodes, index):
                graph.node.insert(position, each)
            changed = True
        if changed:
            edit.prune(graph)
        return changed

    def _condition(self, name: str, bodies: Sequence[GraphProto]) -> bool | None:
        """Its value, if it follows from what the bodies store and from the main graph's constants."""
        needed, nodes, piece = {name}, [], GraphProto(output=[ValueInfoProto(name=name)])
        for body in reversed(bodies):
            for node in reversed(body.node):
                if not needed.isdisjoint(node.output):
                    nodes.append(node)
                    needed = needed.difference(node.output).union(protos.names_read(node))
            if any(value.name in needed for value in body.input):
                return None
            piece.initializer.extend(tensor for tensor in body.initializer if tensor.name in needed)
            needed -= protos.given_names(body)
        facts = self._facts
        if not needed <= facts.dependence.fixed:
            return None
        piece.node.extend(reversed(nodes))
        model = hoist(facts.model, facts.values, piece, facts.dependence.fixed)
        try:
            value = None if model.inputs or model.is_random else self._reference.run(model, {})[0]
        except CannotRun:
            return None
        return bool(value.item()) if value is not None and value.size == 1 else None

    def _hoisted(self, node: NodeProto, condition: bool, graph: GraphProto) -> Sequence[NodeProto]:
        """The branch's nodes. Its weights go to `graph`."""
        self._definitions.subtract(_definitions(branch(node, not condition)))
        body, known = inlined(node, condition, self._own_name, self._facts.fresh), self._facts.model.origins
        if node.name in known:
            self.origins |= {each.name: known[node.name] for each in body.node if each.name not in known}
        graph.initializer.extend(body.initializer)
        graph.sparse_initializer.extend(body.sparse_initializer)
        return body.node

    def _own_name(self, name: str) -> str:
        """Bodies may reuse a name. It is kept where no other graph has it."""
        if self._definitions[name] <= 1:
            return name
        self._definitions[name] -= 1
        return self._facts.fresh(name)


def _definitions(graph: GraphProto) -> Counter[str]:
    return Counter(name for each in protos.all_graphs(graph) for name in protos.defined_names(each))
