"""The names that --arch takes."""

import pytest

from rocmfix.errors import InputError
from rocmfix.runners.simulator.cards import CARDS, find_card


@pytest.mark.parametrize(
    ("name", "arch", "wave_size", "multiprocessors"),
    [
        ("gfx90a", "gfx90a", 64, 104),
        ("GFX90A:sramecc+:xnack-", "gfx90a", 64, 104),
        ("AMD Instinct™ MI250X", "gfx90a", 64, 110),
        ("mi-300x", "gfx942", 64, 304),
        ("RX 7900 XTX", "gfx1100", 32, 48),
        ("7900xt", "gfx1100", 32, 42),
        ("Radeon PRO W6800", "gfx1030", 32, 30),
        ("Radeon AI PRO R9700", "gfx1201", 32, 32),
    ],
)
def test_loose_spellings(name, arch, wave_size, multiprocessors):
    card = find_card(name)
    assert (card.arch, card.wave_size, card.multiprocessors, card.note) == (arch, wave_size, multiprocessors, None)


def test_no_name_hides_another():
    for arch, cards in CARDS.items():
        for name, units in cards.items():
            assert (find_card(name).arch, find_card(name).compute_units) == (arch, units)


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *[("gfx926", "gfx906"), ("gfx928", "gfx908"), ("gfx936", "gfx90a")],
        *[("Hygon DCU Z100L", "gfx906"), ("K100_AI", "gfx908"), ("DCU", "gfx908"), ("Hygon DCU", "gfx908")],
    ],
)
def test_a_dcu_is_the_nearest_architecture_and_says_so(name, arch):
    card = find_card(name)
    assert card.arch == arch
    assert card.note.startswith(f"{name} is a Hygon DCU, simulated as AMD's {arch}")


@pytest.mark.parametrize(("name", "words"), [("MI300", "Did you mean MI300X"), ("", "gfx90a"), ("AMD", "gfx90a")])
def test_an_unknown_name_gets_help(name, words):
    with pytest.raises(InputError, match=f"not a card that rocmfix knows.*{words}"):
        find_card(name)
