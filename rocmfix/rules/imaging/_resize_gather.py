"""Resize and Upsample as Gathers with weights, one axis after another."""

import numpy as np

from rocmfix.graph.tensors import Array, is_float
from rocmfix.rules import Builder, Refusal, Remedy, Site, Value
from rocmfix.rules.imaging import _resize_axes as axes
from rocmfix.rules.imaging._axes import along, as_float, take, total, weighted_take
from rocmfix.rules.imaging._sampling import Tap, clamp, neighbours, rounded

# Weights in 256ths on two axes, times an 8-bit value, fill float32's 24 bits exactly.
_EXACT_STEPS = 256


def gather_and_weight(site: Site, b: Builder) -> Value:
    x, mode = site.input(0), site.attr("mode")
    if mode not in ("nearest", "linear", "bilinear", "cubic"):
        raise Refusal(f"ONNX defines no mode '{mode}'")
    # Shrinking first keeps the tensors in between small.
    stretches = sorted(axes.stretches(site), key=lambda each: float(each.scale))
    if any(0 in (each.size, each.new_size) for each in stretches):
        raise Refusal("it resizes from or to an empty axis")
    coordinate_mode = axes.coordinate_mode(site)
    if coordinate_mode != axes.CROP and all(each.size == each.new_size for each in stretches):
        return x
    if coordinate_mode == axes.CROP and site.input(1).constant is None:
        return _narrowed(site, b, _crop_at_run_time(site, b, stretches), exact=False)
    return _with_stored_taps(site, b, stretches)


def _with_stored_taps(site: Site, b: Builder, stretches: list[axes.Stretch]) -> Value:
    x, mode, coordinate_mode = site.input(0), site.attr("mode"), axes.coordinate_mode(site)
    y = x if mode == "nearest" else as_float(b, x)
    outside: dict[int, Array] = {}
    weighted: list[Array] = []
    for stretch in stretches:
        region = _region(site, stretch.axis) if coordinate_mode == axes.CROP else (0, 1)
        if stretch.scale == 1 and region == (0, 1):
            continue
        where = axes.coordinates(coordinate_mode, stretch, region)
        if coordinate_mode == axes.CROP:
            outside[stretch.axis] = (where < 0) | (where > stretch.size - 1)
        if mode == "nearest":
            y = take(b, y, stretch.axis, axes.nearest(site, stretch, where))
        else:
            indices, weights = axes.taps(site, stretch, where)
            y = weighted_take(b, y, stretch.axis, indices, weights)
            weighted.append(weights * _EXACT_STEPS)
    for axis, mask in outside.items():
        if mask.any():
            y = b.Where(along(mask, axis, x.rank), site.attr("extrapolation_value"), y)
    return _narrowed(site, b, y, exact=len(weighted) <= 2 and not any((each % 1).any() for each in weighted))


def _region(site: Site, axis: int) -> tuple[float, float]:
    roi, listed = site.input(1).array, axes.listed_axes(site)
    if roi.shape != (2 * len(listed),):
        raise Refusal("its roi does not have a start and an end for each axis")
    return float(roi[listed.index(axis)]), float(roi[len(listed) + listed.index(axis)])


def _narrowed(site: Site, b: Builder, y: Value, *, exact: bool) -> Value:
    """Back in the input's type. ONNX leaves integer rounding open; this follows ONNX Runtime."""
    dtype = site.input(0).dtype
    if is_float(dtype) or y.dtype == dtype:
        return b.cast(y, dtype)
    if dtype.kind not in "iu":
        raise Refusal(f"{dtype} values cannot be interpolated")
    rounds = site.attr("mode") == "cubic" or site.attr("antialias")
    if rounds or not exact or dtype.itemsize > 1:
        site.approximate("integers are interpolated as floats, so a result may round to the next integer")
    if rounds:
        y = b.Clip(b.Round(y), min=float(np.iinfo(dtype).min), max=float(np.iinfo(dtype).max))
    return b.cast(y, dtype)


def _crop_at_run_time(site: Site, b: Builder, stretches: list[axes.Stretch]) -> Value:
    if site.attr("antialias") or site.attr("exclude_outside"):
        raise Refusal(
            "antialias and exclude_outside need a constant roi; --pin the input that it comes from", Remedy.OTHER_FLAGS
        )
    x, listed = site.input(0), axes.listed_axes(site)
    y = x if site.attr("mode") == "nearest" else as_float(b, x)
    roi, masks = b.cast(site.input(1), np.float32), []
    for stretch in stretches:
        last, at = stretch.size - 1, listed.index(stretch.axis)
        if not last and stretch.new_size == 1:
            continue
        start, end = (b.slice(roi, 0, each, each + 1) for each in (at, at + len(listed)))
        if stretch.new_size == 1:
            where = (start + end) * (last / 2)
        else:
            where = start * last + np.arange(stretch.new_size) * (end - start) * last / (stretch.new_size - 1)
        line = [stretch.new_size] + [1] * (x.rank - 1 - stretch.axis)
        masks.append(b.reshape(b.Or(b.Less(where, 0), b.Greater(where, last)), line))
        terms = []
        for position, weight in _run_time_taps(site, b, where):
            taken = b.Gather(y, b.cast(clamp(b, position, 0, last), np.int32), axis=stretch.axis)
            terms.append(taken * b.reshape(b.cast(weight, y.dtype), line) if weight else taken)
        y = total(terms)
    for mask in masks:
        y = b.Where(mask, site.attr("extrapolation_value"), y)
    return y


def _run_time_taps(site: Site, b: Builder, where: Value) -> list[Tap]:
    if site.attr("mode") != "nearest":
        return neighbours(b, where, site.attr("mode"), site.attr("cubic_coeff_a"))
    return [(rounded(b, where, site.attr("nearest_mode")), None)]
