"""Gives a written package its self-tests, and holds it against the original from end to end."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from rocmfix.compare.comparator import Comparator, Comparison
from rocmfix.compare.instability import require_verifiable
from rocmfix.context import Context
from rocmfix.errors import RocmfixError, UnavailableError
from rocmfix.graph import infer
from rocmfix.graph.cost import model_cost
from rocmfix.graph.model import Model
from rocmfix.graph.randomness import steady
from rocmfix.graph.tensors import Feeds
from rocmfix.packages import excuses
from rocmfix.packages.contents import add_self_test, program_file
from rocmfix.packages.half_precision import accurate
from rocmfix.packages.self_tests import ProposedTest, SelfTests
from rocmfix.packages.trial import Compiled, FailedProgram, ProfileRun, Way
from rocmfix.passes.half.accuracy import Deviation
from rocmfix.plan.result import Plan
from rocmfix.runners.migraphx import switches
from rocmfix.runners.migraphx.job import CompileOptions
from rocmfix.runners.migraphx.outcome import Failure
from rocmfix.runners.migraphx.worker.limits import return_freed_memory
from rocmfix.runners.migraphx.worker.store import path_of
from rocmfix.runners.reference.child import Child, ChildFailed
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample

_WITHIN_NOISE = (
    "Some values are outside the tolerance. The original's own values move about as far when it rounds otherwise."
)


class Untestable(Exception):
    """No made-up input suits a program. It could not test itself where it runs, so it belongs on the host."""

    def __init__(self, file: str) -> None:
        self.file = file


class _Failed(Differs):
    def __init__(self, program: FailedProgram) -> None:
        super().__init__(program.problem)
        self.file = program.file


class Verifier:
    """Raises Differs, Inaccurate, Untestable, and UnavailableError where there can be no verdict."""

    def __init__(self, context: Context, folder: Path) -> None:
        assert context.engine
        self._context, self._folder, self._engine = context, folder, context.engine
        target = self._engine.target
        self._options = replace(context.settings.engine, target=target.name, arch=target.arch)
        self._child = Child("rocmfix.packages.trial", limits_memory=False)
        self._saved: dict[str, Compiled] = {}
        self._gaps: list[float] = []
        self._is_all_measured = True
        self.compared = 0
        """The number of inputs on which the programs gave the original's outputs."""
        self.notes: list[str] = []
        self.deviations: list[Deviation] = []
        """Of the runs on MIGraphX, for the profiles that `--fp16` has converted."""

    @property
    def largest(self) -> float | None:
        """The largest difference in any run, excused or not. None where some profile never ran on MIGraphX."""
        return max(self._gaps, default=None) if self._is_all_measured else None

    def verify(self, plans: Sequence[Plan]) -> None:
        with contextlib.closing(self._child):
            self._child.start()
            for number, plan in enumerate(plans):
                with contextlib.ExitStack() as self._open_files:
                    self._verify(number, plan)
            for plan in {str(each.pinned): each for each in plans}.values():
                self._verify_host(plan)

    def _verify(self, number: int, plan: Plan) -> None:
        self._context.settings.progress("making up the package's self-tests")
        maker = SelfTests(self._context, plan)
        candidates = {
            program_file(number, position, part): maker.candidates(position)
            for position, part in enumerate(plan.parts)
            if part.reasons is None
        }
        chosen = {file: self._add_next_test(file, each) for file, each in candidates.items()}
        self._context.settings.progress("running the package, and comparing it with the original")
        samples = [*plan.samples, *plan.chunked_samples]
        affordable = self._affordable_runs(plan, len(samples))
        self._saved = self._compiled(chosen) if affordable else {}
        compared = None
        while compared is None:
            try:
                compared = self._compare(number, plan, samples[:affordable], "tested")
            except _Failed as failed:
                # Either the program is wrong, or its test asks too much. The original decides.
                sample = chosen[failed.file].sample
                made_up = [] if sample is None else [Sample("on a made-up sample", sample)]
                self._compare(number, plan, [*plan.samples[:1], *made_up], "untested")
                chosen[failed.file] = self._add_next_test(failed.file, candidates[failed.file])
        if affordable < len(samples):
            self._is_all_measured &= compared > 0
            self.notes.append(
                f"The {self._engine.target.name} target cannot run the package whole on each input within --budget. "
                "MIGraphX's parts were compared in pieces. For the inputs that were left, the whole package was "
                "compared with those parts on ONNX Runtime."
            )
            compared += self._compare(number, plan, samples[affordable:], "on the host")
        if not compared:
            raise Differs("its programs serve none of the samples")
        self.compared += compared

    def _compiled(self, files: Iterable[str]) -> dict[str, Compiled]:
        """The written files are known by their content, so these are the programs that the diagnosis compiled."""
        options, paths = CompileOptions(switches=dict.fromkeys(switches.in_use(), "")), {}
        for file in files:
            written = Model(onnx.load(self._folder / file, load_external_data=False), self._folder)
            program = self._engine.compile(written, options)
            saved = program.saved()
            if not isinstance(saved, Failure):
                paths[file] = Compiled(program.key, path_of(self._open_files.enter_context(saved)))
        return paths

    def _add_next_test(self, file: str, candidates: Iterator[ProposedTest]) -> ProposedTest:
        candidate = next(candidates, None)
        if candidate is None:
            raise Untestable(file)
        add_self_test(self._folder, file, candidate.test)
        return candidate

    def _compare(self, number: int, plan: Plan, samples: Sequence[Sample], way: Way) -> int:
        """Returns how many of the samples the profile serves."""
        if (baseline := self._baseline(plan, samples)) is None:
            return 0
        runs = self._run_profile(number, baseline.samples, way)
        if any(part.half for part in plan.parts):
            return self._compare_halved(number, plan, runs, way)

        def judge(sample: Sample, comparator: Comparator, outputs: Sequence[Any]) -> Comparison | None:
            if runs[sample].outputs is None:
                return None  # the host serves it
            if not sample.is_extreme:
                require_verifiable(comparator, outputs)
            comparison = comparator.compare_package(outputs)
            # Outputs of other lengths have no figure.
            if way == "tested" and comparison.pairs is not None and not sample.is_extreme:
                self._gaps.append(comparison.largest_gap)
            if comparison.differences and not comparison.is_different and not sample.is_extreme:
                self.notes.append(_WITHIN_NOISE)
            if not comparison.is_different or way == "on the host":
                return comparison
            if not self._is_only_rounding(number, plan, comparator, runs[sample]):
                return comparison
            self.notes.append(
                f"Rounding or a tie changed a result {sample.words} ({comparison.summary}). The original's own "
                "result changes there in the same way, when it rounds otherwise or takes ties in another order."
            )
            return None

        baseline.verify([run.outputs or () for run in runs.values()], judge)
        return sum(run.outputs is not None for run in runs.values())

    def _compare_halved(self, number: int, plan: Plan, runs: dict[Sample, ProfileRun], way: Way) -> int:
        served = {sample: run.outputs for sample, run in runs.items() if run.outputs is not None}
        deviations = accurate(self._context, number, plan, served)
        if way == "tested":
            self.deviations += deviations
            self._gaps += [each.largest for each in deviations]
        return len(served)

    def _run_profile(self, number: int, samples: Sequence[Sample], way: Way) -> dict[Sample, ProfileRun]:
        runs = {}
        results = self._call("run_profile", self._saved, number, way, samples=[each.feeds for each in samples])
        for sample, run in zip(samples, results, strict=False):
            if isinstance(run, FailedProgram):
                raise _Failed(run)
            if isinstance(run, RocmfixError):
                raise run if isinstance(run, UnavailableError) else Differs(f"{sample.words}, {run}")
            runs[sample] = run
        return runs

    def _verify_host(self, plan: Plan) -> None:
        """The package's copy of the original serves all that no profile does."""
        context, model = self._context, steady(plan.request.model)
        (comparator,) = Baseline(context.reference, model, plan.samples[:1], context.tolerance).comparators
        (outputs,) = self._call("run_original", samples=[comparator.feeds | plan.pinned])
        if isinstance(outputs, RocmfixError):
            self.notes.append(
                f"This package has no host to fall back on ({outputs}). So a run that its programs do not serve "
                "raises an error, and gives no outputs."
            )
        elif not excuses.is_right(comparator, outputs, allows_a_few=True):
            raise Differs(f"on the host, {comparator.compare_package(outputs).summary}")

    def _baseline(self, plan: Plan, samples: Sequence[Sample]) -> Baseline | None:
        """None where the original refuses them all."""
        context, model = self._context, steady(plan.request.model)
        for start in range(len(samples)):
            with contextlib.suppress(CannotRun):
                return Baseline(context.reference, model, samples[start:], context.tolerance)
        return None

    def _affordable_runs(self, plan: Plan, wanted: int) -> int:
        models = (part.model for part in plan.parts if part.reasons is None)
        seconds = sum(self._engine.target.seconds(model_cost(each, infer.infer(each))) for each in models)
        budget = self._context.settings.budget
        return wanted if seconds * wanted <= budget else int(budget / seconds)

    def _is_only_rounding(self, number: int, plan: Plan, whole: Comparator, run: ProfileRun) -> bool:
        """The original can move that far, each part is right on its own inputs, and they are joined rightly."""
        context = self._context
        if run.outputs is None or not excuses.is_right(whole, run.outputs, allows_a_few=True):
            return False
        for model in (part.model for part in plan.parts if part.reasons is None):
            feeds = {name: run.tensors[name] for name in model.inputs}
            own = Comparator(context.reference, context.tolerance, model, feeds, context.reference.run(model, feeds))
            if not excuses.is_right(own, [run.tensors[name] for name in model.outputs]):
                return False
        (joined,) = self._call("run_profile", self._saved, number, "on the host", samples=[whole.feeds])
        if not isinstance(joined, ProfileRun) or joined.outputs is None:
            return False
        return excuses.is_right(whole, joined.outputs, allows_a_few=True)

    def _call(self, function: str, *arguments: Any, samples: Sequence[Feeds]) -> list[Any]:
        arguments = self._folder, self._options, *arguments
        return_freed_memory()  # loading a program takes several times its size
        try:
            return self._child.call_each(function, *arguments, items=samples, timeout=4 * self._engine.timeout)
        except ChildFailed as failure:
            raise UnavailableError(f"the package could not be run to its end ({failure})") from None
