"""The passes of `fix --fp16`."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from rocmfix.context import Context
from rocmfix.diagnose.attempt import WholeRun, run_limit, run_whole
from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.limits import machine_limit
from rocmfix.findings import Coverage, HalfPrecision, Stage
from rocmfix.graph import infer, protos
from rocmfix.graph.model import Model
from rocmfix.passes.draft import Draft, Repairs, since
from rocmfix.passes.half.accuracy import Accuracy, Case, Error, cases, worst
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.operators import HALF, HEAVY
from rocmfix.passes.half.plan import Plan
from rocmfix.passes.half.ranges import Reason
from rocmfix.passes.half.stage import STAGE, finding, skipped
from rocmfix.passes.half.survey import Survey, with_distinct_names
from rocmfix.passes.repair.candidates import precautions
from rocmfix.passes.repair.loop import Repaired, Repairer, RepairScope
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import GraphFacts
from rocmfix.verify.sample import Sample

_MOST_ROUNDS = 6
_ACCUMULATES = ("Reduce", "Norm", "Softmax", "AveragePool", "LpPool", "CumSum", "LRN")
_AROUND_A_SUM = frozenset({"Add", "Div", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub"})


def widen(draft: Draft, context: Context) -> Draft:
    """A model that has float16 already goes back to float32, which says what it is meant to compute."""
    model = draft.model
    types = {kind.tensor_type.elem_type for kind in infer.infer(model).types.values()}
    if HALF not in types | {tensor.data_type for tensor in protos.all_tensors(model.proto)}:
        return draft
    model = with_distinct_names(model)
    converter = Converter(model, Survey.of(context.reference, model, draft.sample).types, context.scratch)
    widened = converter.convert(())
    note = "The model has float16 tensors already. Its own graph, computed in float32, was taken as the original."
    accuracy = Accuracy(
        context.reference, widened, [Case("on the sample", draft.sample, is_made_up=False)], context.tolerance
    )
    for error in accuracy.on_reference(model) if accuracy.cases else ():
        note += f" In the file as it is, {error.summary}." * (error.excess > 1)
    return replace(draft, model=widened).adding(notes=[note])


def halve(draft: Draft, context: Context, prove: Callable[[Draft], Draft]) -> Draft:
    """`prove` repairs and verifies a float32 model."""
    halving = None
    if context.engine and draft.baseline and _one_run_can_prove(draft, context):
        halving = _Halving(draft, context)
        if done := halving.at_once():
            return done
    # A fault that float32 has too is repaired there, where the tolerance is tight.
    proved = prove(draft)
    is_proved = proved.repairs and proved.repairs.is_clean and proved.is_sound
    if not is_proved or not proved.diagnosis or proved.diagnosis.unfinished:
        return skipped(proved, "the model is not proved in float32")
    return (halving if halving and proved.model is draft.model else _Halving(proved, context)).after(proved)


def _one_run_can_prove(draft: Draft, context: Context) -> bool:
    """Where compiles are the cost, a healthy model takes one. Bodies and predictions need the repair loop."""
    has_bodies = any(any(protos.subgraphs(node)) for node in draft.model.nodes)
    if not context.harness().target.optimizes or has_bodies or draft.request.release or draft.model.is_random:
        return False
    facts = GraphFacts(draft.model, context.reference.trace(draft.model, draft.sample, keep_large=False))
    return not any(precautions(facts, Deployment(gpu_pipeline_seen=context.harness().target.is_gpu_pipeline), ()))


@dataclass(frozen=True)
class _Trial:
    """A half-precision model on the target, against the original."""

    model: Model
    attempt: WholeRun
    on_target: list[Error]
    """Empty if it was not run whole."""
    on_reference: list[Error]

    @property
    def error(self) -> Error:
        return worst([*self.on_target, *self.on_reference])


class _Halving:
    def __init__(self, draft: Draft, context: Context) -> None:
        assert draft.baseline
        self._draft, self._context, self._start = draft, context, time.perf_counter()
        resized = [Case("at another size", feeds) for feeds in draft.inputs.resized or ()]
        tried = [*cases(context.reference.trace(draft.model, draft.sample), draft.inputs.true_sizes), *resized]
        self._original = Accuracy(context.reference, draft.baseline.comparators[0].model, tried, context.tolerance)
        self._cases = [each for each in self._original.cases if not any(each is other for other in resized)]
        self._plan = Plan(draft.model, self._original.cases, context)
        self._first = self._try(self._plan.converter.convert(self._plan.half))

    @property
    def _harness(self) -> Harness:
        return replace(self._context.harness(), tolerance=self._original.tolerance, certifies=True)

    def at_once(self) -> Draft | None:
        """A flipped integer may be a fault of the target, which only float32 can tell from rounding."""
        trial = self._first
        if not trial.on_target or trial.error.excess > 1 or any(each.flipped for each in trial.on_target):
            return None
        trace = self._context.reference.trace(trial.model, self._draft.sample, keep_large=False)
        diagnosis = examine(trace, self._harness)
        if diagnosis.faults or diagnosis.unfinished:
            return None
        return self._accepted(replace(self._draft, diagnosis=diagnosis, repairs=Repairs()), trial)

    def after(self, proved: Draft) -> Draft:
        """The model is right on the target in float32, so float32 is a remedy for whatever is wrong now."""
        plan, trial, limit = self._plan, self._first, self._limit(proved)
        if limit > 1:
            note = "The float32 model already departs from the original on this target. That much more was allowed."
            proved = proved.adding(notes=[note])
        for _ in range(_MOST_ROUNDS):
            failure = trial.attempt.outcome.failure
            if failure and (why := machine_limit(self._harness.engine, trial.model, failure)):
                return skipped(proved, why)
            if trial.on_target and trial.error.excess <= limit:
                return self._accepted(_run_whole(proved, trial.model), trial)
            # A guess costs one compile, and locating costs many.
            if failure or trial.error.excess <= limit or not plan.keep(self._sums()):
                repaired = self._repaired(trial.model)
                trial = self._try(repaired.model) if repaired.changes else trial
                if repaired.diagnosis.unfinished and not repaired.diagnosis.errors:
                    return skipped(replace(proved, diagnosis=repaired.diagnosis), repaired.diagnosis.unfinished)
                is_run = bool(trial.on_target)
                if (is_run or (repaired.clean and not trial.attempt.outcome.failure)) and trial.error.excess <= limit:
                    proved = (
                        _run_whole(proved, trial.model) if is_run else replace(proved, diagnosis=repaired.diagnosis)
                    )
                    return self._accepted(proved.adding(changes=repaired.changes), trial)
                if not plan.keep(self._blamed(repaired.diagnosis)) and not plan.keep(self._all_but_products()):
                    break
            trial = self._try(plan.converter.convert(plan.half))
        return self._refused(proved, trial)

    def _try(self, model: Model) -> _Trial:
        harness, original, (sample, *others) = self._harness, self._original, self._cases
        harness.progress(f"trying the half-precision model on MIGraphX ({harness.target.name})")
        trace = harness.reference.trace(model, sample.feeds, keep_large=False)
        attempt = run_whole(trace, harness, "full", [each.feeds for each in others])
        outcomes = [attempt.outcome]
        if attempt.outcome.outputs is None or attempt.outcome.failure or model.is_random:
            outcomes = []
        else:
            fitting = int(run_limit(harness, "full") / max(harness.run_seconds(trace), 1e-3))
            outcomes += [harness.run(model, each.feeds, "run") for each in others[:fitting]]
        ran = zip(self._cases, outcomes, strict=False)
        on_target = [original.on_target(case, None if each.failure else each.outputs) for case, each in ran]
        return _Trial(model, attempt, on_target, original.on_reference(model) + self._emulated(len(on_target)))

    def _emulated(self, covered: int) -> list[Error]:
        """Against the original, on the cases that the target did not run."""
        run = self._cases[:covered]
        left = [each for each in self._original.cases if not any(each is other for other in run)]
        return self._original.on_reference(self._plan.converter.emulate(self._plan.half), left) if left else []

    def _limit(self, proved: Draft) -> float:
        """An approximate repair or a deleted quantization has an error of its own, which was accepted already."""
        assert proved.diagnosis
        own = self._original.on_reference(proved.model) if proved.is_approximate else []
        if proved.diagnosis.outputs is not None and not proved.model.is_random:
            own.append(self._original.on_target(self._cases[0], proved.diagnosis.outputs))
        excess = max((each.excess for each in own if each.relative <= 0.1), default=0.0)
        return 1 + 2 * excess if excess > 0.2 and self._original.tolerance.is_automatic else 1

    def _repaired(self, model: Model) -> Repaired:
        """Only by exact repairs."""
        draft, (sample, *others) = self._draft, self._cases
        harness = self._harness
        if harness.target.is_slow:  # single nodes are compared there, and have less rounding than a whole model
            harness = replace(harness, tolerance=self._context.tolerance.coarse())
        named = [Sample(each.words, each.feeds, each.is_made_up) for each in others]
        return Repairer(harness, RepairScope()).repair(model, [sample.feeds], draft.open_shapes, named)

    def _sums(self) -> Iterator[tuple[str, Reason]]:
        """A GPU sums in float16, and rewrites a variance as a difference of two squares."""
        nodes = self._plan.converter.nodes
        sums = [node for node in nodes.values() if any(word in node.op_type for word in _ACCUMULATES)]
        found = {node.name for node in sums}
        producer = {name: node for node in nodes.values() for name in node.output}
        for _ in range(2):
            before = (producer[each] for name in found for each in nodes[name].input if each in producer)
            found |= {node.name for node in before if node.op_type in _AROUND_A_SUM}
        return _on_target(found, "the model was wrong on the target with its sums in float16")

    def _blamed(self, diagnosis: Diagnosis) -> Iterator[tuple[str, Reason]]:
        """A Cast that was added stands for the nodes on both its sides."""
        names = set()
        for fault in (leaf for each in diagnosis.faults for leaf in each.leaves()):
            model = fault.model
            for index in () if fault.index is None else fault.group or [fault.index]:
                beside = [model.producer[each] for each in model.reads[index] if each in model.producer]
                beside += [each for name in model.writes[index] for each in model.consumers.get(name, ())]
                is_ours = model.nodes[index].name not in self._plan.converter.nodes and not fault.group
                names |= {model.nodes[each].name for each in (beside if is_ours else [index])}
        return _on_target(names, "MIGraphX gets it wrong in float16")

    def _all_but_products(self) -> Iterator[tuple[str, Reason]]:
        names = {name for name, node in self._plan.converter.nodes.items() if node.op_type not in HEAVY}
        return _on_target(names, "the model was wrong on the target with more than its products in float16")

    def _accepted(self, draft: Draft, trial: _Trial) -> Draft:
        plan, errors = self._plan, trial.on_target or trial.on_reference
        on_sample: Sequence[Error] = [each for each in errors if each.case is self._cases[0]]
        result = HalfPrecision(
            share=round(plan.share, 4),
            relative_error=max(each.relative for each in on_sample),
            max_abs_difference=max(each.largest for each in on_sample),
            changed_integers=max(each.flipped for each in on_sample),
            inputs_on_target=len(trial.on_target),
            float32_nodes=plan.float32_nodes(),
        )
        useless = finding("No node can be in float16", "The model keeps its precision.", severity="warning")
        passed = [Stage(name=name, status="passed") for name in ("repair", "verify")]
        draft = replace(draft, model=trial.model).adding_missing(*passed)
        stage = Stage(name=STAGE, status="passed", seconds=since(self._start))
        return draft.adding(stage, findings=[] if plan.half or plan.share else [useless]).recording(
            half_precision=result,
            max_abs_difference=max(each.largest for each in trial.on_reference if each.case is self._cases[0]),
        )

    def _refused(self, draft: Draft, trial: _Trial) -> Draft:
        failure = trial.attempt.outcome.failure
        seen = f"MIGraphX fails at its {failure.stage} stage" if failure else trial.error.summary
        message = f"It is right in float32. With {self._plan.share:.0%} of its arithmetic left in float16, {seen}."
        headline = "The model cannot be made right in half precision"
        found = finding(headline, message, migraphx_error=failure.text if failure else None)
        failed = (Stage(name=name, status="failed") for name in (STAGE, "verify"))
        unsound = replace(draft, repairs=replace(draft.repairs or Repairs(), is_sound=False))
        return unsound.adding(*failed, findings=[found]).without_verdict("no half-precision model was right")


def _run_whole(proved: Draft, model: Model) -> Draft:
    assert proved.diagnosis
    coverage = Coverage(nodes=len(model.nodes), covered=len(model.nodes), whole_model=True)
    return replace(proved, diagnosis=replace(proved.diagnosis, coverage=coverage))


def _on_target(names: set[str], detail: str) -> Iterator[tuple[str, Reason]]:
    return ((name, Reason("target", detail)) for name in names)
