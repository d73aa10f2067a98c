"""The repair loop: diagnose, repair the blamed nodes, and repeat. Each repair is a transaction."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import NodeProto

from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.explain import classify
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.inner import bodies_with_inputs, is_new_and_fits
from rocmfix.diagnose.predict import predictions
from rocmfix.findings import Change, Dim
from rocmfix.graph import edit, infer, protos
from rocmfix.graph.bodies import Body
from rocmfix.graph.cost import model_cost
from rocmfix.graph.cut import cut
from rocmfix.graph.describe import node_label
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.sizes import bind
from rocmfix.passes.normalise import fold_constants
from rocmfix.passes.repair.barriers import find_barriers
from rocmfix.passes.repair.candidates import as_model, candidates, constant_bytes, precautions, replaced_outputs
from rocmfix.rules import registry
from rocmfix.rules.builder import Refusal, Remedy
from rocmfix.rules.general import unexplained
from rocmfix.rules.integers._stretch import has_moved
from rocmfix.rules.patch import Patch, apply
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import GraphFacts
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.search.bisect import OutOfTime
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample
from rocmfix.verify.suite import reordered

_MAX_ROUNDS = 8
_MAX_DEPTH = 6
_DEEPEST_BODIES = 4
OpenShapes = Mapping[str, tuple[Dim, ...] | None]
"""The inputs whose sizes must not be relied on, with the shapes that can."""


@dataclass(frozen=True)
class Policy:
    allow_approximate: bool = False
    release: str | None = None
    """Also repair what is predicted to fail on this ROCm release."""


@dataclass
class Repaired:
    model: Model
    diagnosis: Diagnosis
    changes: list[Change] = field(default_factory=list)
    refusals: dict[str, list[Refusal]] = field(default_factory=dict)
    """By node name: why no repair was kept."""
    caveats: list[str] = field(default_factory=list)
    clean: bool = False


class RolledBack(Refusal):
    """A rewrite was made, and did not hold."""


@dataclass(frozen=True)
class Repairer:
    harness: Harness
    policy: Policy
    depth: int = 0
    barred: frozenset[object] = frozenset()
    """The rewrites that led here, which would only make the same node again."""
    fresh: edit.Namer | None = None

    def repair(
        self, model: Model, samples: Sequence[Feeds], open_shapes: OpenShapes, others: Sequence[Sample]
    ) -> Repaired:
        """`model` has the first sample's shapes. Rewrites are verified on `samples`, and MIGraphX on `others` too."""
        changes: list[Change] = []
        caveats: list[str] = []
        refusals: dict[str, list[Refusal]] = {}

        def round_on(model: Model) -> Round:
            return Round(self, [self.harness.reference.trace(model, feeds) for feeds in samples], open_shapes, others)

        for number in range(_MAX_ROUNDS + 1):
            stage = round_on(model)
            for _ in range(_MAX_DEPTH):
                if not (taken := stage.precautions()):
                    break
                changes += [change for each in taken for change in each.changes]
                model = self.folded(apply(model, [each.patch for each in taken]), samples[0], open_shapes)
                stage = round_on(model)
            diagnosis = stage.diagnose()
            targets = stage.targets(diagnosis)
            patches: list[Patch] = []
            for index, (code, fault, is_error) in targets.items() if number < _MAX_ROUNDS else ():
                name = model.nodes[index].name
                touched = {each for patch in patches for each in patch.replaced}
                if name in refusals or not touched.isdisjoint([index, *(fault.group if fault else ())]):
                    continue
                self.harness.progress(f"repairing {node_label(model, index)}")
                kept = stage.repair(index, code, fault, exact_only=not is_error)
                if isinstance(kept, Kept) and not touched.isdisjoint(kept.patch.replaced):
                    continue  # the next round shows whether it is still needed
                if isinstance(kept, Kept):
                    patches.append(kept.patch)
                    changes += kept.changes
                    caveats += kept.caveats
                else:
                    refusals[name] = kept
                    refusals |= stage.inner_refusals
                    if self.depth and is_error:
                        return Repaired(model, diagnosis, changes, refusals, caveats)
            if not patches:
                break
            model = self.folded(apply(model, patches), samples[0], open_shapes)
        is_unfinished = bool(self.depth and diagnosis.unfinished and not diagnosis.trace.errors)
        clean = not diagnosis.errors and not is_unfinished and not any(is_error for _, _, is_error in targets.values())
        return Repaired(model, diagnosis, changes, refusals, caveats, clean)

    def facts(self, model: Model, trace: Trace, open_shapes: OpenShapes) -> GraphFacts:
        facts = GraphFacts(model, trace, bind(model, open_shapes) if open_shapes else None)
        if self.fresh:
            facts.fresh = self.fresh
        return facts

    def folded(self, model: Model, feeds: Feeds, open_shapes: OpenShapes) -> Model:
        folded = fold_constants(self.facts(model, self.harness.reference.trace(model, feeds), open_shapes))
        edit.drop_unused_imports(folded.proto)
        return folded.derive(folded.proto)


@dataclass(frozen=True)
class Attempt:
    patch: Patch
    description: str
    key: object = None
    speculative: bool = False
    exposes: bool = False
    kernels_added: int | None = None
    inner: list[Change] = field(default_factory=list)
    """The repairs made in the node's bodies, which are reported in its place."""


@dataclass(frozen=True)
class Kept:
    patch: Patch
    changes: list[Change]
    caveats: list[str]


class Round:
    """One state of a model, and the transactions tried on it."""

    def __init__(
        self,
        repairer: Repairer,
        traces: Sequence[Trace],
        open_shapes: OpenShapes,
        others: Sequence[Sample] = (),
    ) -> None:
        self._repairer, self._harness, self._model, self._traces = repairer, repairer.harness, traces[0].model, traces
        self.facts = repairer.facts(self._model, self._traces[0], open_shapes)
        self._others = {each: self._harness.reference.trace(self._model, each.feeds) for each in others}
        self._deployment = Deployment(repairer.policy.release, self._harness.target.is_gpu_pipeline)
        self.inner_refusals: dict[str, list[Refusal]] = {}

    def precautions(self) -> list[Kept]:
        """They come before the diagnosis, which then judges them in the whole model, at the cost of no compile."""
        taken, touched = list[Kept](), set[int]()
        for index, rule, repair, patch in precautions(self.facts, self._deployment, touched):
            if not patch.caveat and touched.isdisjoint(patch.replaced):
                with contextlib.suppress(Refusal, Differs):
                    attempt = Attempt(patch, repair.description, exposes=True)
                    taken.append(self._transact(attempt, (), index, rule.code))
                    touched.update(patch.replaced)
        return taken

    def diagnose(self) -> Diagnosis:
        diagnosis = examine(self._traces[0], self._harness, others=list(self._others))
        if self._repairer.depth:
            return diagnosis
        faults = (fault.unexcused() if self._is_users_own(fault) else fault for fault in diagnosis.faults)
        return dataclasses.replace(diagnosis, faults=tuple(faults))

    def _is_users_own(self, fault: Fault) -> bool:
        """A repair may compute what it then throws away, so there only its results count."""
        if fault.index is None or fault.is_rounding:
            return False
        site = self.facts.site(fault.index)
        return self._model.origin(fault.index).op_type == site.op_type and not has_moved(site)

    def targets(self, diagnosis: Diagnosis) -> dict[int, tuple[str, Fault | None, bool]]:
        """For each node to repair: its rule's code, its fault if it was observed, and whether it is an error."""
        found: dict[int, tuple[str, Fault | None, bool]] = {}
        for index in range(len(self._model.nodes)):
            for _, _, rule, _ in predictions(self.facts, self._deployment, range(index, index + 1)):
                if rule.precautions or (rule.predicted_severity == "error" and self._deployment.release):
                    found[index] = rule.code, None, True
        for fault in diagnosis.faults:
            is_drift = fault.excuse == "drift" or fault.is_excessive_drift
            if fault.index is not None and not is_drift and not (fault.excuse and fault.index in found):
                facts = self.facts if fault.trace is self._traces[0] else GraphFacts(self._model, fault.trace)
                found[fault.index] = classify(fault, facts)[0].code, fault, not fault.excuse
        return dict(sorted(found.items()))

    def repair(self, index: int, code: str, fault: Fault | None, *, exact_only: bool = False) -> Kept | list[Refusal]:
        """The first candidate that holds, or the reasons that none did."""
        if self._repairer.depth >= _MAX_DEPTH:
            return [Refusal("its repairs nest too deeply")]
        if error := self._traces[0].errors.get(index):
            return [Refusal(f"the reference cannot run it, so no repair could be verified ({error.text})")]
        reasons: list[Refusal] = []
        for attempt in self._attempts(index, code, fault, reasons):
            caveat = attempt.patch.caveat
            if caveat and (exact_only or not self._repairer.policy.allow_approximate):
                text = f"a repair exists but is approximate ({caveat}); pass --allow-approximate"
                reasons.insert(0, Refusal(text, Remedy.APPROXIMATE))
                continue
            try:
                kept = self._transact(attempt, (*fault.context, index) if fault and fault.context else (), index, code)
            except (Refusal, Differs) as reason:
                if not attempt.speculative:
                    text = f"the repair that would {attempt.description} was rolled back: {reason}"
                    reasons.append(RolledBack(text, reason.remedy if isinstance(reason, Refusal) else None))
            else:
                return dataclasses.replace(kept, changes=attempt.inner) if attempt.inner else kept
        return list({str(each): each for each in reasons}.values())

    def _attempts(self, index: int, code: str, fault: Fault | None, reasons: list[Refusal]) -> Iterator[Attempt]:
        node = self._model.nodes[index]
        rule = registry.BY_CODE[code]
        # Each level repairs all those inside it again, so the work doubles with each.
        is_deep = protos.nesting(node) > _DEEPEST_BODIES
        is_inside = any(protos.subgraphs(node)) and (fault is None or fault.inner)
        if is_inside and is_deep:
            reasons.append(Refusal(f"rocmfix repairs inside bodies that are nested at most {_DEEPEST_BODIES} deep"))
        elif is_inside and (within := self._repair_bodies(index)):
            yield within
        is_fusion = bool(fault and fault.group and self._harness.target.optimizes and rule in unexplained.RULES)
        barriers = self._barriers(fault, reasons)
        if is_fusion or rule.mended_by_barriers:
            yield from barriers
        if not (self._repairer.depth and fault and _is_dead_end(self._harness, fault)):
            drafted, refused = candidates(self.facts, index, code, self._repairer.barred, fault.group if fault else ())
            reasons += refused
            for each in drafted:
                yield Attempt(each.patch, each.repair.description, each.key, each.is_unlikely, each.repair.exposes)
        yield from barriers

    def _barriers(self, fault: Fault | None, reasons: list[Refusal]) -> Iterator[Attempt]:
        """A node that fails alone in the parser, or on a target that fuses nothing, fails behind any barrier."""
        if fault is None or fault.inner or fault.is_rounding or find_barriers in self._repairer.barred:
            return
        if fault.group or (self._harness.target.optimizes and fault.stage != "parse"):
            try:
                if found := find_barriers(self._harness, self.facts, fault):
                    yield Attempt(found.patch, found.description, find_barriers, kernels_added=found.kernels_added)
            except OutOfTime:
                reasons.append(
                    Refusal("the search for a barrier ran out of time; raise --time-limit", Remedy.MORE_TIME)
                )

    def _transact(self, attempt: Attempt, context: Sequence[int], index: int, code: str) -> Kept:
        patch = attempt.patch
        model, facts, harness = self._model, self.facts, self._harness
        outputs = replaced_outputs(model, patch)
        before = cut(model, facts.values, patch.replaced, outputs, facts.dependence.fixed)
        after = as_model(facts, patch)
        _require_valid(after, before)
        names = [*before.inputs, *after.inputs]
        samples, others = self._samples_for(names), [] if attempt.exposes else self._others_for(names)
        try:
            baseline = Baseline(harness.reference, before, [*map(Sample.first, samples), *others], harness.tolerance)
        except CannotRun as error:
            raise Refusal(f"the reference cannot run the original ({error})") from None
        final, caveats = patch, [patch.caveat] if patch.caveat else []
        largest = baseline.check(after, approximate=bool(caveats))
        if not attempt.exposes:
            nested = self._nested(attempt.key, *[find_barriers] * attempt.speculative)
            open_shapes = self._open_shapes(after)
            feeds = [{name: each[name] for name in after.inputs} for each in samples]
            others = [each.of(after.inputs) for each in others]
            repaired = nested.repair(nested.folded(after, feeds[0], open_shapes), feeds, open_shapes, others)
            if not repaired.clean:
                raise _still_fails(repaired)
            after, caveats = repaired.model, caveats + repaired.caveats
            if repaired.changes:
                largest = baseline.check(after, approximate=bool(caveats))
            added = [each for each in after.proto.graph.initializer if not self._is_outer(each.name)]
            final = Patch(patch.replaced, after.nodes, added, patch.caveat, dict(after.opsets), after.origins)
            if not set(context) <= set(patch.replaced):
                self._require_passes_beside(final, context)
        costs = [_operations(harness.reference.trace(each, samples[0])) for each in (before, after)]
        remarks = dict.fromkeys(caveats)
        change = Change(
            node=model.origin(index),
            rule=code,
            description=attempt.description + (f" ({'; '.join(remarks)})" if remarks else ""),
            exactness="approximate" if caveats else "exact",
            max_abs_difference=largest,
            nodes_added=len(final.nodes) - len(patch.replaced),
            constant_bytes_added=constant_bytes(final),
            arithmetic_ratio=round(costs[1] / costs[0], 2) if costs[0] else None,
            kernels_added=attempt.kernels_added,
        )
        return Kept(final, [change], caveats)

    def _nested(self, *barred: object) -> Repairer:
        repairer = self._repairer
        harness = dataclasses.replace(
            self._harness,
            budget=max(self._harness.budget / 4, 2),
            stops_at=lambda fault: _is_dead_end(self._harness, fault),
            progress=lambda _message: None,
        )
        return Repairer(harness, repairer.policy, repairer.depth + 1, repairer.barred.union(barred), self.facts.fresh)

    def _is_outer(self, name: str) -> bool:
        return name in self._model.initializers or (
            name in self._model.producer and name in self.facts.dependence.fixed
        )

    def _samples_for(self, names: Sequence[str]) -> list[Feeds]:
        """What reaches the node on each of the model's samples, which keeps related inputs consistent."""
        samples = []
        for trace in self._traces:
            arrays = {name: trace.array(name) for name in names}
            known = {name: array for name, array in arrays.items() if array is not None}
            if len(known) == len(arrays):
                samples.append(known)
            elif not samples:
                raise Refusal(f"the reference has no value for '{min(arrays.keys() - known.keys())}'")
        return samples

    def _others_for(self, names: Sequence[str]) -> list[Sample]:
        """Only those that bring the node other values of the same shapes, within the model's domain."""
        first, found = self._samples_for(names)[0], []
        for sample, trace in self._others.items():
            feeds = {name: array for name in names if not trace.errors and (array := trace.array(name)) is not None}
            if is_new_and_fits(feeds, first) and not (sample.is_extreme and trace.overflows(names, self._traces[0])):
                found.append(dataclasses.replace(sample, feeds=feeds))
        return found

    def _open_shapes(self, piece: Model) -> OpenShapes:
        specs = {name: self.facts.spec(name) for name in piece.input_specs}
        return {name: spec.shape for name, spec in specs.items() if spec and spec.dims is None}

    def _require_passes_beside(self, patch: Patch, context: Sequence[int]) -> None:
        together = as_model(self.facts, patch, context)
        neighbours = {self._model.nodes[each].name for each in context if each not in patch.replaced}
        feeds = self._samples_for(list(together.inputs))[0]
        trace, others = self._harness.reference.trace(together, feeds), self._others_for(list(together.inputs))
        for fault in examine(trace, self._nested().harness, others=others).errors:
            involved = {together.nodes[each].name for each in (fault.index, *fault.group) if each is not None}
            if not involved or not involved <= neighbours:
                raise Refusal("MIGraphX still fails on it beside its neighbours")

    def _repair_bodies(self, index: int) -> Attempt | None:
        model, node, changes, caveats = self._model, NodeProto(), [], []
        node.CopyFrom(model.nodes[index])
        origins = dict(model.origins)
        for body, others in bodies_with_inputs(self._traces[0], self._others, index, self.facts.dependence.fixed):
            if not body.feeds.keys() >= body.model.inputs.keys():
                return None
            graph = next(each.g for each in node.attribute if each.name == body.attribute)
            open_shapes = {**self._open_shapes(body.model), **self._changing_state(node, body)}
            samples = [body.feeds, reordered(body.feeds).feeds]
            repaired = self._nested().repair(body.model, samples, open_shapes, others)
            self.inner_refusals |= repaired.refusals
            if not repaired.clean:
                return None
            captured = set(protos.captured_names(graph))
            kept = [each for each in repaired.model.proto.graph.initializer if each.name not in captured]
            protos.replace_items(graph.node, repaired.model.nodes)
            protos.replace_items(graph.initializer, kept)
            origins |= repaired.model.origins
            changes += repaired.changes
            caveats += repaired.caveats
        patch = Patch((index,), [node], [], "; ".join(caveats) or None, origins=origins)
        return Attempt(patch, "repair the nodes in its body", inner=changes) if changes else None

    def _changing_state(self, node: NodeProto, body: Body) -> OpenShapes:
        """The loop-carried inputs whose shape one iteration changes. If any does, none is trusted."""
        if node.op_type != "Loop":
            return {}
        trace = self._harness.reference.trace(body.model, body.feeds)
        carried = list(zip(list(body.model.inputs)[2 : len(node.input)], body.model.outputs[1:], strict=False))
        unsure = GraphFacts(body.model, trace).dependence.unsure
        if all(trace.spec(given) == trace.spec(returned) and returned not in unsure for given, returned in carried):
            return {}
        return {given: (None,) * body.feeds[given].ndim for given, _ in carried}


def _is_dead_end(harness: Harness, fault: Fault) -> bool:
    """Where each try builds kernels, a fault inside a repair is worth a rewrite only if a rule explains it."""
    if not harness.target.optimizes or fault.stage == "parse":
        return False
    leaves = fault.leaves()
    return any(classify(each, GraphFacts(each.model, each.trace))[0] in unexplained.RULES for each in leaves)


def _operations(trace: Trace) -> float:
    cost = model_cost(trace.model, trace.static)
    return (cost if cost.sure else model_cost(trace.model, trace)).operations


def _require_valid(after: Model, before: Model) -> None:
    problem, known = _invalidity(after), _invalidity(before)
    if problem and not known:
        raise Refusal(f"it is not valid ONNX at this opset ({problem})", Remedy.NEWER_OPSET)


def _invalidity(model: Model) -> str | None:
    try:
        onnx.checker.check_model(infer.infer(model).skeleton)
    except infer.INFERENCE_ERRORS as error:
        return str(error).splitlines()[0]
    return next(iter(infer.infer(model).complaints.values()), None)


def _still_fails(repaired: Repaired) -> Refusal:
    for fault in repaired.diagnosis.errors:
        name = None if fault.index is None else repaired.model.nodes[fault.index].name
        if fault.index is None or name in repaired.refusals:
            what = "it" if fault.index is None else f"the {repaired.model.nodes[fault.index].op_type} in it"
            said = fault.failure.brief if fault.failure else fault.difference.summary if fault.difference else ""
            text = f"MIGraphX fails on {what} too ({said})"
            hint = next(
                (each for each in repaired.refusals.get(name or "", ()) if not isinstance(each, RolledBack)), None
            )
            return Refusal(f"{text}; {hint}", hint.remedy) if hint else Refusal(text)
    if repaired.diagnosis.unfinished:
        return Refusal(repaired.diagnosis.unfinished, Remedy.MORE_TIME)
    return Refusal("MIGraphX fails on it too, or is predicted to")
