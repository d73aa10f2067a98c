"""Verifies one proposal on its own, before it goes into the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import onnx

from rocmfix.findings import Change
from rocmfix.graph import infer
from rocmfix.graph.cost import model_cost
from rocmfix.graph.cut import cut
from rocmfix.graph.model import Model
from rocmfix.passes.repair.candidates import Proposal, as_model, constant_bytes, replaced_outputs
from rocmfix.passes.repair.defects import Defect
from rocmfix.passes.repair.subject import Subject
from rocmfix.rules.builder import Refusal, Remedy
from rocmfix.rules.patch import Patch
from rocmfix.runners.reference.reference import CannotRun, Trace
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample

if TYPE_CHECKING:
    from rocmfix.passes.repair.loop import Repaired, Repairer


@dataclass(frozen=True)
class VerifiedPatch:
    patch: Patch
    changes: list[Change]
    caveats: list[str]


class Transaction:
    """Each step raises Refusal where the proposal does not hold."""

    def __init__(self, repairer: Repairer, subject: Subject, defect: Defect, proposal: Proposal) -> None:
        self._repairer, self._subject, self._defect, self._proposal = repairer, subject, defect, proposal
        self._patch, model, facts = proposal.patch, subject.model, subject.facts
        self._caveats = [self._patch.caveat] if self._patch.caveat else []
        outputs = replaced_outputs(model, self._patch)
        self._before = cut(model, facts.values, self._patch.replaced, outputs, facts.dependence.fixed)
        self._after = as_model(facts, self._patch)
        _require_valid(self._after, self._before)
        names = [*self._before.inputs, *self._after.inputs]
        self._samples = subject.samples_for(names)
        self._others = [] if proposal.exposes else subject.others_for(names)
        samples = [*map(Sample.first, self._samples), *self._others]
        try:
            self._baseline = Baseline(subject.reference, self._before, samples, repairer.harness.tolerance)
        except CannotRun as error:
            raise Refusal(f"the reference cannot run the original ({error})") from None

    def verified(self) -> VerifiedPatch:
        largest = self._compare_on_the_reference()
        if not self._proposal.exposes:
            if self._repair_on_the_target().changes:
                largest = self._compare_on_the_reference()
            self._require_passes_beside_its_neighbours()
        return VerifiedPatch(self._patch, self._proposal.inner_changes or [self._change(largest)], self._caveats)

    def _compare_on_the_reference(self) -> float:
        try:
            return self._baseline.check(self._after, approximate=bool(self._caveats))
        except Differs as difference:
            raise Refusal(str(difference)) from None

    def _repair_on_the_target(self) -> Repaired:
        """The new nodes may need repairs of their own."""
        inputs = self._after.inputs
        samples = [{name: each[name] for name in inputs} for each in self._samples]
        piece = self._subject.piece(self._after, samples, [each.of(inputs) for each in self._others])
        repaired = self._repairer.inside(self._proposal).repair_subject(piece.folded())
        if not repaired.clean:
            raise _still_fails(repaired)
        self._after = after = repaired.model
        self._caveats += repaired.caveats
        added = [each for each in after.proto.graph.initializer if not self._is_outer(each.name)]
        self._patch = replace(
            self._patch, nodes=after.nodes, initializers=added, imports=dict(after.opsets), origins=after.origins
        )
        return repaired

    def _is_outer(self, name: str) -> bool:
        model = self._subject.model
        return name in model.initializers or (name in model.producer and name in self._subject.facts.dependence.fixed)

    def _require_passes_beside_its_neighbours(self) -> None:
        subject, fault = self._subject, self._defect.fault
        context: Sequence[int] = (*fault.context, self._defect.index) if fault and fault.context else ()
        neighbours = {subject.model.nodes[each].name for each in context if each not in self._patch.replaced}
        if not neighbours:
            return
        together = as_model(subject.facts, self._patch, context)
        names = list(together.inputs)
        trace = subject.reference.trace(together, subject.samples_for(names)[0])
        repairer = self._repairer.inside()
        for error in repairer.precedents.examine(trace, repairer.harness, subject.others_for(names)).errors:
            involved = {together.nodes[each].name for each in (error.index, *error.group) if each is not None}
            if not involved or not neighbours.issuperset(involved):
                raise Refusal("MIGraphX still fails on it beside its neighbours")

    def _change(self, largest: float) -> Change:
        reference, sample = self._subject.reference, self._samples[0]
        before, after = (_operations(reference.trace(each, sample)) for each in (self._before, self._after))
        remarks = "; ".join(dict.fromkeys(self._caveats))
        return Change(
            node=self._subject.model.origin(self._defect.index),
            rule=self._defect.rule.code,
            description=self._proposal.description + (f" ({remarks})" if remarks else ""),
            exactness="approximate" if self._caveats else "exact",
            max_abs_difference=largest,
            nodes_added=len(self._patch.nodes) - len(self._patch.replaced),
            constant_bytes_added=constant_bytes(self._patch),
            arithmetic_ratio=round(after / before, 2) if before else None,
            kernels_added=self._proposal.kernels_added,
        )


def _operations(trace: Trace) -> float:
    cost = model_cost(trace.model, trace.static)
    return (cost if cost.sure else model_cost(trace.model, trace)).operations


def _require_valid(after: Model, before: Model) -> None:
    if (problem := _invalidity(after)) and not _invalidity(before):
        raise Refusal(f"it is not valid ONNX at this opset ({problem})", Remedy.NEWER_OPSET)


def _invalidity(model: Model) -> str | None:
    try:
        onnx.checker.check_model(infer.infer(model).skeleton)
    except infer.INFERENCE_ERRORS as error:
        return str(error).splitlines()[0]
    return next(iter(infer.infer(model).complaints.values()), None)


def _still_fails(repaired: Repaired) -> Refusal:
    for fault in repaired.diagnosis.errors:
        node = None if fault.index is None else repaired.model.nodes[fault.index]
        if node is None or node.name in repaired.refusals:
            what = "it" if node is None else f"the {node.op_type} in it"
            said = fault.failure.brief if fault.failure else fault.difference.summary if fault.difference else ""
            text = f"MIGraphX fails on {what} too ({said})"
            hint = repaired.obstacles.get(node.name) if node else None
            return Refusal(f"{text}; {hint}", hint.remedy) if hint else Refusal(text)
    if repaired.diagnosis.unfinished:
        return Refusal(repaired.diagnosis.unfinished, Remedy.MORE_TIME)
    return Refusal("MIGraphX fails on it too, or is predicted to")
