"""What a Resize or Upsample asks of each axis, and which input positions each output position reads.

Coordinates are float32, as in the runtimes that models are checked on: the precision decides which way `nearest`
falls at a tie, and at image sizes it moves the weights by more than the tolerance.
"""

import math
from dataclasses import dataclass

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Refusal, Site, Value
from rocmfix.rules.imaging._axes import check_table, cubic_kernel

CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class Stretch:
    axis: int
    size: int
    new_size: int
    scale: np.float32


def is_legacy(site: Site) -> bool:
    return site.op_type == "Upsample" or site.opset < 11


def coordinate_mode(site: Site) -> str:
    return "asymmetric" if is_legacy(site) else str(site.attr("coordinate_transformation_mode"))


def listed_axes(site: Site) -> list[int]:
    rank = site.input(0).rank
    return [axis % rank for axis in site.attr("axes") or range(rank)]


def sizes_input(site: Site) -> Value | None:
    sizes = site.optional(3)
    return sizes if sizes and sizes.shape != (0,) else None


def scales(site: Site) -> Array:
    given = site.given["scales"] if "scales" in site.given else site.input(1 if is_legacy(site) else 2).array
    return _one_per_axis(site, np.asarray(given, np.float32))


def stretches(site: Site) -> list[Stretch]:
    """Axes with a scale of 1 are left out unless they may be cropped, so that their sizes can stay open."""
    x, axes, sizes = site.input(0), listed_axes(site), sizes_input(site)
    if sizes is None:
        return [
            Stretch(axis, x.dim(axis), int(scale * np.float32(x.dim(axis))), scale)
            for axis, scale in zip(axes, scales(site), strict=True)
            if scale != 1 or coordinate_mode(site) == CROP
        ]
    new, old = _one_per_axis(site, sizes.array), np.array([x.dim(axis) for axis in axes], np.float32)
    ratios = np.where(old > 0, new.astype(np.float32) / np.maximum(old, 1), np.float32(1))
    policy = site.attr("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        ratios[:] = ratios.min() if policy == "not_larger" else ratios.max()
        new = np.floor(ratios * old + 0.5)
    return [Stretch(axis, int(old[at]), int(new[at]), ratios[at]) for at, axis in enumerate(axes)]


def _one_per_axis(site: Site, values: Array) -> Array:
    if values.shape != (len(listed_axes(site)),):
        raise Refusal("its scales or sizes do not have one entry for each axis")
    return values


def coordinates(mode: str, stretch: Stretch, region: tuple[float, float] = (0, 1)) -> Array:
    """Where each output position lies in the input."""
    check_table(stretch.new_size)
    at, scale = np.arange(stretch.new_size, dtype=np.float32), stretch.scale
    last, steps = stretch.size - 1, stretch.new_size - 1
    if mode == CROP:
        start, end = np.array(region, np.float32)
        if not steps:
            return np.array([0.5 * (start + end) * last], np.float32)
        return np.asarray(start * np.float32(last) + at * (end - start) * last / steps)
    if not steps and mode in ("align_corners", "pytorch_half_pixel"):
        return at
    if mode == "align_corners":
        return at * last / steps
    if mode == "asymmetric":
        return at / scale
    if mode == "tf_half_pixel_for_nn":
        return (at + 0.5) / scale
    if mode == "half_pixel_symmetric":
        covered = np.float32(stretch.new_size) / (scale * np.float32(stretch.size))
        return np.asarray(np.float32(stretch.size / 2 * (1 - covered)) + (at + 0.5) / scale - 0.5)
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (at + 0.5) / scale - 0.5
    raise Refusal(f"ONNX defines no coordinate_transformation_mode '{mode}'")


def nearest(site: Site, stretch: Stretch, where: Array) -> Array:
    legacy = "ceil" if stretch.scale < 1 else "floor"
    rounding = legacy if is_legacy(site) else site.attr("nearest_mode")
    exact = where.astype(np.float64)
    choices = {
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
        "round_prefer_floor": np.ceil(exact - 0.5),
        "round_prefer_ceil": np.floor(exact + 0.5),
    }
    if rounding not in choices:
        raise Refusal(f"ONNX defines no nearest_mode '{rounding}'")
    return np.asarray(choices[rounding].clip(0, stretch.size - 1), np.int64)


def taps(site: Site, stretch: Stretch, where: Array) -> tuple[Array, Array]:
    """Indices and weights of linear or cubic interpolation, one row for each output position."""
    is_cubic = site.attr("mode") == "cubic"
    squeeze = min(float(stretch.scale), 1) if site.attr("antialias") else 1
    reach = math.ceil((2 if is_cubic else 1) / squeeze)
    check_table(2 * reach * stretch.new_size)
    indices = np.floor(where).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(indices - where[:, None].astype(np.float64)) * squeeze
    if is_cubic:
        near, far = cubic_kernel(site.attr("cubic_coeff_a", -0.75))
        weights = np.select([distance <= 1, distance < 2], [near(distance), far(distance)])
    else:
        weights = np.maximum(1 - distance, 0)
    inside = indices.clip(0, stretch.size - 1)
    if site.attr("exclude_outside"):
        kept = weights * (inside == indices)
        weights = np.where(kept.any(axis=1, keepdims=True), kept, weights)
    weights /= weights.sum(axis=1, keepdims=True)
    # A tap without weight must not bring in a NaN or an infinity from a position that is not part of the result.
    heaviest = np.take_along_axis(inside, weights.argmax(axis=1)[:, None], axis=1)
    used = weights.any(axis=0)
    return np.where(weights == 0, heaviest, inside)[:, used], weights[:, used]
