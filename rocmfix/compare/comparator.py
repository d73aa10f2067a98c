"""The one policy for accepting numbers."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rocmfix.compare import noise, quantized
from rocmfix.compare.tolerance import (
    Tolerance,
    form_difference,
    largest_gap,
    output_form_difference,
    relative_error,
    value_difference,
    without_extra_rank,
    wrong_elements,
)
from rocmfix.findings import Difference
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Array, Feeds, is_float, peak, spec_of
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.runners.reference.reference import CannotRun, Reference

_CLOSE = 0.1
_TIPPED_MARGIN = 2


class Agreement(Enum):
    EQUAL = "equal"
    ROUNDING = "rounding"
    """Out of tolerance, but no further than a few rounding steps in the inputs would move it."""
    TIE = "tie"
    """Another choice among equal values."""
    DIFFERENT = "different"


class _Pair(NamedTuple):
    position: int
    name: str
    got: Array
    expected: Array


@dataclass(frozen=True)
class Comparison:
    agreement: Agreement
    differences: tuple[Difference, ...] = ()
    """What is out of tolerance, whether or not it is excused."""
    pairs: tuple[_Pair, ...] | None = None
    """None where the forms differ, so that the values cannot be set side by side."""

    @property
    def is_different(self) -> bool:
        return self.agreement is Agreement.DIFFERENT

    @property
    def largest_gap(self) -> float:
        return self._worst(largest_gap)

    @property
    def relative_error(self) -> float:
        return self._worst(relative_error)

    @property
    def is_close(self) -> bool:
        """Good enough for what is only meant to approximate: a relative L2 error of a tenth at most."""
        errors = (relative_error(each.got, each.expected) for each in self.wrong_pairs)
        return self.pairs is not None and all(error <= _CLOSE for error in errors)

    @property
    def wrong_pairs(self) -> list[_Pair]:
        wrong = {each.tensor for each in self.differences}
        return [each for each in self.pairs or () if each.name in wrong]

    @property
    def summary(self) -> str:
        return f"in '{self.differences[0].tensor}', {self.differences[0].summary}"

    def _worst(self, measure: Callable[[Array, Array], float]) -> float:
        if self.pairs is None:
            return float("inf")
        return max((measure(each.got, each.expected) for each in self.pairs), default=0.0)


@dataclass(frozen=True, eq=False)
class Comparator:
    """Holds results against `expected`, the reference's outputs for one model on one sample."""

    reference: Reference
    tolerance: Tolerance
    model: Model
    feeds: Feeds
    expected: Sequence[Any]
    may_lose_rounding: bool = False
    """The target deletes QuantizeLinear and DequantizeLinear pairs, and the rounding that goes with them is excused."""

    def compare(self, outputs: Sequence[Output | None], *, is_inner: bool = False) -> Comparison:
        """For MIGraphX's results. `is_inner` says that they are inner tensors, whose type and rank it may choose."""
        names = self.model.outputs
        if len(outputs) != len(names):
            summary = f"MIGraphX returns {len(outputs)} outputs, and the model has {len(names)}"
            return Comparison(Agreement.DIFFERENT, (Difference(tensor=names[-1], kind="missing", summary=summary),))
        pairs, malformed = [], []
        for position, (name, output, expected) in enumerate(zip(names, outputs, self.expected, strict=True)):
            if form := _malformed(name, output, expected, is_inner=is_inner):
                malformed.append(form)
            elif output and expected.size and not self.model.is_random:
                pairs.append(_Pair(position, name, np.reshape(np.asarray(output.array()), expected.shape), expected))
        if malformed:
            return Comparison(Agreement.DIFFERENT, (*malformed, *self._differences(pairs)))
        comparison = self._decide(pairs, same_runtime=False, may_tip=True)
        may_be_noise = comparison.is_different and self.tolerance.is_automatic
        if may_be_noise and self._is_only_unrounded(comparison, outputs, is_inner):
            return replace(comparison, agreement=Agreement.ROUNDING)
        return comparison

    def compare_rewritten(
        self, results: Sequence[Any], *, is_made_up: bool = False, may_tip: bool = False
    ) -> Comparison:
        """For the reference's results on a changed model. One runtime has no freedom in forms or ties."""
        pairs = []
        for position, (name, ours, theirs) in enumerate(zip(self.model.outputs, results, self.expected, strict=True)):
            for got, expected in _tensors(ours, theirs):
                if got is None or spec_of(got) != spec_of(expected):
                    summary = "another kind of value" if got is None else f"{spec_of(got)}, not {spec_of(expected)}"
                    return Comparison(Agreement.DIFFERENT, (Difference(tensor=name, kind="shape", summary=summary),))
                if is_made_up and is_float(expected.dtype) and peak(expected) == math.inf:
                    # A made-up sample can leave an operator's domain, where any answer will do.
                    got = np.where(np.isfinite(expected.astype(np.float64)), got, expected)
                pairs.append(_Pair(position, name, got, expected))
        return self._decide(pairs, same_runtime=True, may_tip=may_tip)

    def compare_package(self, results: Sequence[Any]) -> Comparison:
        """For a package's results. They have the original's forms, and MIGraphX's rounding."""
        return self.compare_rewritten(results, may_tip=True)

    def is_within_noise_floor(self, comparison: Comparison) -> bool:
        """Whether rounding, tipped over a tie or a step, can move the model's outputs this far."""
        if comparison.pairs is None:
            return False
        errors = {each.position: relative_error(each.got, each.expected) for each in comparison.wrong_pairs}
        floors = noise.floors(self.reference, self.model, self.feeds, list(self.expected))
        return any(all(error <= floor[position] for position, error in errors.items()) for floor in floors)

    def _is_tipped(self, wrong: list[_Pair]) -> bool:
        """A value halfway between two levels may round either way, and each that does tips more in later layers."""
        for at, _, got, expected in wrong:
            trials = [each[at] for each in self._tipped if np.shape(each[at]) == expected.shape]
            for measure in (relative_error, largest_gap):
                limit = _TIPPED_MARGIN * max((measure(each, expected) for each in trials), default=0)
                if not measure(got, expected) <= limit < float("inf"):
                    return False
        return bool(self._tipped)

    def _is_only_unrounded(self, comparison: Comparison, outputs: Sequence[Output | None], is_inner: bool) -> bool:
        """The results are near the model's, and are those of a model whose deleted pairs still clip."""
        if self.may_lose_rounding and comparison.is_close and (variant := quantized.without_rounding(self.model)):
            with contextlib.suppress(CannotRun):
                expected = self.reference.run(variant, self.feeds)
                unrounded = Comparator(self.reference, self.tolerance, variant, self.feeds, expected)
                return not unrounded.compare(outputs, is_inner=is_inner).is_different
        return False

    def _decide(self, pairs: list[_Pair], *, same_runtime: bool, may_tip: bool) -> Comparison:
        wrong = self._differences(pairs)
        agreement = Agreement.EQUAL if not wrong else None if same_runtime else self._operator_freedom(pairs)
        if agreement is None:
            names = {each.tensor for each in wrong}
            is_noise = self._is_noise([each for each in pairs if each.name in names], may_tip)
            agreement = Agreement.ROUNDING if is_noise else Agreement.DIFFERENT
        return Comparison(agreement, wrong, tuple(pairs))

    def _is_noise(self, wrong: list[_Pair], may_tip: bool) -> bool:
        """In a quantized model, tipping is the usual cause, and takes the fewest runs to show."""
        if not self.tolerance.is_automatic:
            return False
        return (may_tip and self._is_tipped(wrong)) or all(map(self._is_rounding, wrong))

    def _operator_freedom(self, pairs: list[_Pair]) -> Agreement | None:
        """What ONNX leaves to each runtime. It can be judged only for one node at a time."""
        if len(self.model.nodes) != 1:
            return None
        op_type = self.model.nodes[0].op_type
        others = [each for each in pairs if not noise.is_requantization_rounding(op_type, each.got, each.expected)]
        if not self._differences(others):
            return Agreement.ROUNDING
        if noise.is_undefined_for_nan(op_type, self.feeds):
            with contextlib.suppress(CannotRun):
                free = noise.reached_by_nan(self.reference, self.model, self.feeds)
                rest = [each._replace(got=np.where(free[each.position], each.expected, each.got)) for each in pairs]
                return None if self._differences(rest) else Agreement.ROUNDING
        is_tie = noise.is_tie(self.model, self.feeds, [each.got for each in pairs], [each.expected for each in pairs])
        return Agreement.TIE if is_tie else None

    def _differences(self, pairs: list[_Pair]) -> tuple[Difference, ...]:
        found = (value_difference(name, got, expected, self._tolerance_for(name)) for _, name, got, expected in pairs)
        return tuple(filter(None, found))

    def _is_rounding(self, pair: _Pair) -> bool:
        """The slack only grows with each trial, so the first that suffices spares the others."""
        tried, tolerance = [], self._tolerance_for(pair.name)
        for outputs in copy.copy(self._trials):
            tried.append(outputs[pair.position])
            if not wrong_elements(pair.got, pair.expected, tolerance, noise.slack(pair.expected, tried)).any():
                return True
        return False

    def _tolerance_for(self, name: str) -> Tolerance:
        """A float32 output that comes from float16 layers has no more digits than they have."""
        return self.tolerance.coarse() if name in self._after_half_layers else self.tolerance

    @cached_property
    def _after_half_layers(self) -> set[str]:
        return noise.after_half_layers(self.model)

    @cached_property
    def _tipped(self) -> list[list[Any]]:
        """One node gets the reference's own inputs, so nothing tips it."""
        variants = quantized.tipped(self.model) if len(self.model.nodes) > 1 else ()
        results = (self.reference.run_each(each, [self.feeds])[0] for each in variants)
        return [each for each in results if not isinstance(each, CannotRun)]

    @cached_property
    def _trials(self) -> Iterator[list[Any]]:
        """Each copy starts at the first, and each trial is run once, when a copy first comes to it."""
        return itertools.tee(noise.trials(self.reference, self.model, self.feeds), 1)[0]


def _malformed(name: str, output: Output | None, expected: Array, *, is_inner: bool) -> Difference | None:
    spec = spec_of(expected)
    if is_inner:
        form = form_difference(name, output and without_extra_rank(output, spec), spec)
    else:
        form = output_form_difference(name, output, spec)
    if not form and output and expected.size and output.array() is None:
        return Difference(tensor=name, kind="missing", summary="MIGraphX returns no data that can be read")
    return form


def _tensors(got: Any, expected: Any) -> list[tuple[Array | None, Array]]:
    """An output may be a sequence, an optional or a map. None stands for a value of another kind."""
    if isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
        return [pair for each in zip(got, expected, strict=True) for pair in _tensors(*each)]
    if isinstance(got, dict) and isinstance(expected, dict) and got.keys() == expected.keys():
        return [(np.array([got[key] for key in expected]), np.array(list(expected.values())))]
    if isinstance(got, np.ndarray) and isinstance(expected, np.ndarray):
        return [(got, expected)]
    return [] if got is None and expected is None else [(None, expected)]
