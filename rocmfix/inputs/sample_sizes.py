"""How several samples stand to the sizes: which of them fit, and the ranges that cover them."""

from collections.abc import Sequence

from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.choice.dimensions import Role, find_dimensions
from rocmfix.inputs.ranges import Extent, Extents, Place, Span, lower, span
from rocmfix.inputs.sizes import Sizes


def fits(sample: Feeds, stated: Sizes) -> bool:
    """An open size takes any. A single value fills its input."""
    for name, array in sample.items():
        shape = stated.specs[name].shape
        if shape is None or not array.ndim:
            continue
        if len(shape) != array.ndim:
            return False
        for axis, (wanted, size) in enumerate(zip(shape, array.shape, strict=True)):
            if isinstance(wanted, int) and size not in stated.spans.get((name, axis), [wanted]):
                return False
    return True


def covering(model: Model, samples: Sequence[Feeds], stated: Sizes) -> Extents:
    """The shapes of the inputs that have samples, with a range wherever those differ and the user stated none."""
    ranks = {name: array.ndim for sample in reversed(samples) for name, array in sample.items()}
    extents: dict[Place, Extent] = {}
    for name, rank in ranks.items():
        shapes = [sample[name].shape for sample in samples if name in sample and sample[name].ndim == rank]
        for axis, seen in enumerate(zip(*shapes, strict=True)):
            extents[name, axis] = span(min(seen), max(seen))
    extents |= _with_room_in_the_cache(model, samples, stated, extents) | stated.spans
    return {name: tuple(extents[name, axis] for axis in range(rank)) for name, rank in ranks.items()}


def _with_room_in_the_cache(
    model: Model, samples: Sequence[Feeds], stated: Sizes, extents: dict[Place, Extent]
) -> dict[Place, Extent]:
    """The upper end of a cache's range counts the new tokens too, and a mask's length follows from the two."""
    dimensions = {each.role: each for each in find_dimensions(model, stated)}
    if Role.CACHE not in dimensions or dimensions[Role.CACHE].stated is not None:
        return {}
    cache, tokens = dimensions[Role.CACHE], dimensions.get(Role.TOKENS)
    if not isinstance(past := extents.get(cache.places[0]), Span):
        return {}
    new = tokens.places[0] if tokens else None
    room = max(_size(each, cache.places[0], 0) + _size(each, new, 1) for each in samples)
    masks = dict.fromkeys(stated.masks, Span(lower(past), room, is_derived=True))
    return {**dict.fromkeys(cache.places, span(lower(past), room)), **masks}


def _size(sample: Feeds, place: Place | None, otherwise: int) -> int:
    return sample[place[0]].shape[place[1]] if place and place[0] in sample else otherwise
