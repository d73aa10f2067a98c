import math

from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, unknown
from rocmfix.rules.imaging._windows import overlap_add, stated


def add_blocks(site: Site, b: Builder) -> Value:
    x, sizes, kernel = site.input(0), site.input(1).array.tolist(), site.input(2).array.tolist()
    windows = stated(site, kernel)
    counts = [window.count(size) for window, size in zip(windows, sizes, strict=False)]
    if len(sizes) != len(kernel) or x.dim(2) != math.prod(counts) or x.dim(1) % math.prod(kernel):
        raise Refusal("its input does not hold the blocks that image_shape and block_shape call for")
    return overlap_add(b, b.reshape(x, [x.dim(0), x.dim(1) // math.prod(kernel), *kernel, *counts]), windows, sizes)


RULE = Rule(
    code="col2im",
    title="MIGraphX has no Col2Im",
    what="The parser stops with `Unknown operator: Col2Im`. PyTorch's `fold` exports as this operator.",
    why="The operator is not implemented, and ONNX gives it no function body to fall back on.",
    releases="Every release up to ROCm 7.2.",
    at_export="Where the blocks do not overlap, use `pixel_shuffle`, or a reshape and a permute.",
    with_rocmfix="`fix` gathers the entries that land on each position and adds them, one axis after another.",
    detect=unknown("Col2Im"),
    log_pattern=r"Unknown operator: Col2Im\b",
    repairs=(repair(("Col2Im",), add_blocks, "gather and add the overlapping blocks along each axis"),),
)
