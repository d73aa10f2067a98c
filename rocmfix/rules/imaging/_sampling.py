"""Reads an image at coordinates that are known only at run time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rocmfix.rules import Builder, Refusal, Value
from rocmfix.rules.imaging._axes import check_limit, cubic_kernel, pad, total

Tap = tuple[Value, Value | None]
"""Whole-numbered positions on one axis, still as floats, and their weights (None for 1)."""

MAX_GATHERS = 64


def neighbours(b: Builder, where: Value, mode: str, cubic_a: float = -0.75) -> list[Tap]:
    if mode == "nearest":
        return [(b.Round(where), None)]
    low = b.Floor(where)
    past = where - low
    short = 1 - past
    if mode == "linear":
        return [(low, short), (low + 1, past)]
    near, far = cubic_kernel(cubic_a)
    return [(low - 1, far(past + 1)), (low, near(past)), (low + 1, near(short)), (low + 2, far(short + 1))]


def rounded(b: Builder, where: Value, nearest_mode: str) -> Value:
    if nearest_mode == "round_prefer_floor":
        return b.Ceil(where - 0.5)
    if nearest_mode == "round_prefer_ceil":
        return b.Floor(where + 0.5)
    return b.Floor(where) if nearest_mode == "floor" else b.Ceil(where)


def clamp(b: Builder, where: Value, lowest: float, highest: float) -> Value:
    """NaN becomes `lowest`, since an index made from it would read outside the tensor."""
    floor = b.const(lowest, where.dtype)
    return b.Min(b.Where(b.Greater(where, floor), where, floor), highest)


def sample(
    b: Builder,
    image: Value,
    batch: Value,
    axes: Sequence[Sequence[Tap]],
    *,
    zeros_outside: bool,
    combine: Callable[[Sequence[Value]], Value] = total,
) -> Value:
    """`image` is [N, C, …], and `batch` (int32) broadcasts with the taps to some shape S. The result is [*S, C].

    Outside the image it reads zeros, or else the border.
    """
    check_limit(math.prod(map(len, axes)), MAX_GATHERS, "each result reads {} positions")
    margin = int(zeros_outside)
    image = pad(b, image, [margin] * len(axes), [margin] * len(axes))
    count, channels, *sizes = image.shape
    if count * math.prod(sizes) > np.iinfo(np.int32).max:
        raise Refusal("the input has too many positions for 32-bit indices")
    pixels = b.reshape(b.transpose(image, [0, *range(2, image.rank), 1]), [count * math.prod(sizes), channels])

    def prepared(axis: int, where: Value, weight: Value | None) -> Tap:
        index = b.cast(clamp(b, where + margin if margin else where, 0, sizes[axis] - 1), np.int32)
        step = math.prod(sizes[axis + 1 :])
        return index * step if step > 1 else index, weight and b.Unsqueeze(weight, axes=[weight.rank])

    steps = [[prepared(axis, *tap) for tap in taps] for axis, taps in enumerate(axes)]

    def blend(axis: int, row: Value) -> Value:
        if axis == len(steps):
            return b.Gather(pixels, row, axis=0)
        terms = [(blend(axis + 1, row + step), weight) for step, weight in steps[axis]]
        return combine([term * weight if weight else term for term, weight in terms])

    return blend(0, batch * math.prod(sizes))
