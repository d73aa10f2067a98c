"""Finds the node behind one failure: where it surfaces, then where it starts."""

from collections.abc import Collection, Sequence

from rocmfix.compare.tolerance import form_difference, output_difference
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.limits import machine_limit, may_be_a_nodes_fault
from rocmfix.diagnose.prober import Prober, until_confirmed, until_stage
from rocmfix.findings import Difference
from rocmfix.graph.cut import cut
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.search.bisect import first_failing, narrow
from rocmfix.search.minimize import grow_and_minimize
from rocmfix.search.signature import Signature

NEAR_NODES = 24
_HINTS = 2


class Locator:
    """For one failure of one set of nodes."""

    def __init__(self, prober: Prober, nodes: Sequence[int], failure: Failure) -> None:
        self._prober, self._model, self._failure = prober, prober.model, failure
        self._nodes = prober.supported(nodes)
        self._signature, self._until = Signature.of(failure), until_stage(failure.stage)
        # Where each probe builds kernels, the probes must be few and small.
        self._is_costly = prober.harness.target.optimizes and failure.stage != "parse"
        # Waiting out the whole limit at each step would take minutes; the result is confirmed at the full limit.
        self._timeout = max(failure.cpu_seconds / 8, 1.5) if failure.is_timeout else None

    def locate(self) -> list[Fault]:
        """Empty if no piece of these nodes fails the way that they did."""
        if not may_be_a_nodes_fault(self._prober.harness.engine, self._failure):
            return []
        if self._is_costly:
            computing = self._prober.computing(self._nodes)
            if len(stretch := narrow(computing, self._fails_supported)) < len(computing):
                self._nodes = self._prober.supported(stretch)
        faults = self.locate_by_name() or self._blame(first_failing(self._nodes, self._fails, self._show_progress))
        if self._timeout and not (faults and self._still_hangs(faults[0])):
            # Many slow nodes can add up to the limit. Then no one node is at fault.
            return []
        return faults

    def locate_by_name(self) -> list[Fault]:
        """Empty unless the failure's text leads to a node."""
        return [] if self._is_costly or self._failure.kind != "exception" else self._blame(self._hinted())

    def _blame(self, index: int | None) -> list[Fault]:
        if index is None:
            return []
        support = self._prober.supported([index])
        failure = self._fails(support)
        if failure is None:
            return self._upstream(index, self._before(index)) or self._beside_others(index)
        if len(support) > 1 and not self._fails([index]):
            # It takes its constants as MIGraphX computes them, so one of those may be what is wrong.
            return self._upstream(index, support) or [self._prober.fault(index, support, failure=failure)]
        return [self._prober.fault(index, failure=failure)]

    def _fails(self, nodes: Sequence[int]) -> Failure | None:
        """The same failure. Another one is a different fault, or was caused by the cut."""
        failure = self._prober.ask(nodes, self._until, timeout=self._timeout).failure
        if not self._signature.matches(failure):
            return None
        return self._failure if self._timeout else failure

    def _still_hangs(self, fault: Fault) -> bool:
        assert fault.index is not None
        piece = self._prober.supported([fault.index, *fault.context])
        until = until_confirmed(self._failure.stage, self._failure)
        failure = self._prober.ask(piece, until).failure if len(fault.context) <= NEAR_NODES else None
        if failure is None or (failure.kind != "hang" and failure.stage != self._failure.stage):
            return False
        alone = cut(self._model, self._prober.trace, piece)
        return not machine_limit(self._prober.harness.engine, alone, failure)

    def _hinted(self) -> int | None:
        """Error texts often name the operator, and a search among those nodes alone takes only small pieces."""
        said, nodes = self._failure.brief.lower().replace("_", ""), self._model.nodes
        kinds = {nodes[each].op_type for each in self._nodes}
        for kind in sorted((each for each in kinds if each.lower() in said), key=lambda each: (-len(each), each))[
            :_HINTS
        ]:
            named = [each for each in self._nodes if nodes[each].op_type == kind]
            if self._fails_supported(named):
                index = first_failing(named, self._fails_supported, self._show_progress)
                return index if index is not None and self._fails_supported([index]) else None
        return None

    def _fails_supported(self, nodes: Sequence[int]) -> Failure | None:
        return self._fails(self._prober.supported(nodes))

    def _show_progress(self, count: int) -> None:
        self._prober.harness.progress(f"locating a {self._failure.stage} failure: among {count} nodes")

    def _before(self, index: int) -> list[int]:
        return [each for each in self._nodes if each <= index]

    def _upstream(self, index: int, piece: list[int]) -> list[Fault]:
        """The earlier nodes whose results MIGraphX gets wrong, and without which this one passes."""
        prober, inside = self._prober, set(piece)
        feeding = [each for each in self._model.ancestors([index], prober.replaced) if each in inside][1:]
        for by_value in (False, True):
            roots = self._wrong_values(feeding) if by_value else self._wrong_forms(sorted(feeding))
            for blamed in (*([root] for root in roots), *([list(roots)] if len(roots) > 1 else [])):
                if not self._fails(prober.supported(piece, without=blamed)):
                    return [self._caused_by(root, roots[root], index, piece) for root in blamed]
        return []

    def _wrong_forms(self, nodes: list[int]) -> dict[int, Difference]:
        prober, roots, spoiled = self._prober, {}, set[str]()
        seen = prober.observe(nodes, "parse").tensors
        for index in nodes:
            names = [name for name in self._model.writes[index] if name in seen]
            differences = (form_difference(name, seen[name], prober.trace.spec(name), strict=True) for name in names)
            wrong = [each for each in differences if each]
            if wrong and spoiled.isdisjoint(self._model.reads[index]):
                roots[index] = wrong[0]
            spoiled.update(each.tensor for each in wrong)
        return roots

    def _wrong_values(self, nearest_first: list[int]) -> dict[int, Difference]:
        """Before the run stage only constants have values. In it, a node that writes out of bounds shows here."""
        prober, model = self._prober, self._model
        constant = [each for each in nearest_first if model.constants.issuperset(model.writes[each])]
        for index in sorted((nearest_first if self._until == "run" else constant)[:NEAR_NODES]):
            for name, got in prober.observe(prober.supported([index]), "run").tensors.items():
                expected = prober.trace.array(name) if prober.trace.is_true(name) else None
                if name in model.writes[index] and expected is not None:
                    difference = output_difference(name, got, expected, prober.harness.tolerance)
                    if difference:
                        return {index: difference}
        return {}

    def _caused_by(self, root: int, difference: Difference, index: int, piece: list[int]) -> Fault:
        feeding, between = set(self._model.ancestors([index], self._prober.replaced)), {root}
        for each in piece:
            if each in feeding and any(self._model.producer.get(name) in between for name in self._model.reads[each]):
                between.add(each)
        return self._prober.fault(root, between, failure=self._failure, difference=difference, surfaces_at=index)

    def _beside_others(self, index: int) -> list[Fault]:
        """The node fails only with company: its inputs' strides, a fusion, or a name that an earlier node took."""

        def shows(nodes: Collection[int]) -> bool:
            return self._fails(self._prober.supported([*nodes, index])) is not None

        earlier = self._before(index)[:-1]
        inside = set(earlier)
        feeding = [each for each in self._model.ancestors([index], self._prober.replaced) if each in inside]
        context = grow_and_minimize(list(dict.fromkeys([*feeding, *reversed(earlier)])), shows)
        return [self._prober.fault(index, earlier if context is None else context, failure=self._failure)]
