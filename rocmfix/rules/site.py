"""One node, as a rule sees it."""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from rocmfix.graph import data_dependence, infer, protos
from rocmfix.graph.edit import Namer
from rocmfix.graph.interval import Interval
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Spec
from rocmfix.rules.builder import Builder, Refusal, Value
from rocmfix.rules.ranges.analysis import ValueRanges


class GraphFacts:
    """What holds in a model for every input. It hides the sample's values, so no rewrite can bake them in.

    `model` has fixed input shapes. Where the result must stay dynamic, `dynamic` is the same graph with them open.
    """

    def __init__(self, model: Model, values: infer.Values, dynamic: Model | None = None) -> None:
        self.model, self.values, self.dynamic = model, values, dynamic

    @cached_property
    def fresh(self) -> Namer:
        return Namer.for_graph(self.model.proto.graph)

    @cached_property
    def dependence(self) -> data_dependence.Dependence:
        model = self.dynamic or self.model
        return data_dependence.analyse(model, infer.infer(model), inputs_fixed=self.dynamic is None)

    @cached_property
    def ranges(self) -> ValueRanges:
        return ValueRanges(self)

    def array(self, name: str) -> Array | None:
        """The contents, if they are the same for every input."""
        return self.values.array(name) if name in self.dependence.fixed else None

    def value(self, name: str, builder: Builder | None = None) -> Value:
        """Any tensor of the graph. Without a builder it is only to be looked at."""
        builder = builder or Builder(self.model.opsets, name, self.fresh)
        return Value(builder, name, self.spec(name), partial(self.array, name))

    def supposing(self, value_ranges: Mapping[str, Interval]) -> GraphFacts:
        """The same graph, with these ranges for its inputs."""
        model = copy.copy(self.model)  # it keeps the indexes that were built
        model.value_ranges = {**model.value_ranges, **value_ranges}
        facts = GraphFacts(model, self.values, self.dynamic)
        facts.dependence, facts.fresh = self.dependence, self.fresh
        return facts

    def with_ranges(self, piece: Model) -> Model:
        """A piece of the graph that knows what values can reach its inputs."""
        own = [name for name in piece.inputs if name in self.model.inputs or name in self.model.producer]
        return replace(piece, value_ranges={name: self.ranges[name] for name in own})

    def spec(self, name: str) -> Spec | None:
        seen = self.values.spec(name)
        if seen is None or seen.shape is None or name not in self.dependence.unsure:
            return seen
        inferred = infer.infer(self.dynamic or self.model).spec(name)
        if inferred and inferred.shape is not None and len(inferred.shape) == len(seen.shape):
            return Spec(seen.dtype, tuple(size if isinstance(size, int) else None for size in inferred.shape))
        return Spec(seen.dtype, (None,) * len(seen.shape))

    def site(self, index: int) -> Site:
        """A view of one node, with a builder of its own."""
        return Site(self, index, Builder(self.model.opsets, self.model.nodes[index].name, self.fresh))


class Site:
    def __init__(self, facts: GraphFacts, index: int, builder: Builder) -> None:
        self.facts, self.index, self.builder = facts, index, builder
        self.model = facts.model
        self.node = self.model.nodes[index]
        self.op_type: str = self.node.op_type
        self.domain = protos.domain_of(self.node)
        self.opset = self.model.opsets.get(self.domain, 0)
        self.group: tuple[int, ...] = ()
        """For a repair: in graph order, the nodes that it takes to show the fault. Empty where one is enough."""
        self.caveat: str | None = None

    @cached_property
    def given(self) -> dict[str, Any]:
        """The attributes that the node spells out."""
        return protos.attributes(self.node)

    def attr(self, name: str, default: Any = None) -> Any:
        """The node's attribute, else the default in ONNX's schema, else `default`."""
        return (
            self.given[name] if name in self.given else protos.default_of(self.node, self.model.opsets, name, default)
        )

    def listed(self, name: str, position: int) -> list[Any]:
        """A list that is an attribute in old opsets, and a constant input in new ones. Empty if it is left out."""
        value = self.optional(position)
        return list(self.given.get(name, ()) if value is None else value.array.ravel().tolist())

    def value(self, name: str) -> Value:
        """Any tensor of the graph, by name."""
        return self.facts.value(name, self.builder)

    def range_of(self, value: Value) -> Interval:
        """What a tensor of the graph can hold on any valid input."""
        return self.facts.ranges[value.name]

    @cached_property
    def inputs(self) -> list[Value | None]:
        return [self.value(name) if name else None for name in self.node.input]

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise Refusal(f"the node lacks input {position}")
        return value

    def output(self, position: int = 0) -> Value:
        """For its type and shape only."""
        name = self.node.output[position]
        return Value(self.builder, name, self.facts.spec(name))

    def wants(self, position: int) -> bool:
        """Whether anything reads that output."""
        return position < len(self.node.output) and self.model.is_used(self.node.output[position])

    def producer(self, value: Value) -> Site | None:
        index = self.model.producer.get(value.name)
        return None if index is None else Site(self.facts, index, self.builder)

    def behind(self, value: Value, ops: Container[str]) -> Value:
        """The tensor that it is made of, back through the first inputs of these operators."""
        while (maker := self.producer(value)) and not maker.domain and maker.op_type in ops:
            value = maker.input(0)
        return value

    def consumers(self, position: int = 0) -> list[Site]:
        readers = dict.fromkeys(self.model.consumers.get(self.node.output[position], ()))
        return [Site(self.facts, index, self.builder) for index in readers]

    def approximate(self, caveat: str) -> None:
        """Mark the rewrite as holding only within a range, or as changing precision or quantization."""
        self.caveat = caveat

    @cached_property
    def cluster(self) -> list[Site]:
        """In graph order, the nodes that sequences and optionals tie to this one. They are replaced together."""
        model, found = self.model, [self.index]
        for index in found:
            for name in (*model.reads[index], *model.writes[index]):
                kind = infer.infer(model).types.get(name)
                if kind is not None and kind.WhichOneof("value") in ("sequence_type", "optional_type", "map_type"):
                    tied = (model.producer.get(name), *model.consumers.get(name, ()))
                    found += [each for each in dict.fromkeys(tied) if each is not None and each not in found]
        return [self if index == self.index else Site(self.facts, index, self.builder) for index in sorted(found)]
