"""Whether two sightings are the same failure."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from rocmfix.findings import Difference
from rocmfix.runners.migraphx.outcome import Failure


@dataclass(frozen=True)
class Signature:
    """The way in which something fails, whatever its sizes, values and names. Bundles store these fields."""

    stage: str
    kind: str
    identity: tuple[str, ...]

    @classmethod
    def of(cls, seen: Failure | Difference) -> Signature:
        if isinstance(seen, Difference):
            return cls("compare", seen.kind, (seen.kind, *([] if math.isfinite(seen.max_abs or 0) else ["not finite"])))
        # A copy's data files are not where the model's were, and an error may name them.
        *source, words = seen.identity
        return cls(seen.stage, seen.kind, (*source, re.sub(r"\S*/\S*", "", words)))

    @property
    def needs_run(self) -> bool:
        return self.stage in ("run", "compare")

    @property
    def is_bare_crash(self) -> bool:
        """A crash that says nothing of its cause. Whether a stray write ends in one is partly luck."""
        return self.identity == ("crash",)

    def matches(self, seen: Failure | Difference | None) -> bool:
        if seen is None:
            return False
        other = Signature.of(seen)
        # An overrun heap aborts in one run and trips an assertion in the next.
        overrun = self.kind == other.kind == "crash" and self.stage == other.stage == "run"
        return other.identity == self.identity or (overrun and (self.is_bare_crash or other.is_bare_crash))
