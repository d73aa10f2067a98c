"""Walks the original, and has each node written anew for padded tensors."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from copy import deepcopy
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from rocmfix.graph import data_dependence, edit, infer, protos, tensors
from rocmfix.graph.cut import assemble
from rocmfix.graph.model import Model, is_random
from rocmfix.graph.tensors import Array, Spec
from rocmfix.passes.bound import shape_arithmetic
from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.emitter import Emitter
from rocmfix.passes.bound.padding import Padding
from rocmfix.passes.bound.size import Size
from rocmfix.passes.bound.tensor import Element, Node, Tensor
from rocmfix.rules import Refusal, Rewrite, Value
from rocmfix.rules.general._function_body import expand_definition, inline_local, local_function
from rocmfix.rules.site import GraphFacts
from rocmfix.rules.structure._folding import run_node

Results = Tensor | Sequence[Tensor | None]
Handler = Callable[["Bounder", Node], Results]
Scope = MutableMapping[str, Tensor]
Seen = Callable[[str], Spec | None]
"""A tensor's type in a run of the original, for the operators that ONNX cannot infer."""

_ALWAYS_HANDLED = ("Identity", "If", "Shape", "Size")


class Bounder(Padding):
    def __init__(
        self, model: Model, handlers: Mapping[str, Handler], domain: Domain, max_length: int | None, seen: Seen
    ) -> None:
        self._fresh = edit.Namer.for_graph(model.proto.graph)
        super().__init__(Emitter(model.opsets, self._fresh), domain, max_length)
        self._model, self._handlers, self._seen = model, handlers, seen
        self._functions = {(each.domain, each.name) for each in model.proto.functions}
        self._named: set[str] = set()
        self.origins = dict(model.origins)
        self._done: MutableMapping[Hashable, Sequence[Tensor | None]] = {}
        self.scope: Scope = {name: self._stored(name, each) for name, each in model.initializers.items()}

    def play_main(self) -> None:
        self.play(self._model.nodes)

    def play(self, nodes: Sequence[NodeProto]) -> None:
        for proto in nodes:
            node = Node(proto, [self.scope[name] if name else None for name in proto.input], self._model.opsets)
            start, self._making = len(self.b.nodes), proto.output
            try:
                with self.b.writing(proto.name or proto.op_type):
                    results = self._once(node)
            except Refusal as reason:
                reason.node = reason.node or self.origins.get(proto.name)
                raise
            self.scope.update({name: each for name, each in zip(proto.output, results, strict=False) if name and each})
            self._credit(self.b.nodes[start:], proto)

    def _credit(self, written: Sequence[NodeProto], original: NodeProto) -> None:
        if origin := self.origins.get(original.name):
            for each in written:
                self.origins.setdefault(each.name, origin)

    def call(self, body: GraphProto) -> list[Tensor]:
        """Plays a graph that has no inputs."""
        outer = self.scope, self._done
        weights = {each.name: self._hoisted(each) for each in body.initializer}
        self.scope, self._done = ChainMap(weights, self.scope), ChainMap({}, self._done)
        try:
            self.play(body.node)
            return [self.scope[value.name] for value in body.output]
        finally:
            self.scope, self._done = outer

    def expand(self, node: Node, formula: Rewrite | None = None) -> Results:
        """By a rule's `formula`, or else by the function that defines the operator."""
        given = {name: each for name, each in zip(node.proto.input, node.inputs, strict=True) if each}
        shapes = {name: tuple(None if isinstance(n, Size) else n for n in x.sizes) for name, x in given.items()}
        inputs = {name: Spec(each.dtype, shapes[name]).value_info(name) for name, each in given.items()}
        wanted = [onnx.ValueInfoProto(name=name) for name in node.proto.output if name]
        alone = self._model.derive(assemble(self._model, [node.proto], wanted, inputs.get), self.origins)
        facts = GraphFacts(alone, infer.infer(alone))
        facts.fresh = self._fresh
        site = facts.site(0)
        written = (formula or (inline_local if local_function(site) else expand_definition))(site, site.builder)
        assert not isinstance(written, Mapping)
        outputs = [written] if isinstance(written, Value) else written
        if any(node.proto.output[len(outputs) :]):
            raise Refusal(f"rocmfix does not write out its output '{node.proto.output[-1]}'")
        self.origins |= site.builder.origins
        self._credit(site.builder.nodes, node.proto)
        made = [onnx.ValueInfoProto(name=each.name) for each in outputs[: len(node.proto.output)] if each]
        self.b.imports |= site.builder.imports
        results = iter(
            self.call(GraphProto(node=site.builder.nodes, initializer=site.builder.initializers, output=made))
        )
        return [next(results) if each else None for each in outputs[: len(node.proto.output)]]

    def copy(
        self,
        node: Node,
        *inputs: Value | None,
        leading: Sequence[int] = (),
        specs: Sequence[Spec] = (),
        **attributes: Any,
    ) -> list[Value]:
        """The same node with its first inputs and some attributes replaced. An attribute of None is dropped.

        For an operator that ONNX cannot infer, give its outputs' `specs`, or their `leading` axes.
        """
        values = [*inputs, *(each.value if each else None for each in node.inputs[len(inputs) :])]
        proto = deepcopy(node.proto)
        if any(protos.subgraphs(proto)):
            edit.rename_bodies_apart(proto, self.b.name)
            edit.rename_in_node(proto, {name: self.scope[name].value.name for name in protos.names_read(node.proto)})
        if proto.name in self._named:
            proto.name = self.b.name(proto.op_type)
        self._named.add(proto.name)
        proto.input[:] = [each.name if each else "" for each in values]
        proto.output[:] = [name and self._fresh(name) for name in proto.output]
        protos.keep_items(proto.attribute, lambda each: each.name not in attributes)
        proto.attribute.extend(helper.make_attribute(*each) for each in attributes.items() if each[1] is not None)
        results = self.b.emit(proto, values)
        for value, spec in zip(results, specs, strict=False):
            value.spec = spec
        for name, value in zip(node.proto.output, results, strict=True):
            if name and (value.spec is None or value.spec.dims is None):
                if (seen := self._seen(name)) is None or seen.dims is None:
                    raise Refusal(f"'{name}' is not a tensor of a known shape")
                if not leading and any(each and each.ranged() for each in node.inputs):
                    raise Refusal  # that run had other sizes than the buffers
                if self._may_grow(node, name, seen):
                    raise Refusal(f"the size of '{name}' depends on how often the Loop runs, which data decides")
                value.spec = Spec(seen.dtype, (*leading, *seen.dims[len(leading) :]))
        return results

    def _may_grow(self, node: Node, output: str, seen: Spec) -> bool:
        """One run tells a Loop's shapes only if its trips are fixed, or for a state that kept its shape."""
        if node.op_type != "Loop":
            return False
        constants = {name for name in protos.names_read(node.proto) if self.scope[name].is_constant}
        state = node.optional(2 + list(node.proto.output).index(output))
        return not data_dependence.has_fixed_course(node.proto, constants) and not (state and state.sizes == seen.dims)

    def _once(self, node: Node) -> Sequence[Tensor | None]:
        """Two nodes that select by the same mask have to give one size, not two that may differ."""
        proto = node.proto
        if proto.op_type not in data_dependence.SIZING_INPUTS:
            return self._results(node)
        key = (proto.op_type, len(proto.output), str(proto.attribute), *map(_identity, node.inputs))
        if key not in self._done:
            self._done[key] = self._results(node)
        return self._done[key]

    def _results(self, node: Node) -> Sequence[Tensor | None]:
        proto, domain = node.proto, protos.domain_of(node.proto)
        if not domain and (stored := tensors.constant_tensor(proto)) is not None:
            return [self._hoisted(stored)]
        read = [self.scope[name] for name in protos.names_read(proto)]
        for each in read:
            each.is_read |= proto.op_type != "Identity"
        is_call, name = (proto.domain, proto.op_type) in self._functions, f"{domain}:{proto.op_type}".lstrip(":")
        is_fixed = all(self.scope[each].is_constant for each in data_dependence.sizing_inputs(proto))
        if is_call:
            return _listed(self.expand(node))
        if all(each.is_constant for each in read) and name not in _ALWAYS_HANDLED and not is_random(proto):
            return self._constants(node)
        known = shape_arithmetic.evaluate(node)
        if known and not any(isinstance(each, Element | None) for entries, _ in known for each in entries.flat):
            return [self.computed(*each) for each in known]
        if is_fixed and name not in _ALWAYS_HANDLED and not any(each.ranged() for each in read):
            return self._unchanged(node, [entries for entries, _ in known or ()])
        return self._handled(node, name)

    def _unchanged(self, node: Node, known: Sequence[Array]) -> list[Tensor | None]:
        results = [Tensor.of(each) if each.name else None for each in self.copy(node)]
        for result, entries in zip(results, known, strict=False):
            if result and result.is_small:
                result.learn(entries)
        return results

    def _handled(self, node: Node, name: str) -> Sequence[Tensor | None]:
        try:
            return _listed(self._handlers.get(name, Bounder.expand)(self, node))
        except Refusal as reason:
            if str(reason):
                raise
            places = ((name, axis) for name in protos.names_read(node.proto) for axis in self.scope[name].ranged())
            what = next((f"axis {axis} of '{name}' varies" for name, axis in places), "the size of its output varies")
            raise Refusal(f"{what}, and rocmfix cannot pad this operator") from None

    def computed(self, entries: Array, dtype: Any) -> Tensor:
        is_constant = not any(isinstance(each, Size) for each in entries.flat)
        return Tensor(lambda: self.written(entries, dtype), dtype, entries.shape, is_constant, entries)

    def _constants(self, node: Node) -> list[Tensor | None]:
        """They stay computed in the graph, which keeps a large one small in the file."""

        @functools.cache
        def arrays() -> dict[str, Array]:
            given = {name: scope[name].value.array for name in protos.names_read(node.proto)}
            results = run_node(node.proto, given, node.opsets)
            return dict(zip(filter(None, node.proto.output), results or (), strict=False))

        scope = self.scope
        if node.op_type in data_dependence.SIZING_INPUTS and all(each.is_small for each in node.inputs if each):
            found = arrays()
            if found and all(each.size <= 1024 for each in found.values()):
                return [Tensor.of(self.b.const(found[n]), is_constant=True) if n else None for n in node.proto.output]
        return [
            Tensor.of(Value(self.b, each.name, each.spec, functools.partial(_get, arrays, name)), is_constant=True)
            if name
            else None
            for name, each in zip(node.proto.output, self.copy(node), strict=True)
        ]

    def _hoisted(self, stored: TensorProto | onnx.SparseTensorProto) -> Tensor:
        if not isinstance(stored, TensorProto):
            return Tensor.of(self.b.const(tensors.to_array(stored, self._model.folder)), is_constant=True)
        self.b.initializers.append(copy := deepcopy(stored))
        copy.name = self._fresh(stored.name or self.b.name("const"))
        return self._stored(copy.name, copy)

    def _stored(self, name: str, stored: TensorProto | onnx.SparseTensorProto) -> Tensor:
        load = functools.partial(tensors.to_array, stored, self._model.folder)
        return Tensor.of(Value(self.b, name, tensors.stored_spec(stored), load), is_constant=True)


def _get(arrays: Callable[[], dict[str, Array]], name: str) -> Array | None:
    return arrays().get(name)


def _identity(tensor: Tensor | None) -> Hashable:
    if tensor and tensor.is_small and (tensor.is_constant or tensor.known is not None):
        return tensor.dtype, tensor.sizes, *(getattr(each, "key", each) for each in tensor.entries.flat)
    return tensor


def _listed(results: Results) -> Sequence[Tensor | None]:
    return [results] if isinstance(results, Tensor) else results
