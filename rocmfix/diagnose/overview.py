"""What `inspect` shows: a model's inputs, dimensions and operators, read without running anything."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rocmfix.findings import ModelInfo, NodeRef
from rocmfix.graph import data_dependence, infer, protos
from rocmfix.graph.bodies import bodies
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import SHAPE_OPS
from rocmfix.runners.migraphx import releases


@dataclass(frozen=True)
class Dimension:
    name: str
    axes: tuple[str, ...]
    """Each as "x[2]"."""


@dataclass(frozen=True)
class Operator:
    op_type: str
    domain: str
    count: int
    supported: bool
    first_release: str | None


@dataclass(frozen=True)
class DataDependent:
    node: NodeRef
    depends_on: tuple[str, ...]
    """The run-time tensors whose values size its output."""


@dataclass(frozen=True)
class Overview:
    model: ModelInfo
    ir_version: int
    producer: str
    opsets: dict[str, int]
    dimensions: tuple[Dimension, ...]
    release: str
    """The ROCm release that `supported` speaks of."""
    operators: tuple[Operator, ...]
    data_dependent: tuple[DataDependent, ...]
    notes: tuple[str, ...] = ()


def overview(model: Model, info: ModelInfo, release: str) -> Overview:
    """`model` has whatever sizes the user gave; `info` describes the file."""
    shared: dict[str, list[str]] = {}
    for tensor in (*info.inputs, *info.outputs):
        for axis, size in enumerate(tensor.shape or ()):
            if isinstance(size, str):
                shared.setdefault(size, []).append(f"{tensor.name}[{axis}]")
    in_functions = (each for body in model.proto.functions for node in body.node for each in protos.all_nodes_of(node))
    nodes = (*protos.all_nodes(model.proto.graph), *in_functions)
    counts = Counter((node.op_type, protos.domain_of(node)) for node in nodes)
    known = releases.operators(release)
    return Overview(
        model=info,
        ir_version=model.proto.ir_version,
        producer=f"{model.proto.producer_name} {model.proto.producer_version}".strip(),
        opsets=model.opsets,
        dimensions=tuple(Dimension(name, tuple(axes)) for name, axes in shared.items()),
        release=release,
        operators=tuple(
            Operator(op_type, domain, count, op_type in known, releases.first_support(op_type))
            for (op_type, domain), count in counts.most_common()
        ),
        data_dependent=tuple(_data_dependent(model)),
    )


def _data_dependent(model: Model) -> Iterator[DataDependent]:
    static = infer.infer(model)
    dependence = data_dependence.analyse(model, static)
    for index in range(len(model.nodes)):
        if index in dependence.roots:
            yield DataDependent(model.origin(index), tuple(dependence.roots[index]))
        for body in bodies(model, static, index):
            # A body sees the constants that it captures as inputs, unless their values are stored.
            inner = _data_dependent(body.model)
            yield from (each for each in inner if not _follows_from(body.model, each.depends_on, model.constants))


def _follows_from(body: Model, names: tuple[str, ...], constants: frozenset[str]) -> bool:
    known = {*constants, *body.initializers}
    for node, reads, writes in zip(body.nodes, body.reads, body.writes, strict=True):
        if node.op_type in SHAPE_OPS or known.issuperset(reads):
            known.update(writes)
    return known.issuperset(names)
