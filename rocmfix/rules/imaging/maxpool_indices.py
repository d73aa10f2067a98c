import math

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.imaging._axes import along, check_limit, take
from rocmfix.rules.imaging._pooling import pooled_axes

MAX_GATHERED = 1 << 29


def _detect(site: Site, symptom: Symptom) -> str | None:
    missing = symptom.difference.kind == "missing" if symptom.difference else "is unavailable" in symptom.said
    if site.wants(1) and missing:
        return "MIGraphX computes MaxPool's values only, and drops its Indices output without a message."
    return None


def argmax_of_windows(site: Site, b: Builder) -> list[Value]:
    if not site.wants(1):
        raise Refusal("nothing reads its Indices output")
    x, axes = site.input(0), pooled_axes(site)
    batch, channels, *sizes = x.shape
    kernel, counts = [each.window.kernel for each in axes], [each.count for each in axes]
    check_limit(batch * channels * math.prod(kernel + counts), MAX_GATHERED, "its windows hold {:,} elements")
    windows = x
    for each in reversed(axes):
        windows = take(b, windows, each.axis, each.positions_inside())
    windows = b.transpose(windows, [0, 1, *range(2, windows.rank, 2), *range(3, windows.rank, 2)])
    windows = b.reshape(windows, [batch, channels, *counts, math.prod(kernel)])
    winner = b.ArgMax(windows, axis=x.rank, keepdims=0)

    # A GPU computes int64 as float32, which is inexact past 2^24, and int32 exactly.
    whole = np.int32 if math.prod(x.shape) <= np.iinfo(np.int32).max else np.int64
    index = b.const(along(np.arange(batch * channels).reshape(batch, channels), 1, x.rank) * math.prod(sizes), whole)
    for at, (each, taps) in enumerate(zip(axes, np.indices(kernel), strict=True)):
        step = math.prod(sizes[:at] if site.attr("storage_order") else sizes[at + 1 :])
        rows = along(np.arange(each.count) * each.window.kernel, each.axis, x.rank)
        entry = b.Gather(b.const(taps.ravel(), np.int32), winner) + rows
        index = index + b.Gather(b.const(each.positions_inside().ravel() * step, whole), entry)
    return [b.ReduceMax(windows, axes=[x.rank], keepdims=0), b.cast(index, np.int64)]


RULE = Rule(
    code="maxpool-indices",
    title="MaxPool's Indices output is missing",
    what="""A node that reads the indices fails with "unavailable due to unordered nodes", although the nodes are in
        order. If they are an output of the model, that output vanishes and the later ones move up.""",
    why="MIGraphX's pooling has one result, and the parser does not check that a node's outputs were all made.",
    releases="Seen on 7.1.1.",
    at_export="Pool with `return_indices=False`, and upsample with Resize rather than MaxUnpool.",
    with_rocmfix="`fix` gathers the windows, takes their ArgMax, and turns it into indices in either storage order.",
    detect=detector(("MaxPool",), _detect),
    repairs=(repair(("MaxPool",), argmax_of_windows, "take ArgMax over gathered windows"),),
)
