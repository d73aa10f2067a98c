"""Holds a written package against the original, from end to end."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmfix.compare.baseline import Differs
from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.graph import infer
from rocmfix.graph.cost import model_cost
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.packages.planning import Plan
from rocmfix.session import Session
from rocmfix.targets.reference.child import Child, ChildFailed
from rocmfix.targets.reference.reference import CannotRun

_CHOOSERS = frozenset({"NonMaxSuppression", "TopK"})
"""They order nearly equal scores, so rounding can change which rows come out."""


class Verifier:
    """Raises Differs, and UnavailableError where there can be no verdict."""

    def __init__(self, session: Session, folder: Path) -> None:
        assert session.engine
        self._session, self._folder, self._engine = session, folder, session.engine
        target = self._engine.target
        self._options = replace(session.settings.engine, target=target.name, arch=target.arch)
        self._child = Child("rocmfix.packages.trial", limits_memory=False)
        self.largest = 0.0
        self.notes: list[str] = []

    def verify(self, plans: Sequence[Plan]) -> None:
        with closing(self._child):
            for number, plan in enumerate(plans):
                self._verify(number, plan)
            if problem := self._call("run_original", next(iter(plans[0].samples.values()))):
                self.notes.append(f"An input that no profile serves will fail: {problem}.")

    def _verify(self, number: int, plan: Plan) -> None:
        self._session.settings.progress("running the package, and comparing it with the original")
        comparators = dict(self._comparators(plan))
        on_migraphx = self._is_affordable(plan, len(comparators))
        if not on_migraphx:
            self.notes.append(
                f"The {self._engine.target.name} target is too slow to run the package whole. MIGraphX's parts were "
                "compared in pieces, and the whole package was compared with those parts on ONNX Runtime."
            )
        samples = [each.feeds for each in comparators.values()]
        results, compared = self._call("run_profile", number, samples, on_migraphx), 0
        for (words, comparator), run in zip(comparators.items(), results, strict=False):
            if isinstance(run, RocmfixError):
                raise run if isinstance(run, UnavailableError) else Differs(f"at {words}, {run}")
            if run.outputs is None:
                continue  # the host serves it
            comparison, compared = comparator.compare_package(run.outputs), compared + 1
            if not comparison.is_different:
                self.largest = max(self.largest, comparison.largest_gap)
            elif on_migraphx and self._is_tipped(number, plan, comparator, comparison, run.tensors):
                self.notes.append(
                    f"At {words}, rounding changed a result ({comparison.summary}). Each part is right on its own "
                    "inputs, and with all parts on ONNX Runtime the package gives the original's outputs."
                )
            else:
                raise Differs(f"at {words}, {comparison.summary}")
        if not compared:
            raise Differs("its programs serve none of the samples")

    def _comparators(self, plan: Plan) -> Iterator[tuple[str, Comparator]]:
        session, model = self._session, steady(plan.request.model)
        results = session.reference.run_each(model, list(plan.samples.values()))
        for (words, feeds), outputs in zip(plan.samples.items(), results, strict=True):
            if not isinstance(outputs, CannotRun):
                yield words, Comparator(session.reference, session.tolerance, model, feeds, outputs)

    def _is_affordable(self, plan: Plan, runs: int) -> bool:
        models = (part.model for part in plan.parts if part.reasons is None)
        seconds = sum(self._engine.target.seconds(model_cost(each, infer.infer(each))) for each in models)
        return seconds * runs <= self._session.settings.budget

    def _is_tipped(self, number: int, plan: Plan, whole: Comparator, comparison: Comparison, tensors: Feeds) -> bool:
        """Whether only rounding is left to blame. It can choose other rows, and otherwise has the noise floor."""
        session = self._session
        chooses = any(node.op_type in _CHOOSERS for node in whole.model.nodes)
        if not session.tolerance.is_automatic or not (chooses or whole.is_within_noise_floor(comparison)):
            return False
        for model in (part.model for part in plan.parts if part.reasons is None):
            feeds = {name: tensors[name] for name in model.inputs}
            own = Comparator(session.reference, session.tolerance, model, feeds, session.reference.run(model, feeds))
            result = own.compare_package([tensors[name] for name in model.outputs])
            if result.is_different and not plan.placer.has_tie and not own.is_within_noise_floor(result):
                return False
        (joined,) = self._call("run_profile", number, [whole.feeds], False)
        if isinstance(joined, RocmfixError) or joined.outputs is None:
            return False
        on_the_host = whole.compare_package(joined.outputs)
        return not on_the_host.is_different or whole.is_within_noise_floor(on_the_host)

    def _call(self, function: str, *arguments: Any) -> Any:
        try:
            return self._child.call(function, self._folder, self._options, *arguments, timeout=4 * self._engine.timeout)
        except ChildFailed as failure:
            raise UnavailableError(f"the package could not be run to its end ({failure})") from None
