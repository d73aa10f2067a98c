"""Cuts a model into the programs that the partitioner chooses."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx import helper

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.cost import node_cost
from rocmfix.graph.cut import cut
from rocmfix.graph.model import Model
from rocmfix.plan.parts.partition import Edge, NodeGroup, halve, partition
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import Trace

_NOT_FOR_THE_HOST = 1 << 50


@dataclass(frozen=True)
class Piece:
    model: Model
    is_on_device: bool


def pieces(facts: GraphFacts, refused: Collection[str], *, keeps_layers: bool = False) -> list[Piece]:
    """`refused` are node names. Each piece computes the constants that it needs, so those are never copied."""
    model, graph = facts.model, _Graph(facts, refused)
    if keeps_layers:
        taken = {index: work for index, work in graph.work.items() if model.nodes[index].name not in refused}
        heaviest = sorted(taken, key=taken.__getitem__)[-1:]
        graph.work |= dict.fromkeys(taken.keys() & graph.layers or heaviest, _NOT_FOR_THE_HOST)
    parts = partition(graph.work, graph.edges, lambda index: model.nodes[index].name not in refused)
    return graph.cut(parts)


def halves(facts: GraphFacts) -> list[Piece]:
    """Two device pieces, or one for the host if there is only one node."""
    graph = _Graph(facts, ())
    return graph.cut(halve(graph.work, graph.edges))


def with_free_noise(facts: GraphFacts) -> Model:
    """RandomNormalLike and its kin read only a shape. Without that input, the host draws them at the start."""
    model = facts.model
    if not model.is_random:
        return model
    proto = model.copy_proto()
    for node in proto.graph.node:
        spec = facts.spec(node.output[0]) if node.op_type in ("RandomNormalLike", "RandomUniformLike") else None
        if spec and spec.dims:
            node.op_type = node.op_type.removesuffix("Like")
            del node.input[:]
            protos.keep_items(node.attribute, lambda each: each.name != "dtype")
            given = {"shape": spec.dims, "dtype": tensors.element_type(spec.dtype)}
            node.attribute.extend(helper.make_attribute(*each) for each in given.items())
    edit.prune(proto.graph)
    return model.derive(proto)


class _Graph:
    def __init__(self, facts: GraphFacts, refused: Collection[str]) -> None:
        self._facts, model = facts, facts.model
        fixed = facts.dependence.fixed
        self._constant = {
            index
            for index, writes in enumerate(model.writes)
            if fixed.issuperset(writes) and model.output_set.isdisjoint(writes)
        }
        # Such a node's result is stored in its place, as is that of a node which reads a computed tensor's shape.
        self._stored = {
            index
            for index in self._constant
            if (model.nodes[index].name in refused or not fixed.issuperset(model.reads[index]))
            and all(facts.values.spec(name) for name in model.writes[index])
        }
        costs = {at: node_cost(model, facts.values, at) for at in range(len(model.nodes)) if at not in self._constant}
        # The host takes longer for a pointwise node than its arithmetic says, since memory sets the pace.
        self.work = {index: cost.operations + cost.elements for index, cost in costs.items()}
        self.layers = [index for index, cost in costs.items() if cost.convolution or cost.product]
        if isinstance(facts.values, Trace):
            self.work |= dict.fromkeys(facts.values.evaluation.without_onnxruntime & costs.keys(), _NOT_FOR_THE_HOST)
        names = [*model.inputs, *(name for index in costs for name in model.writes[index])]
        self.edges = [
            Edge(
                model.producer.get(name),
                [index for index in model.consumers.get(name, ()) if index in costs],
                self._bytes(name),
                name in model.output_set and name in model.producer,
            )
            for name in names
        ]

    def cut(self, parts: Sequence[NodeGroup]) -> list[Piece]:
        model, found = self._facts.model, []
        barred = {*self.work, *self._stored}
        for part in parts:
            inside = set(part.nodes)
            wanted = [
                name
                for index in part.nodes
                for name in model.writes[index]
                if name in model.output_set or (self.work.keys() & model.consumers.get(name, ())) - inside
            ]
            wanted += [name for name in model.outputs if name in model.initializers and part is parts[-1]]
            stored = {name for index in self._stored for name in model.writes[index]}
            piece = cut(model, self._facts, model.ancestors(part.nodes, barred), wanted, stored)
            edit.drop_unused_imports(piece.proto)
            if wanted:
                found.append(Piece(self._facts.with_ranges(piece), part.is_on_device))
        return found

    def _bytes(self, name: str) -> float:
        """Infinite for what a program cannot take or give, and for a type that ONNX Runtime cannot hand over."""
        spec = self._facts.spec(name)
        if spec is None or spec.dims is None or not spec.size:
            return math.inf
        is_end = name in self._facts.model.inputs or name in self._facts.model.output_set
        return spec.size * spec.dtype.itemsize if is_end or spec.dtype.kind in "fiub" else math.inf
