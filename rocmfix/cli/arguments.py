"""Lets some options take several words, as they do in the tools that users come from."""

import os
import re
from collections.abc import Callable, Sequence

_SHAPE_WORD = re.compile(r".+[:=：＝]\s*[\[(]?-?\d[\d,，x×\s\])-]*|[\d,，\]\s]+")


def _is_dimension(word: str) -> bool:
    return word.startswith("@") or bool(re.fullmatch(r"-?\d+", word))


def _is_shape(word: str) -> bool:
    return (
        not word.startswith("-")
        and bool(_SHAPE_WORD.fullmatch(word) or _is_dimension(word))
        and not os.path.exists(word)
    )


def _is_tensor(word: str) -> bool:
    return not word.startswith("-") and not os.path.isfile(word)


_CONTINUES: dict[str, Callable[[str], bool]] = {
    "--input-dim": _is_dimension,
    "--shape": _is_shape,
    "--outputs": _is_tensor,
}


def regroup(words: Sequence[str]) -> list[str]:
    """`--input-dim @x 1 3` becomes one value, `--outputs a b` a repeated option, and a bare `--save-mxr` gets "."."""
    result: list[str] = []
    option = None
    for position, word in enumerate(words):
        if word == "--":
            return [*result, *words[position:]]
        if option and result[-1] == option:
            result.append(word)
        elif option and _CONTINUES[option](word):
            if option == "--outputs" or (option == "--shape" and re.search("[:=：＝]", word)):
                result += [option, word]
            else:
                result[-1] += f" {word}"
        else:
            option = word if word in _CONTINUES else None
            result.append(word)
            if word == "--save-mxr" and not _names_a_program(words[position + 1 : position + 2]):
                result.append(".")
    return result


def _names_a_program(following: Sequence[str]) -> bool:
    return any(not word.startswith("-") and not word.lower().endswith(".onnx") for word in following)
