"""Joins a plan's parts into one ONNX model, with the original's inputs, outputs and metadata.

The parts for MIGraphX lie in the main graph, with fixed shapes. Before, between and after them is a Loop of one trip,
which the provider rejects. Its body does all that belongs on the CPU: it tests the inputs, pads them, runs the host's
parts and crops the outputs. Once a test has failed, the partitions get zeros, and the last body runs the original.

A Loop serves better than an If: it needs no condition that the optimizer cannot fold, and it takes inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from rocmfix.graph import digest, edit, protos, tensors
from rocmfix.graph.interval import Interval
from rocmfix.graph.load import sort_nodes
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds, Spec
from rocmfix.passes.bound.interface import place_of
from rocmfix.plan.parts.placed import Placed
from rocmfix.plan.result import Plan
from rocmfix.provider import misfits
from rocmfix.provider.nesting import Nesting, body, declared, filled
from rocmfix.rules import Builder, Refusal, Value
from rocmfix.runners.provider import habits
from rocmfix.runners.provider.hiding import add_rejected_nodes, hide, with_hidden_bodies
from rocmfix.runners.provider.session import portable

OLDEST_OPSET = 11
_MISFIT = ""
"""The key of the failed tests' count among a run's values. No tensor has this name."""
_PADDED_AS_INT32 = ("bool", "int16", "uint16")

Values = dict[str, Value]
"""By the names that the plan has for them."""


@dataclass(frozen=True)
class Joined:
    model: Model
    misfit: str | None = None
    """A tensor of the main graph that is 0 in each run which the partitions serve. None if they serve all."""


def join(original: Model, pinned: Feeds, plan: Plan) -> Joined:
    """`pinned` are the original's inputs that the plan has as constants. Raises Refusal."""
    is_open = any(spec.dims is None for spec in original.input_specs.values())
    has_tests = bool(is_open or pinned or plan.bounded or plan.limits or plan.flags)
    part, *others = plan.parts
    ports = _specs(part.model)
    if (
        has_tests
        or others
        or part.reasons is not None
        or plan.empty_outputs
        or any(not each.shape for each in ports.values())
    ):
        return _Joiner(original, pinned, plan, has_tests).joined()
    graph = with_hidden_bodies(part.model).proto.graph
    return Joined(_in_place_of(original, plan, GraphProto(node=graph.node, initializer=graph.initializer)))


def _in_place_of(original: Model, plan: Plan, graph: GraphProto) -> Model:
    """The graph's nodes and weights, with all else that the original has."""
    proto = ModelProto(graph=graph, **_fields(original.proto, "graph", "functions", "opset_import", "training_info"))
    replaced = ("node", "initializer", "sparse_initializer", "value_info", "input")
    proto.graph.MergeFrom(GraphProto(**_fields(original.proto.graph, *replaced)))
    proto.graph.input.extend(original.inputs.values())
    edit.add_imports(proto, _opsets(original, plan))
    return portable(original.derive(proto))


def _fields(message: ModelProto | GraphProto, *left_out: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name not in left_out}


def _opsets(original: Model, plan: Plan) -> dict[str, int]:
    return {domain: version for each in plan.parts for domain, version in each.model.opsets.items()} | original.opsets


def _specs(model: Model) -> dict[str, Spec]:
    specs = {}
    for value in model.proto.graph.output:
        if (spec := tensors.declared_spec(value.type)) is None:
            raise Refusal(f"'{value.name}' is not a tensor. If it is an output, leave it out with --keep-outputs")
        specs[value.name] = spec
    return specs


class _Joiner:
    def __init__(self, original: Model, pinned: Feeds, plan: Plan, has_tests: bool) -> None:
        if original.opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
            raise Refusal(
                f"it needs opset {OLDEST_OPSET}, and the model cannot be upgraded. Export it with a newer one"
            )
        self._original, self._pinned, self._plan, self._has_tests = original, pinned, plan, has_tests
        self._nesting = Nesting(_opsets(original, plan), [*original.inputs, *original.outputs])
        main = self._nesting.main
        self._inputs = {name: Value(main, name, original.input_specs.get(name)) for name in original.inputs}
        self._results = [name for name in dict.fromkeys(original.outputs) if name not in original.inputs]
        bounded = plan.bounded.rewritten.model.outputs[len(plan.request.model.outputs) :] if plan.bounded else []
        self._crops = {name: place for name in bounded if (place := place_of(name))}
        self._value_info: list[ValueInfoProto] = []
        self._trip = Value(main, "", None)
        """The counter of the Loop that is being written."""

    def joined(self) -> Joined:
        parts, main = self._plan.parts, self._nesting.main
        values, arrived, start = dict(self._inputs), Values(), 0
        for end in _in_the_main_graph(parts):
            values |= self._on_the_cpu(values, arrived, start, end)
            arrived, start = self._partition(main, values, end, shares_weights=True), end + 1
        values = self._on_the_cpu(values, arrived, start, len(parts))
        graph = GraphProto(node=main.nodes, initializer=main.initializers, value_info=self._value_info)
        edit.rename_in_graph(graph, {values[name].name: name for name in self._results})
        protos.keep_items(graph.value_info, lambda value: value.name not in self._results)
        model = _in_place_of(self._original, self._plan, _with_constants_first(graph))
        return Joined(model, values[_MISFIT].name if self._has_tests else None)

    def _on_the_cpu(self, outer: Values, arrived: Values, start: int, end: int) -> Values:
        """One Loop, with the parts from `start` to before `end`. `arrived` are the outputs of the part before them."""
        b, parts = self._nesting.builder(), self._plan.parts
        self._trip = Value(b, b.name("trip"), Spec(np.dtype(np.int64), ()))
        received = {name: Value(b, b.name(name), each.spec) for name, each in arrived.items()}
        values = {_MISFIT: b.cast(self._trip, np.float32), **outer}
        if start:
            self._take(b, values, self._unflattened(b, received, parts[start - 1]))
        else:
            self._pad(b, values)
        for position in range(start, end):
            self._take(b, values, self._run_part(b, values, position))
        if end == len(parts):
            handed = {**self._outputs(b, values), _MISFIT: values[_MISFIT]}
        else:
            read = {
                _MISFIT,
                *self._results,
                *self._crops,
                *(name for each in parts[end:] for name in each.model.inputs),
            }
            new = [name for name, each in values.items() if name in read and each is not outer.get(name)]
            # A partition's inputs all pass through, so that none of its nodes can come before this Loop.
            handed = {name: values[name] for name in (*new, *parts[end].model.inputs)}
        return self._loop(b, list(arrived.values()), list(received.values()), handed)

    def _loop(self, b: Builder, given: Sequence[Value], received: Sequence[Value], handed: Values) -> Values:
        """Each carried value goes only in or only out. Its other end is a scalar that nothing reads."""
        main, mark = self._nesting.main, Spec(np.dtype(habits.REJECTED_TYPE), ())
        condition = Value(b, b.name("condition"), Spec(np.dtype(bool), ()))
        unread = [Value(b, b.name("unread"), Spec(each.dtype, None)) for each in handed.values()]
        marked = Value(b, b.name("mark"), mark)
        outputs = [condition, marked, *(_scalar(b, each.dtype) for each in received), *handed.values()]
        graph = body(b, outputs, [self._trip, condition, marked, *received, *unread])
        add_rejected_nodes(graph, self._trip.name, self._nesting.fresh)
        first = [_scalar(main, mark.dtype), *given, *(_scalar(main, each.dtype) for each in unread)]
        results = {name: Value(main, main.name(name), each.spec) for name, each in handed.items()}
        names = [*(main.name("unread") for _ in range(1 + len(given))), *(each.name for each in results.values())]
        reads = [each.name for each in (main.const(1, np.int64), main.const(True), *first)]
        main.nodes.append(helper.make_node("Loop", reads, names, main.name("on the CPU"), body=graph))
        self._value_info += declared(list(results.values()))
        return results

    def _pad(self, b: Builder, values: Values) -> None:
        plan, inputs = self._plan, self._inputs
        tests = [
            *misfits.other_shapes(b, plan.request, inputs),
            *(misfits.unequal(b, inputs[name], value) for name, value in self._pinned.items()),
            *self._outside_limits(b, inputs),
        ]
        values[_MISFIT] = misfits.total(b, [values[_MISFIT], *tests])
        sizes = misfits.true_sizes(b, plan.request, inputs)
        specs = {name: spec for name, spec in plan.draft.model.input_specs.items() if name in inputs or name in sizes}

        def padded(inner: Builder) -> Values:
            return {
                name: inner.cast(sizes[name], spec.dtype) if name in sizes else _padded(inner, inputs[name], spec)
                for name, spec in specs.items()
            }

        if specs:
            values |= self._unless_misfit(b, values, specs, padded)

    def _run_part(self, b: Builder, values: Values, position: int) -> Values:
        part = self._plan.parts[position]
        if part.reasons is not None:
            name = f"part{position + 1}"
            return self._unless_misfit(
                b, values, _specs(part.model), lambda inner: self._nesting.inline(inner, part.model, values, name)
            )
        specs = {name: Spec(spec.dtype, spec.shape or (1,)) for name, spec in _specs(part.model).items()}
        flat = self._unless_misfit(
            b, values, specs, lambda inner: self._partition(inner, values, position, shares_weights=False), is_open=True
        )
        return self._unflattened(b, flat, part)

    def _partition(self, b: Builder, values: Values, position: int, *, shares_weights: bool) -> Values:
        """Its scalars come out with the shape [1]."""
        model = with_hidden_bodies(_with_keeping_node(self._plan.parts[position].model))
        prefix = f"part{position + 1}.{digest.of_arithmetic(model)[:8]}"  # other weights must not meet an old cache
        outputs = self._nesting.inline(b, model, values, prefix, shares_weights=shares_weights)
        return {name: each if each.rank else b.Reshape(each, [1]) for name, each in outputs.items()}

    def _unflattened(self, b: Builder, outputs: Values, part: Placed) -> Values:
        specs = _specs(part.model)
        return {name: b.reshape(each, specs[name].dims or ()) for name, each in outputs.items()}

    def _take(self, b: Builder, values: Values, outputs: Values) -> None:
        """An input that a part hands on was tested before it was padded."""
        made = {name: each for name, each in outputs.items() if name not in values}
        values |= made
        values[_MISFIT] = misfits.total(b, [values[_MISFIT], *self._outside_limits(b, made)])

    def _outside_limits(self, b: Builder, values: Values) -> Iterator[Value]:
        limits = {**self._plan.limits, **dict.fromkeys(self._plan.flags, Interval(0, 0))}
        return (misfits.outside(b, each, *limits[name]) for name, each in values.items() if name in limits)

    def _outputs(self, b: Builder, values: Values) -> Values:
        lengths = {name: b.cast(values[name], np.int64) for name in self._crops}
        for name, (output, axis) in self._crops.items():
            spare = b.Sub(b.Gather(b.Shape(values[output]), [axis]), lengths[name])
            values[_MISFIT] = b.Add(values[_MISFIT], misfits.outside(b, spare, 0, np.inf))
        for name, shape in self._plan.empty_outputs.items():
            values[name] = b.const(np.zeros(shape), _specs(self._plan.draft.model)[name].dtype)
        specs = {name: Spec(values[name].dtype, None) for name in self._results}

        def cropped(inner: Builder) -> Values:
            results = dict(values)
            for name, (output, axis) in self._crops.items():
                results[output] = inner.Slice(results[output], [0], lengths[name], [axis])
            return results

        def by_the_original(inner: Builder) -> Values:
            return self._nesting.inline(inner, self._original, self._inputs, "original")

        if self._has_tests:
            return self._unless_misfit(b, values, specs, cropped, by_the_original)
        return {name: Value(b, each.name, specs[name]) for name, each in cropped(b).items() if name in specs}

    def _unless_misfit(
        self,
        b: Builder,
        values: Values,
        specs: Mapping[str, Spec],
        usual: Callable[[Builder], Values],
        otherwise: Callable[[Builder], Values] | None = None,
        *,
        is_open: bool = False,
    ) -> Values:
        """An If. Its other branch gives harmless values by default. With `is_open`, the provider gets the usual one."""

        def harmless(inner: Builder) -> Values:
            return {name: filled(inner, spec, self._harmless(name)) for name, spec in specs.items()}

        def branch(write: Callable[[Builder], Values]) -> GraphProto:
            inner = self._nesting.builder()
            results = write(inner)
            return body(inner, [Value(inner, results[name].name, spec) for name, spec in specs.items()])

        then_branch, else_branch = branch(usual), branch(otherwise or harmless)
        hide(else_branch, self._trip.name, self._nesting.fresh)
        if not is_open:
            hide(then_branch, self._trip.name, self._nesting.fresh)
        results = {name: Value(b, b.name(name), spec) for name, spec in specs.items()}
        fits, names = b.Equal(values[_MISFIT], 0), [each.name for each in results.values()]
        b.nodes.append(
            helper.make_node("If", [fits.name], names, b.name("If"), then_branch=then_branch, else_branch=else_branch)
        )
        return results

    def _harmless(self, name: str) -> float:
        """The partitions run in any case, and must not read out of bounds."""
        if name not in self._inputs and name in self._plan.draft.sample:
            return float(self._plan.draft.sample[name].item())  # a true size
        low, high = self._plan.limits.get(name, (0, 0))
        return min(max(0, low), high)


def _in_the_main_graph(parts: Sequence[Placed]) -> list[int]:
    """It has room for so many Loops. Any further part is a body of its own, which only the built-in provider takes."""
    on_migraphx = [position for position, part in enumerate(parts) if part.reasons is None]
    return sorted(sorted(on_migraphx, key=lambda position: -parts[position].operations)[: habits.MOST_REJECTED - 1])


def _with_keeping_node(model: Model) -> Model:
    """On its largest input, where it is least likely to merge with a Squeeze into what MIGraphX refuses."""
    shapes = {name: spec.dims for name, spec in model.input_specs.items() if spec.dims}
    if not shapes:
        return model
    proto, largest = model.copy_proto(), max(shapes, key=lambda name: math.prod(shapes[name]))
    b = Builder(model.opsets, "rocmfix", edit.Namer.for_graph(proto.graph))
    kept = b.op(habits.KEEPING_OPERATOR, Value(b, largest, model.input_specs[largest]), shapes[largest])
    for node in proto.graph.node:
        edit.rename_in_node(node, {largest: kept.name})
    protos.replace_items(proto.graph.node, [*b.nodes, *proto.graph.node])
    proto.graph.initializer.extend(b.initializers)
    return model.derive(proto)


def _with_constants_first(graph: GraphProto) -> GraphProto:
    """ONNX Runtime orders a node's producers from the last one back. A weight's must not get ahead of a Loop."""
    constant = Model(ModelProto(graph=graph)).constants
    is_stored = {node.name: node.op_type != "Loop" and constant.issuperset(node.input) for node in graph.node}
    protos.replace_items(graph.node, sorted(graph.node, key=lambda node: not is_stored[node.name]))
    sort_nodes(graph)
    return graph


def _scalar(b: Builder, dtype: np.dtype[Any]) -> Value:
    return b.const("" if dtype.hasobject else 0, dtype)


def _padded(b: Builder, value: Value, buffer: Spec) -> Value:
    if value.spec == buffer or not buffer.dims:
        return value
    wide = b.cast(value, np.int32) if buffer.dtype.name in _PADDED_AS_INT32 else value
    pads = b.Concat([0] * len(buffer.dims), b.Sub(list(buffer.dims), b.Shape(value)), axis=0)
    return b.cast(b.Pad(wide, pads), buffer.dtype)
