import numpy as np

from rocmfix.rules import Builder, Rule, Site, Value, repair, unknown
from rocmfix.rules.imaging._axes import as_float, check_limit

MAX_MASKED = 1 << 27


def mask_and_reduce(site: Site, b: Builder) -> Value:
    x, rois, bins = site.input(0), as_float(b, site.input(1)), site.attr("pooled_shape")
    count, (_, channels, height, width) = rois.dim(0), x.shape
    masked = count * channels * bins[0] * width * max(height, bins[1])
    check_limit(masked, MAX_MASKED, "it would mask {:,} elements", "; export with RoiAlign")
    scaled = b.slice(rois, 1, 1, 5) * site.attr("spatial_scale")
    # Halves go away from zero here, where Round takes them to the even side.
    corners = b.Sign(scaled) * b.Floor(b.Abs(scaled) + 0.5)
    y = b.Gather(x, b.reshape(b.cast(b.slice(rois, 1, 0, 1), np.int32), [count]), axis=0)
    filled = []
    for axis, column, parts, size in ((2, 1, bins[0], height), (3, 0, bins[1], width)):
        start = b.slice(corners, 1, column, column + 1)
        step = b.Max(b.slice(corners, 1, column + 2, column + 3) - start + 1, [1]) / parts
        low = b.reshape(start + b.Floor(step * np.arange(parts)), [count, parts, 1])
        high = b.reshape(start + b.Ceil(step * np.arange(1, parts + 1)), [count, parts, 1])
        member = b.And(b.Less(low, np.arange(size) + 0.5), b.Greater(high, np.arange(size)))
        member = b.reshape(member, [count, 1, parts, size, 1] if axis == 2 else [count, 1, 1, parts, size])
        y = b.ReduceMax(b.Where(member, b.Unsqueeze(y, axes=[axis]), -np.inf), axes=[axis + 1], keepdims=0)
        overlaps = b.And(b.Less(low, size), b.Greater(high, 0))
        filled.append(b.reshape(overlaps, [count, 1, parts, 1] if axis == 2 else [count, 1, 1, parts]))
    return b.Where(b.And(*filled), y, 0)


RULE = Rule(
    code="max-roi-pool",
    title="MIGraphX has no MaxRoiPool",
    what="The parser stops with `Unknown operator: MaxRoiPool`.",
    why="The operator is not implemented, and ONNX gives it no function body to fall back on.",
    releases="Every release up to ROCm 7.2.",
    at_export="Use `roi_align` in place of `roi_pool`; the model may need fine-tuning.",
    with_rocmfix="""For each bin (one cell of the output), `fix` hides the rest of the feature map and takes the
        maximum. This needs one copy of the map for each region and each row of bins. A full-size detector would need
        too many, so `fix` refuses it.""",
    detect=unknown("MaxRoiPool"),
    log_pattern=r"Unknown operator: MaxRoiPool\b",
    repairs=(repair(("MaxRoiPool",), mask_and_reduce, "mask each bin and take its maximum"),),
)
