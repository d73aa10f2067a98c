"""Lets some options take several words, as they do in the tools that users come from."""

import re
from collections.abc import Callable, Sequence

from rocmfix.inputs.options import BESIDE_OUTPUT

_NAMED_SHAPE = re.compile(r".+[:=：＝]\s*[\[(]?-?\d[\d,，x×.:\s\])-]*")
_MORE_SIZES = re.compile(r"[\d,，\]][\d,，.:\]\s]*")
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".textproto", ".json")


def regroup(words: Sequence[str]) -> list[str]:
    """`--input-dim @x 1 3` becomes one value, `--outputs a b` a repeated option, and a bare `--save-mxr` gets one."""
    result: list[str] = []
    option = None
    for position, word in enumerate(words):
        if word == "--":
            return [*result, *words[position:]]
        if option and result[-1] == option:
            result.append(word)
        elif option and _CONTINUES[option](word):
            if option == "--outputs" or (option == "--shape" and _is_named_shape(word)):
                result += [option, word]
            else:
                result[-1] += f" {word}"
        else:
            option = word if word in _CONTINUES else None
            result.append(word)
            if word == "--save-mxr" and not any(map(_is_value, words[position + 1 : position + 2])):
                result.append(BESIDE_OUTPUT)
    return result


def _is_value(word: str) -> bool:
    return not word.startswith("-") and not word.lower().endswith(_MODEL_SUFFIXES)


def _is_name(word: str) -> bool:
    """A path that could pass for a tensor's name or a shape is written with ./ before it."""
    return _is_value(word) and not word.startswith(("./", "../"))


def _is_dimension(word: str) -> bool:
    return word.startswith("@") or bool(re.fullmatch(r"-?\d+", word))


def _is_named_shape(word: str) -> bool:
    return bool(_NAMED_SHAPE.fullmatch(word)) and not _MORE_SIZES.fullmatch(word)


def _is_shape(word: str) -> bool:
    return _is_name(word) and (_is_named_shape(word) or bool(_MORE_SIZES.fullmatch(word)) or _is_dimension(word))


_CONTINUES: dict[str, Callable[[str], bool]] = {
    "--input-dim": _is_dimension,
    "--shape": _is_shape,
    "--outputs": _is_name,
}
