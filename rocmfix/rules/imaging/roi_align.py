from collections.abc import Sequence

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.imaging._axes import as_float, check_table, total
from rocmfix.rules.imaging._sampling import clamp, neighbours, sample

_MESSAGE = "MIGraphX widens a region of less than one pixel, which ONNX does only in output_half_pixel mode."


def _is_half_pixel(site: Site) -> bool:
    return bool(site.attr("coordinate_transformation_mode") == "half_pixel")


def _detect(site: Site, symptom: Symptom) -> str | None:
    if _is_half_pixel(site) and symptom.difference:
        return _MESSAGE
    return None


def sample_bins(site: Site, b: Builder) -> Value:
    ratio = site.attr("sampling_ratio")
    if ratio < 1:
        raise Refusal("with sampling_ratio 0 the work depends on each region's size; export with a fixed ratio")
    x = as_float(b, site.input(0))
    rois = b.cast(site.input(1), x.dtype) * site.attr("spatial_scale")
    count, bins = rois.dim(0), (site.attr("output_height"), site.attr("output_width"))
    axes, inside = [], []
    for at, column in enumerate((1, 0)):
        start, size, points = b.slice(rois, 1, column, column + 1), x.dim(2 + at), bins[at] * ratio
        check_table(points)
        extent = b.slice(rois, 1, column + 2, column + 3) - start
        start, extent = (start - 0.5, extent) if _is_half_pixel(site) else (start, b.Max(extent, [1]))
        where = start + extent * ((np.arange(points) + 0.5) / points)
        where = b.reshape(where, [count, 1, points] if at else [count, points, 1])
        inside.append(b.Not(b.Or(b.Less(where, -1), b.Greater(where, size))))
        axes.append(neighbours(b, clamp(b, where, 0, size - 1), "linear"))

    def largest(terms: Sequence[Value]) -> Value:
        return b.Max(*terms)

    # In max mode ONNX takes the largest of the four weighted corners, not of the interpolated values.
    is_max = site.attr("mode") == "max"
    batch = b.reshape(b.cast(site.input(2), np.int32), [count, 1, 1])
    y = sample(b, x, batch, axes, zeros_outside=False, combine=largest if is_max else total)
    y = b.Where(b.Unsqueeze(b.And(*inside), axes=[3]), y, 0)
    y = b.reshape(y, [count, bins[0], ratio, bins[1], ratio, x.dim(1)])
    y = b.op("ReduceMax" if is_max else "ReduceMean", y, axes=[2, 4], keepdims=0)
    return b.cast(b.transpose(y, [0, 3, 1, 2]), site.input(0).dtype)


def _predict(site: Site) -> str | None:
    boxes = site.input(1).constant
    if boxes is not None and ((boxes[:, 2:] - boxes[:, :2]) * site.attr("spatial_scale") >= 1).all():
        return None
    return _MESSAGE if _is_half_pixel(site) else None


RULE = Rule(
    code="roi-align",
    title="RoiAlign is wrong for very small regions",
    what="In `half_pixel` mode, a region less than one feature pixel high or wide gives wrong numbers.",
    why="MIGraphX raises every region's height and width to at least 1, in both coordinate modes.",
    releases="Seen on 7.1.1.",
    at_export="Use a fixed `sampling_ratio`, such as 2, so that the node can be rewritten.",
    with_rocmfix="""`fix` interpolates each bin's points with Gathers and reduces them. `sampling_ratio` must not be 0.
        In `half_pixel` mode it does so wherever a region can be that small.""",
    detect=detector(("RoiAlign",), _detect),
    predict=predictor(("RoiAlign",), _predict),
    repairs=(precaution(("RoiAlign",), sample_bins, "gather and weight each bin's points, then reduce them"),),
)
