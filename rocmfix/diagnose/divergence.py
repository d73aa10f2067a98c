"""Runs a stretch of nodes on real values, and blames the ones that are wrong on the inputs that they were given."""

import time
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from rocmfix.compare import noise
from rocmfix.compare.shrink import with_inputs
from rocmfix.compare.tolerance import form_difference, output_difference, without_extra_rank
from rocmfix.diagnose.locate import Locator, smallest_context
from rocmfix.diagnose.subject import Fault, Observation, Subject
from rocmfix.findings import Difference
from rocmfix.graph.model import is_random
from rocmfix.graph.tensors import Array, Feeds, spec_of
from rocmfix.targets.reference.reference import CannotRun


class Sweep:
    def __init__(self, subject: Subject, *, is_inner: bool = False, deadline: float = float("inf")) -> None:
        """`is_inner` says that the model's outputs are inner tensors of the user's."""
        self._subject, self._model, self._trace = subject, subject.model, subject.trace
        self._outputs = set() if is_inner else set(subject.model.outputs)
        self._deadline = deadline
        self.compared: set[int] = set()

    def examine(self, nodes: Sequence[int], timeout: float | None = None, *, may_hang: bool = True) -> None:
        """Without `may_hang`, running out of time only means that the nodes are slow."""
        subject, model = self._subject, self._model
        pending = [each for each in nodes if all(self._has_value(name) for name in model.reads[each])]
        while pending := subject.active(pending):
            seen = subject.observe(subject.supported(pending), "run", timeout)
            if seen.failure is None:
                pending = self._judge_all(seen)
                continue
            is_slow = seen.failure.kind == "hang" and not (may_hang and seen.failure.stage == "run")
            faults = [] if is_slow else Locator(subject, pending, seen.failure).locate()
            for fault in faults:
                subject.blame(fault)
            if not faults:
                # Reading every tensor can itself upset MIGraphX, and a part may still go through.
                middle = len(pending) // 2
                for half in (pending[:middle], pending[middle:]) if middle else ():
                    if time.monotonic() < self._deadline:
                        self.examine(half, timeout, may_hang=may_hang)
                return

    def _has_value(self, name: str) -> bool:
        known = self._trace.evaluation
        return name in self._model.stored or name in self._trace.feeds or name in known.specs

    def _judge_all(self, seen: Observation) -> list[int]:
        """Returns the nodes that were fed spoiled values, and so need another run."""
        subject, model = self._subject, self._model
        spoiled: set[str] = set()
        again = []
        for index in seen.nodes:
            names = [name for name in model.writes[index] if name in seen.tensors]
            if not spoiled.isdisjoint(model.reads[index]):
                again.append(index)
                spoiled.update(model.writes[index])
            elif names and index not in subject.replaced and not self._judge(index, names, seen):
                spoiled.update(model.writes[index])
        return again

    def _judge(self, index: int, names: list[str], seen: Observation) -> bool:
        """Whether later nodes can go on from this node's results."""
        subject = self._subject
        has_numbers = all(map(self._trace.is_true, names)) and not is_random(self._model.nodes[index], self._model)
        if has_numbers:
            self.compared.add(index)
        difference = self._difference(names, seen, has_numbers)
        if difference is None:
            if not has_numbers:
                subject.stand_in(index)
            return has_numbers
        excuse = None
        if difference.kind == "values":
            difference, excuse = self._second_look(index, seen, difference)
        fault = Fault(subject=subject, index=index, difference=difference, excuse=excuse)
        subject.blame(fault if excuse or len(seen.nodes) == 1 else self._attribute(fault, names, seen, has_numbers))
        if index not in subject.replaced:
            subject.stand_in(index)
        return False

    def _difference(self, names: list[str], seen: Observation, has_numbers: bool = True) -> Difference | None:
        for name in names:
            got, spec = seen.tensors.get(name), self._trace.spec(name)
            if got and spec and (name not in self._outputs or spec.size == 1):
                # Broadcasting ignores leading axes of 1, so they are a fault only once something goes wrong.
                got = without_extra_rank(got, spec)
            difference = form_difference(name, got, spec, strict=name in self._outputs)
            expected = self._trace.array(name) if has_numbers and not difference else None
            if expected is not None:
                difference = output_difference(name, got, expected, self._subject.bench.tolerance)
            if difference:
                return difference
        return None

    def _second_look(
        self, index: int, seen: Observation, first: Difference
    ) -> tuple[Difference, Literal["tie", "drift"] | None]:
        """Judge the node by what the reference makes of the very inputs that MIGraphX gave it."""
        bench, model = self._subject.bench, self._model
        arrays = self._actual_inputs(index, seen)
        if arrays is None:
            return first, None
        alone, feeds = with_inputs(model, self._trace, index, arrays)
        try:
            expected = bench.reference.run(alone, feeds)
        except CannotRun:
            return first, None
        if not all(isinstance(each, np.ndarray) for each in expected):
            return first, None
        found = [seen.tensors.get(name) for name in alone.outputs]
        outputs = [each and without_extra_rank(each, spec_of(want)) for each, want in zip(found, expected, strict=True)]
        got = [each.array() if each else None for each in outputs]

        def differences(slacks: Sequence[Array | None]) -> list[Difference]:
            rows = zip(alone.outputs, outputs, got, expected, slacks, strict=True)
            found = (
                output_difference(name, output, want, bench.tolerance, slack)
                for name, output, array, want, slack in rows
                if array is None or not noise.is_requantization_rounding(alone.nodes[0].op_type, array, want)
            )
            return [each for each in found if each]

        wrong = differences([None] * len(expected))
        if not wrong or noise.is_undefined_for_nan(alone.nodes[0].op_type, feeds):
            return first, "drift"
        if noise.is_tie(alone, feeds, got, expected):
            return wrong[0], "tie"
        if bench.tolerance.is_automatic and not differences(noise.noise(bench.reference, alone, feeds, expected)):
            return wrong[0], "drift"
        return wrong[0], None

    def _actual_inputs(self, index: int, seen: Observation) -> Feeds | None:
        arrays = {}
        for name in self._model.reads[index]:
            expected, output = self._trace.array(name), seen.tensors.get(name)
            if expected is None:
                return None
            got = output.array() if output and expected.size else None
            arrays[name] = expected if got is None else got.reshape(expected.shape).astype(expected.dtype)
        return arrays

    def _attribute(self, fault: Fault, names: list[str], seen: Observation, has_numbers: bool) -> Fault:
        """If the node is right alone, blame a producer of the wrong rank or type, or name the company that it takes."""
        subject, model, index = self._subject, self._model, fault.index
        assert index is not None

        def shows(others: Collection[int]) -> bool:
            again = subject.observe(sorted({*others, index}), "run")
            return bool(again.failure or self._difference(names, again, has_numbers))

        if shows([]):
            return fault
        inside = set(seen.nodes)
        feeding = [each for each in model.ancestors([index], subject.replaced)[1:] if each in inside]
        context = smallest_context(shows, feeding) or feeding
        for each in sorted(context):
            for name in model.writes[each]:
                malformed = name in seen.tensors and form_difference(
                    name, seen.tensors[name], self._trace.spec(name), strict=True
                )
                if malformed and not shows(set(context) - {each}):
                    others = tuple(sorted({*context, index} - {each}))
                    return Fault(subject=subject, index=each, difference=malformed, context=others, surfaces_at=index)
        fault.context = tuple(sorted(context))
        return fault
