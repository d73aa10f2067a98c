"""Finds the tensors that float16 cannot hold, in a model whose outputs are wrong on MIGraphX.

ONNX Runtime computes a float16 model in float32, so no node is wrong alone. Here the reference is made to round each
tensor as MIGraphX does, and the search is for the fewest tensors that must be spared. It needs no compile.
"""

import bisect
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from rocmfix.compare.comparator import Comparator
from rocmfix.diagnose.fault import Explanation, Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.prober import Prober
from rocmfix.findings import Difference
from rocmfix.graph import edit, protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.operator_classes import ELEMENTWISE, MEANS, SHAPE_OPS, SUMS
from rocmfix.graph.tensors import Feeds
from rocmfix.rules import patch
from rocmfix.rules.numeric import half_overflow
from rocmfix.rules.numeric._float32_region import can_widen, is_half
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.search.bisect import OutOfTime
from rocmfix.search.minimize import minimize

_SMALLEST_NORMAL = 2.0**-14
_MARGIN = 2
"""MIGraphX rounds inside nodes too, so the rounding that is left may use only a part of the tolerance."""
_TRIALS, _COMPILES = 48, 4
_STEPS_TO_A_SUM = 2
_SUMMING = SUMS | MEANS | {
    "AveragePool", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "LogSoftmax", "Softmax",
}  # fmt: skip
_LOSES = "loses the result in float16"
_ROUNDING = (("Cast", TensorProto.FLOAT), ("Neg", None), ("Cast", TensorProto.FLOAT16)) * 2
"""ONNX Runtime drops the casts beside a float16 node. It keeps those between two float32 nodes."""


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
    explanation = Explanation(half_overflow.RULE, _LOSES, message)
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
    return sorted(found, key=lambda name: -abs(math.log2(trace.peak(name) or _SMALLEST_NORMAL)))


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

        def is_enough(more: list[str]) -> bool:
            return self._agrees({*known, *more}, _MARGIN)

        count = bisect.bisect_left(range(len(rest)), True, key=lambda count: is_enough(rest[:count]))
        return [*known, *minimize(rest[:count], is_enough, _TRIALS)]

    def _agrees(self, spared: Collection[str], margin: float) -> bool:
        if self._harness.is_out_of_time():
            raise OutOfTime
        rounded = _with_rounding(self._model, set(self._names).difference(spared))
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


def _with_rounding(model: Model, names: Collection[str]) -> Model:
    proto = model.copy_proto()
    fresh, nodes = edit.Namer.for_graph(proto.graph), list[NodeProto]()
    for node in proto.graph.node:
        nodes.append(node)
        for name in [each for each in node.output if each in names]:
            steps = [*(fresh(f"{name}/rounding") for _ in _ROUNDING), name]
            node.output[list(node.output).index(name)] = steps[0]
            for (op_type, to), source, result in zip(_ROUNDING, steps, steps[1:], strict=False):
                nodes.append(helper.make_node(op_type, [source], [result], fresh(f"{result}/{op_type}"), to=to))
    protos.replace_items(proto.graph.node, nodes)
    return model.derive(proto)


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
    name, headline, cause = _first_loss(prober.trace, own)
    message = f"{cause} ONNX Runtime computes it in float32 on a CPU, which hides that."
    explanation = Explanation(half_overflow.RULE, headline, message)
    return prober.fault(model.producer[name], region, difference=difference, explanation=explanation)


def _first_loss(trace: Trace, names: list[str]) -> tuple[str, str, str]:
    """The tensor to blame, a headline and the cause. The reference rounds what it hands out, but computes on."""
    model = trace.model
    for name in names:
        if trace.peak(name) == math.inf and math.inf not in map(trace.peak, model.reads[model.producer[name]]):
            return name, "overflows in float16", f"float16 ends at 65,504, and '{name}' is larger."
    for name in names:
        if trace.peak(name) < _SMALLEST_NORMAL:
            return name, "underflows in float16", f"float16 loses digits below 6.1e-05, and '{name}' is smaller."
    return names[0], _LOSES, f"float16 keeps three digits of '{names[0]}', and more are needed."
