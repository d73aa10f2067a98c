"""The words for the sizes that rocmfix chose."""

from rocmfix.findings import ChosenSizes

TITLE = "Sizes that rocmfix chose"
FLAGS = "These flags say the same. Change them to suit your inputs:"


def lines(chosen: ChosenSizes) -> list[str]:
    return [f"{each.name} = {each.size}: {each.reason}" for each in chosen.sizes]
