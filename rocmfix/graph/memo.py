"""Many nodes ask the same question of one model."""

import functools
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

_Subject = TypeVar("_Subject")
_Answer = TypeVar("_Answer")


def once_each(function: Callable[[_Subject], _Answer]) -> Callable[[_Subject], _Answer]:
    """Keeps the answer for as long as the subject lives. The answer must not refer to the subject."""
    answers: WeakKeyDictionary[_Subject, _Answer] = WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(subject: _Subject) -> _Answer:
        if subject not in answers:
            answers[subject] = function(subject)
        return answers[subject]

    return remembered
