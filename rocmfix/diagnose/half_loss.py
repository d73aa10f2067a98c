"""Finds the tensors that float16 cannot hold, in a model whose outputs are wrong on MIGraphX.

ONNX Runtime computes a float16 model in float32, so no node is wrong alone. The search needs no compile.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rocmfix.compare.comparator import Comparator
from rocmfix.diagnose import rounding
from rocmfix.diagnose.fault import Explanation, Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.prober import Prober
from rocmfix.findings import Difference
from rocmfix.graph import tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import ELEMENTWISE, MEANS, SHAPE_OPS, SUMS
from rocmfix.graph.tensors import Feeds
from rocmfix.rules import patch
from rocmfix.rules.numeric import half_overflow
from rocmfix.rules.numeric._float32_region import can_widen, is_half
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.search.bisect import OutOfTime
from rocmfix.search.minimize import minimize

_MARGIN = 2
"""MIGraphX rounds inside nodes too, so the rounding that is left may use only a part of the tolerance."""
_TRIALS, _COMPILES = 48, 4
_STEPS_TO_A_SUM = 2
_SUMMING = SUMS | MEANS | {
    "AveragePool", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "LogSoftmax", "Softmax",
}  # fmt: skip


def half_losses(prober: Prober, difference: Difference, others: Iterable[Feeds] = ()) -> list[Fault]:
    """A fault for each group of nodes that needs float32. In a model to be written, they serve `others` too."""
    trace = prober.trace
    if trace.errors or not (names := _computed_halves(prober)):
        return []
    on_sample = _Rounding(prober, names, [trace.feeds])
    if not on_sample.spoils():
        return []
    spared = on_sample.fewest_spared()
    if prober.harness.certifies and (feeds := list(others)):
        spared = _Rounding(prober, names, [trace.feeds, *feeds]).fewest_spared(spared)
    return [_fault(prober, region, spared, difference) for region in _regions(prober.model, spared)]


def with_inner_losses(harness: Harness, faults: list[Fault]) -> list[Fault]:
    """Drift that no tensor explains may come from inside a sum. The target tells whether float32 there ends it."""
    drift = next((each for each in faults if each.is_excessive_drift), None)
    found = _losses_in_sums(Prober(harness, drift.trace), drift) if drift else []
    if not found:
        return faults
    return [*(each for each in faults if each is not drift and not each.is_rounding), *found]


def _losses_in_sums(prober: Prober, drift: Fault) -> list[Fault]:
    harness, model, feeds = prober.harness, prober.model, prober.trace.feeds
    if drift.difference is None or (expected := prober.trace.outputs) is None:
        return []
    comparator, facts = harness.comparator(model, feeds, expected), GraphFacts(model, prober.trace)

    def mends(regions: list[list[int]]) -> bool:
        if not regions:
            return False
        widened = patch.apply(model, [patch.draft(half_overflow.WIDENING, facts, each[0], each) for each in regions])
        outputs = harness.run(widened, feeds, "run").outputs
        return outputs is not None and not comparator.compare(outputs).is_different

    regions = list(_regions(model, [name for name in _computed_halves(prober) if _is_near_a_sum(model, name)]))
    if not mends(regions):
        return []
    message = "MIGraphX sums in float16, and computes a variance as mean(x²) - mean(x)². Three digits are too few here."
    explanation = Explanation(half_overflow.RULE, rounding.LOSES, message)
    found = []
    for region in minimize(regions, mends, _COMPILES):
        last_sum = max((each for each in region if model.nodes[each].op_type in _SUMMING), default=region[-1])
        fault = prober.fault(last_sum, region, difference=drift.difference, explanation=explanation)
        found.append(replace(fault, shown=drift.shown, excuse=drift.excuse))
    return found


def _is_near_a_sum(model: Model, name: str, steps: int = _STEPS_TO_A_SUM) -> bool:
    """Whether a sum makes the tensor, or reads it after a few elementwise nodes."""
    if model.nodes[model.producer[name]].op_type in _SUMMING:
        return True
    if not steps:
        return False
    for reader in (model.nodes[each] for each in model.consumers.get(name, ())):
        if reader.op_type in _SUMMING:
            return True
        if reader.op_type in ELEMENTWISE and _is_near_a_sum(model, reader.output[0], steps - 1):
            return True
    return False


def _computed_halves(prober: Prober) -> list[str]:
    """The float16 tensors that could be float32. The very large and the very small come first."""
    model, trace = prober.model, prober.trace
    facts = GraphFacts(model, trace)
    found = [
        name
        for index in prober.computing(prober.active())
        for name in model.writes[index]
        if is_half(facts.value(name)) and name in model.consumers
        if all(can_widen(facts.site(each)) for each in _ends(model, name))
    ]
    return sorted(found, key=lambda name: -abs(math.log2(trace.peak(name) or rounding.SMALLEST_NORMAL)))


def _ends(model: Model, name: str) -> list[int]:
    readers = (each for each in model.consumers[name] if model.nodes[each].op_type not in SHAPE_OPS)
    return [model.producer[name], *readers]


class _Rounding:
    """The model on the reference, with all but some of its float16 tensors really rounded."""

    def __init__(self, prober: Prober, names: list[str], samples: list[Feeds]) -> None:
        self._model, self._names = prober.model, names
        # A float32 output that was computed in float16 has no more digits than that.
        self._harness = replace(prober.harness, tolerance=prober.harness.tolerance.coarse())
        results = self._harness.reference.run_each(self._model, samples)
        self._comparators = [
            self._harness.comparator(self._model, feeds, outputs)
            for feeds, outputs in zip(samples, results, strict=True)
            if not isinstance(outputs, CannotRun) and all(isinstance(each, np.ndarray) for each in outputs)
        ]

    def spoils(self) -> bool:
        return not self._agrees((), margin=1) and self._agrees(self._names, margin=1)

    def fewest_spared(self, known: Collection[str] = ()) -> list[str]:
        """With those that are known to need it."""
        rest = [name for name in self._names if name not in known]
        return [*known, *rounding.fewest_spared(rest, lambda more: self._agrees({*known, *more}, _MARGIN), _TRIALS)]

    def _agrees(self, spared: Collection[str], margin: float) -> bool:
        if self._harness.is_out_of_time():
            raise OutOfTime
        rounded = rounding.with_rounding(self._model, set(self._names).difference(spared))
        results = self._harness.reference.run_each(rounded, [each.feeds for each in self._comparators])
        return all(_is_close(each, got, margin) for each, got in zip(self._comparators, results, strict=True))


def _is_close(comparator: Comparator, results: list[Any] | CannotRun, margin: float) -> bool:
    if isinstance(results, CannotRun):
        return False
    magnified = [_magnified(got, expected, margin) for got, expected in zip(results, comparator.expected, strict=True)]
    return not comparator.compare_rewritten(magnified).is_different


def _magnified(got: tensors.Array, expected: tensors.Array, factor: float) -> tensors.Array:
    """With its error that many times as large."""
    if got.dtype.kind != "f" or got.shape != expected.shape:
        return got
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(expected), expected + (got - expected) * factor, got).astype(got.dtype)


def _regions(model: Model, spared: Iterable[str]) -> Iterator[list[int]]:
    """The nodes that write or read these tensors, in connected groups."""
    regions: list[set[int]] = []
    for ends in (set(_ends(model, name)) for name in spared):
        joined = ends.union(*(each for each in regions if each & ends))
        regions = [*(each for each in regions if not each & ends), joined]
    yield from sorted(map(sorted, regions))


def _fault(prober: Prober, region: list[int], spared: Collection[str], difference: Difference) -> Fault:
    model = prober.model
    own = [name for index in region for name in model.writes[index] if name in spared]
    peak = prober.trace.peak
    # The reference computes on after an overflow, but hands out an infinity. Only the first is to blame.
    sources = [name for name in own if math.inf not in map(peak, model.reads[model.producer[name]])]
    name, headline, cause = rounding.first_loss({name: peak(name) for name in sources or own})
    message = f"{cause} ONNX Runtime computes it in float32 on a CPU, which hides that."
    explanation = Explanation(half_overflow.RULE, headline, message)
    return prober.fault(model.producer[name], region, difference=difference, explanation=explanation)
