"""`bundle`: a bug report with a reproducer for each distinct failure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmfix import files
from rocmfix._version import VERSION
from rocmfix.bundles import archive, contents
from rocmfix.bundles.failures import Distinct, reduce_all
from rocmfix.bundles.manifest import Manifest
from rocmfix.bundles.names import Names
from rocmfix.bundles.reduce import Obstacle, Reduced, Reducer
from rocmfix.bundles.scratch import Scratch
from rocmfix.context import Context
from rocmfix.diagnose.fault import Fault
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import Exit
from rocmfix.findings import Finding, NextStep, Report, WrittenFile
from rocmfix.graph.load import inlined
from rocmfix.inputs.command_line import join, shape_flags
from rocmfix.inputs.flags import texts
from rocmfix.inputs.options import BundleOptions
from rocmfix.inputs.request import IN_MEMORY, Request
from rocmfix.inputs.stated_sizes import read_sizes
from rocmfix.outputs import next_steps
from rocmfix.outputs.report import check_report, new_report
from rocmfix.passes.draft import Draft
from rocmfix.plan.decide import Decision
from rocmfix.plan.policy import Goal, Policy

_CONTENTS = ("anonymize", "include_values", "include_model")
_REMEDIES = {
    Obstacle.NEEDS_VALUES: "include_values",
    **dict.fromkeys((Obstacle.NEEDS_MODEL, Obstacle.TOO_LARGE, Obstacle.UNSTEADY), "include_model"),
}


def bundle(context: Context, request: Request, output: Path, options: BundleOptions) -> Report:
    request.refuse_bounds("bundle")
    request = replace(request, model=inlined(request.model))  # a reproducer stores a weight as the user's file does
    files.check_writable(output, force=options.force, protected=request.protected)
    if why := context.unavailable:
        decision = Decision("unknown", f"Nothing was written, since a bundle records what MIGraphX does: {why}.")
        return new_report("bundle", request.info, decision, next_steps=tuple(next_steps.without_migraphx(why)))
    report, draft = check_report(context, request, Policy(Goal.AS_IT_IS))
    found, harness = _observed_errors(report, draft), context.harness()
    if not found:
        return _nothing_to_report(report)
    with Scratch() as scratch, collecting_crashes():
        folders = [request.model.folder, output.parent, scratch.root, *(each.parent for each in request.protected)]
        names = Names(request.model, folders, anonymize=options.anonymize)
        failures = list(reduce_all(Reducer(harness, names, scratch, options.include_values), found))
        manifest = Manifest(
            rocmfix=VERSION,
            migraphx=harness.engine.info.version,
            command=_command(request, output, options, names),
            target=harness.engine.target.name,
            arch=harness.target.arch,
            migraphx_target=harness.target.migraphx_name,
            timeout=harness.engine.timeout,
            optimize=harness.engine.optimize,
            rtol=request.settings.rtol,
            atol=request.settings.atol,
            anonymized=options.anonymize,
            model_nodes=request.info.nodes,
            model_opset=request.info.opset,
            model=contents.MODEL_PATH if options.include_model else None,
            model_shapes={names.of("tensor", name): shape for name, shape in _stated_shapes(request).items()},
            failures=tuple(each.entry(names) for each in failures),
        )
        members = contents.members(manifest, report, failures, names)
    request.settings.progress("writing the bundle")
    members |= contents.whole_model(request.model, names) if options.include_model else {}
    files.check_writable(output, force=options.force, protected=request.protected)
    archive.write(output, manifest, members)
    listed = tuple(contents.listing(manifest, failures, list(members)))
    return replace(
        report,
        command="bundle",
        exit_status=int(Exit.OK),
        summary=_summary(failures, output),
        written=(WrittenFile(path=str(output), role="bundle", contents=listed),),
        notes=(*report.notes, *_notes(failures, options)),
        next_steps=tuple(_next_steps(request, failures, output, options)),
    )


def _observed_errors(report: Report, draft: Draft) -> list[tuple[Finding, Fault]]:
    """Without what the report ignores. The failure that the whole model shows comes first, to head the issue."""
    faults = {
        (each.finding.node, each.finding.code): each.fault for each in reversed(draft.record.located) if each.fault
    }
    pairs = ((each, faults.get((each.node, each.code))) for each in report.errors)
    found = [(finding, fault) for finding, fault in pairs if fault and fault.seen]
    first = draft.diagnosis.whole_failure if draft.diagnosis else None
    return sorted(found, key=lambda pair: not pair[1].signature.matches(first))


def _nothing_to_report(report: Report) -> Report:
    status, summary = Exit.OK, f"There is nothing to report, so no bundle was written. {report.summary}"
    if any(each.evidence == "observed" for each in report.errors):
        status, summary = Exit.NO_VERDICT, "No bundle was written: time ran out before a failure was seen."
    elif report.errors:
        is_invalid = any(each.stage == "validate" and each.cause in ("model", "sizes") for each in report.errors)
        cause = "the model or its input sizes are at fault" if is_invalid else "the errors are only predicted"
        status, summary = Exit.FAILED, f"No bundle was written: MIGraphX was not seen to fail, and {cause}."
    return replace(report, command="bundle", exit_status=int(status), summary=summary)


def _stated_shapes(request: Request) -> dict[str, tuple[int, ...]]:
    """Those that the user gave, in any way, where the file leaves them open."""
    known = {name: spec.dims for name, spec in request.sizes.specs.items() if spec.dims}
    return {name: shape for name, shape in known.items() if request.model.input_specs[name].dims != shape}


def _command(request: Request, output: Path, options: BundleOptions, names: Names) -> str:
    """Built from the settings, since what was typed can spell a path, a name or a value in many ways."""
    settings = request.settings
    path = "model.onnx" if request.info.path == IN_MEMORY else names.file(request.info.path, "model.onnx")
    shapes, dims = read_sizes(request.model, settings)
    shapes = {**_stated_shapes(request), **shapes} if settings.inputs or not dims else shapes
    words = ["rocmfix", "bundle", path, *shape_flags({names.of("tensor", name): shapes[name] for name in shapes})]
    words += [word for name in dims for word in ("--dim", f"{names.of('dim', name)}={dims[name][0]}")]
    words += ["--inputs", "SAMPLES"] if settings.inputs else []
    for each in settings.values if isinstance(settings.values, Mapping) else texts(settings.values):
        name = each if each in request.given else each.rpartition("=")[0]
        words += ["--value", f"{names.of('tensor', name)}=VALUE" if name in request.given else "VALUE"]
    places = {name: names.install(str(getattr(settings, name) or "")) or None for name in ("migraphx", "python")}
    words += replace(settings, migraphx=places["migraphx"], python=places["python"]).flags(
        *next_steps.MACHINE, "time_limit", "budget", "ignore"
    )
    return join([*words, *options.flags(*_CONTENTS), "-o", names.file(str(output), "report.zip")])


def _summary(failures: Sequence[Distinct], output: Path) -> str:
    count, reduced = len(failures), sum(isinstance(each.result, Reduced) for each in failures)
    size = f"{max(output.stat().st_size / 1000, 1):,.0f} kB"
    return (
        f"The bundle ({size}) has {reduced or 'no'} reproducer{'s' * (reduced != 1)} for {count} distinct "
        f"failure{'s' * (count != 1)}. Nothing was uploaded: attach it to an issue, with ISSUE.md as the text."
    )


def _notes(failures: Sequence[Distinct], options: BundleOptions) -> Iterator[str]:
    for each in failures:
        if isinstance(each.result, Obstacle):
            yield f"Failure {each.folder} has no reproducer: {each.result.value}."
    causes = {each.findings[0].cause for each in failures}
    if "model" in causes:
        yield "The model is not valid ONNX, so its exporter's maintainers may be the ones to tell."
    if "sizes" in causes:
        yield "The input sizes cause a failure here, which MIGraphX's maintainers may not count as a bug."
    if not options.anonymize:
        yield "Nodes and tensors keep their names; --anonymize renames them."


def _next_steps(request: Request, failures: Sequence[Distinct], output: Path, options: BundleOptions) -> list[NextStep]:
    remedies = {_REMEDIES.get(each.result) for each in failures if isinstance(each.result, Obstacle)}
    wider = replace(
        options,
        include_values=options.include_values or "include_values" in remedies,
        include_model=options.include_model or "include_model" in remedies,
    )
    steps = []
    if wider.flags(*_CONTENTS) != options.flags(*_CONTENTS):
        reason = "If that data may be shared, add what the failure needs:"
        steps += next_steps.step(request, reason, "bundle", _stated_shapes(request), wider.flags(*_CONTENTS))
    if options.include_model or any(isinstance(each.result, Reduced) for each in failures):
        path = f"./{output}" if str(output).startswith("-") else str(output)
        steps.append(NextStep(reason="Replay it on any machine:", command=join(["rocmfix", "check", path])))
    return steps
