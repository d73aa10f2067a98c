"""`check` on a bundle: whether this machine's MIGraphX still fails its reproducers."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rocmfix import files
from rocmfix.bundles import packing
from rocmfix.bundles.archive import Archive
from rocmfix.bundles.case import Case
from rocmfix.bundles.manifest import Entry, Manifest
from rocmfix.bundles.replay import Replayed, replay_one
from rocmfix.bundles.scratch import Scratch
from rocmfix.context import Context
from rocmfix.diagnose.guard import collecting_crashes
from rocmfix.errors import InputError
from rocmfix.findings import ModelInfo, Report, Stage
from rocmfix.graph.tensors import Array
from rocmfix.inputs.given import read_samples, read_values, valued_inputs
from rocmfix.inputs.options import CheckOptions
from rocmfix.inputs.request import read_codes, read_request
from rocmfix.inputs.settings import Settings
from rocmfix.outputs import next_steps
from rocmfix.outputs.report import check_report, new_report
from rocmfix.plan.decide import Decision
from rocmfix.plan.policy import Goal, Policy
from rocmfix.runners.registry import TARGETS

_LONGEST_RECORDED_TIMEOUT = 3600.0
_MOST_INPUT_BYTES = 1 << 30

_Unpacked = tuple[Entry, Case, list[Array]]


def replay(path: Path, settings: Settings) -> Report:
    with Scratch() as scratch:
        try:
            with Archive(path) as archive:
                manifest, size = archive.manifest, archive.size
                unpacked = list(_unpacked(archive, scratch))
                whole = _whole_model(archive, scratch) if len(unpacked) < len(manifest.failures) else None
        except InputError as error:
            raise InputError(f"cannot replay {path}: {error}") from None
        notes: list[str] = []
        unpacked = [_with_given_inputs(each, settings, notes, alone=len(unpacked) == 1) for each in unpacked]
        info = ModelInfo(path=str(path), nodes=manifest.model_nodes, opset=manifest.model_opset, bytes=size)
        with Context(_as_recorded(settings, manifest), reference=True) as context, collecting_crashes() as crashes:
            report = _report(context, manifest, info, unpacked, whole)
        return replace(report, findings=(*report.findings, *crashes.values()), notes=(*report.notes, *notes))


def _unpacked(archive: Archive, scratch: Scratch) -> Iterator[_Unpacked]:
    """Large inputs are made up here rather than stored, so the archive's size does not bound them."""
    size = 0
    for entry in archive.manifest.failures:
        if entry.reproducer:
            case, expected = packing.unpack(entry.reproducer, archive.read, scratch)
            size += sum(array.nbytes for array in case.feeds.values())
            if size > _MOST_INPUT_BYTES:
                raise InputError(f"its reproducers' inputs are over the limit of {_MOST_INPUT_BYTES >> 20:,} MiB")
            yield entry, case, expected


def _whole_model(archive: Archive, scratch: Scratch) -> Path | None:
    """It stands in for the reproducers that could not be made."""
    if archive.manifest.model is None:
        return None
    path = archive.extract_model(scratch.folder({}))
    packing.parse_confined(files.read_bytes(path))
    return path


def _as_recorded(settings: Settings, manifest: Manifest) -> Settings:
    """What the user did not set is as it was when the bundle was made."""
    # The parser is the same for every target, so such a failure needs no GPU.
    needs_target = any(entry.stage != "parse" for entry in manifest.failures)
    hangs = any(entry.kind == "hang" for entry in manifest.failures)
    is_chosen = settings.target != "auto" or settings.arch is not None
    target = manifest.target if needs_target and not is_chosen else settings.target
    return replace(
        settings,
        target=target,
        arch=settings.arch or (manifest.arch if target == manifest.target else None),
        timeout=settings.timeout or (min(manifest.timeout, _LONGEST_RECORDED_TIMEOUT) if hangs else None),
        optimize=settings.optimize or manifest.optimize or TARGETS[manifest.target].optimizes,
        rtol=manifest.rtol if settings.rtol is None else settings.rtol,
        atol=manifest.atol if settings.atol is None else settings.atol,
    )


def _with_given_inputs(unpacked: _Unpacked, settings: Settings, notes: list[str], *, alone: bool) -> _Unpacked:
    entry, case, _ = unpacked
    if not settings.inputs and not settings.values:
        return unpacked
    if not alone:
        raise InputError("--inputs and --value fit one reproducer; unzip the bundle and check that one's model.onnx")
    specs = case.model.input_specs
    given = read_samples(settings.inputs, specs, notes, valued_inputs(settings.values, specs))
    given |= read_values(case.model, settings.values, specs, "--value")
    feeds = {name: np.array(np.broadcast_to(array, case.feeds[name].shape)) for name, array in given.items()}
    return entry, replace(case, feeds=case.feeds | feeds), []


def _report(
    context: Context, manifest: Manifest, info: ModelInfo, unpacked: Sequence[_Unpacked], whole: Path | None
) -> Report:
    settings = context.settings
    if why := context.unavailable:
        summary = f"No verdict: {why}."
        if settings.target == manifest.target and TARGETS[manifest.target].optimizes:
            summary += f" The bundle was made on the {manifest.target} target; --target chooses another."
        steps = tuple(next_steps.without_migraphx(why))
        return new_report("check", info, Decision("unknown", summary), next_steps=steps)
    decision, stages = _replayed(context, unpacked)
    if whole:
        shapes = settings.shapes or manifest.model_shapes
        policy = Policy(Goal.AS_IT_IS, strict=isinstance(settings, CheckOptions) and settings.strict)
        checked, _ = check_report(context, read_request(whole, replace(settings, shapes=shapes)), policy)
        decision, stages = _with_whole_model(decision, checked), checked.stages
    target = context.harness().target
    notes = (*_notes(manifest, settings, target.name, has_model=whole is not None), *target.notes)
    decision = _without_ignored(decision, read_codes(settings.ignore))
    return new_report("check", info, decision, migraphx=context.info, stages=stages, notes=notes)


def _replayed(context: Context, unpacked: Sequence[_Unpacked]) -> tuple[Decision, tuple[Stage, ...]]:
    if not unpacked:
        return Decision("unknown", "No verdict: the bundle holds no reproducer."), ()
    results, harness = [], context.harness()
    for number, (entry, case, expected) in enumerate(unpacked, 1):
        context.settings.progress(f"replaying reproducer {number} of {len(unpacked)}")
        results.append(replay_one(harness, entry, case, expected))
    failing = [each.finding for each in results if each.finding]
    failing.sort(key=lambda each: [node.index for node in (*each.node.parents, each.node)] if each.node else [])
    decision = Decision("fail" if failing else "pass", _summary(len(failing), len(results)), tuple(failing))
    return decision, tuple(_stages(results, harness.engine.optimize))


def _with_whole_model(replayed: Decision, checked: Report) -> Decision:
    seen = {(each.node, each.code) for each in replayed.findings}
    findings = (*replayed.findings, *(each for each in checked.findings if (each.node, each.code) not in seen))
    earlier = "" if replayed.verdict == "unknown" else f"{replayed.summary} "
    verdict = "fail" if replayed.verdict == "fail" else checked.verdict
    return Decision(verdict, f"{earlier}The whole model: {checked.summary}", findings)


def _without_ignored(decision: Decision, ignored: Container[str]) -> Decision:
    kept = replace(decision, findings=tuple(each for each in decision.findings if each.code not in ignored))
    if kept.verdict == "fail" and not kept.errors:
        return replace(kept, verdict="unknown", summary=f"No verdict: only ignored problems remain. {kept.summary}")
    return kept


def _summary(failing: int, count: int) -> str:
    if count == 1:
        return "The reproducer still fails." if failing else "The reproducer no longer fails."
    return f"{failing or 'None'} of the {count} reproducers still {'fails' if failing <= 1 else 'fail'}."


def _stages(results: Sequence[Replayed], optimize: bool) -> Iterator[Stage]:
    """A stage passed only if every reproducer got through it."""
    names = ["parse", *(["optimize"] if optimize else []), "compile", "run", "compare"]
    failed = {each.finding.stage for each in results if each.finding}
    passed = set(names).intersection(*(_passed(each, names) for each in results))
    for name in names:
        if name in failed or name in passed:
            yield Stage(name=name, status="failed" if name in failed else "passed")
        else:
            yield Stage(name=name, status="skipped", reason="not every reproducer got that far")


def _passed(result: Replayed, names: list[str]) -> list[str]:
    if result.finding:
        return names[: names.index(result.finding.stage)]
    return names if result.was_compared else names[: -1 if result.was_run else -2]


def _notes(manifest: Manifest, settings: Settings, target: str, *, has_model: bool) -> Iterator[str]:
    version = manifest.migraphx or "of an unknown version"
    where = f"a simulated {manifest.arch}" if manifest.arch else f"the {manifest.target} target"
    yield f"The bundle was made by rocmfix {manifest.rocmfix}, with MIGraphX {version} on {where}."
    if target != manifest.target and any(entry.stage != "parse" for entry in manifest.failures):
        yield f"A pass on the {target} target says nothing of that one."
    for number, entry in enumerate(manifest.failures, 1):
        if entry.reproducer is None and not has_model:
            yield f"Failure {number} ({entry.code}) was not replayed, as it has no reproducer: {entry.why_none}."
        elif entry.count > 1:
            yield f"Failure {number} ({entry.code}) stands for {entry.count} nodes."
    if not has_model and (settings.shapes or settings.dims or settings.shapes_file):
        yield "Reproducers have fixed sizes, so the sizes that were given were not used."
