"""Finds the node behind one failure: where it surfaces, then where it starts."""

from collections.abc import Callable, Collection, Sequence

from rocmfix.compare.tolerance import form_difference, output_difference
from rocmfix.diagnose.subject import Fault, OutOfTime, Subject, until_stage
from rocmfix.findings import Difference
from rocmfix.targets.migraphx.outcome import Failure

NEAR_NODES = 24
_HINTS = 2
_MAX_CONTEXT_TRIALS = 24


class Locator:
    """For one failure of one set of nodes."""

    def __init__(self, subject: Subject, nodes: Sequence[int], failure: Failure) -> None:
        self._subject, self._model, self._failure = subject, subject.model, failure
        self._nodes = subject.supported(nodes)
        self._until = until_stage(failure.stage)
        # Waiting out the whole limit at each step would take minutes; the result is confirmed at the full limit.
        self._timeout = max(subject.bench.engine.timeout / 8, 1.5) if failure.kind == "hang" else None

    def locate(self) -> list[Fault]:
        """Empty if no piece of these nodes fails the way that they did."""
        faults = self._locate()
        if self._timeout and not (faults and self._still_hangs(faults[0])):
            # Many slow nodes can add up to the limit. Then no one node is at fault.
            return []
        return faults

    def _locate(self) -> list[Fault]:
        index = self._hinted()
        alone = index is not None
        index = self._bisect() if index is None else index
        if index is None:
            return []
        support = self._subject.supported([index])
        failure = self._failure if alone else self._fails(support)
        if failure is None:
            return self._upstream(index, self._before(index)) or self._beside_others(index)
        if len(support) > 1 and not self._fails([index]):
            # It takes its constants as MIGraphX computes them, so one of those may be what is wrong.
            return self._upstream(index, support) or [self._fault(index, failure, support)]
        return [self._fault(index, failure)]

    def _fails(self, nodes: Sequence[int]) -> Failure | None:
        """The same failure. Another one is a different fault, or was caused by the cut."""
        failure = self._subject.ask(nodes, self._until, timeout=self._timeout).failure
        if failure is None or failure.identity == self._failure.identity:
            return self._failure if failure and self._timeout else failure
        # An overrun heap aborts in one run, trips an assertion in the next and hangs in a third.
        return failure if failure.kind == self._failure.kind == "crash" and self._until == "run" else None

    def _still_hangs(self, fault: Fault) -> bool:
        assert fault.index is not None
        piece = self._subject.supported([fault.index, *fault.context])
        return len(fault.context) <= NEAR_NODES and self._subject.ask(piece, self._until).failure is not None

    def _hinted(self) -> int | None:
        """Error texts often name the operator, and one small probe then saves a search."""
        said = self._failure.brief.lower().replace("_", "")
        named = [each for each in self._nodes if self._model.nodes[each].op_type.lower() in said]
        named.sort(key=lambda each: -len(self._model.nodes[each].op_type))
        for index in named[:_HINTS] if self._failure.kind == "exception" else ():
            if len(self._subject.supported([index])) == 1 and self._fails([index]):
                return index
        return None

    def _bisect(self) -> int | None:
        nodes, low, high = self._nodes, 0, len(self._nodes)
        try:
            while high - low > 1:
                self._subject.bench.progress(f"locating a {self._failure.stage} failure among {high - low} nodes")
                middle = (low + high) // 2
                low, high = (low, middle) if self._fails(nodes[:middle]) else (middle, high)
            return nodes[high - 1] if nodes and (high < len(nodes) or self._fails(nodes)) else None
        except OutOfTime:
            raise OutOfTime(nodes[low:high]) from None

    def _before(self, index: int) -> list[int]:
        return [each for each in self._nodes if each <= index]

    def _upstream(self, index: int, piece: list[int]) -> list[Fault]:
        """The earlier nodes whose results MIGraphX gets wrong, and without which this one passes."""
        subject, inside = self._subject, set(piece)
        feeding = [each for each in self._model.ancestors([index], subject.replaced) if each in inside][1:]
        for by_value in (False, True):
            roots = self._wrong_values(feeding) if by_value else self._wrong_forms(sorted(feeding))
            for blamed in (*([root] for root in roots), *([list(roots)] if len(roots) > 1 else [])):
                if not self._fails(subject.supported(piece, without=blamed)):
                    return [self._caused_by(root, roots[root], index, piece) for root in blamed]
        return []

    def _wrong_forms(self, nodes: list[int]) -> dict[int, Difference]:
        subject, roots, spoiled = self._subject, {}, set[str]()
        seen = subject.observe(nodes, "parse").tensors
        for index in nodes:
            names = [name for name in self._model.writes[index] if name in seen]
            differences = (form_difference(name, seen[name], subject.trace.spec(name), strict=True) for name in names)
            wrong = [each for each in differences if each]
            if wrong and spoiled.isdisjoint(self._model.reads[index]):
                roots[index] = wrong[0]
            spoiled.update(each.tensor for each in wrong)
        return roots

    def _wrong_values(self, nearest_first: list[int]) -> dict[int, Difference]:
        """Before the run stage only constants have values. In it, a node that writes out of bounds shows here."""
        subject, model = self._subject, self._model
        constant = [each for each in nearest_first if model.constants.issuperset(model.writes[each])]
        for index in sorted((nearest_first if self._until == "run" else constant)[:NEAR_NODES]):
            for name, got in subject.observe(subject.supported([index]), "run").tensors.items():
                expected = subject.trace.array(name) if subject.trace.is_true(name) else None
                if name in model.writes[index] and expected is not None:
                    difference = output_difference(name, got, expected, subject.bench.tolerance)
                    if difference:
                        return {index: difference}
        return {}

    def _caused_by(self, root: int, difference: Difference, index: int, piece: list[int]) -> Fault:
        feeding, between = set(self._model.ancestors([index], self._subject.replaced)), {root}
        for each in piece:
            if each in feeding and any(self._model.producer.get(name) in between for name in self._model.reads[each]):
                between.add(each)
        fault = self._fault(root, self._failure, between)
        fault.difference, fault.surfaces_at = difference, index
        return fault

    def _beside_others(self, index: int) -> list[Fault]:
        """The node fails only with company: its inputs' strides, a fusion, or a name that an earlier node took."""

        def shows(nodes: Collection[int]) -> bool:
            return self._fails(self._subject.supported([*nodes, index])) is not None

        earlier = self._before(index)[:-1]
        inside = set(earlier)
        feeding = [each for each in self._model.ancestors([index], self._subject.replaced) if each in inside]
        context = smallest_context(shows, list(dict.fromkeys([*feeding, *reversed(earlier)])))
        return [self._fault(index, self._failure, earlier if context is None else context)]

    def _fault(self, index: int, failure: Failure, context: Collection[int] = ()) -> Fault:
        others = tuple(sorted(set(context) - {index}))
        return Fault(subject=self._subject, index=index, failure=failure, context=others)


def smallest_context(shows: Callable[[Collection[int]], bool], nearest_first: list[int]) -> list[int] | None:
    """A few of the candidates that still show a fault: take ever more of them, then drop what is not needed."""
    count = 1
    while not shows(nearest_first[:count]):
        if count >= len(nearest_first):
            return None
        count *= 2
    kept, chunk, trials = nearest_first[:count], max(min(count, len(nearest_first)) // 2, 1), 0
    while chunk and trials < _MAX_CONTEXT_TRIALS:
        for start in reversed(range(0, len(kept), chunk)):
            fewer, trials = kept[:start] + kept[start + chunk :], trials + 1
            if fewer and shows(fewer):
                kept = fewer
        chunk //= 2
    return kept
