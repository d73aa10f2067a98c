"""The repair that needs no rule: the smallest exact change to a group of nodes that MIGraphX then gets right."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from onnx import NodeProto

from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.reproducer import Reproducer
from rocmfix.graph import edit
from rocmfix.graph.cut import frontier
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import BROADCASTING, COMMUTATIVE
from rocmfix.passes.repair.candidates import Proposal, as_model
from rocmfix.passes.repair.precedents import BarrierPlaces, Precedents, blueprint
from rocmfix.rules import Builder, Refusal, Value, is_op
from rocmfix.rules.barriers import gathered, maximum
from rocmfix.rules.patch import Patch
from rocmfix.rules.site import GraphFacts
from rocmfix.search.minimize import minimize

BARRIERS = "barriers"
"""The key of every proposal that this search makes."""
_MOST_NODES = 24
_MOST_LIGHT_TRIES = 8


@dataclass(frozen=True)
class _Edit:
    node: int
    words: str
    tensor: str | None = None
    """The input or output that goes through `through`. With none, the node's inputs change places."""
    through: Callable[[Builder, Value], Value] = gathered


def find_barriers(harness: Harness, facts: GraphFacts, fault: Fault, precedents: Precedents) -> Proposal | None:
    assert fault.index is not None
    group = _Group(facts, fault.group or [fault.index])
    if len(group.nodes) > _MOST_NODES:
        return None
    reproducer = Reproducer(harness, fault, group.edited([]))
    key = blueprint(reproducer.model), fault.signature, len(group.edits)
    if key not in precedents.barriers:
        if fault.stage == "compare" and reproducer.is_right():
            return None  # cut out in this way it is right anyway, so a try would show nothing
        precedents.barriers[key] = _search(group, reproducer)
    positions, kernels_added = precedents.barriers[key]
    if not positions:
        return None
    edits = [group.edits[each] for each in positions]
    description = " and ".join(dict.fromkeys(each.words for each in edits))
    return Proposal(group.patch(edits), description, BARRIERS, kernels_added=kernels_added)


def _search(group: _Group, reproducer: Reproducer) -> BarrierPlaces:
    edits = _fewest_edits(group, reproducer.fault, lambda edits: reproducer.is_right(group.edited(edits)))
    if not edits:
        return BarrierPlaces([])
    after = reproducer.kernels(group.edited(edits))
    # A group that does not compile would have taken one kernel at least.
    return BarrierPlaces(list(map(group.edits.index, edits)), after and after - (reproducer.kernels() or 1))


def _fewest_edits(group: _Group, fault: Fault, holds: Callable[[Sequence[_Edit]], bool]) -> list[_Edit]:
    """Light edits are tried one at a time. Copies go on every edge at once, and are then taken away while it holds."""
    is_hang = fault.failure and fault.failure.kind == "hang"  # then each try that fails has to be waited out
    if not is_hang:
        for light in group.light_edits:
            if holds([light]):
                return [light]
    if not group.copies or not holds(group.copies):
        return []
    return minimize(group.copies, lambda fewer: fewer and holds(fewer))


@dataclass(frozen=True)
class _Group:
    facts: GraphFacts
    nodes: Sequence[int]

    @cached_property
    def light_edits(self) -> list[_Edit]:
        return self._valid(self._light_edits())[:_MOST_LIGHT_TRIES]

    @cached_property
    def copies(self) -> list[_Edit]:
        return self._valid(self._copies())

    @property
    def edits(self) -> list[_Edit]:
        return [*self.light_edits, *self.copies]

    def edited(self, edits: Sequence[_Edit]) -> Model:
        return as_model(self.facts, self.patch(edits))

    def _light_edits(self) -> Iterator[_Edit]:
        """Those that need no kernel of their own."""
        for index, name in self._edges(inner=True):
            yield _Edit(index, "put a Max(x, x) in the optimizer's way", name, maximum)
        for site in map(self.facts.site, self.nodes):
            if is_op(site, *BROADCASTING) and (spec := site.output().spec) and (dims := spec.dims):
                smaller = [each for each in site.inputs if each and each.spec and each.spec.dims != dims]
                for value in smaller:
                    yield _Edit(site.index, "broadcast an input explicitly", value.name, _expanding(dims))
            if is_op(site, *COMMUTATIVE) and len(set(site.node.input)) > 1:
                yield _Edit(site.index, "swap the operands")

    def _copies(self) -> Iterator[_Edit]:
        """The likeliest first. Each reader of a tensor gets a copy of its own, or the readers are still fused."""
        model, made = self.facts.model, Counter[str]()
        ends = [(model.producer[name], name) for name in frontier(model, self.nodes)]
        for index, name in (*self._edges(inner=True), *ends, *self._edges(inner=False)):
            copy = partial(gathered, variant=made[name])
            made[name] += 1
            yield _Edit(index, "copy a tensor in a kernel that is not fused", name, copy)

    def _valid(self, edits: Iterator[_Edit]) -> list[_Edit]:
        found = []
        for each in edits:
            with contextlib.suppress(Refusal):
                self.patch([each])
                found.append(each)
        return found

    def patch(self, edits: Sequence[_Edit]) -> Patch:
        nodes, initializers = list[NodeProto](), []
        for site in map(self.facts.site, self.nodes):
            node, b = NodeProto(), site.builder
            node.CopyFrom(site.node)
            for each in (each for each in edits if each.node == site.index):
                if each.tensor is None:
                    node.input.reverse()
                    continue
                value = site.value(each.tensor)
                if value.spec is None or 0 in (value.spec.shape or ()):
                    raise Refusal
                if each.tensor in site.node.output:
                    source = b.name("result")
                    edit.rename_in_node(node, {each.tensor: source})
                    result = each.through(b, Value(b, source, value.spec))
                    edit.rename_in_node(b.nodes[-1], {result.name: each.tensor})
                else:
                    edit.rename_in_node(node, {each.tensor: each.through(b, value).name})
            nodes += [*b.nodes, node]
            initializers += b.initializers
        return Patch(tuple(self.nodes), nodes, initializers)

    def _edges(self, *, inner: bool) -> list[tuple[int, str]]:
        """What each node reads from the group, or from outside it. MIGraphX would fold a barrier on a constant."""
        model = self.facts.model
        reads = ((index, name) for index in self.nodes for name in dict.fromkeys(model.reads[index]))
        live = ((index, name) for index, name in reads if name not in self.facts.dependence.fixed)
        return [(index, name) for index, name in live if (model.producer.get(name) in self.nodes) == inner]


def _expanding(dims: Sequence[int]) -> Callable[[Builder, Value], Value]:
    return lambda b, value: b.Expand(value, list(dims))
