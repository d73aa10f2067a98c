"""A candidate reproducer, and what MIGraphX makes of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from rocmfix.compare.tolerance import form_difference
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, spec_of
from rocmfix.runners.migraphx.process import Until
from rocmfix.runners.reference.reference import Trace
from rocmfix.search.signature import Signature


@dataclass(frozen=True)
class Case:
    model: Model
    feeds: Feeds
    blamed: str | None
    """The name of the node at fault."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Its own external data, which is also in the model's folder."""

    @property
    def index(self) -> int | None:
        return next((index for index, node in enumerate(self.model.nodes) if node.name == self.blamed), None)

    def with_proto(self, proto: ModelProto) -> Case:
        return replace(self, model=self.model.derive(proto))


def observe(
    harness: Harness,
    trace: Trace,
    index: int | None,
    wanted: Signature,
    until: Until,
    *,
    timeout: float | None = None,
    expected: list[Array] | None = None,
) -> Fault | None:
    """How the whole model fails, if it does. Of several differences, the wanted sort is preferred."""
    model = trace.model
    outcome = harness.run(model, trace.feeds, until, timeout)
    if outcome.failure:
        return Fault(trace=trace, index=index, failure=outcome.failure)
    if outcome.outputs is None or (expected := expected or trace.outputs) is None:
        return None
    # Made-up values can be ill-conditioned, and rounding is no fault.
    comparison = harness.comparator(model, trace.feeds, expected).compare(outcome.outputs)
    found = list(comparison.differences) if comparison.is_different else []
    if wanted.kind in ("shape", "dtype") and len(outcome.outputs) == len(expected):
        rows = zip(model.outputs, outcome.outputs, expected, strict=True)
        found += filter(None, (form_difference(name, got, spec_of(want), strict=True) for name, got, want in rows))
    own = model.outputs if index is None else model.writes[index]
    found.sort(key=lambda each: (not wanted.matches(each), each.tensor not in own))
    return Fault(trace=trace, index=index, difference=found[0]) if found else None
