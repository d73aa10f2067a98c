"""Gives each node its precision, with one Cast for each tensor that crosses between the two.

ONNX Runtime's converter does not serve: it casts around each float32 node, and needs all the weights in memory.
"""

from collections import ChainMap
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from rocmfix.diagnose.rounding import LARGEST, with_rounding
from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import SHAPE_OPS
from rocmfix.passes.half.operators import HALF, NO_ARITHMETIC, SINGLE, Slots, Types, float_slots

_SUFFIXES: dict[int, str] = {HALF: "fp16", SINGLE: "fp32"}
_MOST_INLINE_BYTES = 900 << 20
"""Twice this still fits in a protobuf."""


class Converter:
    """One model, to be converted in several ways. Each weight is converted once."""

    def __init__(self, model: Model, types: Types, scratch: Callable[[], Path]) -> None:
        """`scratch` gives a folder for external data, which is never all in memory."""
        has_external = any(map(tensors.has_data_file, protos.all_tensors(model.proto)))
        self._is_large = model.weight_bytes > _MOST_INLINE_BYTES
        self.model = _linked_into(model, scratch()) if has_external or self._is_large else model
        self.types = types
        self.nodes = {node.name: node for each in model.nodes for node in protos.all_nodes_of(each)}
        """In the order in which they run."""
        found = {name: float_slots(node, model.opsets, types) for name, node in self.nodes.items()}
        self.slots = {name: slots for name, slots in found.items() if slots}
        """The nodes whose precision can be chosen."""
        self.stored: dict[str, TensorProto] = {}
        for graph in protos.all_graphs(self.model.proto.graph):
            self.stored |= _stored(graph)
        self._weights: dict[str, TensorProto] = {}

    def convert(self, half: Container[str]) -> Model:
        """The nodes named compute in float16, and the others in float32. Inputs and outputs keep their types."""
        return _Rewrite(self, half).run()

    def emulate(self, half: Container[str]) -> Model:
        """The same for the reference, which would not round the float16 results."""
        model, rounded = self.convert(half), set[str]()
        for node in protos.all_nodes(model.proto.graph):
            if node.op_type == "Cast" and protos.attributes(node)["to"] == HALF:
                rounded.add(node.output[0])
            elif node.name in half and node.op_type not in NO_ARITHMETIC:
                rounded.update(node.output[at] for at in self.slots[node.name].outputs)
        return with_rounding(model, rounded)

    def floats(self, name: str) -> tuple[list[str], list[str]]:
        """The tensors that a node reads and writes in its own precision."""
        node, slots = self.nodes[name], self.slots[name]
        return [node.input[at] for at in slots.inputs], [node.output[at] for at in slots.outputs]

    def is_float_cast(self, name: str) -> bool:
        """Whether the node only changes the precision. Such a Cast is dropped, and made anew where it is needed."""
        return self.nodes[name].op_type == "Cast" and all(self.slots.get(name, [()]))

    def other_form(self, name: str) -> TensorProto:
        """A float32 weight as float16, and the reverse. Like MIGraphX, it clips what is too large."""
        if name not in self._weights:
            source, folder = self.stored[name], self.model.folder
            array = tensors.to_array(source, folder)
            if source.data_type == SINGLE and tensors.peak(array) > LARGEST:
                array = np.where(np.isinf(array), array, np.clip(array, -LARGEST, LARGEST))
            tensor = numpy_helper.from_array(array.astype(np.float16 if source.data_type == SINGLE else np.float32))
            if tensors.has_data_file(source) or (self._is_large and source.data_type == HALF):
                location = f"converted{len(self._weights)}"
                (folder / location).write_bytes(tensor.raw_data)
                tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
                tensors.point(tensor, location, 0)
            self._weights[name] = tensor
        return self._weights[name]


_Forms = ChainMap[tuple[str, int], str]
"""For a tensor of the source and a precision: the tensor that holds it so, in this graph or one around it."""


class _Rewrite:
    def __init__(self, converter: Converter, half: Container[str]) -> None:
        self._converter, self._types, self._half = converter, converter.types, half
        self._proto = converter.model.copy_proto()
        self._fresh = edit.Namer.for_graph(self._proto.graph)
        self._made_in: dict[str, int] = {}
        self._weights: dict[str, str] = {}
        self._renamed: dict[str, str] = {}

    def run(self) -> Model:
        self._graph(self._proto.graph, ChainMap())
        # A tensor that is left in only its new precision takes its own name back.
        graphs = list(protos.all_graphs(self._proto.graph))
        taken = {name for graph in graphs for name in protos.defined_names(graph)}
        for graph in graphs:
            own = self._renamed.keys() & protos.defined_names(graph)
            edit.rename_in_graph(graph, {new: old for new in own if (old := self._renamed[new]) not in taken})
        return self._converter.model.derive(self._proto)

    def _graph(self, graph: GraphProto, forms: _Forms) -> None:
        nodes: list[NodeProto] = []
        own = _stored(graph).keys()
        for node in graph.node:
            for body in protos.subgraphs(node):
                # Cast here, once: two bodies may not both define the name. `prune` drops what no body reads.
                for name in protos.captured_names(body):
                    self._read(name, None, forms, nodes)
                self._graph(body, forms.new_child())
            self._node(node, self._converter.slots.get(node.name, Slots((), ())), forms, nodes)
        for name in (value.name for value in graph.output):
            self._read(name, None, forms, nodes)
        for name in (each for each in own if each in self._weights):
            graph.initializer.append(self._converter.other_form(name))
            graph.initializer[-1].name = self._weights[name]
        for value in graph.value_info:
            precision = self._made_in.get(value.name)
            if precision and self._renamed.get(forms[value.name, precision]) == value.name:
                value.name, value.type.tensor_type.elem_type = forms[value.name, precision], precision
        protos.replace_items(graph.node, nodes)
        edit.prune(graph)

    def _node(self, node: NodeProto, slots: Slots, forms: _Forms, nodes: list[NodeProto]) -> None:
        precision = HALF if node.name in self._half else SINGLE
        for at, name in enumerate(node.input):
            wanted = self._made_in.get(name) if node.op_type in SHAPE_OPS else None
            node.input[at] = self._read(name, precision if at in slots.inputs else wanted, forms, nodes)
        if self._converter.is_float_cast(node.name):
            if precision != self._types[name := node.output[0]]:
                forms[name, precision], self._made_in[name] = node.input[0], precision
                return
            node.op_type = "Identity"
            del node.attribute[:]
        elif node.op_type == "Cast" and slots.outputs:
            next(each for each in node.attribute if each.name == "to").i = precision
        nodes.append(node)
        for at in slots.outputs:
            if precision != self._types[name := node.output[at]]:
                forms[name, precision] = node.output[at] = self._rename(name, precision)
                self._made_in[name] = precision

    def _read(self, name: str, precision: int | None, forms: _Forms, nodes: list[NodeProto]) -> str:
        """A precision of None asks for the tensor as the source has it."""
        original = self._types.get(name, 0)
        precision, made = precision or original, self._made_in.get(name, original)
        if precision == made == original:
            return name
        if (name, precision) not in forms:
            if name in self._converter.stored:
                if name not in self._weights:
                    self._weights[name] = self._rename(name, precision)
                form = self._weights[name]
            elif precision == original:
                form = self._cast(forms[name, made], precision, nodes, name)
            else:
                form = self._cast(name, precision, nodes)
            forms[name, precision] = form
        return forms[name, precision]

    def _rename(self, name: str, precision: int) -> str:
        new = self._fresh(f"{name}_{_SUFFIXES[precision]}")
        self._renamed[new] = name
        return new

    def _cast(self, name: str, to: int, nodes: list[NodeProto], result: str | None = None) -> str:
        result = result or self._fresh(f"{name}_{_SUFFIXES[to]}")
        nodes.append(helper.make_node("Cast", [name], [result], self._fresh(f"{result}/Cast"), to=to))
        return result


def _stored(graph: GraphProto) -> dict[str, TensorProto]:
    held = {node.output[0]: tensors.constant_tensor(node) for node in graph.node if node.op_type == "Constant"}
    dense = {name: tensor for name, tensor in held.items() if isinstance(tensor, TensorProto)}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **dense}


def _linked_into(model: Model, folder: Path) -> Model:
    """A model has one folder for its external data, and the user's may not be written to."""
    proto, links = model.copy_proto(), dict[str, str]()
    for tensor in filter(tensors.is_external, protos.all_tensors(proto)):
        entry = next(each for each in tensor.external_data if each.key == "location")
        if entry.value not in links:
            links[entry.value] = f"source{len(links)}"
            (folder / links[entry.value]).symlink_to((model.folder / entry.value).absolute())
        entry.value = links[entry.value]
    return Model(proto, folder, model.origins, value_ranges=model.value_ranges)
