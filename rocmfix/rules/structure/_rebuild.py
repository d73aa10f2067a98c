"""Writes a body anew in the form that MIGraphX needs: every shape declared, and every result with plain strides."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from rocmfix.graph import edit, protos
from rocmfix.graph.tensors import Spec
from rocmfix.rules import Builder, Refusal, Remedy, Site, Value
from rocmfix.rules.builder import ON_THE_HOST
from rocmfix.rules.shapes.layout import packed
from rocmfix.rules.structure._containers import tensor
from rocmfix.rules.structure._flatten import Flattener, outer_scope

Pack = Callable[[Builder, Value], Value]


class BodyBuilder:
    def __init__(self, site: Site) -> None:
        if site.domain or len(site.cluster) > 1:
            raise Refusal("it does not pass on plain tensors only")
        self._site = site
        self.b = Builder(site.model.opsets, site.node.name, site.facts.fresh)
        self._graph = GraphProto(name=self.b.name("body"))

    def input(self, dtype: Any, shape: Sequence[int]) -> Value:
        spec = Spec(np.dtype(dtype), tuple(shape))
        self._graph.input.append(spec.value_info(self.b.name("input")))
        return Value(self.b, self._graph.input[-1].name, spec)

    def play(self, original: GraphProto, arguments: Sequence[Value]) -> list[Value]:
        results = Flattener(self._site, self.b).call(original, arguments, outer_scope([self._site]))
        return [tensor(each) for each in results]

    def finish(self, results: Sequence[Value], pack: Pack = packed) -> GraphProto:
        graph = self._graph
        outputs = [pack(self.b, each) for each in results]
        for each in outputs:
            if each.name not in {name for node in self.b.nodes for name in node.output}:
                raise Refusal("its body returns an empty tensor")
            graph.output.append(Spec(each.dtype, each.spec.shape if each.spec else None).value_info(each.name))
        graph.node.extend(self.b.nodes)
        graph.initializer.extend(self.b.initializers)
        edit.prune(graph)
        return graph


def rebuilt_if(site: Site, b: Builder, pack: Pack) -> list[Value]:
    """The site's If, with each branch's results put through `pack`."""
    node = b.copy(site.node)
    for branch in protos.subgraphs(node):
        body = BodyBuilder(site)
        branch.CopyFrom(body.finish(body.play(branch, []), pack))
    return b.emit(node, site.inputs)


def steady_loop(
    b: Builder, body: BodyBuilder, start: Sequence[Value | None], results: Sequence[Value], trips: int | None
) -> list[Value]:
    """A Loop with these inputs, whose body returns `results`. Scan outputs need the number of `trips`."""
    state = [tensor(each) for each in start[2:]]
    for before, after in zip(state, results[1:], strict=False):
        if before.shape != after.shape:
            raise Refusal(f"'{before.name}' changes shape from trip to trip, so the loop can only be unrolled")
    specs = [Spec(each.dtype, each.shape) for each in state]
    for each in results[1 + len(state) :]:
        if trips is None:
            raise Refusal(
                "the length of its stacked output depends on the number of trips; --pin the input that sets it. "
                f"Otherwise {ON_THE_HOST}",
                Remedy.OTHER_FLAGS,
            )
        specs.append(Spec(each.dtype, (trips, *each.shape)))
    inputs = [*start[:2], *(packed(b, each) for each in state)]
    names = [b.name("Loop_out") for _ in specs]
    reads = [each.name if each else "" for each in inputs]
    b.emit(helper.make_node("Loop", reads, names, b.name("Loop"), body=body.finish(results)), inputs)
    outputs = [Value(b, name, spec) for name, spec in zip(names, specs, strict=True)]
    # MIGraphX stacks scalars as [trips, 1].
    return [*outputs[: len(state)], *(packed(b, each) for each in outputs[len(state) :])]
