"""Gives a written package its self-tests, and holds it against the original from end to end."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmfix.compare.comparator import Comparator
from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.graph import infer
from rocmfix.graph.cost import model_cost
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.packages import excuses
from rocmfix.packages.contents import add_self_test, program_file
from rocmfix.packages.planning import Plan
from rocmfix.packages.self_tests import Candidate, SelfTests
from rocmfix.packages.trial import FailedProgram, Run, Way
from rocmfix.session import Session
from rocmfix.targets.reference.child import Child, ChildFailed
from rocmfix.targets.reference.reference import CannotRun
from rocmfix.verify.baseline import Differs


class Untestable(Exception):
    """No made-up input suits a program. It could not test itself where it runs, so it belongs on the host."""

    def __init__(self, file: str) -> None:
        self.file = file


class _Failed(Differs):
    def __init__(self, program: FailedProgram) -> None:
        super().__init__(program.problem)
        self.file = program.file


class Verifier:
    """Raises Differs, Untestable, and UnavailableError where there can be no verdict."""

    def __init__(self, session: Session, folder: Path) -> None:
        assert session.engine
        self._session, self._folder, self._engine = session, folder, session.engine
        target = self._engine.target
        self._options = replace(session.settings.engine, target=target.name, arch=target.arch)
        self._child = Child("rocmfix.packages.trial", limits_memory=False)
        self._gaps: list[float] = []
        self._is_all_measured = True
        self.compared = 0
        """The number of inputs on which the programs gave the original's outputs."""
        self.notes: list[str] = []

    @property
    def largest(self) -> float | None:
        """The largest difference in any run, excused or not. None where some profile never ran on MIGraphX."""
        return max(self._gaps, default=None) if self._is_all_measured else None

    def verify(self, plans: Sequence[Plan]) -> None:
        with closing(self._child):
            self._child.start()
            for number, plan in enumerate(plans):
                comparators = self._comparators(plan, plan.samples)
                self._verify(number, plan, comparators)
            self._verify_host(*comparators[0])

    def _verify(self, number: int, plan: Plan, comparators: Sequence[tuple[str, Comparator]]) -> None:
        self._session.settings.progress("making up the package's self-tests")
        maker = SelfTests(self._session, plan)
        candidates = {
            program_file(number, position, part): maker.candidates(position)
            for position, part in enumerate(plan.parts)
            if part.reasons is None
        }
        chosen = {file: self._add_next_test(file, each) for file, each in candidates.items()}
        self._session.settings.progress("running the package, and comparing it with the original")
        affordable = self._affordable_runs(plan, len(comparators))
        compared = None
        while compared is None:
            try:
                compared = self._compare(number, plan, comparators[:affordable], "tested")
            except _Failed as failed:
                # Either the program is wrong, or its test asks too much. The original decides.
                sample = chosen[failed.file].sample
                made_up = self._comparators(plan, {} if sample is None else {"a made-up sample": sample})
                self._compare(number, plan, [*made_up, *comparators[:1]], "untested")
                chosen[failed.file] = self._add_next_test(failed.file, candidates[failed.file])
        if affordable < len(comparators):
            self._is_all_measured &= compared > 0
            self.notes.append(
                f"The {self._engine.target.name} target cannot run the package whole on each input within --budget. "
                "MIGraphX's parts were compared in pieces. For the inputs that were left, the whole package was "
                "compared with those parts on ONNX Runtime."
            )
            compared += self._compare(number, plan, comparators[affordable:], "on the host")
        if not compared:
            raise Differs("its programs serve none of the samples")
        self.compared += compared

    def _add_next_test(self, file: str, candidates: Iterator[Candidate]) -> Candidate:
        candidate = next(candidates, None)
        if candidate is None:
            raise Untestable(file)
        add_self_test(self._folder, file, candidate.test)
        return candidate

    def _compare(self, number: int, plan: Plan, comparators: Sequence[tuple[str, Comparator]], way: Way) -> int:
        """Returns how many of the inputs the profile serves."""
        samples = [comparator.feeds for _, comparator in comparators]
        results, compared = self._call("run_profile", number, samples, way) if samples else [], 0
        for (words, comparator), run in zip(comparators, results, strict=False):
            if isinstance(run, FailedProgram):
                raise _Failed(run)
            if isinstance(run, RocmfixError):
                raise run if isinstance(run, UnavailableError) else Differs(f"at {words}, {run}")
            if run.outputs is None:
                continue  # the host serves it
            comparison, compared = comparator.compare_package(run.outputs), compared + 1
            if comparison.is_different:
                if way == "on the host" or not self._is_only_rounding(number, plan, comparator, run):
                    raise Differs(f"at {words}, {comparison.summary}")
                self.notes.append(
                    f"At {words}, rounding or a tie changed a result ({comparison.summary}). The original's own "
                    "result changes there in the same way, when it rounds otherwise or takes ties in another order."
                )
            if way == "tested" and comparison.pairs is not None:  # outputs of other lengths have no figure
                self._gaps.append(comparison.largest_gap)
        return compared

    def _verify_host(self, words: str, comparator: Comparator) -> None:
        """The package's copy of the original serves all that no profile does."""
        outputs = self._call("run_original", comparator.feeds)
        if isinstance(outputs, RocmfixError):
            self.notes.append(
                f"This package has no host to fall back on ({outputs}). So a run that its programs do not serve "
                "raises an error, and gives no outputs."
            )
        elif not excuses.is_right(comparator, outputs, allows_a_few=True):
            raise Differs(f"on the host at {words}, {comparator.compare_package(outputs).summary}")

    def _comparators(self, plan: Plan, samples: Mapping[str, Feeds]) -> list[tuple[str, Comparator]]:
        session, model = self._session, steady(plan.request.model)
        results = session.reference.run_each(model, list(samples.values())) if samples else []
        return [
            (words, Comparator(session.reference, session.tolerance, model, feeds, outputs))
            for (words, feeds), outputs in zip(samples.items(), results, strict=True)
            if not isinstance(outputs, CannotRun)
        ]

    def _affordable_runs(self, plan: Plan, wanted: int) -> int:
        models = (part.model for part in plan.parts if part.reasons is None)
        seconds = sum(self._engine.target.seconds(model_cost(each, infer.infer(each))) for each in models)
        budget = self._session.settings.budget
        return wanted if seconds * wanted <= budget else int(budget / seconds)

    def _is_only_rounding(self, number: int, plan: Plan, whole: Comparator, run: Run) -> bool:
        """The original can move that far, each part is right on its own inputs, and they are joined rightly."""
        session = self._session
        if run.outputs is None or not excuses.is_right(whole, run.outputs, allows_a_few=True):
            return False
        for model in (part.model for part in plan.parts if part.reasons is None):
            feeds = {name: run.tensors[name] for name in model.inputs}
            own = Comparator(session.reference, session.tolerance, model, feeds, session.reference.run(model, feeds))
            if not excuses.is_right(own, [run.tensors[name] for name in model.outputs]):
                return False
        (joined,) = self._call("run_profile", number, [whole.feeds], "on the host")
        if not isinstance(joined, Run) or joined.outputs is None:
            return False
        return excuses.is_right(whole, joined.outputs, allows_a_few=True)

    def _call(self, function: str, *arguments: Any) -> Any:
        try:
            return self._child.call(function, self._folder, self._options, *arguments, timeout=4 * self._engine.timeout)
        except ChildFailed as failure:
            raise UnavailableError(f"the package could not be run to its end ({failure})") from None
