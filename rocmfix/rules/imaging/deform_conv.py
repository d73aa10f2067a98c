import math

import numpy as np

from rocmfix.rules import Builder, Rule, Site, Value, repair, unknown
from rocmfix.rules.imaging._axes import as_float
from rocmfix.rules.imaging._sampling import neighbours, sample
from rocmfix.rules.imaging._windows import sliding, with_bias


def sample_and_multiply(site: Site, b: Builder) -> Value:
    x, weights, offsets = site.input(0), site.input(1), site.input(2)
    (batch, channels, *sizes), (made, _, *kernel), counts = x.shape, weights.shape, offsets.shape[2:]
    groups, fields, rank = site.attr("group"), site.attr("offset_group"), len(sizes)
    images, taps, places = batch * fields, math.prod(kernel), math.prod(counts)

    shifts = b.reshape(as_float(b, offsets), [images, taps, rank, *counts])
    axes = []
    for at, (window, tap) in enumerate(zip(sliding(site, kernel), np.indices(kernel), strict=True)):
        regular = window.positions(counts[at]).T[tap.ravel()]
        regular = regular.reshape(taps, *(counts[at] if each == at else 1 for each in range(rank)))
        where = b.reshape(b.slice(shifts, 2, at, at + 1), [images, taps, *counts]) + regular
        axes.append(neighbours(b, b.reshape(where, [images, taps, places]), "linear"))
    image = b.reshape(as_float(b, x), [images, channels // fields, *sizes])
    columns = sample(b, image, b.const(np.arange(images).reshape(-1, 1, 1), np.int32), axes, zeros_outside=True)
    columns = b.cast(columns, x.dtype)
    if mask := site.optional(4):
        columns = columns * b.reshape(mask, [images, taps, places, 1])

    depth = channels // groups * taps
    columns = b.reshape(b.transpose(columns, [0, 3, 1, 2]), [batch, groups, depth, places])
    y = b.reshape(weights, [groups, made // groups, depth]) @ columns
    return with_bias(b, b.reshape(y, [batch, made, *counts]), site.optional(3))


RULE = Rule(
    code="deform-conv",
    title="MIGraphX has no DeformConv",
    what="The parser stops with `Unknown operator: DeformConv`.",
    why="The operator is not implemented, and ONNX gives it no function body to fall back on.",
    releases="Every release up to ROCm 7.2.",
    at_export="Write the layer with `grid_sample` and a 1×1 convolution; MIGraphX has GridSample from ROCm 6.3.",
    with_rocmfix="`fix` interpolates the input at the shifted positions with Gathers, and multiplies by the weights.",
    detect=unknown("DeformConv"),
    log_pattern=r"Unknown operator: DeformConv\b",
    repairs=(repair(("DeformConv",), sample_and_multiply, "gather at the shifted positions, then MatMul"),),
)
