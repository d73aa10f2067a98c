"""What goes from one pass to the next."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rocmfix.compare.baseline import Baseline
from rocmfix.diagnose.examine import Diagnosis
from rocmfix.diagnose.explain import Located
from rocmfix.findings import Change, Finding, HalfPrecision, Stage
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.extremes import extremes
from rocmfix.inputs.request import Request
from rocmfix.rules.builder import Refusal
from rocmfix.session import Session


@dataclass(frozen=True, kw_only=True)
class Draft:
    """The model on its way through a command, and all that the report will say of it."""

    request: Request
    model: Model
    feeds: Feeds | None = None
    """The sample, once the input sizes are written into the model."""
    other_sizes: Sequence[Feeds] | None = None
    """For a model that must stay dynamic: samples of other sizes to verify it on."""
    size_samples: Mapping[str, Feeds] = field(default_factory=dict)
    """For a bounded model: samples of other true sizes, by the words that follow "It shows"."""
    reachable: Mapping[str, Feeds] | None = None
    """For a part of a model: what reaches it on the whole model's other inputs. Then no others are made up."""
    usage: str | None = None
    baseline: Baseline | None = None
    """None where the reference cannot run the original. The graph is then left as it is."""
    is_approximate: bool = False
    max_abs_difference: float | None = None
    half_precision: HalfPrecision | None = None
    tail: Model | None = None
    uncut: Baseline | None = None
    """The baseline of the whole model, once `model` is only its head."""
    program: bytes | None = None

    diagnosis: Diagnosis | None = None
    refusals: Mapping[str, Sequence[Refusal]] = field(default_factory=dict)
    """By node name: why no repair was kept."""
    inconclusive: str | None = None
    """Why the model cannot pass, even if no error is found."""
    is_refused: bool = False

    located: tuple[Located, ...] = ()
    stages: tuple[Stage, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def sample(self) -> Feeds:
        assert self.feeds is not None
        return self.feeds

    def other_inputs(self, sample: Feeds) -> dict[str, Feeds]:
        """What the model is tried on, once it is right on the sample."""
        return {**self.size_samples, **(extremes(self.model, sample) if self.reachable is None else self.reachable)}

    def status(self, stage: str) -> str | None:
        return next((each.status for each in self.stages if each.name == stage), None)

    def adding(
        self,
        *stages: Stage,
        findings: Iterable[Finding] = (),
        changes: Iterable[Change] = (),
        notes: Iterable[str] = (),
        **fields: Any,
    ) -> Draft:
        """A stage takes the place of an earlier one of its name. `fields` are replaced."""
        names = {each.name for each in stages}
        return replace(
            self,
            stages=(*(each for each in self.stages if each.name not in names), *stages),
            located=(*fields.pop("located", self.located), *map(Located, findings)),
            changes=(*self.changes, *changes),
            notes=(*self.notes, *notes),
            **fields,
        )


Pass = Callable[[Draft, Session], Draft]


class Refused(Exception):
    """Nothing can be written, for the reason in the finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def since(start: float) -> float:
    return round(time.perf_counter() - start, 3)
