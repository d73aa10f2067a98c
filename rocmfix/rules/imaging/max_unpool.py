import math

import numpy as np

from rocmfix.rules import Builder, Rule, Site, Value, repair, unknown
from rocmfix.rules.imaging._windows import stated


def scatter_into_zeros(site: Site, b: Builder) -> Value:
    x = site.input(0)
    if wanted := site.optional(2):
        shape = wanted.array.tolist()
    else:
        windows = enumerate(stated(site, site.attr("kernel_shape", ())), 2)
        shape = [*x.shape[:2], *((x.dim(axis) - 1) * w.stride + w.span - w.begin - w.end for axis, w in windows)]
    flat = [math.prod(x.shape)]
    zeros = b.ConstantOfShape([math.prod(shape)], value=np.zeros(1, x.dtype))
    scatter = "ScatterElements" if b.opset >= 11 else "Scatter"
    return b.reshape(b.op(scatter, zeros, b.reshape(site.input(1), flat), b.reshape(x, flat), axis=0), shape)


RULE = Rule(
    code="max-unpool",
    title="MIGraphX has no MaxUnpool",
    what="The parser stops with `Unknown operator: MaxUnpool`.",
    why="The operator is not implemented, and ONNX gives it no function body to fall back on.",
    releases="Every release up to ROCm 7.2.",
    at_export="Upsample with Resize or ConvTranspose, which needs retraining.",
    with_rocmfix="`fix` scatters the values into zeros. An `output_shape` must be constant.",
    detect=unknown("MaxUnpool"),
    log_pattern=r"Unknown operator: MaxUnpool\b",
    repairs=(repair(("MaxUnpool",), scatter_into_zeros, "scatter the values into zeros"),),
)
