"""Runs a stretch of nodes on real values, and blames the ones that are wrong on the inputs that they were given."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rocmfix.compare import noise
from rocmfix.compare.comparator import Agreement
from rocmfix.compare.shrink import with_inputs
from rocmfix.compare.tolerance import form_difference, output_difference, without_extra_rank
from rocmfix.diagnose.fault import Excuse, Fault, errors
from rocmfix.diagnose.locate import Locator
from rocmfix.diagnose.prober import Observation, Prober
from rocmfix.findings import Difference
from rocmfix.graph.model import is_random
from rocmfix.graph.tensors import Feeds
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.search.minimize import grow_and_minimize


class Sweep:
    def __init__(self, prober: Prober, *, is_inner: bool = False) -> None:
        """`is_inner` says that the model's outputs are inner tensors of the user's."""
        self.prober, self._model, self._trace = prober, prober.model, prober.trace
        self._outputs = frozenset() if is_inner else prober.model.output_set
        self.compared: set[int] = set()
        self.has_timed_out = False

    def examine(self, nodes: Sequence[int]) -> Iterator[Fault]:
        pending = [each for each in nodes if all(map(self._trace.has_value, self._model.reads[each]))]
        while pending := self.prober.active(pending):
            seen = self.prober.observe(self.prober.supported(pending), "run")
            if seen.failure is None:
                pending = []
                yield from self._check_all(seen, pending)
                continue
            self.has_timed_out |= seen.failure.is_timeout
            faults = Locator(self.prober, pending, seen.failure).locate()
            self.prober = self.prober.past(faults)
            yield from faults
            if not faults:
                # Reading every tensor can itself upset MIGraphX, and a part may still go through.
                middle = len(pending) // 2
                if middle and not seen.failure.is_timeout:
                    yield from self.examine(pending[:middle])
                    yield from self.examine(pending[middle:])
                return

    def _check_all(self, seen: Observation, again: list[int]) -> Iterator[Fault]:
        """`again` gets the nodes that were fed spoiled values, and so need another run."""
        model, spoiled = self._model, set[str]()
        for index in seen.nodes:
            names = [name for name in model.writes[index] if name in seen.tensors]
            if not spoiled.isdisjoint(model.reads[index]):
                again.append(index)
            elif not names or index in self.prober.replaced:
                continue
            else:
                is_drawn = is_random(model.nodes[index], model)
                has_numbers = all(map(self._trace.is_true, names)) and not is_drawn
                if has_numbers or is_drawn:
                    self.compared.add(index)
                difference = self._difference(names, seen, has_numbers)
                if has_numbers and not difference:
                    continue
                faults = [self._blame(index, difference, names, seen, has_numbers)] if difference else []
                self.prober = self.prober.past(faults).standing_in([index])
                yield from faults
            spoiled.update(model.writes[index])

    def _difference(self, names: list[str], seen: Observation, has_numbers: bool) -> Difference | None:
        for name in names:
            got, spec = seen.tensors.get(name), self._trace.spec(name)
            if got and spec and (name not in self._outputs or spec.size == 1):
                # Broadcasting ignores leading axes of 1, so they are a fault only once something goes wrong.
                got = without_extra_rank(got, spec)
            difference = form_difference(name, got, spec, strict=name in self._outputs)
            expected = self._trace.array(name) if has_numbers and not difference else None
            if expected is not None:
                difference = output_difference(name, got, expected, self.prober.harness.tolerance)
            if difference:
                return difference
        return None

    def _on_actual_inputs(self, index: int, seen: Observation, first: Difference) -> tuple[Difference, Excuse | None]:
        """Compare with what the reference makes of the very inputs that MIGraphX gave the node."""
        harness, arrays = self.prober.harness, self._actual_inputs(index, seen)
        if arrays is None:
            return first, None
        alone, feeds = with_inputs(self._model, self._trace, [index], arrays)
        try:
            expected = harness.reference.run(alone, feeds)
        except CannotRun:
            return first, None
        if not all(isinstance(each, np.ndarray) for each in expected):
            return first, None
        got = [seen.tensors.get(name) for name in alone.outputs]
        comparison = harness.comparator(alone, feeds, expected).compare(got, is_inner=True)
        difference = next(iter(comparison.differences), first)
        if not comparison.is_different and noise.is_undefined_for_nan(alone.nodes[0].op_type, feeds):
            # A NaN that spreads over the whole result would excuse anything, so ask again without it.
            finite = Prober(harness, harness.reference.trace(alone, noise.without_nan(feeds)))
            if errors(Sweep(finite, is_inner=True).examine([0])):
                return difference, None
        if comparison.is_different:
            return difference, None
        return difference, "tie" if comparison.agreement is Agreement.TIE else "drift"

    def _actual_inputs(self, index: int, seen: Observation) -> Feeds | None:
        arrays = {}
        for name in self._model.reads[index]:
            expected, output = self._trace.array(name), seen.tensors.get(name)
            if expected is None:
                return None
            got = output.array() if output and expected.size else None
            arrays[name] = expected if got is None else got.reshape(expected.shape).astype(expected.dtype)
        return arrays

    def _blame(self, index: int, found: Difference, names: list[str], seen: Observation, has_numbers: bool) -> Fault:
        """If the node is right alone, blame a producer of the wrong rank or type, or name the company that it takes."""
        prober, model = self.prober, self._model
        difference, excuse = self._on_actual_inputs(index, seen, found) if found.kind == "values" else (found, None)

        def shows(others: Collection[int]) -> bool:
            again = replace(prober, layouts={}).observe(sorted({*others, index}), "run")
            return bool(again.failure or self._difference(names, again, has_numbers))

        if excuse or (len(seen.nodes) == 1 and not prober.layouts) or shows([]):
            return prober.fault(index, difference=difference, excuse=excuse)
        inside = set(seen.nodes)
        feeding = [each for each in model.ancestors([index], prober.replaced)[1:] if each in inside]
        # An optimizer can also change a node because of the nodes that come after it.
        company = seen.nodes if prober.harness.target.optimizes else feeding
        context = grow_and_minimize(feeding, shows) or prober.layout_producers(index) or list(company)
        return self._malformed_producer(index, context, seen, shows) or prober.fault(
            index, context, difference=difference
        )

    def _malformed_producer(
        self, index: int, context: list[int], seen: Observation, shows: Callable[[Collection[int]], bool]
    ) -> Fault | None:
        for each in sorted(context):
            for name in filter(seen.tensors.__contains__, self._model.writes[each]):
                malformed = form_difference(name, seen.tensors[name], self._trace.spec(name), strict=True)
                if malformed and not shows(set(context) - {each}):
                    return self.prober.fault(each, [*context, index], difference=malformed, surfaces_at=index)
        return None
