"""Where the provider has put each node of a model, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onnx import GraphProto, ModelProto

from rocmfix.context import Context
from rocmfix.findings import HostNode, Part, Profile
from rocmfix.graph import protos
from rocmfix.graph.bodies import bodies
from rocmfix.graph.cost import model_cost, node_cost
from rocmfix.graph.cut import cut, with_support
from rocmfix.graph.describe import model_info, node_label
from rocmfix.graph.load import parked, sort_nodes
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.sizes import bind
from rocmfix.passes.onnxsim import trace_origins
from rocmfix.runners.provider import habits
from rocmfix.runners.provider.handing import handed_over
from rocmfix.runners.provider.rejection import Rejection
from rocmfix.runners.provider.session import ProviderSession
from rocmfix.runners.reference.reference import Trace


@dataclass(frozen=True)
class Partition:
    model: Model
    """As the provider hands it to MIGraphX."""
    around: Trace
    """The graph that it is a part of."""
    operations: float


@dataclass(frozen=True)
class LeftOver:
    """What stays on the CPU, of one graph."""

    trace: Trace
    nodes: list[int]
    rejected: list[int]
    heavy: list[int]
    operations: float


class Placement:
    """Of the optimized model, whose nodes lead back to the user's. A body counts only if the sample runs it."""

    def __init__(self, context: Context, model: Model, feeds: Feeds, session: ProviderSession) -> None:
        self._context, self._session, self._unclaimed = context, session, dict(session.partitions)
        self._source = replace(model, folder=session.data_folder, parking=None)
        self._verdicts: dict[object, bool] = {}
        self.partitions: list[Partition] = []
        self.left_over: list[LeftOver] = []
        if main := session.graphs.get(session.main):
            model = self._traced(_with_partitions_opened(main, session.partitions))
        self.trace = context.reference.trace(bind(model, _shapes(model, feeds)), feeds, keep_large=False)
        self._visit(self.trace, runs=1)

    @property
    def share(self) -> float:
        return sum(each.operations for each in self.partitions) / self._operations

    def profile(self, sizes: str) -> Profile:
        parts = []
        for number, each in enumerate(self.partitions, 1):
            info, share = model_info(each.model, "", 0), each.operations / self._operations
            part = Part(file=f"partition {number}", device="migraphx", nodes=info.nodes, share=share)
            parts.append(replace(part, inputs=info.inputs, outputs=info.outputs))
        if nodes := sum(len(each.nodes) for each in self.left_over):
            listed = {node.node: node for each in self.left_over for node in _host_nodes(each)}
            hosted = tuple(listed.values())
            parts.append(Part(file="the rest", device="host", nodes=nodes, share=1 - self.share, host_nodes=hosted))
        return Profile(sizes=sizes, migraphx_share=self.share, parts=tuple(parts))

    @property
    def _operations(self) -> float:
        on_cpu = sum(each.operations for each in self.left_over)
        return on_cpu + sum(each.operations for each in self.partitions) or 1

    def _traced(self, proto: ModelProto) -> Model:
        return parked(trace_origins(self._source, proto))

    def _visit(self, trace: Trace, runs: float) -> None:
        model, taken = trace.model, self._claim_partitions(trace, runs)
        live = set(model.ancestors(model.producer[name] for name in model.outputs if name in model.producer))
        left = [index for index in range(len(model.nodes)) if index not in taken]
        plain = [index for index in left if index in live and not any(protos.subgraphs(model.nodes[index]))]
        costs = {index: node_cost(model, trace, index) for index in plain}
        if runs and (nodes := [index for index in left if index in live]):
            heavy = [index for index, cost in costs.items() if cost.convolution or cost.product]
            operations = runs * sum(cost.operations for cost in costs.values())
            self.left_over.append(LeftOver(trace, nodes, self._rejected(trace, left), heavy, operations))
        for index in left:
            for body in bodies(model, trace, index):
                inner = self._context.reference.trace(body.model, body.feeds, keep_large=False)
                self._visit(inner, runs * _trips(trace, index, inner) if body.runs else 0)

    def _claim_partitions(self, trace: Trace, runs: float) -> set[int]:
        """The nodes of this graph that are in one."""
        model, taken = trace.model, set[int]()
        places = {(node.op_type, *node.output): index for index, node in enumerate(model.nodes)}
        for name, proto in list(self._unclaimed.items()):
            keys = [(node.op_type, *node.output) for node in proto.graph.node]
            if all(key in places and places[key] not in taken for key in keys):
                taken.update(nodes := [places[key] for key in keys])
                operations = sum(node_cost(model, trace, index).operations for index in nodes)
                self.partitions.append(Partition(self._traced(proto), trace, runs * max(operations, 1)))
                del self._unclaimed[name]
        return taken

    def _rejected(self, trace: Trace, left: Sequence[int]) -> list[int]:
        """The provider names only operators. Where several nodes have one, it is asked about each kind of them."""
        model, found = trace.model, list[int]()
        for operator in dict.fromkeys(name for each in self._session.rejected for name in each):
            # ONNX Runtime writes out an operator that no provider takes, and offers its pieces again.
            named = [index for index in left if model.nodes[index].op_type == operator]
            written_out = [index for index in left if model.origin(index).op_type == operator]
            if self._has_one(operator) or not named:
                found += named or written_out[-1:]
            else:
                found += [index for index in named if self._is_rejected(trace, index)]
        return sorted(found)

    def _has_one(self, operator: str) -> bool:
        return sum(node.op_type == operator for node in protos.all_nodes(self.trace.model.proto.graph)) == 1

    def _is_rejected(self, trace: Trace, index: int) -> bool:
        assert self._context.engine
        model, node = trace.model, trace.model.nodes[index]
        inputs = [(name in model.constants, getattr(trace.spec(name), "dtype", None)) for name in node.input]
        kind = node.op_type, str(node.attribute), *inputs
        if any(protos.subgraphs(node)):
            return True
        if kind not in self._verdicts:
            piece = cut(model, trace, with_support(model, trace, [index]), model.writes[index])
            self._verdicts[kind] = isinstance(handed_over(self._context.engine, piece), Rejection)
        return self._verdicts[kind]


def _shapes(model: Model, feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: feeds[name].shape for name in model.input_specs}


def _trips(trace: Trace, index: int, body: Trace) -> float:
    if trace.model.nodes[index].op_type == "If":
        return 1
    once = model_cost(body.model, body.static).operations
    return max(node_cost(trace.model, trace, index).operations / once, 1) if once else 1


def _with_partitions_opened(offered: ModelProto, partitions: Mapping[str, ModelProto]) -> ModelProto:
    """A graph that was offered after its bodies, or for a second time, has a node in place of each partition."""

    def open_in(graph: GraphProto) -> None:
        inner = [partitions[node.op_type].graph for node in graph.node if node.op_type in partitions]
        protos.keep_items(graph.node, lambda node: node.op_type not in partitions)
        for each in inner:
            known = protos.given_names(graph)
            graph.node.extend(each.node)
            graph.initializer.extend(tensor for tensor in each.initializer if tensor.name not in known)
        for body in (body for node in graph.node for body in protos.subgraphs(node)):
            open_in(body)
        sort_nodes(graph)

    proto = Model(offered).copy_proto()
    open_in(proto.graph)
    return proto


def _host_nodes(left: LeftOver) -> Iterator[HostNode]:
    """The rejected ones come last, so they stand for a node of the user's that has become several."""
    model, rejected = left.trace.model, left.rejected
    for index in (each for each in left.nodes if each not in rejected):
        cause = min(rejected, key=lambda each: abs(each - index), default=None)
        because_of = None if cause is None else model.origin(cause)
        yield HostNode(
            node=model.origin(index), cause="dropped", detail=_why_dropped(left, cause), because_of=because_of
        )
    for index in (each for each in left.nodes if each in rejected):
        yield HostNode(node=model.origin(index), cause="rejected", detail="the provider rejects it")


def _why_dropped(left: LeftOver, cause: int | None) -> str:
    if cause is None:
        return "the provider does not take it, and does not say why"
    if len(left.rejected) > habits.MOST_REJECTED:
        return f"the provider rejects {len(left.rejected)} nodes of its graph, and so takes none"
    return f"the provider drops it because it rejects {node_label(left.trace.model, cause)}"
