"""Writes graphs inside each other, with one table of names and one of weights."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Spec
from rocmfix.rules import Builder, Value

_SHARED_BYTES = 1024
"""Smaller constants stay beside their nodes, where shape inference reads them."""


class Nesting:
    def __init__(self, opsets: dict[str, int], taken: Sequence[str]) -> None:
        self._opsets, self.fresh = opsets, edit.Namer(taken)
        self._weights: dict[tuple[Spec | None, bytes], str] = {}
        self.main = self.builder()

    def builder(self) -> Builder:
        return Builder(self._opsets, "rocmfix", self.fresh)

    def inline(
        self, b: Builder, model: Model, inputs: Mapping[str, Value], prefix: str, *, shares_weights: bool = True
    ) -> dict[str, Value]:
        """Adds the model's nodes under new names, and gives its outputs. Shared weights go into the main graph."""
        graph, names = model.copy_proto().graph, {name: inputs[name].name for name in model.inputs}
        for name, tensor in model.stored.items():
            if shares_weights and isinstance(tensor, TensorProto) and tensors.stored_bytes(tensor) > _SHARED_BYTES:
                names[name] = self._shared(model, name, tensor)
        protos.keep_items(graph.initializer, lambda tensor: tensor.name not in names)
        protos.keep_items(graph.node, lambda node: names.keys().isdisjoint(node.output))
        graph.initializer.extend(
            numpy_helper.from_array(tensors.to_array(each, model.folder), each.values.name)
            for each in graph.sparse_initializer
        )

        def fresh(name: str) -> str:
            return self.fresh(f"{prefix}/{name}")

        names |= {name: fresh(name) for name in sorted(protos.defined_names(graph) - names.keys())}
        for node in graph.node:
            edit.rename_bodies_apart(node, fresh)
        for node in protos.all_nodes(graph):
            node.name = fresh(node.name or node.op_type)
        edit.rename_in_graph(graph, names)
        b.nodes += graph.node
        b.initializers += graph.initializer
        declared = zip(model.outputs, graph.output, strict=True)
        return {name: Value(b, value.name, tensors.declared_spec(value.type)) for name, value in declared}

    def _shared(self, model: Model, name: str, tensor: TensorProto) -> str:
        array = tensors.to_array(tensor, model.folder)
        content = str(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        key = tensors.stored_spec(tensor), hashlib.sha256(content).digest()
        if key not in self._weights:
            kept = TensorProto()
            kept.CopyFrom(tensor)
            kept.name = self._weights[key] = self.fresh(name)
            self.main.initializers.append(kept)
        return self._weights[key]


def body(b: Builder, outputs: Sequence[Value], inputs: Sequence[Value] = ()) -> GraphProto:
    """A body has to compute each of its outputs itself."""
    own = [Value(b, b.Identity(each).name, each.spec) for each in outputs]
    return helper.make_graph(b.nodes, b.name("body"), declared(inputs), declared(own), b.initializers)


def declared(values: Sequence[Value]) -> list[ValueInfoProto]:
    return [each.spec.value_info(each.name) for each in values if each.spec]


def filled(b: Builder, spec: Spec, value: float = 0) -> Value:
    """With 1 for each size that is open."""
    shape = [size if isinstance(size, int) else 1 for size in spec.shape or ()]
    element = b.const("" if spec.dtype.hasobject else value, spec.dtype)
    return Value(b, b.Expand(element, np.array(shape, np.int64)).name, Spec(spec.dtype, tuple(shape)))
