"""Names come from the model, so they are made plain text before anyone sees them."""

import os
import re
from typing import TextIO

_ASCII_STAND_INS = {"·": "|", "…": "...", "→": "->", "×": "x", "—": "-", "–": "-", "≤": "<=", "≥": ">="}


def printable(text: str) -> str:
    """Spell out control characters, which could move the cursor, recolour a terminal or reorder the line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def prose(text: str) -> str:
    """Sentences as one printable line, however their source was wrapped."""
    return printable(re.sub(r"[ \n]+", " ", text).strip(" "))


def encoding_of(stream: TextIO) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def encodable(text: str, encoding: str) -> str:
    """The text with a stand-in or an escape for each character that the encoding lacks."""
    if _can_encode(text, encoding):
        return text
    for character, stand_in in _ASCII_STAND_INS.items():
        if not _can_encode(character, encoding):
            text = text.replace(character, stand_in)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def pasteable(command: str, encoding: str = "utf-8") -> str:
    """A quoted command in which what cannot be shown is spelled $'\\xNN', so that it still means the same."""
    pieces, quote = [], ""
    for character in command:
        if character.isprintable() and _can_encode(character, encoding):
            if character in "'\"" and quote in ("", character):
                quote = "" if quote else character
            pieces.append(character)
        else:
            spelled = "".join(f"\\x{byte:02x}" for byte in _argument_bytes(character))
            pieces.append(f"{quote}$'{spelled}'{quote}")
    return "".join(pieces)


def columns(text: str) -> int:
    """Its width on screen, where a Chinese character takes two cells."""
    from rich.cells import cell_len  # late, so that a run that shows no table starts sooner

    return cell_len(text)


def _can_encode(text: str, encoding: str) -> bool:
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return False
    return True


def _argument_bytes(character: str) -> bytes:
    try:
        return os.fsencode(character)
    except UnicodeEncodeError:
        return character.encode("utf-8", "surrogatepass")
