"""The strategy for a target that fuses nothing. Every tensor can be read there, and running is the cost."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rocmfix.compare.comparator import Agreement, Comparison
from rocmfix.compare.layout import Layout
from rocmfix.diagnose.fault import errors
from rocmfix.diagnose.fused import FusedSearch
from rocmfix.diagnose.hidden import hidden_selection
from rocmfix.diagnose.latent import SeenOnInput, in_domain, wrong_outputs
from rocmfix.diagnose.ledger import Ledger
from rocmfix.diagnose.piecewise import WINDOW_NODES, Piecewise
from rocmfix.diagnose.prober import Prober
from rocmfix.diagnose.whole import malformed_outputs
from rocmfix.graph.operator_classes import CONVOLUTIONS, GATHERS, MOVES, PRODUCTS
from rocmfix.runners.migraphx.outcome import Output
from rocmfix.runners.reference.reference import Trace
from rocmfix.search.bisect import OutOfTime
from rocmfix.verify.sample import Sample

_SHARE_FOR_AN_INPUT = 1 / 8
_JOB_SECONDS = 0.05
_MOVES_ONLY = (MOVES - GATHERS) | {"Concat"}
"""No value can change what these do. An index can."""


class ByNode:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._harness = ledger, ledger.harness
        self._layouts: Mapping[str, Layout] | None = None

    def pieces(self) -> Piecewise:
        return Piecewise(self._ledger.prober, self._harness.budget)

    def is_worth_locating(self, comparison: Comparison) -> bool:
        return comparison.agreement is not Agreement.EQUAL

    def locate_difference(self, outputs: Sequence[Output], comparison: Comparison) -> None:
        ledger = self._ledger
        ledger.add(Piecewise(ledger.prober, max(self._harness.budget, 4 * self._harness.run_seconds(ledger.trace))))
        if not ledger.errors:
            ledger.add(malformed_outputs(ledger.prober, outputs))
        if comparison.is_different and not ledger.faults:
            ledger.add(FusedSearch(ledger.prober, has_run=True))

    def find_masked(self) -> None:
        """A later Relu or ArgMax can hide a wrong node on this sample and not on the next."""
        pieces = Piecewise(self._ledger.prober, self._harness.budget / 2)
        self._ledger.add(replace(fault, excuse="masked") for fault in pieces if not fault.is_rounding)

    def find_hidden_by_equal_values(self) -> None:
        self._ledger.merge(hidden_selection(self._ledger.prober))

    def expect(self, samples: Sequence[Sample]) -> None:
        """For a small model, starting a job costs more than the run. So one job does all of these inputs."""
        if self._harness.run_seconds(self._ledger.trace) > _JOB_SECONDS or not self._is_small(self._ledger.trace):
            return
        traces = self._harness.reference.traces(self._ledger.trace.model, [each.feeds for each in samples])
        if valid := [each for each in traces if not each.errors]:
            prober = Prober(self._harness, valid[0], ahead=[each.feeds for each in valid[1:]])
            prober.observe(prober.active(), "run")

    def try_input(self, prober: Prober, sample: Sample) -> SeenOnInput:
        if prober.trace.errors:
            return SeenOnInput([])
        budget = self._harness.budget * _SHARE_FOR_AN_INPUT
        is_cheap, is_small = self._is_cheap(prober.trace), self._is_small(prober.trace)
        if not is_small:
            prober = replace(prober, layouts=self._layouts).with_layouts()
            self._layouts = prober.layouts
        prober = in_domain(prober, sample, self._ledger.trace)
        pieces = Piecewise(prober, 2 * budget, None if is_small else _one_of_each_kind(prober))
        found = list(pieces)
        if is_small or (is_cheap and errors(found)):
            return SeenOnInput(found, wrong_outputs(prober, sample))
        if pieces.has_timed_out and not errors(found):
            raise OutOfTime
        return SeenOnInput(found)

    def _is_cheap(self, trace: Trace) -> bool:
        return self._harness.run_seconds(trace) <= self._harness.budget * _SHARE_FOR_AN_INPUT

    def _is_small(self, trace: Trace) -> bool:
        return len(trace.model.nodes) <= WINDOW_NODES and self._is_cheap(trace)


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
