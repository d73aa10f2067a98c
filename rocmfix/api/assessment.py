"""Everything that can be said of one model at fixed sizes: validity, MIGraphX's faults, and predictions."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from rocmfix.api import size_findings
from rocmfix.api.request import Request
from rocmfix.api.session import Session
from rocmfix.api.settings import texts
from rocmfix.diagnose import explain
from rocmfix.diagnose.examine import Depth, Diagnosis, examine
from rocmfix.diagnose.predict import predicted_findings
from rocmfix.diagnose.subject import Fault, Subject
from rocmfix.diagnose.validate import Objection, objections
from rocmfix.findings import Coverage, Finding, NodeRef, Stage
from rocmfix.graph import infer, tensors
from rocmfix.graph.describe import node_details
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import sizes
from rocmfix.rules.general import input_sizes, unexplained
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import Scene
from rocmfix.targets.migraphx import releases
from rocmfix.targets.migraphx.outcome import Outcome
from rocmfix.targets.reference.reference import Trace

_SMALL_NODES = 100
_SMALL_BYTES = 8 << 20
_MIGRAPHX_STAGES = ("parse", "compile", "run", "compare")


@dataclass
class Located:
    """A finding, with what is needed to repair or reproduce it."""

    finding: Finding
    scene: Scene | None = None
    index: int | None = None
    fault: Fault | None = None


@dataclass
class Assessment:
    stages: list[Stage]
    located: list[Located] = field(default_factory=list)
    diagnosis: Diagnosis | None = None

    @property
    def coverage(self) -> Coverage | None:
        return self.diagnosis.coverage if self.diagnosis else None


def start_compiling(session: Session, model: Model) -> None:
    """A large model compiles beside other work. A small one waits, so that one job can compile and run it."""
    weights = sum(tensors.stored_bytes(each) for each in model.proto.graph.initializer)
    is_large = len(model.nodes) > _SMALL_NODES or weights > _SMALL_BYTES
    if not is_large or model in session.compiling or not session.engine or not session.engine.target.is_slow:
        return
    subject = Subject(session.bench(), model, {})

    def compile_model() -> Outcome:
        outcome = subject.ask_whole("compile")
        if outcome.failure:
            session.reference.warm_up()
        return outcome

    session.compiling[model] = session.in_background(compile_model)


def assess(session: Session, request: Request, model: Model, feeds: Feeds, depth: Depth) -> Assessment:
    """`model` has fixed input shapes: it is the request's own, or was made from it."""
    trace = session.reference.trace(model, feeds, keep_large=depth not in ("quick", "compile"))
    subject = Subject(session.bench(), model, feeds, trace) if session.engine else None
    start_compiling(session, model)
    start = time.perf_counter()
    objected = objections(model)
    seconds = round(time.perf_counter() - start, 3)
    if subject and depth != "quick" and not any(each.fatal for each in objected):
        subject = _with_usable_sample(session, request, subject)
        trace = subject.trace
    first = session.compiled(model)
    invalid = list(_invalid(request, model, trace, objected))
    is_valid = all(each.finding.severity != "error" for each in invalid)
    validate = Stage(name="validate", status="passed" if is_valid else "failed", seconds=seconds)
    if any(each.fatal for each in objected):
        return Assessment([validate, *_skipped("the graph is not wired up")], invalid)
    if subject is None:
        result = Assessment([validate, *_skipped("MIGraphX is not available")], invalid)
    else:
        result = from_diagnosis(request, examine(subject, depth, first))
        blamed = {each.finding.node for each in result.located if each.finding.cause in ("model", "sizes")}
        result.located += [each for each in invalid if each.finding.node not in blamed]
        result.stages.insert(0, validate)
    result.located += predicted(session, request, trace, result.located)
    return result


def from_diagnosis(request: Request, diagnosis: Diagnosis) -> Assessment:
    scenes: dict[Subject, Scene] = {}
    located = []
    for fault in (leaf for each in diagnosis.faults for leaf in each.leaves()):
        scene = scenes.setdefault(fault.subject, Scene(fault.subject.model, fault.subject.trace))
        is_refused = fault.index in fault.subject.trace.errors
        by_size = is_refused and _sizes_are_at_fault(request, fault.subject.model, fault.index)
        finding = explain.to_finding(fault, scene, sizes_given=by_size)
        located.append(Located(_with_size_advice(request, finding), scene, fault.index, fault))
    if gap := explain.unexamined(diagnosis.subject):
        located.append(Located(gap))
    return Assessment(list(diagnosis.stages), located, diagnosis)


def predicted(session: Session, request: Request, trace: Trace, observed: list[Located]) -> list[Located]:
    """What was observed overrules what is predicted, for the same node or for the same release."""
    engine = session.engine
    release = request.release or (None if engine else releases.newest())
    if engine and releases.of_version(engine.info.version) == release:
        release = None
    values = trace if trace.is_evaluated else infer.WithFeeds(trace.static, trace.feeds)
    blamed = {each.finding.node for each in observed if each.finding.severity == "error"}
    return [
        Located(finding, scene, index)
        for finding, scene, index in predicted_findings(Scene(trace.model, values), Deployment(release))
        if finding.node not in blamed and not (engine and engine.info.gpu_tested and finding.code.startswith("gpu-"))
    ]


def in_report_order(request: Request, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Graph order, each once, without the ignored. Warnings about the whole model come last."""
    ignored, unique = set(texts(request.settings.ignore)), dict[object, Finding]()
    for finding in findings:
        if finding.code not in ignored:
            unique.setdefault((finding.node, finding.code, finding.node or finding.message), finding)
    rank = {request.model.origin(index): index for index in range(len(request.model.nodes))}

    def position(finding: Finding) -> tuple[float, ...]:
        if finding.node is None:
            return (-1,) if finding.severity == "error" else (float("inf"),)
        path: list[NodeRef] = [*finding.node.parents, finding.node]
        return (rank.get(path[0], path[0].index), *(each.index for each in path[1:]))

    return tuple(sorted(unique.values(), key=position))


def rejection(request: Request, model: Model, values: infer.Values, index: int | None, text: str) -> Finding:
    """For a node that no runtime can run."""
    by_size = _sizes_are_at_fault(request, model, index)
    finding = Finding(
        code=(input_sizes.IMPOSSIBLE_SIZE if by_size else unexplained.INVALID_MODEL).code,
        severity="error",
        evidence="predicted",
        stage="validate",
        headline="cannot take these input sizes" if by_size else "is not valid ONNX",
        message=text[:1].upper() + text[1:].rstrip(".") + ".",
        cause="sizes" if by_size else "model",
        **({"node": None} if index is None else node_details(model, values, index)),
    )
    return (
        _with_size_advice(request, finding)
        if finding.node
        else replace(finding, headline="The model is not valid ONNX")
    )


def _invalid(request: Request, model: Model, trace: Trace, objected: list[Objection]) -> Iterator[Located]:
    """Many real models bend the standard. It is an error only where the reference refuses too."""
    for each in objected:
        if each.fatal:
            yield Located(rejection(request, model, trace.static, each.index, each.text))
            continue
        reason = None if each.index is None else explain.why_invalid(trace, each.index)
        finding = rejection(request, model, trace, each.index, reason or each.text)
        if reason:
            yield Located(finding)
        else:
            tolerated = replace(finding, code=unexplained.INVALID_MODEL.code, cause="unknown", advice=None)
            headline = "departs from the ONNX standard" if finding.node else "The model departs from the ONNX standard"
            yield Located(replace(tolerated, severity="warning", headline=headline))


def _sizes_are_at_fault(request: Request, model: Model, index: int | None) -> bool:
    """Unless inference objects to the node whatever the sizes."""
    if not request.is_dynamic or index is None:
        return False
    return model.nodes[index].name not in infer.infer(request.model).complaints


def _with_size_advice(request: Request, finding: Finding) -> Finding:
    if finding.code != input_sizes.IMPOSSIBLE_SIZE.code:
        return finding
    return replace(finding, advice=size_findings.shared_name_hint(request.sizes, sizes.resolve(request.model, {}, {})))


def _with_usable_sample(session: Session, request: Request, subject: Subject) -> Subject:
    """A made-up sample may be out of some node's range, which would leave the rest uncompared."""
    if request.given.keys() >= subject.feeds.keys() or not any(each.rejected for each in subject.trace.errors.values()):
        return subject
    shapes = {name: array.shape for name, array in subject.feeds.items()}
    other = Subject(session.bench(), subject.model, request.sample(shapes, gentle=True))
    return other if len(other.trace.evaluation.specs) > len(subject.trace.evaluation.specs) else subject


def _skipped(reason: str | None) -> list[Stage]:
    return [Stage(name=name, status="skipped", reason=reason) for name in _MIGRAPHX_STAGES]
