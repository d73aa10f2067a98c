"""The precision step: the model is to run in float16, and keeps float32 where it must."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmfix.context import Context
from rocmfix.diagnose.attempt import run_limit, run_whole
from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.limits import machine_limit
from rocmfix.findings import Coverage, HalfPrecision, Stage
from rocmfix.graph import infer, protos
from rocmfix.graph.model import Model
from rocmfix.passes.draft import Draft, Repairs, since
from rocmfix.passes.half.accuracy import Accuracy, Deviation, samples_for, worst
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.operators import HALF, HEAVY
from rocmfix.passes.half.precisions import Precisions
from rocmfix.passes.half.ranges import Float32Need, Float32Needs
from rocmfix.passes.half.stage import STAGE, finding, skipped
from rocmfix.passes.half.survey import Survey, with_distinct_names
from rocmfix.passes.repair.candidates import precautions
from rocmfix.passes.repair.loop import Repaired, Repairer, RepairScope
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.migraphx.outcome import Outcome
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
    accuracy = Accuracy(context.reference, widened, [Sample.first(draft.sample)], context.tolerance)
    if accuracy.samples and (own := accuracy.on_reference(model)[0]).excess > 1:
        note += f" In the file as it is, {own.summary}."
    return replace(draft, model=widened).adding(notes=[note])


def halve_at_once(draft: Draft, context: Context) -> Draft | None:
    """None for a model that may have a fault in float32 too. That is repaired there, where the tolerance is tight."""
    if context.engine and draft.baseline and _one_run_can_prove(draft, context):
        return _Halving(draft, context).at_once()
    return None


def halve_repaired(draft: Draft, context: Context) -> Draft:
    is_proved = draft.repairs and draft.repairs.is_clean and draft.is_sound
    if not is_proved or not draft.diagnosis or draft.diagnosis.unfinished:
        return skipped(draft, "the model is not proved in float32")
    return halve_examined(draft, context)


def halve_examined(draft: Draft, context: Context) -> Draft:
    """For a float32 model in which no fault was found."""
    if draft.baseline is None:
        return skipped(draft, "the reference cannot run the model")
    return _Halving(draft, context).after_float32()


def _one_run_can_prove(draft: Draft, context: Context) -> bool:
    """Where compiles are the cost, a healthy model takes one. Bodies and predictions need the repair loop."""
    has_bodies = any(any(protos.subgraphs(node)) for node in draft.model.nodes)
    if not context.harness().target.optimizes or has_bodies or draft.request.release or draft.model.is_random:
        return False
    facts = GraphFacts(draft.model, context.reference.trace(draft.model, draft.sample, keep_large=False))
    deployment = Deployment(gpu_pipeline_seen=context.harness().target.is_gpu_pipeline, prefers_loops=True)
    return not any(precautions(facts, deployment, ()))


@dataclass(frozen=True)
class _HalfRun:
    """A half-precision model on the target, against the original."""

    model: Model
    outcome: Outcome
    on_target: list[Deviation]
    """Empty if it was not run whole."""
    on_reference: list[Deviation]

    @property
    def worst(self) -> Deviation:
        return worst([*self.on_target, *self.on_reference])


class _Halving:
    def __init__(self, draft: Draft, context: Context) -> None:
        assert draft.baseline
        self._draft, self._context, self._start = draft, context, time.perf_counter()
        resized = [Sample("at another size", feeds, is_extreme=True) for feeds in draft.inputs.resized or ()]
        tried = [*samples_for(draft.model, draft.inputs), *resized]
        self._original = Accuracy(context.reference, draft.baseline.comparators[0].model, tried, context.tolerance)
        self._samples = [each for each in self._original.samples if each not in resized]
        """Those that the target can run."""
        self._precisions = Precisions(draft.model, self._original.samples, context, draft.caches)
        self._first = self._run(self._precisions.converted())

    @property
    def _harness(self) -> Harness:
        return replace(self._context.harness(), tolerance=self._original.tolerance, certifies=True)

    def at_once(self) -> Draft | None:
        """A flipped integer may be a fault of the target, which only float32 can tell from rounding."""
        run = self._first
        if not run.on_target or run.worst.excess > 1 or any(each.flipped for each in run.on_target):
            return None
        trace = self._context.reference.trace(run.model, self._draft.sample, keep_large=False)
        diagnosis = examine(trace, self._harness)
        if diagnosis.faults or diagnosis.unfinished:
            return None
        passed = (Stage(name=name, status="passed") for name in ("repair", "verify"))
        return self._accepted(replace(self._draft, diagnosis=diagnosis, repairs=Repairs()).adding_missing(*passed), run)

    def after_float32(self) -> Draft:
        """The model is right on the target in float32, so float32 is a remedy for whatever is wrong now."""
        proved, precisions, run = self._draft, self._precisions, self._first
        limit = self._limit(proved)
        if limit > 1:
            note = "The float32 model already departs from the original on this target. That much more was allowed."
            proved = proved.adding(notes=[note])
        for _ in range(_MOST_ROUNDS):
            failure, is_close = run.outcome.failure, run.worst.excess <= limit
            if failure and (why := machine_limit(self._harness.engine, run.model, failure)):
                return skipped(proved, why)
            if run.on_target and is_close:
                return self._accepted(proved, run)
            # A guess costs one compile, and locating costs many.
            if failure or is_close or not precisions.keep(self._sums()):
                repaired = self._repaired(run.model)
                run = self._run(repaired.model) if repaired.changes else run
                if ended := self._after_repairs(proved, repaired, run, limit):
                    return ended
                if not (precisions.keep(self._blamed(repaired.diagnosis)) or precisions.keep(self._all_but_products())):
                    break
            run = self._run(precisions.converted())
        return self._refused(proved, run)

    def _after_repairs(self, proved: Draft, repaired: Repaired, run: _HalfRun, limit: float) -> Draft | None:
        """None if more nodes need float32."""
        diagnosis = repaired.diagnosis
        if diagnosis.unfinished and not diagnosis.errors:
            return skipped(replace(proved, diagnosis=diagnosis), diagnosis.unfinished)
        is_tested = bool(run.on_target) or (repaired.clean and not run.outcome.failure)
        if not is_tested or run.worst.excess > limit:
            return None
        proved = proved if run.on_target else replace(proved, diagnosis=diagnosis)
        return self._accepted(proved.adding(changes=repaired.changes), run)

    def _run(self, model: Model) -> _HalfRun:
        harness, original, (first, *others) = self._harness, self._original, self._samples
        harness.progress(f"trying the half-precision model on MIGraphX ({harness.target.name})")
        trace = harness.reference.trace(model, first.feeds, keep_large=False)
        outcome = run_whole(trace, harness, "full", [each.feeds for each in others]).outcome
        on_target = []
        if outcome.outputs is not None and not outcome.failure and not model.is_random:
            fitting = others[: int(run_limit(harness, "full") / max(harness.run_seconds(trace), 1e-3))]
            on_target.append(original.on_target(first, outcome))
            on_target += [original.on_target(each, harness.run(model, each.feeds, "run")) for each in fitting]
        unrun = [each for each in original.samples if each not in self._samples[: len(on_target)]]
        emulated = original.on_reference(self._precisions.emulated(), unrun) if unrun else []
        return _HalfRun(model, outcome, on_target, original.on_reference(model) + emulated)

    def _limit(self, proved: Draft) -> float:
        """An approximate repair or a deleted quantization has an error of its own, which was accepted already."""
        assert proved.diagnosis
        own = self._original.on_reference(proved.model) if proved.is_approximate else []
        if proved.diagnosis.outputs is not None and not proved.model.is_random:
            own.append(self._original.on_target(self._samples[0], Outcome(outputs=[*proved.diagnosis.outputs])))
        excess = max((each.excess for each in own if each.relative <= 0.1), default=0.0)
        return 1 + 2 * excess if excess > 0.2 and self._original.tolerance.is_automatic else 1

    def _repaired(self, model: Model) -> Repaired:
        """Only by exact repairs."""
        harness, (first, *others) = self._harness, self._samples
        if harness.target.is_slow:  # single nodes are compared there, and have less rounding than a whole model
            harness = replace(harness, tolerance=self._context.tolerance.coarse())
        return Repairer(harness, RepairScope()).repair(model, [first.feeds], self._draft.open_shapes, others)

    def _sums(self) -> Float32Needs:
        """A GPU sums in float16, and rewrites a variance as a difference of two squares."""
        nodes = self._precisions.converter.nodes
        sums = [node for node in nodes.values() if any(word in node.op_type for word in _ACCUMULATES)]
        found = {node.name for node in sums}
        producer = {name: node for node in nodes.values() for name in node.output}
        for _ in range(2):
            before = (producer[each] for name in found for each in nodes[name].input if each in producer)
            found |= {node.name for node in before if node.op_type in _AROUND_A_SUM}
        return _on_target(found, "the model was wrong on the target with its sums in float16")

    def _blamed(self, diagnosis: Diagnosis) -> Float32Needs:
        """A Cast that was added stands for the nodes on both its sides."""
        names = set()
        for fault in (leaf for each in diagnosis.faults for leaf in each.leaves()):
            model = fault.model
            if fault.index is None:
                continue
            for index in fault.group or [fault.index]:
                beside = [model.producer[each] for each in model.reads[index] if each in model.producer]
                beside += [each for name in model.writes[index] for each in model.consumers.get(name, ())]
                is_ours = model.nodes[index].name not in self._precisions.converter.nodes and not fault.group
                names |= {model.nodes[each].name for each in (beside if is_ours else [index])}
        return _on_target(names, "MIGraphX gets it wrong in float16")

    def _all_but_products(self) -> Float32Needs:
        names = {name for name, node in self._precisions.converter.nodes.items() if node.op_type not in HEAVY}
        return _on_target(names, "the model was wrong on the target with more than its products in float16")

    def _accepted(self, draft: Draft, run: _HalfRun) -> Draft:
        precisions, found = self._precisions, run.on_target or run.on_reference
        on_sample: Sequence[Deviation] = [each for each in found if each.sample is self._samples[0]]
        result = HalfPrecision(
            share=round(precisions.share, 4),
            relative_error=max(each.relative for each in on_sample),
            max_abs_difference=max(each.largest for each in on_sample),
            changed_integers=max(each.flipped for each in on_sample),
            inputs_on_target=len(run.on_target),
            float32_nodes=precisions.float32_nodes(),
        )
        useless = finding("No node can be in float16", "The model keeps its precision.", severity="warning")
        if run.on_target and draft.diagnosis:
            outputs = tuple(run.outcome.outputs or ())
            coverage = Coverage(nodes=len(run.model.nodes), covered=len(run.model.nodes), whole_model=True)
            draft = replace(draft, diagnosis=replace(draft.diagnosis, coverage=coverage, outputs=outputs))
        draft = replace(draft, model=run.model)
        stage = Stage(name=STAGE, status="passed", seconds=since(self._start))
        return draft.adding(stage, findings=[] if precisions.half or precisions.share else [useless]).recording(
            half_precision=result,
            max_abs_difference=max(each.largest for each in run.on_reference if each.sample is self._samples[0]),
        )

    def _refused(self, draft: Draft, run: _HalfRun) -> Draft:
        failure = run.outcome.failure
        seen = f"MIGraphX fails at its {failure.stage} stage" if failure else run.worst.summary
        message = (
            f"It is right in float32. With {self._precisions.share:.0%} of its arithmetic left in float16, {seen}."
        )
        headline = "The model cannot be made right in half precision"
        found = finding(headline, message, migraphx_error=failure.text if failure else None)
        failed = (Stage(name=name, status="failed") for name in (STAGE, "verify"))
        unsound = replace(draft, repairs=replace(draft.repairs or Repairs(), is_sound=False))
        return unsound.adding(*failed, findings=[found]).without_verdict("no half-precision model was right")


def _on_target(names: set[str], detail: str) -> Float32Needs:
    return ((name, Float32Need("target", detail)) for name in names)
