"""Turns a located fault into a finding: whose fault it is, and which rule explains it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from rocmfix.diagnose.examine import Diagnosis
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.guard import ask_rule
from rocmfix.diagnose.validate import why_invalid
from rocmfix.findings import Cause, Difference, Finding
from rocmfix.graph.describe import node_details, node_label
from rocmfix.rules import registry
from rocmfix.rules.general import input_sizes, unexplained
from rocmfix.rules.rule import Rule, Symptom
from rocmfix.rules.site import GraphFacts, Site
from rocmfix.runners.migraphx.outcome import Failure

_THROWS = {"parse": "does not parse", "optimize": "breaks the optimizer", "run": "fails when it runs"}
_DOING = {"parse": "parsing", "optimize": "optimizing", "compile": "compiling", "run": "running", "save": "saving"}
_DIFFERS = {
    "values": "computes wrong numbers",
    "shape": "gives the wrong shape",
    "dtype": "gives the wrong type",
    "missing": "loses an output",
    "dynamic": "gets a dynamic shape",
}
_ASSERTION = (
    "Only an assertion fired. Debian's build has assertions on, and AMD's builds have them off: "
    "there the model may work, crash later, or give wrong numbers."
)
_EXCESSIVE_DRIFT = "No node is wrong alone, but the outputs differ by more than the model's own noise."
_NOT_IN_THE_OUTPUTS = "No input that was tried brings it to the model's outputs, but another can."
_EXCUSES = {
    "masked": _NOT_IN_THE_OUTPUTS,
    "latent": _NOT_IN_THE_OUTPUTS,
    "tie": "It picks another of several equal values.",
    "drift": "The node is right on the inputs that it gets, and passes on or amplifies their rounding.",
}


@dataclass(frozen=True)
class Located:
    """A finding, with what is needed to repair or reproduce it."""

    finding: Finding
    facts: GraphFacts | None = None
    index: int | None = None
    fault: Fault | None = None


def to_finding(fault: Fault, facts: GraphFacts, *, sizes_given: bool = False) -> Finding:
    """`facts` is that of the fault's own model. `sizes_given` says that the file left input sizes open."""
    failure = fault.failure
    rule, message, cause = classify(fault, facts, sizes_given=sizes_given)
    details = {"node": None} if fault.index is None else node_details(fault.model, fault.trace, fault.index)
    finding = Finding(
        code=rule.code,
        severity="warning" if fault.excuse else "error",
        evidence="observed",
        stage=fault.stage,
        headline=("The model " if fault.index is None else "") + _headline(fault),
        message=" ".join([message, *_circumstances(fault)]),
        migraphx_error=failure.text if failure else None,
        cause=cause,
        difference=fault.difference,
        group=tuple(map(fault.model.origin, fault.group)),
        compiler_pass=failure.compiler_pass if failure else None,
        **details,
    )
    return _under_a_name(finding)


def _under_a_name(finding: Finding) -> Finding:
    """A node with no name, inside a body, cannot be searched for. The node that holds it can."""
    node = finding.node
    if node is None or node.name or not node.parents or not node.parents[-1].name:
        return finding
    headline = f"holds an unnamed {node.op_type} that {finding.headline}"
    return replace(finding, node=node.parents[-1], headline=headline, group=finding.group or (node,))


class Classified(NamedTuple):
    rule: Rule
    message: str
    cause: Cause


def classify(fault: Fault, facts: GraphFacts, *, sizes_given: bool = False) -> Classified:
    failure, index = fault.failure, fault.index
    general = unexplained.for_failure(failure.stage, failure.kind) if failure else unexplained.WRONG_RESULT
    if index is None:
        return Classified(general, _unlocated(fault), "unknown")
    if fault.explanation:
        return Classified(fault.explanation.rule, fault.explanation.message, "migraphx")
    if fault.is_rounding:
        return Classified(unexplained.DRIFT, "Nothing is computed wrongly.", "unknown")
    if fault.is_excessive_drift:
        return Classified(unexplained.DRIFT, _EXCESSIVE_DRIFT, "unknown")
    if reason := why_invalid(fault.trace, index):
        if sizes_given:
            message = f"No runtime can run it at these input sizes: {reason}"
            return Classified(input_sizes.IMPOSSIBLE_SIZE, message, "sizes")
        return Classified(unexplained.INVALID_MODEL, f"ONNX does not allow it: {reason}", "model")
    rule, message = next(_detections(fault, facts, index), (general, "No rule knows this problem."))
    return Classified(rule, message, "unknown" if index in fault.trace.errors else "migraphx")


def _detections(fault: Fault, facts: GraphFacts, index: int) -> Iterator[tuple[Rule, str]]:
    for rule in registry.RULES:
        if rule.spans_nodes or not fault.is_fused:
            yield from ((rule, message) for _, message in sites_detected(rule, fault, facts, index))


def sites_detected(rule: Rule, fault: Fault, facts: GraphFacts, index: int) -> Iterator[tuple[Site, str]]:
    """The nodes of the fault at which the rule sees its problem, each with the message."""
    group = tuple(map(facts.site, fault.group))
    others = [each for each in group if each.index != index]
    for site in [facts.site(index), *others] if rule.spans_nodes else [facts.site(index)]:
        symptom = Symptom(site, fault.failure, fault.difference, group, fault.in_gpu_pipeline)
        if message := ask_rule(rule, site, rule.detect, symptom):
            yield site, message


def detect(
    rule: Rule, facts: GraphFacts, index: int, failure: Failure | None, difference: Difference | None
) -> str | None:
    site = facts.site(index)
    return ask_rule(rule, site, rule.detect, Symptom(site, failure, difference))


def _headline(fault: Fault) -> str:
    failure = fault.failure
    if fault.explanation:
        return fault.explanation.headline
    if fault.is_rounding or fault.is_excessive_drift:
        return "is where the numbers drift apart"
    if fault.difference and (fault.surfaces_at is not None or not failure):
        return _DIFFERS[fault.difference.kind]
    return _failing(failure) if failure else "was not examined in full"


def _failing(failure: Failure) -> str:
    if failure.kind == "exception":
        return _THROWS.get(failure.stage, f"does not {failure.stage}")
    what = {"crash": "crashes MIGraphX", "hang": "hangs MIGraphX", "memory": "exhausts the memory"}[failure.kind]
    return f"{what} while {_DOING[failure.stage]}"


def _unlocated(fault: Fault) -> str:
    model = fault.model
    if fault.suspects:
        first, last = node_label(model, min(fault.suspects)), node_label(model, max(fault.suspects))
        return f"It is among {len(fault.suspects)} nodes, from {first} to {last}. Time ran out; raise --time-limit."
    if fault.suspects is not None:
        return "Time ran out before the fault was narrowed down; raise --time-limit."
    return "No piece of the graph fails this way, so the cause is in the file as a whole: an input, say, or node order."


def _circumstances(fault: Fault) -> Iterator[str]:
    model, failure = fault.model, fault.failure
    if fault.surfaces_at is not None:
        yield f"It surfaces later, at {node_label(model, fault.surfaces_at)}."
    elif fault.group and not fault.explanation:
        yield f"It passes alone, and fails in a group of {len(fault.group)} nodes."
    if failure and failure.is_kernel_error:
        yield "AMD's compiler rejects a kernel that MIGraphX generated."
    if failure and failure.is_assertion:
        yield _ASSERTION
    elif failure and failure.signal_meaning:
        yield f"{failure.signal} usually means {failure.signal_meaning}."
    if fault.shown:
        yield f"It shows {fault.shown}."
    if fault.excuse:
        yield _EXCUSES[fault.excuse]


def unexamined(diagnosis: Diagnosis) -> Finding | None:
    """Says which nodes were left out because the reference cannot run them or what feeds them."""
    model, trace = diagnosis.trace.model, diagnosis.trace
    if not trace.is_evaluated or not trace.errors:
        return None
    first = min(trace.errors)
    known = trace.evaluation.specs.keys() | trace.evaluation.containers.keys() | model.stored.keys()
    lost = [index for index, writes in enumerate(model.writes) if index not in trace.errors and not known >= {*writes}]
    blamed = trace.errors.keys() & {fault.index for fault in diagnosis.faults}
    if not lost and len(blamed) == len(trace.errors):
        return None
    message = f"The reference cannot run {node_label(model, first)}: {trace.errors[first].text.rstrip('.')}."
    if len(trace.errors) > 1:
        message += f" Nor can it run {len(trace.errors) - 1} more."
    if lost:
        how = "stayed unexamined" if blamed else "stayed unexamined for wrong numbers"
        message += f" {len(lost)} nodes after it {how}, from {node_label(model, lost[0])} on."
    return Finding(
        code=unexplained.UNEXAMINED.code,
        severity="warning",
        evidence="observed",
        stage="compare",
        node=None,
        headline="Part of the model was not examined",
        message=message,
        advice="If the sample's values are the trouble, pass real ones with --inputs or --value.",
    )
