"""A candidate reproducer, and what MIGraphX makes of it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import ModelProto

from rocmfix.compare import noise
from rocmfix.compare.tolerance import form_difference
from rocmfix.diagnose.subject import Fault, Subject
from rocmfix.diagnose.whole import whole_differences
from rocmfix.findings import Difference
from rocmfix.graph.model import Model, is_random
from rocmfix.graph.tensors import Array, Feeds, spec_of
from rocmfix.targets.migraphx.outcome import Output
from rocmfix.targets.migraphx.process import Until


@dataclass(frozen=True)
class Specimen:
    model: Model
    feeds: Feeds
    blamed: str | None
    """The name of the node at fault."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Its own external data, which is also in the model's folder."""

    @property
    def index(self) -> int | None:
        return next((index for index, node in enumerate(self.model.nodes) if node.name == self.blamed), None)

    def with_proto(self, proto: ModelProto) -> Specimen:
        return replace(self, model=self.model.derive(proto))


@dataclass(frozen=True)
class Symptom:
    """The way in which something fails, whatever its sizes, values and names."""

    stage: str
    kind: str
    identity: tuple[str, ...]

    @classmethod
    def of(cls, fault: Fault) -> Symptom:
        if fault.failure:
            # A reproducer's data files are not where the model's were, and an error may name them.
            *source, words = fault.failure.identity
            return cls(fault.stage, fault.failure.kind, (*source, re.sub(r"\S*/\S*", "", words)))
        assert fault.difference
        return cls(fault.stage, fault.difference.kind, _identity(fault.difference))

    @property
    def needs_run(self) -> bool:
        return self.stage in ("run", "compare")

    def is_shown_by(self, fault: Fault | None) -> bool:
        if fault is None:
            return False
        other = Symptom.of(fault)
        # An overrun heap aborts in one run and trips an assertion in the next.
        overrun = self.kind == other.kind == "crash" and self.stage == other.stage == "run"
        return other.identity == self.identity or (overrun and self.identity == ("crash",))


def expected_outputs(subject: Subject) -> list[Array] | None:
    """None where the reference cannot give them all as tensors."""
    trace, names = subject.trace, subject.model.outputs
    if trace.errors or not all(map(trace.is_true, names)):
        return None
    arrays = [array for array in map(trace.array, names) if array is not None]
    return arrays if len(arrays) == len(names) else None


def observe(
    subject: Subject,
    index: int | None,
    wanted: Symptom,
    until: Until,
    *,
    timeout: float | None = None,
    expected: list[Array] | None = None,
) -> Fault | None:
    """How the whole subject fails, if it does. Of several differences, the wanted sort is preferred."""
    outcome = subject.ask_whole(until, timeout)
    if outcome.failure:
        return Fault(subject=subject, index=index, failure=outcome.failure)
    if outcome.outputs is None or (expected := expected or expected_outputs(subject)) is None:
        return None
    found = _differences(subject, outcome.outputs, expected, wanted)
    own = subject.model.outputs if index is None else subject.model.writes[index]
    found.sort(key=lambda each: (_identity(each) != wanted.identity, each.tensor not in own))
    return Fault(subject=subject, index=index, difference=found[0]) if found else None


def _differences(subject: Subject, got: list[Output], expected: list[Array], wanted: Symptom) -> list[Difference]:
    model, bench = subject.model, subject.bench
    found = whole_differences(subject, model.outputs, got, expected)
    if any(each.kind == "values" for each in found):
        arrays = [each.array() for each in got]
        is_tie = len(model.nodes) == 1 and noise.is_tie(model, subject.feeds, arrays, expected)
        if is_tie or any(is_random(node, model) for node in model.nodes):
            found = [each for each in found if each.kind != "values"]
        elif bench.tolerance.is_automatic:
            # Made-up values can be ill-conditioned, and rounding is no fault.
            slack: list[Any] = noise.noise(bench.reference, model, subject.feeds, expected)
            found = whole_differences(subject, model.outputs, got, expected, slack)
    if wanted.kind in ("shape", "dtype") and len(got) == len(expected):
        rows = zip(model.outputs, got, expected, strict=True)
        found += filter(None, (form_difference(name, out, spec_of(want), strict=True) for name, out, want in rows))
    return found


def _identity(difference: Difference) -> tuple[str, ...]:
    return (difference.kind,) if math.isfinite(difference.max_abs or 0) else (difference.kind, "not finite")
