"""What `freeze` and `fix` share: fixed sizes, samples, the original's outputs, and the frozen model."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rocmfix.api import next_steps, size_findings
from rocmfix.api.assessment import in_report_order, rejection
from rocmfix.api.checking import EXIT_STATUS
from rocmfix.api.request import Request, read_values
from rocmfix.api.session import Session
from rocmfix.compare.tolerance import Tolerance
from rocmfix.diagnose.explain import why_invalid
from rocmfix.diagnose.validate import objections
from rocmfix.errors import InputError
from rocmfix.findings import Change, Finding, Report, Stage, Verdict, WrittenFile
from rocmfix.graph import data_dependence, infer, save
from rocmfix.graph.cost import model_cost
from rocmfix.graph.describe import model_info, node_details, node_label
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs import samples, sizes
from rocmfix.passes import freeze, simplifier, split
from rocmfix.passes.normalise import normalise
from rocmfix.passes.verify import Baseline, Differs
from rocmfix.rules.site import Scene
from rocmfix.targets.reference.reference import CannotRun

_HEAVY_OPERATIONS = 1e8
_PADDED_BY_MIGRAPHX = ("NonZero", "NonMaxSuppression")


class Refused(Exception):
    """Nothing can be written, for the reason in the finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass
class Prepared:
    request: Request
    model: Model
    feeds: Feeds
    baseline: Baseline | None
    """None where the reference cannot run the original. The graph is then left as it is."""
    tail: Model | None = None
    max_abs_difference: float | None = None
    stages: list[Stage] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    frozen: Model | None = None

    def with_output_shapes(self, model: Model) -> Model:
        if model is self.frozen:
            return model
        return freeze.with_output_shapes(model, self.baseline.outputs if self.baseline else [])

    def report(self, session: Session, command: str, verdict: Verdict, result: Model, **fields: Any) -> Report:
        """`fields` are the rest of the Report's."""
        written = fields.get("written", ())
        own = [each.path for each in written[:2] if each.role in ("model", "weights")]
        info = model_info(result, own[0], sum(map(os.path.getsize, own))) if own else model_info(result, "")
        return Report(
            command=command,
            verdict=verdict,
            exit_status=int(EXIT_STATUS[verdict]),
            model=self.request.info,
            migraphx=session.info,
            result=info,
            max_abs_difference=self.max_abs_difference,
            changes=tuple(self.changes),
            notes=(*self.notes, *(session.engine.passed_over if session.engine else ())),
            **fields,
        )


def pinned(request: Request, pins: Mapping[str, Any] | Sequence[str] | str) -> Request:
    """A pinned list also gives its input's shape."""
    values = read_values(request.model, pins, request.sizes.specs, "--pin")
    if not values:
        return request
    for name, array in values.items():
        shape = request.sizes.specs[name].dims
        if shape is None and not array.ndim:
            raise InputError(f"--pin {name}: the input's shape is open; pass --shape for it, or pin a list")
        values[name] = array if array.ndim else np.array(np.broadcast_to(array, shape or ()))
    model = split.pin(request.model, values)
    stated = request.sizes
    shapes = {name: spec.dims for name, spec in stated.specs.items() if spec.dims is not None and name not in values}
    named = {size for spec in model.input_specs.values() for size in spec.shape or ()}
    resolved = sizes.resolve(model, shapes, {name: size for name, size in stated.named.items() if name in named})
    given = {name: array for name, array in request.given.items() if name not in values}
    return replace(request, model=model, sizes=resolved, given=given)


def prepare(
    session: Session,
    request: Request,
    outputs: Sequence[str] = (),
    *,
    simplify: bool = True,
    others: Sequence[Feeds] = (),
    meanwhile: Callable[[Model], None] = lambda _model: None,
) -> Prepared:
    """Raises Refused. `others` are further samples to verify on."""
    start, shapes = time.perf_counter(), request.sizes.filled()
    model, feeds, tail = sizes.bind(request.model, shapes), request.sample(shapes), None
    _refuse_invalid(session, request, model, feeds)
    if outputs:
        model, tail = split.split(Scene(model, session.reference.trace(model, feeds)), outputs)
    model, changes = normalise(model)
    if simplify:
        session.simplifier.start()
    options = simplifier.ATTEMPTS[0][1]
    first = session.in_background(lambda: simplifier.simplify(session.simplifier, model, options)) if simplify else None
    request.settings.progress("running the original on the reference")
    prepared = Prepared(request, model, feeds, None, tail, changes=changes)
    _run_original(session, prepared, others)
    prepared.stages.append(Stage(name="validate", status="passed", seconds=_since(start)))
    if outputs and len(model.outputs) > len(set(outputs)):
        extra = ", ".join(f"'{name}'" for name in model.outputs if name not in outputs)
        prepared.notes.append(f"The model also gives {extra}, which the tail needs or which was an output before.")
    if first is None:
        return prepared
    start = time.perf_counter()
    if prepared.baseline is None:
        prepared.stages.append(Stage(name="simplify", status="skipped", reason="the result could not be verified"))
        return prepared
    try:
        frozen = freeze.freeze(
            model, session.simplifier, session.reference, prepared.baseline, first, request.settings.progress, meanwhile
        )
    except Differs as reason:
        prepared.notes.append(f"Only the input shapes were set, since folding changed the numbers: {reason}.")
        prepared.stages.append(Stage(name="simplify", status="skipped", reason="it changed the numbers"))
        return prepared
    prepared.model = prepared.frozen = frozen.model
    prepared.max_abs_difference = frozen.max_abs_difference
    prepared.notes += frozen.notes
    prepared.stages += [
        Stage(name="simplify", status="passed", seconds=_since(start)),
        Stage(name="verify", status="passed"),
    ]
    return prepared


def refusal_report(session: Session, request: Request, command: str, refused: Refused) -> Report:
    findings = in_report_order(request, [refused.finding, *size_findings.notices(request.sizes)])
    return Report(
        command=command,
        verdict="fail",
        exit_status=int(EXIT_STATUS["fail"]),
        model=request.info,
        summary="Nothing was written.",
        migraphx=session.info,
        stages=(Stage(name="validate", status="failed"),),
        findings=findings,
        next_steps=tuple(next_steps.step(request, "See the inputs and their dimensions:", "inspect", {})),
    )


def data_dependent_findings(model: Model, found: Sequence[Finding], *, ran_right: bool) -> list[Finding]:
    """An output that no freezing makes static. Where MIGraphX was seen to follow its size, that is only a warning."""
    static, blamed, findings = infer.infer(model), {each.node for each in found if each.severity == "error"}, []
    for index, names in freeze.open_outputs(model).items():
        if model.origin(index) in blamed:
            continue
        node, causes = model.nodes[index], data_dependence.analyse(model, static).roots[index]
        cut_at = " ".join(name for name in model.reads[index] if name in model.producer and name not in model.constants)
        findings.append(
            Finding(
                code="data-dependent-shape",
                severity="warning" if ran_right and node.op_type not in _PADDED_BY_MIGRAPHX else "error",
                evidence="predicted",
                stage="validate",
                headline="sizes an output by data",
                message=f"The shape of '{names[0]}' depends on the values in '{causes[0]}', so it cannot be static.",
                advice=f"Cut the model with --outputs {cut_at or 'TENSOR'}, or --pin the input that sets the size.",
                **node_details(model, static, index),
            )
        )
    return findings


def write(request: Request, model: Model, path: Path, *, force: bool, is_tail: bool = False) -> list[WrittenFile]:
    request.settings.progress(f"writing {path}")
    main, *weights = save.save(model, path, force=force, protected=request.protected)
    files = [WrittenFile(path=str(main), role="tail" if is_tail else "model")]
    return files + [WrittenFile(path=str(each), role="weights") for each in weights]


def _refuse_invalid(session: Session, request: Request, model: Model, feeds: Feeds) -> None:
    """onnxsim reports success on impossible sizes, so they are caught before it runs."""
    trace = session.reference.trace(model, feeds)
    for each in objections(model):
        reason = each.text if each.fatal else each.index is not None and why_invalid(trace, each.index)
        if reason:
            raise Refused(rejection(request, model, trace.static if each.fatal else trace, each.index, reason))


def _run_original(session: Session, prepared: Prepared, others: Sequence[Feeds]) -> None:
    request, model = prepared.request, prepared.model
    tolerance = Tolerance(request.settings.rtol, request.settings.atol)
    is_made_up = not request.given.keys() >= prepared.feeds.keys()
    is_heavy = model_cost(model, infer.infer(model)).operations > _HEAVY_OPERATIONS
    errors: list[CannotRun] = []
    for gentle in (False, True) if is_made_up else (False,):
        feeds = request.sample(request.sizes.filled(), gentle=True) if gentle else prepared.feeds
        try:
            departures = itertools.islice(samples.departures(feeds), 1 if is_heavy else None)
            varied = [feeds, samples.nearby(feeds), *others, *departures]
            prepared.baseline = Baseline(session.reference, model, samples.distinct(varied), tolerance)
        except CannotRun as error:
            errors.append(error)
            continue
        prepared.feeds = feeds
        emptied = [name for name, array in feeds.items() if not array.size and request.model.input_specs[name].size]
        if emptied and not any(np.size(each) for each in prepared.baseline.outputs[0]):
            raise InputError(
                f"a size of 0 in '{emptied[0]}' leaves every output empty; use 1 or more in --shape or --dim"
            )
        return
    node, trace = errors[0].node, session.reference.trace(model, prepared.feeds)
    if node is not None and (reason := why_invalid(trace, node)):
        raise Refused(rejection(request, model, trace, node, reason))
    where = "the model" if node is None else node_label(model, node)
    if node is not None and errors[0].error.rejected:
        finding = rejection(request, model, trace, node, str(errors[0]))
        advice = "If the sizes are right, pass valid values with --inputs or --value. " + (finding.advice or "")
        raise Refused(replace(finding, headline="cannot take these inputs", cause="unknown", advice=advice.strip()))
    prepared.notes.append(f"The reference cannot run {where} ({errors[0]}), so only the input shapes were set.")


def _since(start: float) -> float:
    return round(time.perf_counter() - start, 3)
