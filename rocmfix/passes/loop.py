"""The repair loop: diagnose, repair the blamed nodes, and repeat. Each repair is a transaction."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import NodeProto

from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.explain import classify
from rocmfix.diagnose.predict import predictions
from rocmfix.diagnose.subject import Bench, Fault, Subject
from rocmfix.findings import Change, Dim
from rocmfix.graph import edit, infer, protos
from rocmfix.graph.bodies import Body, bodies
from rocmfix.graph.cost import model_cost
from rocmfix.graph.cut import cut
from rocmfix.graph.describe import node_label
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import samples as sampling
from rocmfix.inputs.sizes import bind
from rocmfix.passes.candidates import as_model, candidates, constant_bytes, replaced_outputs
from rocmfix.passes.normalise import fold_constants
from rocmfix.passes.verify import Baseline, Differs
from rocmfix.rules.patch import Patch, apply
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import Scene
from rocmfix.targets.reference.reference import CannotRun, Trace

_MAX_ROUNDS = 8
_MAX_DEPTH = 6
OpenShapes = Mapping[str, tuple[Dim, ...] | None]
"""The inputs whose sizes must not be relied on, with the shapes that can."""


@dataclass(frozen=True)
class Policy:
    allow_approximate: bool = False
    release: str | None = None
    """Also repair what is predicted to fail on this ROCm release."""


@dataclass
class Mended:
    model: Model
    diagnosis: Diagnosis
    changes: list[Change] = field(default_factory=list)
    refusals: dict[str, list[str]] = field(default_factory=dict)
    """By node name: why no repair was kept."""
    caveats: list[str] = field(default_factory=list)
    clean: bool = False


class Declined(Exception):
    """Why a candidate was rolled back."""


@dataclass(frozen=True)
class Mender:
    bench: Bench
    policy: Policy
    depth: int = 0
    barred: frozenset[object] = frozenset()
    """The rewrites that led here, which would only make the same node again."""
    fresh: edit.Namer | None = None

    def mend(self, model: Model, samples: Sequence[Feeds], open_shapes: OpenShapes) -> Mended:
        """`model` has the first sample's shapes, and the second sample is close to the first."""
        changes: list[Change] = []
        caveats: list[str] = []
        refusals: dict[str, list[str]] = {}
        for number in range(_MAX_ROUNDS + 1):
            stage = Round(self, [self.bench.reference.trace(model, feeds) for feeds in samples], open_shapes)
            diagnosis = stage.diagnose()
            targets = stage.targets(diagnosis)
            patches: list[Patch] = []
            for index, (code, fault, is_error) in targets.items() if number < _MAX_ROUNDS else ():
                name = model.nodes[index].name
                if name in refusals or any(index in patch.replaced for patch in patches):
                    continue
                self.bench.progress(f"repairing {node_label(model, index)}")
                kept = stage.repair(index, code, fault, exact_only=not is_error)
                if isinstance(kept, Kept):
                    patches.append(kept.patch)
                    changes += kept.changes
                    caveats += kept.caveats
                else:
                    refusals[name] = kept
                    refusals |= stage.inner_refusals
                    if self.depth and is_error:
                        return Mended(model, diagnosis, changes, refusals, caveats)
            if not patches:
                break
            model = self.folded(apply(model, patches), samples[0], open_shapes)
        clean = not diagnosis.errors and not any(is_error for _, _, is_error in targets.values())
        return Mended(model, diagnosis, changes, refusals, caveats, clean)

    def scene(self, model: Model, trace: Trace, open_shapes: OpenShapes) -> Scene:
        scene = Scene(model, trace, bind(model, open_shapes) if open_shapes else None)
        if self.fresh:
            scene.fresh = self.fresh
        return scene

    def folded(self, model: Model, feeds: Feeds, open_shapes: OpenShapes) -> Model:
        proto = fold_constants(self.scene(model, self.bench.reference.trace(model, feeds), open_shapes)).proto
        edit.drop_unused_imports(proto)
        return model.derive(proto)


@dataclass(frozen=True)
class Attempt:
    patch: Patch
    description: str
    key: object = None
    speculative: bool = False
    exposes: bool = False
    inner: list[Change] = field(default_factory=list)
    """The repairs made in the node's bodies, which are reported in its place."""


@dataclass(frozen=True)
class Kept:
    patch: Patch
    changes: list[Change]
    caveats: list[str]


class Round:
    """One state of a model, and the transactions tried on it."""

    def __init__(self, mender: Mender, traces: Sequence[Trace], open_shapes: OpenShapes) -> None:
        self._mender, self._bench, self._model, self._traces = mender, mender.bench, traces[0].model, traces
        self.scene = mender.scene(self._model, self._traces[0], open_shapes)
        self.inner_refusals: dict[str, list[str]] = {}

    def diagnose(self) -> Diagnosis:
        """Where it is cheap, a pass must hold on a second sample too."""
        first, *others = self._traces
        diagnosis = examine(Subject(self._bench, self._model, first.feeds, first))
        seconds = sum(stage.seconds or 0 for stage in diagnosis.stages if stage.name != "compare")
        limit = self._bench.engine.target.second_opinion_seconds
        if diagnosis.errors or not others or diagnosis.outputs is None or seconds > limit:
            return diagnosis
        second = others[0]
        if any(second.feeds[name].shape != array.shape for name, array in first.feeds.items()) or second.errors:
            return diagnosis
        again = examine(Subject(self._bench, self._model, second.feeds, second), "cheap")
        return again if again.errors else diagnosis

    def targets(self, diagnosis: Diagnosis) -> dict[int, tuple[str, Fault | None, bool]]:
        """For each node to repair: its rule's code, its fault if it was observed, and whether it is an error."""
        found: dict[int, tuple[str, Fault | None, bool]] = {}
        deployment = Deployment(self._mender.policy.release)
        for index in range(len(self._model.nodes)) if deployment.release else ():
            for _, _, rule, _ in predictions(self.scene, deployment, range(index, index + 1)):
                if rule.predicted_severity == "error":
                    found[index] = rule.code, None, True
        for fault in diagnosis.faults:
            if fault.index is not None and fault.excuse != "drift" and not (fault.excuse and fault.index in found):
                found[fault.index] = classify(fault, self.scene)[0].code, fault, not fault.excuse
        return dict(sorted(found.items()))

    def repair(self, index: int, code: str, fault: Fault | None, *, exact_only: bool = False) -> Kept | list[str]:
        """The first candidate that holds, or the reasons that none did."""
        if self._mender.depth >= _MAX_DEPTH:
            return ["its repairs nest too deeply"]
        if error := self._traces[0].errors.get(index):
            return [f"the reference cannot run it, so no repair could be verified ({error.text})"]
        reasons: list[str] = []
        for attempt in self._attempts(index, code, fault, reasons):
            caveat = attempt.patch.caveat
            if caveat and (exact_only or not self._mender.policy.allow_approximate):
                reasons.insert(0, f"a repair exists but is approximate ({caveat}); pass --allow-approximate")
                continue
            try:
                kept = self._transact(attempt, fault.context if fault else (), index, code)
            except (Declined, Differs) as reason:
                if not attempt.speculative:
                    reasons.append(f"the repair that would {attempt.description} was rolled back: {reason}")
            else:
                return dataclasses.replace(kept, changes=attempt.inner) if attempt.inner else kept
        return list(dict.fromkeys(reasons))

    def _attempts(self, index: int, code: str, fault: Fault | None, reasons: list[str]) -> Iterator[Attempt]:
        node = self._model.nodes[index]
        if any(protos.subgraphs(node)) and (fault is None or fault.inner) and (within := self._mend_bodies(index)):
            yield within
        drafted, refused = candidates(self.scene, index, code, self._mender.barred)
        reasons += refused
        for each in drafted:
            repair = each.repair
            # A general repair seldom removes a size that depends on data.
            unlikely = repair.speculative or (repair.ops is None and index in self.scene.dependence.roots)
            yield Attempt(each.patch, repair.description, (repair, node.op_type), unlikely, repair.exposes)

    def _transact(self, attempt: Attempt, context: Sequence[int], index: int, code: str) -> Kept:
        patch = attempt.patch
        model, scene, bench = self._model, self.scene, self._bench
        outputs = replaced_outputs(model, patch)
        before = cut(model, scene.values, patch.replaced, outputs, scene.dependence.fixed)
        after = as_model(scene, patch)
        _require_valid(after, before)
        samples = self._samples_for([*before.inputs, *after.inputs])
        try:
            baseline = Baseline(bench.reference, before, samples, bench.tolerance)
        except CannotRun as error:
            raise Declined(f"the reference cannot run the original ({error})") from None
        final, caveats = patch, [patch.caveat] if patch.caveat else []
        largest = baseline.check(after, approximate=bool(caveats))
        if not attempt.exposes:
            nested, open_shapes = self._nested(attempt.key), self._open_shapes(after)
            feeds = [{name: each[name] for name in after.inputs} for each in baseline.samples]
            mended = nested.mend(nested.folded(after, feeds[0], open_shapes), feeds, open_shapes)
            if not mended.clean:
                raise Declined(_still_fails(mended))
            after, caveats = mended.model, caveats + mended.caveats
            if mended.changes:
                largest = baseline.check(after, approximate=bool(caveats))
            added = [each for each in after.proto.graph.initializer if not self._is_outer(each.name)]
            final = Patch(patch.replaced, after.nodes, added, patch.caveat, dict(after.opsets))
            if context:
                self._require_passes_beside(final, context)
        costs = [_operations(bench.reference.trace(each, samples[0])) for each in (before, after)]
        change = Change(
            node=model.origin(index),
            rule=code,
            description=attempt.description + (f" ({'; '.join(dict.fromkeys(caveats))})" if caveats else ""),
            exactness="approximate" if caveats else "exact",
            max_abs_difference=largest,
            nodes_added=len(final.nodes) - len(patch.replaced),
            constant_bytes_added=constant_bytes(final),
            arithmetic_ratio=round(costs[1] / costs[0], 2) if costs[0] else None,
        )
        return Kept(final, [change], caveats)

    def _nested(self, key: object) -> Mender:
        mender = self._mender
        bench = dataclasses.replace(self._bench, budget=max(self._bench.budget / 4, 2), progress=lambda _message: None)
        return Mender(bench, mender.policy, mender.depth + 1, mender.barred | {key}, self.scene.fresh)

    def _is_outer(self, name: str) -> bool:
        return name in self._model.initializers or (
            name in self._model.producer and name in self.scene.dependence.fixed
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
                raise Declined(f"the reference has no value for '{min(arrays.keys() - known.keys())}'")
        return samples

    def _open_shapes(self, piece: Model) -> OpenShapes:
        specs = {name: self.scene.spec(name) for name in piece.input_specs}
        return {name: spec.shape for name, spec in specs.items() if spec and spec.dims is None}

    def _require_passes_beside(self, patch: Patch, context: Sequence[int]) -> None:
        together = as_model(self.scene, patch, context)
        neighbours = {self._model.nodes[each].name for each in context}
        feeds = self._samples_for(list(together.inputs))[0]
        for fault in examine(Subject(self._nested(None).bench, together, feeds)).errors:
            if fault.index is None or together.nodes[fault.index].name not in neighbours:
                raise Declined("MIGraphX still fails on it beside its neighbours")

    def _mend_bodies(self, index: int) -> Attempt | None:
        model, node, changes, caveats = self._model, NodeProto(), [], []
        node.CopyFrom(model.nodes[index])
        for body in bodies(model, self.scene.values, index, self.scene.dependence.fixed):
            if not body.feeds.keys() >= body.model.inputs.keys():
                return None
            graph = next(each.g for each in node.attribute if each.name == body.attribute)
            open_shapes = {**self._open_shapes(body.model), **self._changing_state(node, body)}
            mended = self._nested(None).mend(body.model, [body.feeds, sampling.nearby(body.feeds)], open_shapes)
            self.inner_refusals |= mended.refusals
            if not mended.clean:
                return None
            captured = set(protos.captured_names(graph))
            kept = [each for each in mended.model.proto.graph.initializer if each.name not in captured]
            protos.replace_items(graph.node, mended.model.nodes)
            protos.replace_items(graph.initializer, kept)
            changes += mended.changes
            caveats += mended.caveats
        patch = Patch((index,), [node], [], "; ".join(caveats) or None)
        return Attempt(patch, "repair the nodes in its body", inner=changes) if changes else None

    def _changing_state(self, node: NodeProto, body: Body) -> OpenShapes:
        """The loop-carried inputs whose shape one iteration changes. If any does, none is trusted."""
        if node.op_type != "Loop":
            return {}
        trace = self._bench.reference.trace(body.model, body.feeds)
        carried = list(zip(list(body.model.inputs)[2 : len(node.input)], body.model.outputs[1:], strict=False))
        unsure = Scene(body.model, trace).dependence.unsure
        if all(trace.spec(given) == trace.spec(returned) and returned not in unsure for given, returned in carried):
            return {}
        return {given: (None,) * body.feeds[given].ndim for given, _ in carried}


def _operations(trace: Trace) -> float:
    cost = model_cost(trace.model, trace.static)
    return (cost if cost.sure else model_cost(trace.model, trace)).operations


def _require_valid(after: Model, before: Model) -> None:
    problem, known = _invalidity(after), _invalidity(before)
    if problem and not known:
        raise Declined(f"it is not valid ONNX at this opset ({problem})")


def _invalidity(model: Model) -> str | None:
    try:
        onnx.checker.check_model(infer.skeleton(model))
    except infer.INFERENCE_ERRORS as error:
        return str(error).splitlines()[0]
    return next(iter(infer.infer(model).complaints.values()), None)


def _still_fails(mended: Mended) -> str:
    for fault in mended.diagnosis.errors:
        name = None if fault.index is None else mended.model.nodes[fault.index].name
        if fault.index is None or name in mended.refusals:
            what = "it" if fault.index is None else f"the {mended.model.nodes[fault.index].op_type} in it"
            said = fault.failure.brief if fault.failure else fault.difference.summary if fault.difference else ""
            hints = [reason for reason in mended.refusals.get(name or "", ()) if "rolled back" not in reason]
            return "; ".join([f"MIGraphX fails on {what} too ({said})", *hints[:1]])
    return "MIGraphX fails on it too, or is predicted to"
