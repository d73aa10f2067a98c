"""Something that MIGraphX was seen to get wrong, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from rocmfix.findings import Difference
from rocmfix.graph.model import Model
from rocmfix.rules.rule import Rule
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.runners.reference.reference import Trace
from rocmfix.search.signature import Signature

Excuse = Literal["masked", "latent", "tie", "drift"]


class Explanation(NamedTuple):
    rule: Rule
    headline: str
    message: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Fault:
    trace: Trace
    """The model and the sample that show it."""
    index: int | None
    failure: Failure | None = None
    difference: Difference | None = None
    context: tuple[int, ...] = ()
    """The other nodes that it takes to show the fault."""
    is_excessive_drift: bool = False
    """No node is wrong, but the outputs differ by more than rounding can explain."""
    is_fused: bool = False
    """Each node is right alone and the optimizer joined them, so no rule about one operator explains it."""
    in_gpu_pipeline: bool = False
    replaced: frozenset[int] = frozenset()
    """The nodes that the reference's values stood in for when it was seen."""
    surfaces_at: int | None = None
    """The later node that fails because of it."""
    excuse: Excuse | None = None
    """Why it is not an error: the model's outputs or the sample do not show it, or no node is at fault."""
    shown: str | None = None
    """For a fault that the sample hides: the words that follow "It shows"."""
    suspects: tuple[int, ...] | None = None
    """Set where time ran out: the range that it lies in, if one is known."""
    inner: tuple[Fault, ...] = ()
    """The faults in its bodies, which then take the blame."""
    explanation: Explanation | None = None
    """From a search that knows the cause. The whole group is then at fault."""

    @property
    def model(self) -> Model:
        return self.trace.model

    @property
    def group(self) -> list[int]:
        """Empty where one node is enough. A stored constant is data, and not a part of the cause."""
        others = [each for each in self.context if not self.model.stored.keys() >= set(self.model.writes[each])]
        return sorted([*others, self.index]) if others and self.index is not None else []

    @property
    def stage(self) -> str:
        return self.failure.stage if self.failure else "compare"

    @property
    def seen(self) -> Failure | Difference | None:
        return self.failure or self.difference

    @property
    def signature(self) -> Signature:
        assert self.seen
        return Signature.of(self.seen)

    @property
    def is_rounding(self) -> bool:
        """Worth a word only where the model's outputs are seen to differ."""
        return self.excuse in ("drift", "tie")

    def may_cause(self, outer: Fault) -> bool:
        """For a fault in a body, and that of the node that holds it. Wrong values count only once the model runs."""
        if outer.failure and outer.failure.kind == "hang":
            return self.failure is not None and self.failure.kind == "hang"
        is_only_in_values = not self.failure and self.difference is not None and self.difference.kind == "values"
        return outer.stage in ("run", "compare") or not is_only_in_values

    def unexcused(self) -> Fault:
        return replace(self, excuse=None, inner=tuple(each.unexcused() for each in self.inner))

    def leaves(self) -> list[Fault]:
        return [leaf for fault in self.inner for leaf in fault.leaves()] or [self]


def errors(faults: Iterable[Fault]) -> list[Fault]:
    return [fault for fault in faults if not fault.excuse]
