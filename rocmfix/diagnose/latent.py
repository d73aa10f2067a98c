"""Finds the faults that only other inputs of the whole model show."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.diagnose.fault import Fault, errors
from rocmfix.diagnose.half_loss import half_losses
from rocmfix.diagnose.prober import Prober
from rocmfix.graph import tensors
from rocmfix.graph.operator_classes import RANKINGS
from rocmfix.runners.migraphx.outcome import Failure, Output
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.search.bisect import OutOfTime
from rocmfix.verify.sample import Sample


class WrongOutputs(NamedTuple):
    comparator: Comparator
    seen: Comparison | Failure
    outputs: list[Output] | None = None

    def is_within_noise(self) -> bool:
        """Whether the model's own rounding moves its outputs this far on this input. It takes no compile."""
        return isinstance(self.seen, Comparison) and self.comparator.is_within_noise_floor(self.seen)


class SeenOnInput(NamedTuple):
    """What one input showed, in the nodes and in the whole model's outputs."""

    faults: list[Fault]
    wrong: WrongOutputs | None = None


def latent_faults(
    prober: Prober, others: Sequence[Sample], try_input: Callable[[Prober, Sample], SeenOnInput]
) -> Iterator[Fault]:
    harness = replace(prober.harness, tolerance=prober.harness.tolerance.coarse())
    for sample in others:
        harness.progress(f"trying other inputs: {sample.words}")
        other = replace(prober, harness=harness, trace=harness.reference.trace(prober.model, sample.feeds))
        seen = try_input(other, sample)
        if seen.wrong:
            faults = _behind_the_outputs(other, seen.faults, seen.wrong, others)
            prober = prober.past(faults)
            yield from (replace(fault, shown=sample.words) for fault in faults)
        else:
            # A later sample may bring the same fault to the outputs, so its node stays in.
            yield from (replace(fault, excuse="latent", shown=sample.words) for fault in errors(seen.faults))


def in_domain(prober: Prober, sample: Sample, first: Trace) -> Prober:
    return prober.without_overflows(first) if sample.is_extreme else prober


def wrong_outputs(prober: Prober, sample: Sample) -> WrongOutputs | None:
    """Inputs that the model refuses, or on which it overflows, say nothing of MIGraphX."""
    model, feeds, harness = prober.model, prober.trace.feeds, prober.harness
    try:
        expected = (prober.trace.is_evaluated and prober.trace.outputs) or harness.reference.run(model, feeds)
    except CannotRun:
        return None
    if model.is_random or not all(isinstance(each, np.ndarray) for each in expected):
        return None
    if sample.is_extreme and math.inf in map(tensors.peak, expected):
        return None
    outcome = harness.run(model, feeds, "run")
    if outcome.failure and outcome.failure.is_timeout:
        raise OutOfTime
    comparator = harness.comparator(model, feeds, expected)
    if outcome.failure:
        return WrongOutputs(comparator, outcome.failure)
    comparison = comparator.compare(outcome.outputs or [])
    return WrongOutputs(comparator, comparison, outcome.outputs) if comparison.is_different else None


def _behind_the_outputs(
    prober: Prober, found: list[Fault], wrong: WrongOutputs, others: Sequence[Sample]
) -> list[Fault]:
    faults = errors(found)
    if not faults and any(map(_is_close_choice, found)):
        return []
    if isinstance(wrong.seen, Comparison):
        faults += half_losses(prober.past(faults), wrong.seen.differences[0], [each.feeds for each in others])
    return faults if faults or prober.replaced else _unlocated(prober, wrong)


def _is_close_choice(fault: Fault) -> bool:
    """Among many scores some are equal up to rounding. Another order of them moves the outputs by any amount."""
    op_type = None if fault.index is None else fault.model.nodes[fault.index].op_type
    return fault.is_rounding and op_type in RANKINGS


def _unlocated(prober: Prober, wrong: WrongOutputs) -> list[Fault]:
    """No node is wrong. A failed run is the whole model's fault, and for wrong numbers the output's node is named."""
    if isinstance(wrong.seen, Failure):
        return [prober.fault(None, failure=wrong.seen)]
    if wrong.is_within_noise():
        return []
    difference = wrong.seen.differences[0]
    index = prober.model.producer.get(difference.tensor)
    return [prober.fault(index, difference=difference, is_excessive_drift=index is not None)]
