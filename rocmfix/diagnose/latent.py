"""Finds the faults that the sample hides: on other inputs, and where data decides a size."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.compare.shrink import with_inputs
from rocmfix.diagnose.deleted_pairs import wrong_numbers
from rocmfix.diagnose.fault import Excuse, Fault, errors
from rocmfix.diagnose.half_loss import half_losses
from rocmfix.diagnose.piecewise import WINDOW_NODES, Piecewise
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.sweep import Sweep
from rocmfix.graph import data_dependence, tensors
from rocmfix.graph.cost import node_cost
from rocmfix.graph.operator_classes import CONVOLUTIONS, GATHERS, MOVES, PRODUCTS, RANKINGS
from rocmfix.graph.tensors import Array
from rocmfix.runners.migraphx.outcome import Failure, Outcome
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.search.bisect import OutOfTime
from rocmfix.verify.sample import Sample

_BUDGET_SHARE = 1 / 8
_SMALL_NODE_SECONDS = 0.01
_SELECTS = re.compile("Gather|Scatter|Pad|Resize|Upsample|Pool|Slice|Tile|Trilu|Space|Reverse")
_MOVES_ONLY = (MOVES - GATHERS) | {"Concat"}
"""No value can change what these do. An index can."""


def latent_faults(prober: Prober, others: Sequence[Sample]) -> Iterator[Fault]:
    harness = replace(prober.harness, tolerance=prober.harness.tolerance.coarse())
    budget = harness.budget * _BUDGET_SHARE
    # Reading every tensor can hang a compile, and would again for each input. The whole runs still go on.
    is_stuck = False
    for sample in others:
        words, feeds = sample.words, sample.feeds
        harness.progress(f"trying the model {words}")
        other = replace(prober, harness=harness, trace=harness.reference.trace(prober.model, feeds))
        if harness.target.optimizes:
            # A compile is the cost here, so the outputs decide whether there is anything to look for.
            outcome = harness.run(prober.model, feeds, "run")
            wrong = _wrong_outputs(other, sample, outcome)
            outputs = None if outcome.failure else outcome.outputs
            found = list(wrong_numbers(_in_domain(other, sample, prober.trace), outputs)) if wrong else []
        elif other.trace.errors:
            continue
        else:
            is_cheap = harness.run_seconds(other.trace) <= budget
            is_small = is_cheap and len(prober.model.nodes) <= WINDOW_NODES
            finite = _in_domain(other if is_small else other.with_layouts(), sample, prober.trace)
            prober = replace(prober, layouts=finite.layouts)
            pieces = Piecewise(finite, 2 * budget, None if is_small else _one_of_each_kind(finite))
            found = [] if is_stuck else list(pieces)
            is_stuck |= pieces.has_timed_out and is_small
            if pieces.has_timed_out and not is_small and not errors(found):
                raise OutOfTime
            is_run = is_small or (is_cheap and bool(errors(found)))
            wrong = _wrong_outputs(other, sample, harness.run(prober.model, feeds, "run")) if is_run else None
        faults = errors(found)
        if not faults and any(map(_is_close_choice, found)):
            continue
        if wrong and isinstance(wrong.seen, Comparison):
            faults += half_losses(other.past(faults), wrong.seen.differences[0], [each.feeds for each in others])
        if wrong and not faults and not prober.replaced:
            faults = _unlocated(other, wrong)
        excuse: Excuse | None = None if wrong else "latent"
        # A later sample may bring the same fault to the outputs.
        prober = prober if excuse else prober.past(faults)
        yield from (replace(fault, excuse=excuse, shown=words) for fault in faults)


def _in_domain(prober: Prober, sample: Sample, first: Trace) -> Prober:
    return prober.without_overflows(first) if sample.is_extreme else prober


def hidden_padding(prober: Prober) -> Iterator[Fault]:
    """MIGraphX pads a tensor whose size data decides. A sample that happens to fill it does not show that."""
    model, trace, harness = prober.model, prober.trace, prober.harness
    for index, causes in data_dependence.analyse(model, trace.static).roots.items():
        arrays = {name: array for name in model.reads[index] if (array := trace.array(name)) is not None}
        is_known = len(arrays) == len(model.reads[index]) and all(each.size for each in arrays.values())
        if index in prober.replaced or not is_known or model.nodes[index].op_type == "If":
            continue
        for change in (_partly_zero, _repeated):
            changed = arrays | {name: change(arrays[name]) for name in causes if name in arrays}
            alone = harness.reference.trace(*with_inputs(model, trace, [index], changed))
            found = [] if alone.errors else errors(Sweep(Prober(harness, alone), is_inner=True).examine([0]))
            if found and found[0].difference and found[0].difference.kind != "values":
                yield prober.fault(index, difference=found[0].difference, shown="when fewer values are selected")
                break


def hidden_selection(prober: Prober) -> Iterator[Fault]:
    """A node that takes the wrong element seems right while the two are equal, as they often are after a Relu."""
    model, trace, harness = prober.model, prober.trace, prober.harness
    rng = np.random.default_rng(0)
    for index in prober.computing(prober.active()):
        if not _SELECTS.search(model.nodes[index].op_type):
            continue
        if harness.target.seconds(node_cost(model, trace, index)) > _SMALL_NODE_SECONDS:
            continue
        arrays = {name: array for name in model.reads[index] if (array := trace.array(name)) is not None}
        data = arrays.get(name := model.nodes[index].input[0])
        if data is None or len(arrays) < len(model.reads[index]) or name in model.constants:
            continue
        if not tensors.is_float(data.dtype) or len(np.unique(data.astype(float))) == data.size:
            continue
        distinct = {name: np.asarray(rng.standard_normal(data.shape)).astype(data.dtype)}
        alone = harness.reference.trace(*with_inputs(model, trace, [index], arrays | distinct))
        for fault in [] if alone.errors else errors(Sweep(Prober(harness, alone), is_inner=True).examine([0])):
            if fault.difference and fault.difference.kind == "values":
                shown = f"when the values of '{name}' are all different"
                yield prober.fault(index, difference=fault.difference, shown=shown, excuse="latent")


def _is_close_choice(fault: Fault) -> bool:
    """Among many scores some are equal up to rounding. Another order of them moves the outputs by any amount."""
    op_type = None if fault.index is None else fault.model.nodes[fault.index].op_type
    return fault.is_rounding and op_type in RANKINGS


def _partly_zero(array: Array) -> Array:
    changed = array.copy()
    changed.reshape(-1)[: max(array.size // 2, 1)] = 0
    return changed


def _repeated(array: Array) -> Array:
    """Equal rows: boxes that suppress each other, or values that are not unique."""
    return np.resize(array[(0,) * (array.ndim - 1)] if array.ndim > 1 else array.reshape(-1)[:1], array.shape)


class _Wrong(NamedTuple):
    comparator: Comparator
    seen: Comparison | Failure


def _wrong_outputs(prober: Prober, sample: Sample, outcome: Outcome) -> _Wrong | None:
    """Inputs that the model refuses, or on which it overflows, say nothing of MIGraphX."""
    model, feeds, harness = prober.model, prober.trace.feeds, prober.harness
    try:
        expected = harness.reference.run(model, feeds)
    except CannotRun:
        return None
    if model.is_random or not all(isinstance(each, np.ndarray) for each in expected):
        return None
    if sample.is_extreme and math.inf in map(tensors.peak, expected):
        return None
    if outcome.failure and outcome.failure.is_timeout:
        raise OutOfTime
    comparator = harness.comparator(model, feeds, expected)
    if outcome.failure:
        return _Wrong(comparator, outcome.failure)
    comparison = comparator.compare(outcome.outputs or [])
    return _Wrong(comparator, comparison) if comparison.is_different else None


def _unlocated(prober: Prober, wrong: _Wrong) -> list[Fault]:
    """No node is wrong. A failed run is the whole model's fault, and for wrong numbers the output's node is named."""
    if isinstance(wrong.seen, Failure):
        return [prober.fault(None, failure=wrong.seen)]
    if wrong.comparator.is_within_noise_floor(wrong.seen):
        return []
    difference = wrong.seen.differences[0]
    index = prober.model.producer.get(difference.tensor)
    return [prober.fault(index, difference=difference, is_excessive_drift=index is not None)]


def _one_of_each_kind(prober: Prober) -> list[int]:
    """For each operator with its attributes and types, the node that gets the largest values."""
    model, trace = prober.model, prober.trace
    chosen: dict[Hashable, tuple[float, int]] = {}
    for index in prober.computing(prober.active()):
        node = model.nodes[index]
        types = tuple(spec and spec.dtype for spec in map(trace.spec, model.reads[index]))
        is_linear = (node.op_type in CONVOLUTIONS or node.op_type in PRODUCTS) and set(types) == {np.dtype("float32")}
        if node.op_type not in _MOVES_ONLY and not is_linear:
            kind = (node.domain, node.op_type, tuple(each.SerializeToString() for each in node.attribute), types)
            chosen[kind] = max(chosen.get(kind, (-1, 0)), (_peak(trace, index), index))
    return sorted(index for _, index in chosen.values())


def _peak(trace: Trace, index: int) -> float:
    return max((trace.peak(name) for name in trace.model.reads[index] if name not in trace.model.constants), default=0)
