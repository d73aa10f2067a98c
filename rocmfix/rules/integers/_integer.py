"""A wide integer tensor, in a form that is exact as ONNX for every value, and on a GPU for those that fit int32."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rocmfix.rules import Builder, Value
from rocmfix.rules.integers._formulas import fenced

WORD = 2**32
_FLOAT32_ERROR = 2**20
"""More than float32 gets wrong on numbers that fit int32, and less than any other number differs from its low bits."""


@dataclass(frozen=True)
class Integer:
    b: Builder
    low: Value
    """The low 32 bits, as int32."""
    wide: Value | None = None
    """The value as int64, which a GPU only approximates. None where `low` is known to be all of it."""

    @cached_property
    def extended(self) -> Value:
        """The low bits as int64."""
        return self.b.cast(fenced(self.low), np.int64)

    @property
    def whole(self) -> Value:
        return self.wide or self.extended

    @property
    def unsigned(self) -> "Integer":
        """The low bits, read as uint32."""
        b = self.b
        return Integer(b, self.low, self.extended + b.Where(b.Less(self.low, 0), WORD, b.const(0, np.int64)))

    @cached_property
    def _excess(self) -> Value:
        """A multiple of 2^32, plus float32's error on a GPU."""
        return self.whole - self.extended

    @cached_property
    def words_above(self) -> Value:
        """How many times 2^32 the low bits lack, as float64."""
        return self.b.Round(self.b.cast(self._excess, np.float64) / WORD)

    @cached_property
    def fits(self) -> Value:
        return self.b.And(self.b.Less(self._excess, _FLOAT32_ERROR), self.b.Greater(self._excess, -_FLOAT32_ERROR))

    @cached_property
    def settled(self) -> Value:
        """The value as int64, from the exact bits wherever they are all of it."""
        return self.b.Where(self.fits, self.extended, self.wide) if self.wide else self.extended

    def joined(self, rows: int) -> Value:
        """Like `settled`, but never rounded to float32: ScatterND is the one operator that adds int64 on a GPU."""
        rest = self.b.cast(self.words_above, np.int64) * WORD
        return self.b.ScatterND(self.extended, np.arange(rows)[:, None], rest, reduction="add")
