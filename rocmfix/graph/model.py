"""The one graph type: a sorted ModelProto with uniquely named nodes, and indexes over its main graph.

It wraps the proto itself because MIGraphX's faults often lie in how a file is spelled (the order of external-data
keys, a blank trailing input, a sparse constant), and a probe must keep that spelling. Edits make a new Model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from rocmfix.findings import NodeRef
from rocmfix.graph import protos, tensors
from rocmfix.graph.interval import Interval
from rocmfix.graph.operator_classes import RANDOM_OPS, SHAPE_OPS
from rocmfix.graph.parking import Parking
from rocmfix.graph.tensors import Array, Spec

Origins = Mapping[str, NodeRef]


@dataclass(eq=False)
class Model:
    proto: ModelProto
    folder: Path = Path()
    """Where its external data is."""
    origins: Origins = field(default_factory=dict)
    """For each node name, the node of the user's file that it stands for. The names of removed nodes stay in it."""
    file: Path | None = None
    """Set while the file on disk is this very model."""
    value_ranges: Mapping[str, Interval] = field(default_factory=dict)
    """For the inputs that are known to stay within a range, as `--value NAME=LO..HI` says."""
    parking: Parking | None = None
    """Where a large model has its weights. Those that an edit adds go there too."""

    def derive(self, proto: ModelProto, origins: Origins | None = None) -> Model:
        """An edit of this model. `origins` has those of the nodes that are new."""
        known = MappingProxyType({**self.origins, **origins}) if origins else self.origins
        if self.parking:
            self.parking.take(proto.graph.initializer)
        return Model(proto, self.folder, known, value_ranges=self.value_ranges, parking=self.parking)

    def copy_proto(self) -> ModelProto:
        copy = ModelProto()
        copy.CopyFrom(self.proto)
        return copy

    def origin(self, index: int) -> NodeRef:
        node = self.nodes[index]
        return self.origins.get(node.name) or NodeRef(name=node.name, op_type=node.op_type, index=index)

    @cached_property
    def nodes(self) -> list[NodeProto]:
        return list(self.proto.graph.node)

    @cached_property
    def opsets(self) -> dict[str, int]:
        return {protos.domain_of(entry): entry.version for entry in self.proto.opset_import}

    @cached_property
    def initializers(self) -> dict[str, TensorProto | SparseTensorProto]:
        graph = self.proto.graph
        sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}

    @cached_property
    def stored(self) -> dict[str, TensorProto | SparseTensorProto]:
        """Initializers, and the contents of Constant nodes."""
        held = ((node, protos.domain_of(node) or tensors.constant_tensor(node)) for node in self.nodes)
        found = {node.output[0]: each for node, each in held if isinstance(each, TensorProto | SparseTensorProto)}
        return {**self.initializers, **found}

    @cached_property
    def inputs(self) -> dict[str, ValueInfoProto]:
        """The inputs that must be fed, so not the initializers that old exporters list too."""
        return {value.name: value for value in self.proto.graph.input if value.name not in self.initializers}

    @cached_property
    def input_specs(self) -> dict[str, Spec]:
        specs = {name: tensors.declared_spec(value.type) for name, value in self.inputs.items()}
        return {name: spec for name, spec in specs.items() if spec}

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @cached_property
    def output_set(self) -> frozenset[str]:
        return frozenset(self.outputs)

    @cached_property
    def is_random(self) -> bool:
        return any(is_random(node, self) for node in self.nodes)

    @cached_property
    def reads(self) -> list[list[str]]:
        """For each node, its inputs and what its bodies capture."""
        return [protos.names_read(node) for node in self.nodes]

    @cached_property
    def writes(self) -> list[list[str]]:
        return [[name for name in node.output[:] if name] for node in self.nodes]

    @cached_property
    def producer(self) -> dict[str, int]:
        return {name: index for index, names in enumerate(self.writes) for name in names}

    @cached_property
    def consumers(self) -> dict[str, list[int]]:
        consumers = defaultdict(list)
        for index, names in enumerate(self.reads):
            for name in names:
                consumers[name].append(index)
        return dict(consumers)

    @cached_property
    def constants(self) -> frozenset[str]:
        """What MIGraphX knows while parsing: all that follows from stored tensors and from shapes."""
        known = set(self.initializers)
        for node, reads, writes in zip(self.nodes, self.reads, self.writes, strict=True):
            if node.op_type in SHAPE_OPS or (known.issuperset(reads) and not is_random(node, self)):
                known.update(writes)
        return frozenset(known)

    def stored_array(self, name: str) -> Array | None:
        return tensors.to_array(self.stored[name], self.folder) if name in self.stored else None

    @cached_property
    def weight_bytes(self) -> int:
        return sum(map(tensors.stored_bytes, self.proto.graph.initializer))

    def computed_inputs(self, index: int) -> list[str]:
        """What the node reads of other nodes' run-time results."""
        return [name for name in self.reads[index] if name in self.producer and name not in self.constants]

    def is_used(self, name: str) -> bool:
        return name in self.consumers or name in self.output_set

    def ancestors(
        self,
        start: Iterable[int],
        barred: Container[int] = (),
        limit: int | None = None,
        through: Callable[[str], bool] | None = None,
    ) -> list[int]:
        """`start` and the nodes that feed it, nearest first. It stops at barred nodes, and where `through` says no."""
        found = list(dict.fromkeys(start))
        seen = set(found)
        for index in found:
            for name in self.reads[index]:
                parent = self.producer.get(name)
                if parent is None or parent in seen or parent in barred or (through and not through(name)):
                    continue
                if limit is not None and len(found) >= limit:
                    return found
                seen.add(parent)
                found.append(parent)
        return found


def is_random(node: NodeProto, model: Model | None = None) -> bool:
    """Whether two runs may differ. Dropout is random only in training mode."""
    if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
        training = model.stored_array(node.input[2]) if model else None
        return training is None or bool(training.any())
    return node.op_type in RANDOM_OPS or any(is_random(inner) for body in protos.subgraphs(node) for inner in body.node)
