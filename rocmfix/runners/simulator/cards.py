"""The cards that can be simulated, and the names that people give them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rocmfix.errors import InputError

DEFAULT_ARCH = "gfx90a"


@dataclass(frozen=True)
class Card:
    arch: str
    compute_units: int
    note: str | None = None
    """What the report has to say, where this is only the nearest thing to the card that was asked for."""

    @property
    def wave_size(self) -> int:
        return 64 if self.arch.startswith("gfx9") else 32

    @property
    def multiprocessors(self) -> int:
        """What HIP reports, and MIGraphX sizes its launches by. Wave-32 cards count their units in pairs."""
        return self.compute_units if self.wave_size == 64 else self.compute_units // 2


# Each card's compute units. The first card stands for its architecture.
CARDS: dict[str, dict[str, int]] = {
    "gfx900": {"MI25": 64, "RX Vega 64": 64, "RX Vega 56": 56},
    "gfx906": {"MI50": 60, "MI60": 64, "Radeon VII": 60},
    "gfx908": {"MI100": 120},
    "gfx90a": {"MI210": 104, "MI250": 104, "MI250X": 110},
    "gfx942": {"MI300X": 304, "MI300A": 228, "MI325X": 304},
    "gfx950": {"MI350X": 256, "MI355X": 256},
    "gfx1030": {"RX 6900 XT": 80, "RX 6950 XT": 80, "RX 6800 XT": 72, "RX 6800": 60, "W6800": 60, "V620": 72},
    "gfx1031": {"RX 6700 XT": 40, "RX 6750 XT": 40},
    "gfx1032": {"RX 6600 XT": 32, "RX 6650 XT": 32, "RX 6600": 28},
    "gfx1100": {"RX 7900 XTX": 96, "RX 7900 XT": 84, "RX 7900 GRE": 80, "W7900": 96, "W7800": 70},
    "gfx1101": {"RX 7800 XT": 60, "RX 7700 XT": 54, "W7700": 48, "V710": 54},
    "gfx1102": {"RX 7600": 32, "RX 7600 XT": 32},
    "gfx1103": {"780M": 12},
    "gfx1150": {"890M": 16, "Strix Point": 16},
    "gfx1151": {"8060S": 40, "Strix Halo": 40},
    "gfx1152": {"860M": 8, "Krackan Point": 8},
    "gfx1153": {"820M": 2},
    "gfx1200": {"RX 9060 XT": 32},
    "gfx1201": {"RX 9070 XT": 64, "RX 9070": 56, "R9700": 64},
}
# AMD's compiler does not know Hygon's architectures. Each has the nearest of AMD's, and its cards' names.
HYGON = {
    "gfx906": ("Z100", "Z100L", "gfx926", "K100"),
    "gfx908": ("gfx928", "K100 AI", "DCU"),
    "gfx90a": ("gfx936", "BW", "BW100", "BW200", "BW1000"),
}
_BRAND_WORDS = re.compile(r"amd|hygon|instinct|radeon|aipro|pro|rx|dcu|graphics")


def find_card(name: str) -> Card:
    """By architecture or by product name, in any case, with or without spaces and brand words."""
    # rocminfo adds features to an architecture, as in gfx90a:sramecc+:xnack-.
    wanted = _key(name.partition(":")[0])
    for arch, cards in CARDS.items():
        usual = next(iter(cards.values()))
        for known, units in {arch: usual, **cards}.items():
            if _key(known) == wanted:
                return Card(arch, units)
        if wanted in map(_key, HYGON.get(arch, ())):
            note = (
                f"{name.strip()} is a Hygon DCU, simulated as AMD's {arch}, the nearest architecture. "
                "Hygon's own MIGraphX and compiler were not tested."
            )
            return Card(arch, usual, note)
    raise InputError(_unknown(name))


def _key(name: str) -> str:
    plain = re.sub(r"[\W_]", "", name.lower())
    return _BRAND_WORDS.sub("", plain) or plain.removeprefix("hygon") or plain


def _unknown(name: str) -> str:
    import difflib

    names = [*CARDS, *(card for cards in (*CARDS.values(), *HYGON.values()) for card in cards)]
    spellings = {_key(each): each for each in names}
    close = [spellings[key] for key in difflib.get_close_matches(_key(name), spellings, cutoff=0.7)]
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return (
        f"--arch (or ROCMFIX_ARCH) names {name!r}, which is not a card that rocmfix knows.{guess} "
        f'Give a name such as MI210 or "RX 7900 XTX", or the architecture that `rocminfo` prints: {", ".join(CARDS)}'
    )
