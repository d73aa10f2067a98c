"""Holds a joined model against the original: on the CPU alone, and then through the user's own provider."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx import ValueInfoProto

from rocmfix.compare.instability import require_verifiable
from rocmfix.context import Context
from rocmfix.errors import NoVerdictError
from rocmfix.findings import ProviderUse
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import CONVOLUTIONS, PRODUCTS, RECURRENT
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.packages import excuses
from rocmfix.packages.half_precision import accurate
from rocmfix.passes.half.accuracy import Deviation
from rocmfix.plan.result import Plan
from rocmfix.provider.joining import Joined
from rocmfix.provider.resizing import larger_input
from rocmfix.runners.migraphx import switches
from rocmfix.runners.migraphx.job import CompileOptions
from rocmfix.runners.provider.hiding import may_crash
from rocmfix.runners.provider.session import ProviderSession, run_session
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample

_LAYERS = PRODUCTS | RECURRENT | CONVOLUTIONS.keys()


@dataclass(frozen=True)
class Verified:
    use: ProviderUse
    served: int
    """The number of inputs on which the partitions gave the original's outputs."""
    largest: float
    deviations: Sequence[Deviation]
    """With `--fp16`."""


def first_difference(baseline: Baseline, results: Sequence[Sequence[Any] | None]) -> str | None:
    """Where and how they depart from the original's by more than rounding or a tie explains. None is passed over."""
    for sample, comparator, outputs in zip(baseline.samples, baseline.comparators, results, strict=True):
        if outputs is None:
            continue
        if not sample.is_extreme:
            require_verifiable(comparator, outputs)
        if not excuses.is_right(comparator, outputs, allows_a_few=True):
            return f"{sample.words}: {comparator.compare_package(outputs).summary}"
    return None


def require_finished(session: ProviderSession) -> None:
    """A limit of this machine says nothing about the model."""
    if session.failure and session.failure.is_timeout:
        raise NoVerdictError(f"the provider gave {session.failure.text}; raise --timeout")
    if session.failure and session.failure.kind == "memory":
        raise NoVerdictError(f"the provider's session ran out of memory ({session.failure.brief})")


def verify(context: Context, joined: Joined, original: Model, pinned: Feeds, plan: Plan) -> Verified:
    """Raises Differs, Inaccurate and NoVerdictError."""
    assert context.engine
    context.settings.progress("running the file on the CPU, and comparing it with the original")
    asked = {Sample(each.words, each.feeds | pinned, each.is_extreme): each for each in plan.samples}
    baseline = _baseline(context, steady(original), list(asked), plan)
    on_cpu, is_served = _on_the_cpu(context, joined, baseline.samples)
    if not any(is_served):
        raise Differs("its partitions serve none of the samples")

    def compare(results: Sequence[Sequence[Any]], where: str) -> list[Deviation]:
        is_half = [each and any(part.half for part in plan.parts) for each in is_served]
        exact = [None if half else outputs for half, outputs in zip(is_half, results, strict=True)]
        if difference := first_difference(baseline, exact):
            raise Differs(f"{where} it differs {difference}")
        runs = zip(is_half, baseline.samples, results, strict=True)
        halved = {asked[sample]: outputs for half, sample, outputs in runs if half}
        return accurate(context, 0, plan, halved) if halved else []

    compare(on_cpu, "on the CPU")
    context.settings.progress("running the file through the provider")
    feeds, off = (
        [each.feeds for each in baseline.samples],
        CompileOptions(switches=dict.fromkeys(switches.in_use(), "")),
    )
    session = run_session(context.engine, steady(joined.model), context.scratch(), feeds, options=off)
    require_finished(session)
    if session.failure:
        raise Differs(f"the provider's session fails: {session.failure.brief}")
    deviations = compare(session.outputs, "through the provider")
    _require_planned_partitions(session, plan)
    runs = zip(baseline.samples, baseline.comparators, session.outputs, strict=True)
    gaps = [each.compare_package(outputs).largest_gap for sample, each, outputs in runs if not sample.is_extreme]
    has_other_sizes = len({tuple(array.shape for array in each.values()) for each in feeds}) > 1
    again = False if has_other_sizes else None
    use = ProviderUse(partitions=len(session.partitions), compiles=session.compiles, compiles_again=again)
    return Verified(use, sum(is_served), max(gaps), deviations)


def _baseline(context: Context, original: Model, samples: list[Sample], plan: Plan) -> Baseline:
    """With one input past the ranges, for which the file has to run the original."""
    smallest = min((each.feeds for each in samples), key=lambda feeds: sum(array.size for array in feeds.values()))
    if larger := larger_input(context.reference, original, smallest, plan.request.sizes.known):
        samples = [*samples, Sample("past its sizes", larger)]
    return Baseline(context.reference, original, samples, context.tolerance)


def _on_the_cpu(context: Context, joined: Joined, samples: Sequence[Sample]) -> tuple[list[list[Any]], list[bool]]:
    """The outputs on each sample, and whether they came from the partitions."""
    proto, count = joined.model.copy_proto(), len(joined.model.outputs)
    if joined.misfit:
        proto.graph.output.append(ValueInfoProto(name=joined.misfit))
    outputs, is_served = [], []
    results = context.reference.run_each(steady(joined.model.derive(proto)), [each.feeds for each in samples])
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, CannotRun):
            raise Differs(f"on the CPU it fails {sample.words}: {result}")
        outputs.append(result[:count])
        is_served.append(not any(result[count:]))
    return outputs, is_served


def _require_planned_partitions(session: ProviderSession, plan: Plan) -> None:
    planned, made = sum(part.reasons is None for part in plan.parts), len(session.partitions)
    if made != planned:
        raise Differs(f"the provider makes {made} partitions of it, and {planned} were planned")
    if session.compiles > made:
        raise Differs(f"the provider compiles {session.compiles} times for {made} partitions")
    if any(may_crash(Model(each)) for each in session.partitions.values()):
        raise Differs("the provider can crash on a tensor that a body captures")
    taken = {name for each in session.partitions.values() for node in each.graph.node for name in node.output}
    for node in session.graphs[session.main].graph.node:
        if node.op_type in _LAYERS and taken.isdisjoint(node.output):
            raise Differs(f"the provider leaves a {node.op_type} to the CPU")
