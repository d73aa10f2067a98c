import itertools
import random

import pytest

from rocmfix.search.min_cut import TwoSides


@pytest.mark.parametrize("seed", range(25))
def test_no_other_choice_is_cheaper(seed):
    rng, items = random.Random(seed), list(range(7))
    places = [*items, "first", "second"]
    pairs = [(*rng.sample(places, 2), rng.randint(1, 9)) for _ in range(14)]
    groups = [(rng.sample(places, 3), rng.randint(1, 9)) for _ in range(5)]
    sides = TwoSides("first", "second")
    for pair in pairs:
        sides.charge(*pair)
    for group in groups:
        sides.charge_if_apart(*group)

    def price(chosen):
        first = {"first", *chosen}
        across = sum(amount for a, b, amount in pairs if a in first and b not in first)
        return across + sum(amount for group, amount in groups if len({each in first for each in group}) == 2)

    every = [each for count in range(8) for each in itertools.combinations(items, count)]
    assert sides.first_side() & set(items) == set(min(every, key=price))
