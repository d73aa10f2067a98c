"""A model on MIGraphX. Every parse, compile and run is asked for here, and none is done twice."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import onnx

from rocmfix.errors import SimulatorGapError
from rocmfix.graph import digest, protos, shelf
from rocmfix.graph.load import inlined
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.runners import log
from rocmfix.runners.migraphx.cache import CacheEntry
from rocmfix.runners.migraphx.job import Answer, CompileOptions, Job
from rocmfix.runners.migraphx.outcome import Failure, Outcome
from rocmfix.runners.migraphx.worker.store import path_of
from rocmfix.runners.runner import Program

if TYPE_CHECKING:
    from rocmfix.runners.migraphx.engine import Engine

_Upto = Literal["parse", "compile"]
_FeedsByDigest = Mapping[str, Feeds]
_Keeper = Callable[[Outcome], None]
_SLOW_RUN_SECONDS = 0.5
_WITHOUT_OFFSETS = ("2.2.", "2.3.", "2.4.")
_ENTRY_BYTES = 4096
_DIFFERS = Failure("load", "exception", "the saved program does not do what the compiled one did")


def inputs_digest(feeds: Feeds, inputs: Iterable[str]) -> str:
    return digest.of_feeds({name: feeds[name] for name in inputs if name in feeds})


def _ignore(_outcome: Outcome) -> None:
    pass


class MigraphxProgram(Program[Outcome]):
    """A saved copy stands in for the program only while it does what the program did. Its failures never count."""

    def __init__(self, engine: Engine, model: Model, options: CompileOptions) -> None:
        self._engine, self._cache, self._model = engine, engine.cache, _in_its_files_order(model)
        shapes = {name: spec.dims for name, spec in model.input_specs.items() if spec.dims}
        self._options = options = replace(options, shapes={**shapes, **options.shapes})
        content = digest.as_migraphx_reads(self._model, options.shapes)
        choices = options.fp16, options.optimize, options.offload_copy
        self.key = digest.of_values(content, engine.build(options.switches), *choices)
        self._within_limits = self.key, options.timeout, tuple(options.stage_timeouts.items())

    def parsed(self) -> Outcome:
        return self._known("parse") or self._afresh("parse", {}).built

    def compiled(self) -> Outcome:
        return self._known("compile") or self._afresh("compile", {}).built

    def run(self, feeds: Feeds, ahead: Iterable[Feeds] = ()) -> Outcome:
        """The feeds `ahead` will be asked for next. They go into the same job, which spares loading the program."""
        samples = {inputs_digest(each, self._model.inputs): each for each in (feeds, *ahead)}
        if outcome := self._known_run(next(iter(samples))):
            self._log("run", outcome)
            return outcome
        built = self._known("compile")
        if built and built.failure:
            return built
        samples = {name: each for name, each in samples.items() if not self._known_run(name)}
        return (self._from_saved(built, samples) if built else self._afresh("compile", samples)).first()

    def saved(self) -> IO[bytes] | Failure:
        """The .mxr file, which the caller closes, or why there is none."""
        built = self._known("compile")
        file = self._cache.saved(self.key) if built else None
        if built is None or not (file or built.failure or self.key in self._cache.unsaved):
            built = self._afresh("compile", {}).built
            file = self._cache.saved(self.key)
        return file or built.failure or self._cache.unsaved.get(self.key, _DIFFERS)

    def exported(self, feeds: Feeds | None) -> tuple[Outcome, bytes | None]:
        """The .mxr file for the user, and what came of loading it and running it on any feeds. That does count."""
        file = self.saved()
        if isinstance(file, Failure):
            return Outcome(file), None
        with file:
            answer = self._load(file, [] if feeds is None else [feeds])
            return answer.first(), file.read()

    def _known(self, step: _Upto) -> Outcome | None:
        outcome = self._recall(step) or _answer_in(self._cache.entry(self.key), step)
        if outcome:
            self._log(step, outcome)
        return outcome

    def _known_run(self, feeds: str) -> Outcome | None:
        outcome, entry = self._recall(feeds), self._cache.entry(self.key)
        if outcome is None and entry and (outputs := self._cache.outputs(self.key, feeds)) is not None:
            return Answer(entry.outcome, [Outcome(seconds={"run": 0.0}, outputs=outputs)]).first()
        return outcome

    def _afresh(self, step: _Upto, samples: _FeedsByDigest) -> Answer:
        """Each result is kept as it comes, so that an interrupted command loses only the stage that it was in."""
        source, folder = self._source()
        job = Job(source, self._engine.target, self._options, step, folder, list(map(shelf.put_all, samples.values())))
        pending = iter(samples.items())
        with self._remembering_gaps(step, *samples), tempfile.TemporaryFile() as file:
            if step == "compile" and self.key not in self._cache.unsaved:
                job = replace(job, save_to=path_of(file))
            answer = self._perform(
                job,
                on_built=lambda built: self._keep_built(step, built, file if job.save_to else None),
                on_run=lambda run: self._keep_fresh_run(*next(pending), run),
            )
        failure = answer.built.failure
        return self._afresh(step, samples) if failure and failure.stage == "save" else answer

    def _source(self) -> tuple[bytes, Path]:
        """Old releases put even an absolute path after the folder's, and older ones read no offset."""
        model = self._model
        if (self._engine.info.version or "").startswith(_WITHOUT_OFFSETS):
            model = inlined(model)
        return model.proto.SerializeToString(), Path("/") if model.parking else model.folder

    def _keep_built(self, step: _Upto, built: Outcome, saved: IO[bytes] | None) -> None:
        failure, earlier = built.failure, self._cache.entry(self.key) or CacheEntry(Outcome())
        if failure and failure.stage == "save":
            self._cache.distrust(self.key, failure)
        elif failure and not failure.is_the_models:
            self._remember(step, built)
        elif failure:
            seen = earlier.outcome.failure
            is_confirmed = failure.kind != "crash" or bool(seen and seen.identity == failure.identity)
            self._cache.add_entry(self.key, CacheEntry(built, is_confirmed))
        else:
            if saved:
                self._cache.add_saved(self.key, saved)
            self._cache.add_entry(self.key, CacheEntry(built, runs=earlier.runs))

    def _keep_fresh_run(self, name: str, feeds: Feeds, run: Outcome) -> None:
        entry = self._cache.entry(self.key)
        assert entry
        self._cache.add_entry(self.key, replace(entry, runs={**entry.runs, name: _digest_of(run)}))
        if run.failure is None:
            self._cache.witnesses.put(self.key, {name: feeds}, shelf.burden(each.nbytes for each in feeds.values()))
        self._keep_run(name, entry.outcome, run)

    def _keep_run(self, name: str, built: Outcome, run: Outcome) -> None:
        """A card is quick, and may give other numbers the next time."""
        self._remember(name, Answer(built, [run]).first(), shelf.burden(len(each.data) for each in run.outputs or ()))
        if run.outputs and run.seconds["run"] > _SLOW_RUN_SECONDS and not self._engine.target.is_card:
            self._cache.add_outputs(self.key, name, run.outputs)

    def _from_saved(self, built: Outcome, samples: _FeedsByDigest) -> Answer:
        """The first job on a new copy repeats a run of the program itself, to see that they agree."""
        entry, file = self._cache.entry(self.key), self._cache.saved(self.key)
        if entry is None or file is None:
            return self._afresh("compile", samples)
        asked = {**(self._cache.witnesses.get(self.key) or {}), **samples}
        self._cache.witnesses.forget(self.key)
        try:
            with file:
                copy = self._load(file, asked.values())
        except SimulatorGapError:
            return self._afresh("compile", samples)
        runs = dict(zip(asked, copy.runs, strict=False))
        if copy.built.failure or any(_digest_of(runs[name]) != entry.runs[name] for name in runs.keys() & entry.runs):
            self._cache.distrust(self.key, copy.built.failure or _DIFFERS)
        elif all(name in entry.runs or not run.failure for name, run in runs.items()):
            for name, run in runs.items():
                self._keep_run(name, built, run)
            if first := runs.get(next(iter(samples))):
                return Answer(built, [first])
        return self._afresh("compile", samples)

    def _load(self, file: IO[bytes], samples: Iterable[Feeds]) -> Answer:
        job = Job(
            Path(path_of(file)), self._engine.target, self._options, "load", samples=list(map(shelf.put_all, samples))
        )
        return self._perform(job)

    def _perform(self, job: Job, on_built: _Keeper = _ignore, on_run: _Keeper = _ignore) -> Answer:
        steps = chain([(job.action, on_built)], repeat(("run", on_run)))
        start = time.perf_counter()

        def on_outcome(outcome: Outcome) -> None:
            nonlocal start
            action, keep = next(steps)
            self._log(action, outcome, time.perf_counter() - start)
            start = time.perf_counter()
            keep(outcome)

        return self._engine.worker.run(job, on_outcome)

    @contextlib.contextmanager
    def _remembering_gaps(self, *question: str) -> Iterator[None]:
        gaps, key = self._cache.gaps, (self.key, *question)
        if key in gaps:
            raise SimulatorGapError(gaps[key])
        try:
            yield
        except SimulatorGapError as gap:
            gaps[key] = str(gap)
            raise

    def _recall(self, question: str) -> Outcome | None:
        return self._cache.outcomes.get((self._within_limits, question))

    def _remember(self, question: str, outcome: Outcome, size: int = 0) -> None:
        """Only until the command ends, and only for these time limits."""
        self._cache.outcomes.put((self._within_limits, question), outcome, size + _ENTRY_BYTES)

    def _log(self, action: str, outcome: Outcome, seconds: float | None = None) -> None:
        failure = outcome.failure
        ending = f"{failure.kind} in {failure.stage}" if failure else "ok"
        log.Line(action, self.key, log.subject(self._model, self._engine.target.name), seconds, ending).write()


def _in_its_files_order(model: Model) -> Model:
    """Loading sorts the nodes, and some releases of MIGraphX refuse a file that is not sorted."""
    if model.file and model.origins:
        for graph in protos.all_graphs(model.proto.graph):
            if any(model.origins[node.name].index != place for place, node in enumerate(graph.node)):
                return Model(onnx.load(model.file, "protobuf", load_external_data=False), model.folder)
    return model


def _answer_in(entry: CacheEntry | None, step: _Upto) -> Outcome | None:
    if entry is None:
        return None
    outcome = entry.outcome
    if step == "parse" and "parse" in outcome.seconds:
        return Outcome(seconds={"parse": outcome.seconds["parse"]}, shapes=outcome.shapes)
    is_known = entry.is_confirmed if outcome.failure else step in outcome.seconds
    return outcome if is_known else None


def _digest_of(run: Outcome) -> str:
    if run.failure:
        return digest.of_values(run.failure.identity)
    arrays = {str(place): output.array() for place, output in enumerate(run.outputs or ())}
    return digest.of_feeds({name: array for name, array in arrays.items() if array is not None})
