"""The types and ranges of a model's tensors on one input, in the bodies of If, Loop and Scan too."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.bodies import bodies
from rocmfix.graph.cost import model_cost, node_cost
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds
from rocmfix.passes.half.operators import NO_ARITHMETIC
from rocmfix.runners.reference.reference import Reference, Trace

_KEPT_BYTES = 16 << 20


@dataclass
class Survey:
    """A Loop's body is seen in its first iteration."""

    types: dict[str, int] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    """The largest finite magnitude of each computed or fed float."""
    constants: set[str] = field(default_factory=set)
    places: dict[str, tuple[Trace, int]] = field(default_factory=dict)
    """By node name: the trace of its own graph, and its position there."""
    operations: dict[str, float] = field(default_factory=dict)
    """By node name: its arithmetic. A node that did not run is left out."""

    @classmethod
    def of(cls, reference: Reference, model: Model, feeds: Feeds) -> Survey:
        survey = cls()
        survey._add(Trace(reference, model, feeds, _KEPT_BYTES), 1)
        return survey

    def peak_of(self, names: Iterable[str]) -> float:
        return max((self.peaks.get(each, 0.0) for each in names), default=0.0)

    def _add(self, trace: Trace, runs: float) -> None:
        model = trace.model
        self.constants |= model.constants
        for name in (*model.inputs, *model.initializers, *model.producer):
            if spec := trace.spec(name):
                self.types[name] = tensors.element_type(spec.dtype)
            if spec and runs and spec.dtype.kind == "f" and name not in model.stored and trace.is_true(name):
                peak = trace.peak(name)
                self.peaks[name] = peak if peak < math.inf else finite_peak(trace.array(name))
        for index, node in enumerate(model.nodes):
            self.places[node.name] = trace, index
            work = 0 if node.op_type in NO_ARITHMETIC else node_cost(model, trace, index).operations
            if any(protos.subgraphs(node)):
                self._add_bodies(trace, index, work, runs)
                work = 0
            if runs:
                self.operations[node.name] = work * runs

    def _add_bodies(self, trace: Trace, index: int, work: float, runs: float) -> None:
        for body in bodies(trace.model, trace, index):
            inner = Trace(trace.reference, body.model, body.feeds, _KEPT_BYTES)
            trips = max(work / max(model_cost(body.model, inner.static).operations, 1), 1)
            self._add(inner, runs * trips * body.runs)


def finite_peak(array: Array | None) -> float:
    """float16 has infinities too, so they need no room."""
    if array is None:
        return 0.0
    peak = tensors.peak(array)
    return peak if peak < math.inf else tensors.peak(array[np.isfinite(array)])


def with_distinct_names(model: Model) -> Model:
    """Two bodies may use one name for different things, and a survey has one table for all."""
    graphs = list(protos.all_graphs(model.proto.graph))
    values = [name for graph in graphs for name in protos.defined_names(graph)]
    nodes = [node.name for graph in graphs for node in graph.node]
    if len(set(values)) == len(values) and len(set(nodes) - {""}) == len(nodes):
        return model
    proto = model.copy_proto()
    fresh, seen, origins = edit.Namer.for_graph(proto.graph), {""}, {}
    for node in proto.graph.node:
        edit.rename_bodies_apart(node, fresh)
    for node in protos.all_nodes(proto.graph):
        if (name := node.name) in seen:
            node.name = fresh(name or node.op_type)
            if name in model.origins:
                origins[node.name] = model.origins[name]
        seen.add(node.name)
    return model.derive(proto, origins)
