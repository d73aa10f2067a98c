"""`freeze`: static shapes through onnxsim, verified, then checked again."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rocmfix import files
from rocmfix.api import deployment, next_steps, preparation, size_findings
from rocmfix.api.assessment import assess, in_report_order, start_compiling
from rocmfix.api.checking import summary_of, verdict_of
from rocmfix.api.prospects import with_prospects
from rocmfix.api.request import Request, read_request, read_sizes
from rocmfix.api.session import Session
from rocmfix.api.settings import texts
from rocmfix.diagnose.examine import Depth
from rocmfix.errors import InputError, UnavailableError
from rocmfix.findings import Report, WrittenFile
from rocmfix.graph.load import ModelSource, load
from rocmfix.inputs.shape_text import parse_dims


@dataclass(frozen=True, kw_only=True)
class FreezeOptions:
    force: bool = False
    outputs: Sequence[str] = ()
    pin: Mapping[str, Any] | Sequence[str] | str = ()
    compare: bool | None = None
    """Unset, the numbers are compared only where that is quick."""
    save_mxr: Path | None = None
    fp16: bool = False


def freeze_each(session: Session, source: ModelSource, output: Path, options: FreezeOptions) -> Iterator[Report]:
    """One model for each combination of the sizes in `--dim batch=1,4,8`."""
    settings = session.settings
    assert not isinstance(settings.dims, Mapping)
    listed = read_sizes(load(source), settings)[1] if settings.shapes_file else parse_dims(texts(settings.dims))
    varying = {name: dict.fromkeys(values) for name, values in listed.items() if len(values) > 1}
    variants = [dict(zip(varying, chosen, strict=True)) for chosen in itertools.product(*varying.values())]
    for variant in variants[1:]:
        files.check_writable(_named_for(output, variant), force=options.force)
    for variant in variants:
        mxr = options.save_mxr and _named_for(options.save_mxr, variant)
        request = read_request(source, settings, variant)
        yield run_freeze(session, request, _named_for(output, variant), replace(options, save_mxr=mxr))


def run_freeze(session: Session, request: Request, output: Path, options: FreezeOptions) -> Report:
    tail_path = output.with_name(f"{output.stem}.tail{output.suffix}")
    targets = [output, *([tail_path] if options.outputs else []), *filter(None, [options.save_mxr])]
    if len({each.absolute() for each in targets}) < len(targets):
        raise InputError("--save-mxr needs a name of its own, other than the model's")
    for path in targets:
        files.check_writable(path, force=options.force, protected=request.protected)
    request = preparation.pinned(request, options.pin).with_all_sizes()
    if options.save_mxr:
        _require_mxr_target(session)
    try:
        prepared = preparation.prepare(session, request, options.outputs, meanwhile=partial(start_compiling, session))
    except preparation.Refused as refused:
        return preparation.refusal_report(session, request, "freeze", refused)
    model = prepared.with_output_shapes(prepared.model)
    depth: Depth = "cheap" if options.compare is None else "full" if options.compare else "quick"
    assessment = assess(session, request, model, prepared.feeds, depth)
    found = [each.finding for each in with_prospects(session, request, assessment.located, try_them=depth != "quick")]
    stages = prepared.stages + assessment.stages[1:]
    coverage = assessment.coverage
    found += preparation.data_dependent_findings(model, found, ran_right=bool(coverage and coverage.whole_model))
    program = None
    if (options.save_mxr or options.fp16) and verdict_of(session, in_report_order(request, found), stages) == "pass":
        built = deployment.build(session, prepared, model, fp16=options.fp16, save=bool(options.save_mxr))
        found, stages, program = found + built.findings, stages + built.stages, built.program
        prepared.notes += built.notes
    findings = in_report_order(request, [*found, *size_findings.notices(request.sizes)])
    verdict = verdict_of(session, findings, stages)
    written = preparation.write(request, model, output, force=options.force)
    if prepared.tail:
        written += preparation.write(request, prepared.tail, tail_path, force=options.force, is_tail=True)
    if options.save_mxr and program and verdict == "pass":
        with files.atomic_write(options.save_mxr) as stream:
            stream.write(program)
        written.append(WrittenFile(path=str(options.save_mxr), role="mxr"))
    steps = next_steps.without_migraphx(session.unavailable) if session.unavailable else []
    if any(each.fix for each in findings if each.severity == "error") and not options.outputs and not options.pin:
        approximate = ["--allow-approximate"] if any(each.fix == "approximate" for each in findings) else []
        steps += next_steps.step(request, "Repair what freezing cannot:", "fix", request.sizes.filled(), approximate)
    summary = summary_of(session, verdict, findings, stages)
    return prepared.report(
        session,
        "freeze",
        verdict,
        model,
        summary=summary,
        stages=tuple(stages),
        findings=findings,
        coverage=coverage,
        written=tuple(written),
        next_steps=tuple(steps),
    )


def _require_mxr_target(session: Session) -> None:
    """A program for `ref` is useless on a GPU, so `auto` must not fall back to one."""
    engine = session.engine
    if engine is None:
        raise UnavailableError(f"--save-mxr needs MIGraphX: {session.unavailable}")
    if session.settings.target == "auto" and not engine.target.is_card:
        reason = engine.info.target_reason
        raise UnavailableError(f"--save-mxr compiles for the GPU, and {reason}. --target ref saves a CPU program")


def _named_for(path: Path, variant: Mapping[str, int]) -> Path:
    """model.onnx becomes model.batch4.onnx, unless the name has a {batch} to fill in."""
    name, tags = path.name, ""
    for dimension, size in variant.items():
        safe = "".join(each if each.isalnum() else "_" for each in dimension)
        tags += "" if f"{{{dimension}}}" in name else f".{safe}{size}"
        name = name.replace(f"{{{dimension}}}", str(size))
    return path.with_name(Path(name).stem + tags + Path(name).suffix) if variant else path
