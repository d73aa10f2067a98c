"""Seeded values to stand in for weights and samples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from rocmfix.graph.tensors import Array, is_float

PLAIN, ALIKE = "plain", "alike"
MILD = (PLAIN, "ones", "zeros", "negative", "counting", ALIKE)
EXTREME = ("large", "huge", "tiny", "halves", "infinite", "nan")
# Beyond this many the values repeat, so that a tensor which cannot shrink still compresses.
_PERIOD = 1021
_SURVEYED = 1 << 22


@dataclass(frozen=True)
class Traits:
    """All that made-up values take from the real ones."""

    dtype: np.dtype[Any]
    has_negative: bool = False
    has_positive: bool = True
    decade: int = 0
    """The power of ten below the largest finite magnitude."""
    specials: tuple[float, ...] = ()
    """Which of zero, the infinities and NaN occur."""

    @classmethod
    def of(cls, array: Array) -> Traits:
        if array.dtype.kind in "OSUc" or not array.size:
            return cls(array.dtype)
        values = array.reshape(-1)[:_SURVEYED].astype(np.float64)
        largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        specials = [each for each in (-math.inf, math.inf, 0.0) if (values == each).any()]
        specials += [math.nan] if np.isnan(values).any() else []
        decade = math.floor(math.log10(largest)) if largest else 0
        return cls(array.dtype, bool((values < 0).any()), bool((values > 0).any()), decade, tuple(specials))


def make(traits: Traits, shape: tuple[int, ...], style: str, seed: tuple[int, ...]) -> Array:
    rng, dtype = np.random.default_rng(seed), traits.dtype
    count = min(math.prod(shape), _PERIOD)
    values: Array
    if dtype.kind in "OSU":
        values = np.array([f"text{index}" for index in range(count)], object)
    elif dtype.kind == "b":
        values = np.full(count, style == "ones") if style in ("ones", "zeros") else np.arange(count) % 3 != 1
    elif is_float(dtype) or dtype.kind == "c":
        limit = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call, unused-ignore]
        values = _floats(traits, count, style, rng, limit)
        values = np.where(np.isfinite(values), values.clip(-limit, limit), values)
    else:
        values = _integers(traits, count, style, rng)
    with np.errstate(all="ignore"):
        return np.resize(values.astype(dtype), shape)


def _floats(traits: Traits, count: int, style: str, rng: np.random.Generator, limit: float) -> Array:
    size = rng.uniform(0.1, 1, count).round(3)
    # A scale or a variance has to stay positive.
    signs = _signs(traits, count) if style in (PLAIN, ALIKE) or not traits.has_negative else _alternating(count)
    if style == ALIKE:
        return _sprinkled(size * signs * 10.0 ** min(traits.decade + 1, 300), traits.specials)
    if style in ("infinite", "nan"):
        return _sprinkled(size * signs, (-math.inf, math.inf) if style == "infinite" else (math.nan,))
    styles = {
        PLAIN: size * signs * (2 if traits.has_negative else 1),
        "ones": np.ones(count),
        "zeros": _sprinkled(size * signs, (0.0,)),
        "negative": -2 * size,
        "counting": np.arange(1.0, count + 1),
        "large": size * signs * 1000,
        "huge": size * signs * limit,
        "tiny": size * signs * 1e-6,
        "halves": (np.arange(count) % 5 + 0.5) * signs,
    }
    return np.asarray(styles[style])


def _integers(traits: Traits, count: int, style: str, rng: np.random.Generator) -> Array:
    limits = ml_dtypes.iinfo(traits.dtype)  # type: ignore[no-untyped-call, unused-ignore]
    least, most = max(int(limits.min), -(1 << 62)), min(int(limits.max), 1 << 62)
    if style == "counting":
        return np.arange(count) % (most + 1)
    scale = 10**traits.decade
    lowest = -scale if traits.has_negative else 0
    ranges = {
        # Bytes are quantized data, and wider integers are mostly indices and counts.
        PLAIN: (least, most) if limits.bits <= 8 and count > 1 else (1, 2),
        "ones": (1, 1),
        "zeros": (0, 0),
        "negative": (-2, -1),
        ALIKE: (lowest, scale) if count > 1 or not traits.has_positive else (scale, 9 * scale),
        "large": (100, 1000),
        "huge": (most // 2, most),
        "tiny": (-1, 1),
        "halves": (-9, 9),
    }
    low, high = (min(max(each, least), most) for each in ranges.get(style, (least, most)))
    return rng.integers(low, high, count, endpoint=True)


def _signs(traits: Traits, count: int) -> Array:
    if traits.has_negative and traits.has_positive:
        return _alternating(count)
    return np.full(count, -1 if traits.has_negative else 1)


def _alternating(count: int) -> Array:
    return np.where(np.arange(count) % 5 % 2, -1, 1)


def _sprinkled(values: Array, specials: tuple[float, ...]) -> Array:
    """Every other value is one of the special ones."""
    if specials:
        values[::2] = np.resize(specials, len(values[::2]))
    return values
