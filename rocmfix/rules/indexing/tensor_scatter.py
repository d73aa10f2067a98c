import math

import numpy as np

from rocmfix.rules import Builder, Repair, Rule, Site, Value, unknown
from rocmfix.rules.shapes.layout import numbered


def scatter_rows(site: Site, b: Builder) -> Value:
    cache, update, starts = site.input(0), site.input(1), site.optional(2)
    axis = site.attr("axis", -2) % cache.rank
    room, length = cache.dim(axis), update.dim(axis)
    if starts is None:
        return update if length == room else b.concat([update, b.slice(cache, axis, length, room)], axis)
    batch, heads, width = cache.dim(0), math.prod(cache.shape[1:axis]), math.prod(cache.shape[axis + 1 :])
    positions = b.Reshape(starts, [batch, 1, 1]) + numbered(2, length, 3)
    if site.attr("mode") == "circular":
        positions = b.Mod(positions, room)
    rows = b.Reshape(positions + np.arange(batch * heads).reshape(batch, heads, 1) * room, [-1, 1])
    written = b.ScatterND(b.Reshape(cache, [-1, width]), rows, b.Reshape(update, [-1, width]))
    return b.reshape(written, cache.shape)


RULE = Rule(
    code="tensor-scatter",
    title="TensorScatter is not supported",
    what="Parsing stops with `Unknown operator: TensorScatter`.",
    why="The operator came with opset 24, and ONNX gives it no function body.",
    releases="No release up to ROCm 7.2 has it.",
    at_export="Export with opset 23 or older, where a cache update is a ScatterND.",
    with_rocmfix="`rocmfix fix` writes the rows with ScatterND.",
    detect=unknown("TensorScatter", message="MIGraphX has no {op}, the key-value cache update of opset 24."),
    log_pattern=r"Unknown operator: TensorScatter",
    repairs=(Repair(("TensorScatter",), scatter_rows, "write the rows with ScatterND"),),
)
