"""NonMaxSuppression as a Loop of a fixed length. Each trip takes the best box of each class, and drops its overlaps."""

import numpy as np
from onnx import GraphProto, NodeProto, helper

from rocmfix.graph.tensors import Spec
from rocmfix.passes.bound.bounder import Bounder, Handler, Results
from rocmfix.passes.bound.operators.selection import chosen, coordinates
from rocmfix.passes.bound.tensor import Node
from rocmfix.rules import Refusal, Value
from rocmfix.rules.barriers import gathered, maximum

_GONE = float(np.finfo(np.float32).min)
_MOST_TRIPS = 65535  # MIGraphX's limit


def suppress(c: Bounder, node: Node) -> Results:
    b, scores, threshold = c.b, node[1], node.optional(4)
    batch, length = map(c.matched, node[0].sizes, scores.sizes[::2])
    sizes = [batch, scores.sizes[1], length]
    scores = c.tensor(scores.value, sizes)
    limit = (node.listed("max_output_boxes_per_class") or [0])[0]
    trips = max(min(limit, scores.value.dim(2)), 0) if isinstance(limit, int) else scores.value.dim(2)
    if not 0 < trips <= _MOST_TRIPS:
        raise Refusal(f"it may keep {trips:,} boxes of a class, and rocmfix can bound from 1 to {_MOST_TRIPS:,}")
    alive = c.filled(scores, neutral=_GONE)
    if threshold:
        alive = b.Where(b.Greater(alive, b.reshape(threshold.value, [1])), alive, _GONE)
    picks = _picks(c, node, alive, _corners(c, node, c.fit(node[0].value, [batch, length, 4])), trips)
    picks = b.cast(b.transpose(picks, [1, 2, 0]), np.int32)
    places, count = chosen(c, b.And(b.less(-1, picks), b.less(b.positions(trips), c.integer(limit))))
    boxes = c.take(b.reshape(picks, [places.dim(0)]), 0, places)
    columns = [b.reshape(each, [each.dim(0), 1]) for each in (*coordinates(c, places, picks.shape)[:2], boxes)]
    return c.tensor(b.cast(b.concat(columns, 1), np.int64), [count, 3])


def _corners(c: Bounder, node: Node, boxes: Value) -> list[Value]:
    """The low and the high edge on each of the two axes, as [batch, 1, boxes]."""
    b, rows = c.b, c.b.transpose(boxes, [0, 2, 1])
    first, second, third, fourth = (b.slice(rows, 1, at, at + 1) for at in range(4))
    if node.attr("center_point_box"):
        return [first - third / 2, first + third / 2, second - fourth / 2, second + fourth / 2]
    return [b.Min(first, third), b.Max(first, third), b.Min(second, fourth), b.Max(second, fourth)]


def _picks(c: Bounder, node: Node, start: Value, edges: list[Value], trips: int) -> Value:
    """[trips, batch, classes]: the box that each trip takes, or -1."""
    b, nodes, overlap = c.b, list[NodeProto](), node.optional(3)
    areas, at = (edges[1] - edges[0]) * (edges[3] - edges[2]), b.const(np.arange(start.dim(2)), np.float32)
    most = b.Expand(b.reshape(overlap.value, [1]) if overlap else b.const([0], np.float32), list(areas.shape))
    # It is carried, because MIGraphX's fusion can hang where a body reads a computed tensor from outside.
    # A Loop takes only plain strides.
    start, table = gathered(b, start), gathered(b, b.concat([*edges, areas, most], 1))
    specs = (Spec(np.dtype(np.int64), ()), Spec(np.dtype(bool), ()), start.spec, table.spec)
    _, going, alive, carried = inputs = [Value(b, b.name("input"), spec) for spec in specs]
    with b.writing(node.proto.name, nodes):
        *edges, areas, most = (b.slice(carried, 1, row, row + 1) for row in range(table.dim(1)))
        best = b.ReduceMax(alive, axes=[2])
        pick = b.ReduceMin(b.Where(b.Less(alive, best), start.dim(2), at), axes=[2])
        is_pick = b.Equal(at, pick)
        *own, area = (b.ReduceSum(b.Where(is_pick, each, 0), axes=[2]) for each in (*edges, areas))
        height, width = (b.Relu(b.Min(edges[n + 1], own[n + 1]) - b.Max(edges[n], own[n])) for n in (0, 2))
        shared = height * width
        is_covered = b.And(b.Greater(shared, 0), b.Greater(shared / (areas + area - shared), most))
        taken = b.reshape(b.Where(b.Greater(best, _GONE), pick, -1), start.shape[:2])
        results = [b.Identity(going), b.Where(b.Or(is_pick, is_covered), _GONE, alive), maximum(b, carried), taken]
    given, returned = ([Spec(x.dtype, x.shape).value_info(x.name) for x in each] for each in (inputs, results))
    body = GraphProto(name=b.name("body"), node=nodes, input=given, output=returned)
    reads, writes = [b.const(trips, np.int64), b.const(True), start, table], [b.name("result") for _ in range(3)]
    b.emit(helper.make_node("Loop", [each.name for each in reads], writes, b.name("Loop"), body=body), reads)
    return Value(b, writes[-1], Spec(start.dtype, (trips, *start.shape[:2])))


HANDLERS: dict[str, Handler] = {"NonMaxSuppression": suppress}
