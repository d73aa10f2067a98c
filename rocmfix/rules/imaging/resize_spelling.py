from typing import Any

import numpy as np

from rocmfix.rules import Builder, Refusal, Rule, Site, Symptom, Value, detector, repair
from rocmfix.rules.imaging import _resize_axes as axes
from rocmfix.rules.imaging.resize_too_large import is_large

_UNREAD = frozenset({"axes", "keep_aspect_ratio_policy", "exclude_outside", "antialias"})


def _detect(site: Site, symptom: Symptom) -> str | None:
    if "keep_aspect_ratio_policy" in symptom.said:
        return "MIGraphX refuses keep_aspect_ratio_policy, even where it only spells out the default."
    if "axes" in site.given and axes.listed_axes(site) != list(range(site.input(0).rank)):
        return "MIGraphX ignores Resize's axes, and expects a scale or size for every axis, in order."
    return None


def respell(site: Site, b: Builder) -> Value:
    x, mode, sizes = site.input(0), site.attr("mode"), axes.sizes_input(site)
    if _UNREAD.isdisjoint(site.given):
        raise Refusal("it has no attribute that could be left out")
    if mode == "cubic" or axes.coordinate_mode(site) in (axes.CROP, "half_pixel_symmetric"):
        raise Refusal("its mode is one that MIGraphX lacks in any spelling")
    if sizes and site.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Refusal("keeping the aspect ratio cannot be said with plain sizes")
    if is_large(site):
        raise Refusal("MIGraphX would build an index for each element of so large a result")
    target: dict[str, Any]
    if sizes:
        stretches = axes.stretches(site)
        new_sizes = {each.axis: each.new_size for each in stretches}
        shrinks = any(each.scale < 1 for each in stretches)
        target = {"sizes": [new_sizes[axis] if axis in new_sizes else x.dim(axis) for axis in range(x.rank)]}
    else:
        scales = np.ones(x.rank, np.float32)
        scales[axes.listed_axes(site)] = axes.scales(site)
        shrinks, target = bool(scales.min() < 1), {"scales": scales}
    if shrinks and site.attr("antialias"):
        raise Refusal("antialias changes the result of a Resize that shrinks")
    if b.opset < 13:
        target = {"roi": np.zeros(0, np.float32), "scales": np.zeros(0, np.float32), **target}
    kept = {name: site.given.get(name) for name in ("mode", "nearest_mode", "coordinate_transformation_mode")}
    return b.Resize(x, **target, **kept)


RULE = Rule(
    code="resize-spelling",
    title="Resize has an opset 18 attribute that MIGraphX cannot read",
    what="""The parser stops at a Resize with `axes` or `keep_aspect_ratio_policy`, even when the policy is the default,
        `stretch`. If `axes` lists every axis in another order, the wrong axes are resized.""",
    why="The parser takes scales and sizes to cover all axes in order, and refuses the policy without reading it.",
    releases="The policy is refused from ROCm 6.4 to 7.2. The trouble with `axes` was seen on 7.1.1.",
    at_export="Export with opset 17, which has neither attribute.",
    with_rocmfix="""`fix` writes the same Resize with a scale or size for every axis. Where the aspect ratio is kept, it
        gathers and weights along each axis instead.""",
    detect=detector(("Resize",), _detect),
    log_pattern=r"keep_aspect_ratio_policy is not supported|size/scale input's size must match rank"
    r"|specified output size's rank does not match",
    repairs=(repair(("Resize",), respell, "spell the Resize out for every axis"),),
)
