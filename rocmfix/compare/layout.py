"""How MIGraphX lays a tensor out in memory. Some of its operators are wrong only for a layout that is not the usual."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from rocmfix.graph import protos, tensors
from rocmfix.graph.edit import Namer
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds


@dataclass(frozen=True)
class Layout:
    """It says nothing of sizes, so it also fits a smaller copy of the tensor."""

    order: tuple[int, ...]
    """The axes, from the outermost in memory to the innermost."""
    broadcast: tuple[int, ...]
    """The axes along which one value is repeated."""
    gapped: tuple[int, ...]
    """The axes that are a part of a longer one."""

    @classmethod
    def of(cls, shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout | None:
        """None for the usual one."""
        broadcast = tuple(axis for axis, size in enumerate(shape) if size > 1 and not strides[axis])
        stored = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
        ranked = sorted(stored, key=lambda axis: -strides[axis])
        gapped = [inner for outer, inner in pairwise(ranked) if strides[outer] != strides[inner] * shape[inner]]
        if ranked and strides[ranked[-1]] != 1 and ranked[-1] not in gapped:
            gapped.append(ranked[-1])
        if 0 in shape or not (broadcast or gapped or ranked != stored):
            return None
        moved = dict(zip(stored, ranked, strict=True))
        return cls(tuple(moved.get(axis, axis) for axis in range(len(shape))), broadcast, tuple(gapped))


def laid_out(piece: Model, feeds: Feeds, layouts: Mapping[str, Layout]) -> tuple[Model, Feeds]:
    """The same computation, with views in front that give its inputs the layouts that they have in the whole model."""
    fitting = (name for name in feeds if name in layouts and len(layouts[name].order) == feeds[name].ndim)
    names = [name for name in fitting if name in piece.inputs and feeds[name].size]
    if not names:
        return piece, feeds
    proto, feeds = piece.copy_proto(), dict(feeds)
    views = _Views(proto.graph, piece.opsets.get("", 13))
    for value in (each for each in proto.graph.input if each.name in names):
        stored, source = views.add(value.name, feeds.pop(value.name), layouts[value.name])
        value.CopyFrom(tensors.spec_of(stored).value_info(source))
        feeds[source] = stored
    protos.replace_items(proto.graph.node, [*views.nodes, *piece.nodes])
    return piece.derive(proto), feeds


class _Views:
    def __init__(self, graph: GraphProto, opset: int) -> None:
        self._graph, self._opset, self._fresh = graph, opset, Namer.for_graph(graph)
        self.nodes: list[NodeProto] = []

    def add(self, name: str, array: Array, layout: Layout) -> tuple[Array, str]:
        """Makes `name` a view. Returns what is fed in its place, and that input's name."""
        stored = array[tuple(slice(1 if axis in layout.broadcast else None) for axis in range(array.ndim))]
        sizes = stored.shape
        stored = np.pad(stored, [(0, axis in layout.gapped) for axis in range(array.ndim)], "edge")
        source = self._fresh(f"{name}_stored")
        last = self._node("Transpose", [source], perm=np.argsort(layout.order).tolist())
        if layout.gapped and self._opset < 10:
            last = self._node("Slice", [last], starts=[0] * array.ndim, ends=sizes)
        elif layout.gapped:
            last = self._node("Slice", [last, self._constant([0] * array.ndim), self._constant(sizes)])
        if layout.broadcast:
            self._node("Expand", [last, self._constant(array.shape)])
        self.nodes[-1].output[0] = name
        return np.array(stored.transpose(layout.order), order="C"), source

    def _node(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        name = self._fresh("layout")
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def _constant(self, values: object) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), self._fresh("sizes")))
        return self._graph.initializer[-1].name
