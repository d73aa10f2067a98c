"""Chooses the repair for one defect: the first proposal that holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from onnx import NodeProto

from rocmfix.diagnose.inner import bodies_with_inputs
from rocmfix.graph import protos
from rocmfix.graph.bodies import Body
from rocmfix.passes.repair.barriers import BARRIERS, find_barriers
from rocmfix.passes.repair.candidates import Proposal, candidates
from rocmfix.passes.repair.defects import Defect, is_dead_end
from rocmfix.passes.repair.precedents import Precedents
from rocmfix.passes.repair.subject import OpenShapes, Subject
from rocmfix.passes.repair.transaction import Transaction, VerifiedPatch
from rocmfix.rules.builder import Refusal, Remedy
from rocmfix.rules.general import unexplained
from rocmfix.rules.patch import Patch
from rocmfix.rules.site import GraphFacts
from rocmfix.search.bisect import OutOfTime
from rocmfix.verify.suite import reordered

if TYPE_CHECKING:
    from rocmfix.passes.repair.loop import Repairer

_MAX_DEPTH = 6
_DEEPEST_BODIES = 4


class RepairChoice:
    def __init__(self, repairer: Repairer, subject: Subject, defect: Defect) -> None:
        self._repairer, self._harness, self._subject, self._defect = repairer, repairer.harness, subject, defect
        self.obstacles: list[Refusal] = []
        """Why some repairs could not even be tried."""
        self._rolled_back: list[Refusal] = []
        self.inner_refusals: dict[str, list[Refusal]] = {}
        """By name, for the nodes in its bodies."""

    @property
    def refusals(self) -> list[Refusal]:
        return list({str(each): each for each in (*self.obstacles, *self._rolled_back)}.values())

    def make(self) -> VerifiedPatch | None:
        if self._repairer.depth >= _MAX_DEPTH:
            self._note("its repairs nest too deeply")
            return None
        if error := self._subject.trace.errors.get(self._defect.index):
            self._note(f"the reference cannot run it, so no repair could be verified ({error.text})")
            return None
        return next(filter(None, map(self._try, self._proposals())), None)

    def _note(self, obstacle: str, remedy: Remedy | None = None) -> None:
        self.obstacles.append(Refusal(obstacle, remedy))

    def _try(self, proposal: Proposal) -> VerifiedPatch | None:
        caveat = proposal.patch.caveat
        if caveat and not (self._defect.is_error and self._repairer.scope.allow_approximate):
            text = f"a repair exists but is approximate ({caveat}); pass --allow-approximate"
            self.obstacles.insert(0, Refusal(text, Remedy.APPROXIMATE))
            return None
        try:
            return Transaction(self._repairer, self._subject, self._defect, proposal).verified()
        except Refusal as reason:
            if not proposal.is_unlikely:
                text = f"the repair that would {proposal.description} was rolled back: {reason}"
                self._rolled_back.append(Refusal(text, reason.remedy))
            return None

    def _proposals(self) -> Iterator[Proposal]:
        """The likeliest first. Each is worked out only once those before it have failed."""
        defect, barriers = self._defect, self._barriers()
        yield from self._in_its_bodies()
        is_fusion = defect.group and self._harness.target.optimizes and defect.rule in unexplained.RULES
        if is_fusion or defect.rule.mended_by_barriers:
            yield from barriers
        yield from self._rewrites()
        yield from barriers

    def _rewrites(self) -> list[Proposal]:
        defect, repairer = self._defect, self._repairer
        if repairer.depth and defect.fault and is_dead_end(self._harness, defect.fault):
            return []
        drafted, refused = candidates(
            self._subject.facts, defect.index, defect.rule.code, repairer.barred, defect.group
        )
        self.obstacles += refused
        return drafted

    def _barriers(self) -> Iterator[Proposal]:
        fault = self._defect.fault
        if fault is None or fault.inner or fault.is_rounding or BARRIERS in self._repairer.barred:
            return
        if not fault.group and (fault.stage == "parse" or not self._harness.target.optimizes):
            return  # it fails alone and unfused, so it fails behind any barrier
        try:
            if found := find_barriers(self._harness, self._subject.facts, fault, self._repairer.precedents):
                yield found
        except OutOfTime:
            self._note("the search for a barrier ran out of time; raise --time-limit", Remedy.MORE_TIME)

    def _in_its_bodies(self) -> Iterator[Proposal]:
        node, fault = self._subject.model.nodes[self._defect.index], self._defect.fault
        if not any(protos.subgraphs(node)) or (fault and not fault.inner):
            return
        # Each level repairs all those inside it again, so the work doubles with each.
        if protos.nesting(node) > _DEEPEST_BODIES:
            self._note(f"rocmfix repairs inside bodies that are nested at most {_DEEPEST_BODIES} deep")
        elif proposal := self._with_repaired_bodies():
            yield proposal

    def _with_repaired_bodies(self) -> Proposal | None:
        subject, index, node, changes, caveats = self._subject, self._defect.index, NodeProto(), [], []
        node.CopyFrom(subject.model.nodes[index])
        origins = dict(subject.model.origins)
        for body, others in bodies_with_inputs(
            subject.trace, subject.other_traces, index, subject.facts.dependence.fixed
        ):
            if not body.feeds.keys() >= body.model.inputs.keys():
                return None
            piece = subject.piece(body.model, [body.feeds, reordered(body.feeds).feeds], others)
            piece = replace(piece, open_shapes={**piece.open_shapes, **self._changing_state(node, body)})
            # A body is the user's own, and its values may show a fault that those of an equal body hid.
            repaired = replace(self._repairer.inside(), precedents=Precedents()).repair_subject(piece)
            self.inner_refusals |= repaired.refusals
            if not repaired.clean:
                return None
            graph = next(each.g for each in node.attribute if each.name == body.attribute)
            captured = set(protos.captured_names(graph))
            kept = [each for each in repaired.model.proto.graph.initializer if each.name not in captured]
            protos.replace_items(graph.node, repaired.model.nodes)
            protos.replace_items(graph.initializer, kept)
            origins |= repaired.model.origins
            changes += repaired.changes
            caveats += repaired.caveats
        patch = Patch((index,), [node], [], "; ".join(caveats) or None, origins=origins)
        return Proposal(patch, "repair the nodes in its body", inner_changes=changes) if changes else None

    def _changing_state(self, node: NodeProto, body: Body) -> OpenShapes:
        """The loop-carried inputs whose shape one iteration changes. If any does, none is trusted."""
        if node.op_type != "Loop":
            return {}
        trace = self._subject.reference.trace(body.model, body.feeds)
        carried = list(zip(list(body.model.inputs)[2 : len(node.input)], body.model.outputs[1:], strict=False))
        unsure = GraphFacts(body.model, trace).dependence.unsure
        if all(trace.spec(given) == trace.spec(returned) and returned not in unsure for given, returned in carried):
            return {}
        return {given: (None,) * body.feeds[given].ndim for given, _ in carried}
