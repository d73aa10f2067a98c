"""The repair loop: diagnose, repair the blamed nodes, and repeat."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rocmfix.diagnose.examine import Diagnosis, examine
from rocmfix.diagnose.harness import Harness
from rocmfix.findings import Change
from rocmfix.graph.describe import node_label
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.passes.repair.barriers import BARRIERS
from rocmfix.passes.repair.candidates import Proposal, as_model, precautions
from rocmfix.passes.repair.choice import RepairChoice
from rocmfix.passes.repair.defects import Defect, find_defects, is_dead_end, without_excuses
from rocmfix.passes.repair.precedents import Precedents, blueprint
from rocmfix.passes.repair.subject import OpenShapes, Subject
from rocmfix.passes.repair.transaction import Transaction, VerifiedPatch
from rocmfix.rules.builder import Refusal
from rocmfix.rules.rule import Deployment
from rocmfix.verify.sample import Sample

_MAX_ROUNDS = 12
_HASTY_ROUNDS = 4
_MAX_PRECAUTION_ROUNDS = 6
_VERIFIED_LAYERS = 3


@dataclass(frozen=True)
class RepairScope:
    allow_approximate: bool = False
    release: str | None = None
    """Also repair what is predicted to fail on this ROCm release."""
    prefers_loops: bool = False


@dataclass
class Repaired:
    model: Model
    diagnosis: Diagnosis
    changes: list[Change] = field(default_factory=list)
    refusals: dict[str, list[Refusal]] = field(default_factory=dict)
    """By node name: why no repair was kept."""
    caveats: list[str] = field(default_factory=list)
    clean: bool = False
    obstacles: dict[str, Refusal] = field(default_factory=dict)
    """By node name: the first of those reasons that kept a repair from being tried at all."""


@dataclass(frozen=True)
class Repairer:
    harness: Harness
    scope: RepairScope
    depth: int = 0
    barred: frozenset[object] = frozenset()
    """The rewrites that led here, which would only make the same node again."""
    precedents: Precedents = field(default_factory=Precedents)

    def repair(
        self, model: Model, samples: Sequence[Feeds], open_shapes: OpenShapes, others: Sequence[Sample]
    ) -> Repaired:
        """`model` has the first sample's shapes. Rewrites are verified on `samples`, and MIGraphX on `others` too."""
        return self.repair_subject(Subject(self.harness.reference, model, samples, open_shapes, others))

    def repair_subject(self, subject: Subject) -> Repaired:
        return _Loop(self, subject).run()

    def inside(self, proposal: Proposal | None = None) -> Repairer:
        """For the nodes of a proposal, or of a body."""
        harness = replace(
            self.harness,
            budget=max(self.harness.budget / 4, 2),
            stops_at=partial(is_dead_end, self.harness),
            progress=lambda _message: None,
        )
        barred = set(self.barred)
        if proposal:
            barred |= {proposal.key, BARRIERS} if proposal.is_unlikely else {proposal.key}
        return replace(self, harness=harness, depth=self.depth + 1, barred=frozenset(barred))


class _Loop:
    def __init__(self, repairer: Repairer, subject: Subject) -> None:
        self._repairer, self._harness, self._subject = repairer, repairer.harness, subject
        self._is_nested = repairer.depth > 0
        scope, target = repairer.scope, self._harness.target
        self._deployment = Deployment(scope.release, target.is_gpu_pipeline, prefers_loops=scope.prefers_loops)
        self._applied: list[VerifiedPatch] = []
        self._refusals: dict[str, list[Refusal]] = {}
        self._obstacles: dict[str, Refusal] = {}
        self._precautions_alike: dict[Hashable, list[VerifiedPatch]] = defaultdict(list)

    def run(self) -> Repaired:
        """The first rounds repair a fault as soon as it is found, so parse failures cost no compile of the model."""
        is_hasty = True
        for number in range(_MAX_ROUNDS + 1):
            is_hasty = is_hasty and number < _HASTY_ROUNDS
            self._take_precautions()
            diagnosis = self._diagnose(is_hasty=is_hasty)
            defects = find_defects(self._subject.facts, diagnosis, self._deployment)
            if number < _MAX_ROUNDS and self._apply(self._repairs(defects)):
                continue
            if self._is_nested or not (is_hasty and diagnosis.errors):
                break
            is_hasty = False  # these errors stay, and the user has to know of all the others too
        return self._result(diagnosis, defects)

    def _result(self, diagnosis: Diagnosis, defects: list[Defect]) -> Repaired:
        is_unfinished = self._is_nested and diagnosis.unfinished and not diagnosis.trace.errors
        return Repaired(
            self._subject.model,
            diagnosis,
            changes=[change for each in self._applied for change in each.changes],
            refusals=self._refusals,
            caveats=[caveat for each in self._applied for caveat in each.caveats],
            clean=not (diagnosis.errors or is_unfinished or any(each.is_error for each in defects)),
            obstacles=self._obstacles,
        )

    def _apply(self, verified: list[VerifiedPatch]) -> bool:
        """Whether the model changed."""
        if verified:
            self._subject = self._subject.patched(each.patch for each in verified)
            self._applied += verified
        return bool(verified)

    def _take_precautions(self) -> None:
        """They come before the diagnosis, which then judges them in the whole model, at the cost of no compile."""
        for _ in range(_MAX_PRECAUTION_ROUNDS):
            if not self._apply(self._precautions()):
                return

    def _precautions(self) -> list[VerifiedPatch]:
        taken, touched = list[VerifiedPatch](), set[int]()
        for index, rule, repair, patch in precautions(self._subject.facts, self._deployment, touched):
            if not patch.caveat and touched.isdisjoint(patch.replaced):
                proposal = Proposal(patch, repair.description, exposes=True)
                with contextlib.suppress(Refusal):
                    taken.append(self._verified_precaution(Defect(index, rule), proposal))
                    touched.update(patch.replaced)
        return taken

    def _verified_precaution(self, defect: Defect, proposal: Proposal) -> VerifiedPatch:
        """The first few of equal layers stand for the others. The whole model is still held against the original."""
        subject = self._subject
        alike = self._precautions_alike[defect.rule.code, blueprint(as_model(subject.facts, proposal.patch))]
        if len(alike) < _VERIFIED_LAYERS:
            alike.append(Transaction(self._repairer, subject, defect, proposal).verified())
            return alike[-1]
        change = replace(alike[0].changes[0], node=subject.model.origin(defect.index), max_abs_difference=None)
        return VerifiedPatch(proposal.patch, [change], [])

    def _diagnose(self, *, is_hasty: bool) -> Diagnosis:
        subject, harness = self._subject, replace(self._harness, is_hasty=is_hasty)
        if self._is_nested:
            return self._repairer.precedents.examine(subject.trace, harness, subject.others)
        return without_excuses(subject.facts, examine(subject.trace, harness, others=subject.others))

    def _repairs(self, defects: list[Defect]) -> list[VerifiedPatch]:
        """They touch different nodes. Where two would meet, the next round shows whether the second is still needed."""
        model, made, touched = self._subject.model, list[VerifiedPatch](), set[int]()
        for defect in defects:
            name = model.nodes[defect.index].name
            if name in self._refusals or not touched.isdisjoint([defect.index, *defect.group]):
                continue
            self._harness.progress(f"repairing: {node_label(model, defect.index)}")
            choice = RepairChoice(self._repairer, self._subject, defect)
            verified = choice.make()
            if verified is None:
                self._note_refusals(name, choice)
                if self._is_nested and defect.is_error:
                    return []  # the repair that these nodes belong to is lost
            elif touched.isdisjoint(verified.patch.replaced):
                made.append(verified)
                touched.update(verified.patch.replaced)
        return made

    def _note_refusals(self, name: str, choice: RepairChoice) -> None:
        self._refusals |= {name: choice.refusals, **choice.inner_refusals}
        if choice.obstacles:
            self._obstacles[name] = choice.obstacles[0]
