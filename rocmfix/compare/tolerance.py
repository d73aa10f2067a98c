"""Whether two tensors truly differ, and by how much."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rocmfix.findings import Difference, ValuePair
from rocmfix.graph import shelf
from rocmfix.graph.tensors import Array, Spec, is_float, shape_text
from rocmfix.runners.migraphx.outcome import Output

# Relative, absolute, and the share of a tensor's typical size that cancellation in a sum may cost.
_SINGLE = (1e-3, 1e-4, 1e-5)
_BY_DTYPE = {"float32": _SINGLE, "float64": _SINGLE, "float16": (1e-2, 1e-2, 2e-3), "bfloat16": (4e-2, 4e-2, 2e-2)}
_NARROW = (0.13, 1e-2, 0.0)
_MASK_SIZE = 1e8
_EXAMPLES = 4
_BLOCK = 1 << 16
"""Elements that are looked at together. A whole tensor would need several copies of itself, and is slower."""


@dataclass(frozen=True)
class Tolerance:
    """Unset, each follows from the tensor's type and scale."""

    rtol: float | None = None
    atol: float | None = None
    is_coarse: bool = False

    def coarse(self) -> "Tolerance":
        """For made-up extremes, on which two right programs differ more: single precision counts as half."""
        return replace(self, is_coarse=True)

    @property
    def is_automatic(self) -> bool:
        return self.rtol is None and self.atol is None

    def allowed(self, expected: Array, dtype: np.dtype[Any]) -> Array:
        """The error that each element may have."""
        rtol, atol = self.for_tensor(expected, dtype)
        allowed: Array = atol + rtol * _finite_sizes(expected)
        return allowed

    def for_tensor(self, expected: Array, dtype: np.dtype[Any]) -> tuple[float, float]:
        """The relative and the absolute tolerance."""
        rtol, atol, cancellation = _BY_DTYPE.get(dtype.name, _NARROW)
        if self.is_coarse and rtol == _SINGLE[0]:
            rtol, atol, cancellation = _BY_DTYPE["float16"]
        if self.atol is None:
            # A fixed floor would hide any fault in a tensor of small values. Attention masks say nothing of scale.
            scale, total = 0.0, 0.0
            for (block,) in _blocks(expected):
                ordinary = np.where(np.abs(block) < _MASK_SIZE, np.abs(block), 0)
                scale, total = max(scale, float(ordinary.max())), total + float(ordinary.sum())
            # All zeros have no scale, and a GPU may flush what is below the smallest normal number.
            least = max(10 * rtol * scale, _smallest_normal(dtype)) if scale else atol / 50
            atol = min(atol, least) + cancellation * total / expected.size
        return (rtol if self.rtol is None else self.rtol), (atol if self.atol is None else self.atol)


def _finite_sizes(array: Array) -> Array:
    return np.abs(np.where(np.isfinite(array), array, 0))


def _blocks(*arrays: Array) -> Iterator[list[Array]]:
    """Flat stretches of arrays of one size, side by side."""
    flat = [each.reshape(-1) for each in arrays]
    for start in range(0, arrays[0].size, _BLOCK):
        yield [each[start : start + _BLOCK] for each in flat]
    shelf.let_go()


def _smallest_normal(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(np.float32 if dtype.itemsize > 2 else np.float16).tiny)


def form_difference(name: str, got: Output | None, expected: Spec | None, *, strict: bool = False) -> Difference | None:
    """MIGraphX has no scalars and keeps no shape for an empty tensor, so only `strict` tells such shapes apart."""
    if got is None:
        return Difference(tensor=name, kind="missing", summary="MIGraphX does not produce this output")
    if got.shape is None:
        return Difference(tensor=name, kind="dynamic", summary="MIGraphX makes its shape dynamic")
    if expected is None or expected.dims is None:
        return None
    size = int(np.prod(got.shape)) if got.shape else 0
    alike = size == expected.size <= 1 and not (strict and size and got.shape != (expected.dims or (1,)))
    if got.shape != expected.dims and not alike:
        summary = f"shape {shape_text(got.shape)}, expected {shape_text(expected.dims)}"
        return Difference(tensor=name, kind="shape", summary=summary)
    if strict and size and got.dtype != expected.dtype.name:
        return Difference(tensor=name, kind="dtype", summary=f"type {got.dtype}, expected {expected.dtype}")
    return None


def output_form_difference(name: str, got: Output | None, expected: Spec | None) -> Difference | None:
    """For an output of the model. Whoever reads one that has a single element takes it whatever its rank."""
    if got and expected and expected.size == 1:
        got = without_extra_rank(got, expected)
    return form_difference(name, got, expected, strict=True)


def without_extra_rank(got: Output, expected: Spec) -> Output:
    """In the expected shape, if the two differ only in leading axes of 1."""
    dims = expected.dims if expected.dims != () else (1,)
    if not got.shape or not dims or got.shape == dims:
        return got
    rank = max(len(got.shape), len(dims))
    if (1,) * (rank - len(got.shape)) + got.shape != (1,) * (rank - len(dims)) + dims:
        return got
    strides = got.strides and ((0,) * rank + got.strides)[-len(dims) :]
    return replace(got, shape=dims, strides=strides)


def wrong_elements(got: Array, expected: Array, tolerance: Tolerance, slack: Array | None = None) -> Array:
    """A mask of the elements that are out of tolerance. The two have the same size."""
    got, dtype = _numbers(got.reshape(expected.shape)), expected.dtype
    expected = _numbers(expected)
    with np.errstate(all="ignore"):
        wrong: Array = np.asarray(got != expected)
        if not wrong.any() or dtype.kind in "OSU":
            return wrong
        if is_float(dtype) or dtype.kind == "c":
            return np.asarray(wrong & ~_close_floats(got, expected, *tolerance.for_tensor(expected, dtype), slack))
        if slack is None and tolerance.is_automatic:
            return wrong
        allowed = (tolerance.atol or 0) + (tolerance.rtol or 0) * np.abs(expected.astype(np.float64))
        gap = np.maximum(np.abs(got.astype(np.float64) - expected), 1)
        return np.asarray(wrong & (gap > allowed + (0 if slack is None else slack)))


def _close_floats(got: Array, expected: Array, rtol: float, atol: float, slack: Array | None) -> Array:
    close = np.empty(expected.shape, bool)
    slack = np.broadcast_to(np.float32(0) if slack is None else slack, expected.shape)
    for ours, theirs, extra, result in _blocks(got, expected, slack, close):
        allowed = atol + rtol * _finite_sizes(theirs) + extra
        result[:] = (np.abs(ours - theirs) <= allowed) | (np.isnan(ours) & np.isnan(theirs))
    return close


def value_difference(
    name: str, got: Array, expected: Array, tolerance: Tolerance, slack: Array | None = None
) -> Difference | None:
    wrong = wrong_elements(got, expected, tolerance, slack)
    shelf.let_go()
    if not wrong.any():
        return None
    places = np.flatnonzero(wrong)
    ours, theirs = (_numbers(each).reshape(-1)[places] for each in (got, expected))
    if expected.dtype.kind in "OSUc":
        return Difference(tensor=name, kind="values", summary=f"{len(places)} of {expected.size} values differ")
    gaps = _gaps(ours, theirs)
    worst = sorted(np.argsort(-gaps, kind="stable")[:_EXAMPLES])
    examples = tuple(
        ValuePair(
            index=tuple(map(int, np.unravel_index(places[each], expected.shape))) if expected.ndim else (),
            got=ours[each].item(),
            expected=theirs[each].item(),
        )
        for each in worst
    )
    largest = float(gaps.max())
    amount = f"by up to {largest:.4g}" if np.isfinite(largest) else "some by being NaN or infinite on one side only"
    summary = f"{len(places):,} of {expected.size:,} values differ, {amount}"
    return Difference(tensor=name, kind="values", summary=summary, max_abs=largest, examples=examples)


def output_difference(
    name: str, got: Output | None, expected: Array, tolerance: Tolerance, slack: Array | None = None
) -> Difference | None:
    """Shape and values. The element type is for `form_difference` to judge."""
    if form := form_difference(name, got, Spec(expected.dtype, expected.shape)):
        return form
    if not expected.size:
        return None
    array = got.array() if got else None
    if array is None:
        return Difference(tensor=name, kind="missing", summary="MIGraphX returns no data that can be read")
    return value_difference(name, array, expected, tolerance, slack)


def largest_gap(got: Array, expected: Array) -> float:
    if not expected.size or expected.dtype.kind in "OSU":
        return 0.0
    blocks = _blocks(_numbers(got), _numbers(expected))
    gaps = [float(_gaps(ours, theirs).max()) for ours, theirs in blocks if (ours != theirs).any()]
    return max(gaps, default=0.0)


def relative_error(got: Array, expected: Array) -> float:
    """The L2 norm of the error over that of the expected values. Infinite where only one side is finite."""
    if not expected.size:
        return 0.0
    size, error = 0.0, 0.0
    with np.errstate(all="ignore"):
        for ours, theirs in _blocks(_numbers(got), _numbers(expected)):
            size = math.hypot(size, np.linalg.norm(theirs[np.isfinite(theirs)].astype(np.float64)))
            error = math.hypot(error, np.linalg.norm(_gaps(ours, theirs)))
    return error / size if size else error


def _gaps(got: Array, expected: Array) -> Array:
    with np.errstate(all="ignore"):
        if got.dtype == expected.dtype and got.dtype.kind in "iu":
            # Subtract before converting, or large integers that differ would round to the same double.
            return (np.maximum(got, expected) - np.minimum(got, expected)).astype(f"u{got.itemsize}").astype(float)
        gaps = np.abs(got.astype(np.result_type(got, np.float64)) - expected)
        same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def _numbers(array: Array) -> Array:
    """As a type that NumPy can do arithmetic in. A boolean shows its byte, since MIGraphX may store a 2 there."""
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if array.dtype.name in ("float32", "float64") or array.dtype.kind in "iucOSU":
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)
