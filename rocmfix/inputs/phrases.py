"""Phrases that many messages share."""

import difflib
from collections.abc import Iterable


def some_of(names: Iterable[str], shown: int = 4) -> str:
    listed = list(names)
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown:,} more" if len(listed) > shown else "")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """It follows the name, and is empty if none is close."""
    close = difflib.get_close_matches(name, list(known), 1)
    return f" (did you mean {close[0]!r}?)" if close else ""
