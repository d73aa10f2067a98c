import math

import numpy as np

from rocmfix.graph.tensors import is_float
from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, precaution
from rocmfix.rules.hazard import predictor
from rocmfix.rules.imaging._axes import as_float
from rocmfix.rules.imaging._sampling import neighbours, sample


def _mode(site: Site) -> str:
    """Opset 16 says bilinear and bicubic."""
    return str(site.attr("mode")).removeprefix("bi")


def _detect(site: Site, symptom: Symptom) -> str | None:
    if symptom.is_unknown:
        return "This MIGraphX has no GridSample operator; it came in ROCm 6.3."
    if "only 4-D inputs" in symptom.said:
        return f"MIGraphX samples 2-D images only, and this input has {site.input(0).rank - 2} spatial axes."
    if _mode(site) != "cubic":
        return None
    if "Wrong number of elements for reshape" in symptom.said:
        return "MIGraphX's cubic GridSample works for one channel only."
    return _predict(site) if symptom.difference else None


def gather_neighbours(site: Site, b: Builder) -> Value:
    x, grid, mode, padding = site.input(0), site.input(1), _mode(site), site.attr("padding_mode")
    if mode not in ("nearest", "linear", "cubic") or padding not in ("zeros", "border", "reflection"):
        raise Refusal(f"ONNX defines no mode '{mode}' with padding '{padding}'")
    if mode != "nearest" and not is_float(x.dtype):
        site.approximate("integers are interpolated as floats, so a result may round to the next integer")
    image = x if mode == "nearest" else as_float(b, x)
    (batch, channels, *sizes), counts = x.shape, grid.shape[1:-1]
    places, aligned = math.prod(counts), bool(site.attr("align_corners"))
    points = b.reshape(
        as_float(b, grid) if mode == "nearest" else b.cast(grid, image.dtype), [batch, places, len(sizes)]
    )
    axes = []
    # The grid lists the innermost axis first.
    for column, size in zip(reversed(range(len(sizes))), sizes, strict=True):
        unit = b.reshape(b.slice(points, 2, column, column + 1), [batch, places]) + 1
        taps = neighbours(b, unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2, mode)
        if padding == "reflection" and size > 1:
            taps = [(_reflected(b, where, size, aligned), weight) for where, weight in taps]
        axes.append(taps)
    y = sample(b, image, b.const(np.arange(batch)[:, None], np.int32), axes, zeros_outside=padding == "zeros")
    return b.cast(b.reshape(b.transpose(y, [0, 2, 1]), [batch, channels, *counts]), x.dtype)


def _reflected(b: Builder, where: Value, size: int, aligned: bool) -> Value:
    """The mirror stands on the border pixel if corners are aligned, and on its outer edge if not."""
    period = 2 * (size - aligned)
    # The half keeps a GPU's inexact division on the right side of a whole number.
    phase = where - b.Floor((where + 0.5) / period) * period
    return b.Min(phase, (period - (not aligned)) - phase)


def _predict(site: Site) -> str | None:
    if _mode(site) != "cubic" or site.attr("padding_mode") == "zeros":
        return None
    return f"In cubic mode, MIGraphX's {site.attr('padding_mode')} padding is wrong outside the image."


RULE = Rule(
    code="grid-sample",
    title="GridSample has a rank or mode that MIGraphX lacks",
    what="""The parser stops at a GridSample whose input is not 4-D, and at a cubic one with more than one channel. In
        cubic mode with `border` or `reflection` padding, positions outside the image can give wrong numbers.""",
    why="""The parser builds the sampling for two spatial axes. In cubic mode it sizes the weights for one channel, and
        moves a position inside the image before it picks the neighbours.""",
    releases="GridSample came in ROCm 6.3, and is 4-D only up to 7.2. The faults of cubic mode were seen on 7.1.1.",
    at_export="Use bilinear mode, and sample a volume as two neighbouring 2-D slices that are then blended.",
    with_rocmfix="""`fix` gathers each position's neighbours and weights them, in any mode and padding. In cubic mode
        with those paddings, it does so whatever the sample.""",
    detect=detector(("GridSample",), _detect),
    predict=predictor(("GridSample",), _predict),
    log_pattern=r"PARSE_GRID_SAMPLE: only 4-D inputs are supported|Unknown operator: GridSample\b",
    repairs=(precaution(("GridSample",), gather_neighbours, "gather and weight each position's neighbours"),),
)
