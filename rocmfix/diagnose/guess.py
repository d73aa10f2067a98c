"""Guesses realistic sizes for open dimensions, and keeps only a guess that the reference has run."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rocmfix.graph import infer
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.sizes import OpenAxis, Shapes, Sizes, bind
from rocmfix.runners.reference.reference import CannotRun, Reference

# Image height, image width, and the length of anything else.
_USUAL = (
    (224, 224, 128), (256, 256, 64), (320, 320, 512), (640, 640, 256), (48, 320, 32), (32, 320, 16),
    (512, 512, 1024), (64, 256, 576), (128, 128, 16000), (64, 64, 8), (32, 32, 4), (16, 16, 2),
)  # fmt: skip
_MOST_ELEMENTS = 1 << 24
_MOST_RUNS = 24

Guess = dict[OpenAxis, int]


@dataclass(frozen=True)
class Guessed:
    shapes: Shapes
    feeds: Feeds
    names_lie: bool
    """It took different sizes for axes of one name."""


def guess_sizes(
    model: Model, sizes: Sizes, reference: Reference, sample: Callable[[Shapes], Feeds], skip: Shapes | None = None
) -> Guessed | None:
    """None if no guess ran. Where the reference lacks an operator, a guess that nothing objects to has to do."""
    tried, runs = [skip], 0
    for guess in _guesses(model, sizes):
        shapes = sizes.filled(guess)
        if shapes in tried or any(math.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            continue
        tried.append(shapes)
        bound = bind(model, shapes)
        if infer.infer(bound).complaints.keys() - infer.infer(model).complaints.keys():
            continue
        if (runs := runs + 1) > _MOST_RUNS:
            return None
        feeds = sample(shapes)
        try:
            works = all(getattr(each, "size", 1) for each in reference.run(bound, feeds))
        except CannotRun as error:
            works = not error.error.rejected
        if works:
            named = {(axis.name, size) for axis, size in guess.items() if axis.name}
            return Guessed(shapes, feeds, names_lie=len(named) > len(dict(named)))
    return None


def _guesses(model: Model, sizes: Sizes) -> Iterator[Guess]:
    axes = [axis for axis in sizes.open_axes if not axis.is_batch and axis.axis is not None]
    usual = [_usual(axes, sizes, *each) for each in _USUAL]
    yield from usual
    yield from _as_pyramids(axes, usual[1:4])
    yield from _with_known_sizes(model, sizes, axes, usual[0])


def _as_pyramids(axes: list[OpenAxis], bases: list[Guess]) -> Iterator[Guess]:
    """The levels of a pyramid halve from one input to the next, in either order."""
    inputs = list(dict.fromkeys(axis.input for axis in axes))
    if len(inputs) > 1:
        for order, base in itertools.product((inputs, inputs[::-1]), bases):
            yield {axis: max(size >> order.index(axis.input), 2) for axis, size in base.items()}


def _with_known_sizes(model: Model, sizes: Sizes, axes: list[OpenAxis], base: Guess) -> Iterator[Guess]:
    """A feature axis has to match some weight or a fixed axis, and an unnamed batch axis may sit anywhere."""
    shapes = [*(tensor.dims for tensor in model.stored.values()), *(spec.shape or () for spec in sizes.specs.values())]
    known = Counter(size for shape in shapes for size in shape if isinstance(size, int) and size > 1)
    for (size, _), axis in itertools.product(known.most_common(6), reversed(axes[-6:])):
        namesakes = [each for each in axes if each.name == axis.name] if axis.name else [axis]
        yield base | dict.fromkeys(namesakes, size)


def _usual(axes: list[OpenAxis], sizes: Sizes, height: int, width: int, length: int) -> Guess:
    guess, by_name = {}, dict[str, int]()
    for axis in axes:
        shape = sizes.specs[axis.input].shape or ()
        size = length
        if len(shape) == 4:
            channels_last = shape[3] in (1, 3, 4) and not isinstance(shape[1], int)
            roles = (2, height, width, 3) if channels_last else (2, 3, height, width)
            is_image = isinstance(shape[3 if channels_last else 1], int) or not isinstance(shape[3], int)
            size = roles[axis.axis or 0] if is_image else length
        elif len(shape) > 4:
            size = min(length, 32)
        guess[axis] = by_name.setdefault(axis.name, size) if axis.name else size
    return guess
