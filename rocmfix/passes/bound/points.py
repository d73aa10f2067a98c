"""The sizes at which a bounded model is verified."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.size import Variable

Point = dict[Variable, int]
# The first becomes the sample, so it has padding on every axis.
FRACTIONS = (0.61, 0.0, 1.0, 0.23, 0.87)


def candidates(variables: Sequence[Variable], domain: Domain, fraction: float, wanted: Point) -> Iterator[Point]:
    """A point about that far into every range. Then others near it, should the original refuse it.

    Each has the `wanted` sizes, as far as the domain allows them.
    """
    even = dict.fromkeys(variables, fraction)
    if 0 < fraction < 1:  # equal sizes would hide two axes that are mixed up
        yield _point(domain, {each: (fraction + 0.3 * at) % 1 for at, each in enumerate(variables)}, wanted)
    yield _point(domain, even, wanted)
    if len(variables) > 1:
        yield from (_point(domain, even | {each: 1.0}, wanted) for each in variables)


def _point(domain: Domain, fractions: Mapping[Variable, float], wanted: Point) -> Point:
    point: Point = {}
    for each, value in wanted.items():
        if value in domain.values(each, point):
            point[each] = value
    for each in [each for each in fractions if each not in point]:
        allowed = domain.values(each, point)
        if not allowed.size:
            allowed = domain.values(each)
        odd = allowed[1:-1][allowed[1:-1] % 2 == 1]
        choices = odd if odd.size and 0 < fractions[each] < 1 else allowed
        point[each] = int(choices[int(np.round(fractions[each] * (choices.size - 1)))])
    return {each: point[each] for each in fractions}


def is_allowed(point: Point, domain: Domain) -> bool:
    earlier: Point = {}
    for variable, size in point.items():
        if size not in domain.values(variable, earlier):
            return False
        earlier[variable] = size
    return True


def words(point: Point) -> str:
    return ", ".join(f"{variable.name}={value}" for variable, value in point.items())
