"""Asks whether the model runs at some sizes, and what that costs. Shape inference goes first, since it is quicker."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rocmfix.graph import cost, infer, protos
from rocmfix.graph.bodies import bodies
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CONTROL_FLOW, RECURRENT, SELECTORS
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.inputs.choice.dimensions import AxisSizes, Dimension, Role, find_dimensions, resized
from rocmfix.inputs.request import Request
from rocmfix.inputs.sizes import Shapes, bind
from rocmfix.runners.reference.reference import Reference, Trace

_MOST_ELEMENTS = 1 << 25
_WORK_OF_AN_ELEMENT = 10
"""Verifying compares each tensor, so an element costs as much time as several multiply-adds."""


@dataclass(frozen=True)
class Attempt:
    """The model at one set of sizes."""

    point: AxisSizes
    shapes: Shapes
    model: Model
    values: infer.Values
    stopped_at: int | None
    """The first node that cannot take them."""

    @property
    def runs(self) -> bool:
        return self.stopped_at is None

    @property
    def reach(self) -> tuple[bool, float]:
        """More is better."""
        return isinstance(self.values, Trace), math.inf if self.stopped_at is None else self.stopped_at

    @cached_property
    def work(self) -> float:
        total = cost.model_cost(self.model, self.values)
        return total.operations + _WORK_OF_AN_ELEMENT * total.elements

    @cached_property
    def steps_in_bodies(self) -> float:
        """Of the recurrent layers in an If or a loop. MIGraphX writes out each, and there no Loop can replace them."""
        return sum(_inner_steps(self.values)) if isinstance(self.values, Trace) else 0

    @property
    def outputs(self) -> list[Spec]:
        return [spec for spec in map(self.values.spec, self.model.outputs) if spec]

    @property
    def output_bytes(self) -> int:
        return sum(spec.size * spec.dtype.itemsize for spec in self.outputs)

    def shape_of(self, name: str) -> tuple[int, ...]:
        """With 1 for a size that is not known."""
        spec = self.values.spec(name) if name else None
        return tuple(size if isinstance(size, int) else 1 for size in spec.shape or ()) if spec else ()


def _inner_steps(trace: Trace) -> Iterator[float]:
    """Each body is run, because inference seldom knows its shapes."""
    for index, node in enumerate(trace.model.nodes):
        if node.op_type in CONTROL_FLOW and any(each.op_type in RECURRENT for each in protos.all_nodes_of(node)):
            for body in (each for each in bodies(trace.model, trace, index) if each.runs):
                inner = trace.reference.trace(body.model, body.feeds, keep_large=False)
                layers = (at for at, each in enumerate(body.model.nodes) if each.op_type in RECURRENT)
                yield from (cost.node_cost(body.model, inner, at).steps for at in layers)
                yield from _inner_steps(inner)


class SizeProber:
    def __init__(self, request: Request, reference: Reference) -> None:
        self.request, self.model, self._reference = request, request.model, reference
        self.dimensions = find_dimensions(self.model, request.sizes)
        self.operators = {node.op_type for node in protos.all_nodes(self.model.proto.graph)}
        self._attempts: dict[tuple[tuple[int, ...], ...], Attempt] = {}

    @property
    def runs_made(self) -> int:
        return sum(isinstance(each.values, Trace) for each in self._attempts.values())

    def having(self, *roles: Role) -> list[Dimension]:
        return [each for each in self.dimensions if each.role in roles]

    def open(self, *roles: Role) -> list[Dimension]:
        return [each for each in self.having(*roles) if each.stated is None]

    def at(self, point: AxisSizes) -> Attempt:
        past, new = self._size(point, Role.CACHE, 0), self._size(point, Role.TOKENS, 1)
        point = resized(
            point, {each: past + new for each in self.having(Role.MASK) if not isinstance(each.stated, int)}
        )
        shapes = self.request.sizes.at(point)
        key = tuple(shapes.values())
        if key not in self._attempts:
            self._attempts[key] = self._attempt(point, shapes)
        return self._attempts[key]

    def _size(self, point: AxisSizes, role: Role, otherwise: int) -> int:
        return next((each.size_in(point) for each in self.having(role)), otherwise)

    def _attempt(self, point: AxisSizes, shapes: Shapes) -> Attempt:
        model, usual = bind(self.model, shapes), infer.infer(self.model)
        if any(math.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            return Attempt(point, shapes, model, usual, stopped_at=-1)
        static = infer.infer(model)
        if objected := static.complaints.keys() - usual.complaints.keys():
            first = next((index for index, node in enumerate(model.nodes) if node.name in objected), -1)
            return Attempt(point, shapes, model, static, first)
        trace = self._reference.trace(model, self._feeds(point, shapes), keep_large=False)
        return Attempt(point, shapes, model, trace, self._stop(trace))

    def _feeds(self, point: AxisSizes, shapes: Shapes) -> Feeds:
        """Positions count on from the cache, to meet the end of their table. A switch says if there is a cache."""
        feeds, past = self.request.sample(shapes), self._size(point, Role.CACHE, 0)
        for name, array in feeds.items():
            if name in self.request.given or name in self.model.value_ranges:
                continue
            if "position" in name and array.dtype.kind == "i" and array.ndim:
                feeds[name] = np.zeros_like(array) + np.arange(past, past + array.shape[-1], dtype=array.dtype)
            elif array.dtype == bool and array.size == 1 and self.having(Role.CACHE):
                feeds[name] = np.full_like(array, past > 0)
        return feeds

    def _stop(self, trace: Trace) -> int | None:
        """An operator that the reference lacks says nothing of the sizes."""
        model = trace.model
        stops = [index for index, error in trace.errors.items() if error.rejected or "ShapeInference" in error.text]
        # onnx.reference checks little, and runs a body on sizes that ONNX Runtime refuses.
        stops += [each for each in trace.evaluation.without_onnxruntime if model.nodes[each].op_type in CONTROL_FLOW]
        if stops:
            return min(stops)
        result = trace.spec(model.outputs[0]) if model.outputs else None
        is_empty = result is not None and result.size == 0 and self.operators.isdisjoint(SELECTORS)
        return len(model.nodes) - 1 if is_empty else None
