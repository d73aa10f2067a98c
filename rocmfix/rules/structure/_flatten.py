"""Plays nodes through with what is known before run time, and emits only plain tensor operators.

Sequences, optionals, loop counters and constant conditions are worked out here; everything else is copied.
"""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import GraphProto, NodeProto

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.branches import branch
from rocmfix.graph.infer import INFERENCE_ERRORS
from rocmfix.graph.model import is_random
from rocmfix.graph.protos import bodies
from rocmfix.rules import Builder, Refusal, Remedy, Site, Value
from rocmfix.rules.shapes.layout import packed
from rocmfix.rules.structure import _containers, _folding
from rocmfix.rules.structure._containers import MOST_NODES, Arguments, Item, sequence, stack, tensor
from rocmfix.rules.structure._scan import ScanLayout

CONTAINER_OPS = (*_containers.OPERATORS, "SequenceMap")
_MOST_STEPS = 5 * MOST_NODES

Items = MutableMapping[str, Item]


def flatten(site: Site, b: Builder) -> dict[str, Value]:
    """Replaces the node, and all that sequences and optionals tie to it."""
    if site.domain:
        raise Refusal("it is not a standard operator")
    flattener, members = Flattener(site, b), site.cluster
    made = [name for each in members for name in site.model.writes[each.index]]
    scope = outer_scope(members)
    for each in members:
        flattener.play(each.node, scope, insist=each.index == site.index)
    for name in made:
        if name in site.model.outputs and not isinstance(scope[name], Value):
            raise Refusal(f"the model output '{name}' is not a tensor; return each item as an output of its own")
    return {name: item for name in made if isinstance(item := scope[name], Value)}


def outer_scope(members: Sequence[Site]) -> Items:
    """What the nodes read from the rest of the model."""
    model = members[0].model
    names = [name for each in members for name in model.reads[each.index]]
    for name in names:
        if name in model.inputs and name not in model.input_specs:
            raise Refusal(f"the model input '{name}' is not a tensor; make each item an input of its own")
    return {name: members[0].value(name) for name in names}


def renamed_copy(b: Builder, node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """A copy that reads `names`, and in which everything that it or its bodies define has a fresh name."""
    copy = deepcopy(node)
    edit.rename_bodies_apart(copy, b.name)
    edit.rename_in_node(copy, names)
    copy.output[:] = [name and b.name(name) for name in node.output]
    for each in protos.all_nodes_of(copy):
        each.name = b.name(each.name or each.op_type)
    return copy


class Flattener:
    def __init__(self, site: Site, b: Builder) -> None:
        self._site, self.b = site, b
        self._steps = 0
        self._weights: dict[int, tuple[GraphProto, dict[str, Item]]] = {}
        self._copied: dict[Hashable, Sequence[Item | None]] = {}

    def call(self, body: GraphProto, arguments: Arguments, outer: Items) -> list[Item]:
        self._count_step()
        if len(arguments) != len(body.input):
            raise Refusal(f"its body takes {len(body.input)} inputs and is given {len(arguments)}")
        weights = self._weights_of(body)
        given = {formal.name: item for formal, item in zip(body.input, arguments, strict=True) if item is not None}
        scope: Items = ChainMap({}, given, weights, outer)
        for node in body.node:
            if node.op_type != "Constant" or node.output[0] not in weights:
                self.play(node, scope)
        return [scope[value.name] for value in body.output]

    def play(self, node: NodeProto, scope: Items, *, insist: bool = False) -> None:
        """A loop over plain tensors is unrolled only where the caller insists."""
        self._count_step()
        inputs = [scope[name] if name else None for name in node.input]
        op = "" if protos.domain_of(node) else node.op_type
        results: Sequence[Item | None]
        if op == "Identity":
            results = inputs
        elif op in _containers.OPERATORS:
            results = [_containers.OPERATORS[op](self.b, [*inputs, None, None, None], protos.attributes(node))]
        elif op == "SequenceMap":
            results = self._map(node, inputs, scope)
        elif op == "If" and (tensor(inputs[0]).constant is not None or _has_containers(node, scope)):
            results = self.call(branch(node, tensor(inputs[0]).scalar), [], scope)
        elif op in ("Loop", "Scan") and (insist or _has_containers(node, scope)):
            results = self._loop(node, inputs, scope) if op == "Loop" else self._scan(node, inputs, scope)
        else:
            results = self._copy(node, [None if each is None else tensor(each) for each in inputs], scope)
        scope.update({name: item for name, item in zip(node.output, results, strict=False) if item is not None})

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or len(self.b.nodes) > MOST_NODES:
            raise Refusal(f"written out, it is over the limit of {MOST_NODES:,} nodes", Remedy.OTHER_FLAGS)

    def _weights_of(self, body: GraphProto) -> dict[str, Item]:
        """Stored once, however many trips read them. The body is kept so that its id stays its own."""
        if id(body) not in self._weights:
            held = {node.output[0]: tensors.constant_tensor(node) for node in body.node if node.op_type == "Constant"}
            held |= {each.name: each for each in body.initializer}
            held |= {each.values.name: each for each in body.sparse_initializer}
            folder = self._site.model.folder
            arrays = {name: tensors.to_array(each, folder) for name, each in held.items() if each is not None}
            self._weights[id(body)] = body, {name: self.b.const(array) for name, array in arrays.items()}
        return self._weights[id(body)][1]

    def _copy(self, node: NodeProto, inputs: list[Value | None], scope: Items) -> Sequence[Item | None]:
        """What does not change from trip to trip is emitted once."""
        reads = {name: tensor(scope[name]) for name in protos.names_read(node)}
        key = (node.SerializeToString(), *(value.name for value in reads.values()))
        if key not in self._copied or is_random(node):
            folded = _folding.fold(node, inputs, self.b.opset)
            if folded is not None:
                self._copied[key] = [self.b.const(folded)]
            else:
                copy = renamed_copy(self.b, node, {name: value.name for name, value in reads.items()})
                results = self.b.emit(copy, inputs)
                self._copied[key] = self._typed(copy, list(reads.values())) if bodies(copy) else results
        return self._copied[key]

    def _typed(self, node: NodeProto, reads: list[Value]) -> list[Value]:
        """The outputs of a node with bodies, which the builder leaves untyped."""
        schema, types = protos.find_schema(node, self.b.opsets), {}
        if schema and all(value.spec for value in reads):
            with contextlib.suppress(*INFERENCE_ERRORS):
                types = self.b.output_types(schema, node, reads, {})
        specs = {name: tensors.declared_spec(kind) for name, kind in types.items()}
        return [Value(self.b, name, specs.get(name)) for name in node.output]

    def _map(self, node: NodeProto, inputs: Arguments, scope: Items) -> list[Item]:
        body, count = bodies(node)["body"], len(sequence(inputs[0]))
        if any(isinstance(each, list) and len(each) != count for each in inputs):
            raise Refusal("its sequences differ in length")
        rows = [
            self.call(body, [each[at] if isinstance(each, list) else each for each in inputs], scope)
            for at in range(count)
        ]
        return [[tensor(row[position]) for row in rows] for position in range(len(body.output))]

    def _loop(self, node: NodeProto, inputs: Arguments, scope: Items) -> list[Item | None]:
        b, body = self.b, bodies(node)["body"]
        count, going, *state = inputs
        limit = None if count is None else int(tensor(count).scalar)
        going = b.const(True) if going is None else going
        rows = []
        for trip in itertools.count() if limit is None else range(limit):
            if tensor(going).constant is None:
                raise Refusal("the data decides when it ends, so it cannot be unrolled")
            if not tensor(going).scalar:
                break
            going, *results = self.call(body, [b.const(trip, np.int64), going, *state], scope)
            state = list(results[: len(state)])
            rows.append(results[len(state) :])
        declared = body.output[1 + len(state) :]
        return [*state, *(self._collect([row[at] for row in rows], each) for at, each in enumerate(declared))]

    def _collect(self, items: list[Item], declared: onnx.ValueInfoProto) -> Value:
        if items:
            return stack(self.b, [tensor(each) for each in items], 0)
        spec = tensors.declared_spec(declared.type)
        if spec is None or spec.dims is None:
            raise Refusal(f"it makes no trip, and its body does not declare the shape of '{declared.name}'")
        return self.b.const(np.zeros((0, *spec.dims), spec.dtype))

    def _scan(self, node: NodeProto, inputs: Arguments, scope: Items) -> list[Value]:
        layout = ScanLayout(node, self.b.opset)
        if self.b.opset > 8:
            return self._scan_once(layout, [tensor(each) for each in inputs], scope)
        # Opset 8 puts a batch axis before everything, and can end each batch entry early.
        lengths, batched = inputs[0], [tensor(each) for each in inputs[1:]]
        if lengths is not None and (tensor(lengths).array != batched[-1].dim(1)).any():
            raise Refusal("its sequences differ in length, and ONNX leaves their padding undefined")
        entries = range(batched[-1].dim(0))
        rows = [self._scan_once(layout, [self._pick(each, 0, at) for each in batched], scope) for at in entries]
        return [stack(self.b, column, 0) for column in zip(*rows, strict=True)]

    def _scan_once(self, layout: ScanLayout, inputs: list[Value], scope: Items) -> list[Value]:
        state, scanned = inputs[: layout.states], inputs[layout.states :]
        length, rows = layout.length(scanned), []
        for trip in range(length):
            picks = zip(scanned, layout.reads, strict=True)
            items = [self._pick(each, axis, length - 1 - trip if back else trip) for each, (axis, back) in picks]
            results = [tensor(each) for each in self.call(layout.body, [*state, *items], scope)]
            state = results[: layout.states]
            rows.append(results[layout.states :])
        columns = zip(zip(*rows, strict=True), layout.writes, strict=True)
        return [*state, *(stack(self.b, column[::-1] if back else column, axis) for column, (axis, back) in columns)]

    def _pick(self, value: Value, axis: int, position: int) -> Value:
        if value.rank == 1:
            return packed(self.b, self.b.slice(value, 0, position, position + 1), ())
        return self.b.Gather(value, self.b.const(position, np.int64), axis=axis % value.rank)


def _has_containers(node: NodeProto, scope: Items) -> bool:
    reads = (scope[name] for name in protos.names_read(node))
    return any(each.op_type in CONTAINER_OPS for each in protos.inner_nodes(node)) or not all(
        isinstance(each, Value) for each in reads
    )
