"""`freeze`: static shapes through onnxsim, verified, then checked again."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rocmfix import files
from rocmfix.diagnose.attempt import Depth
from rocmfix.errors import UnavailableError
from rocmfix.findings import Report
from rocmfix.graph.load import load
from rocmfix.inputs.request import Request, read_request, read_sizes
from rocmfix.inputs.settings import Assignments, texts
from rocmfix.inputs.shape_text import parse_dims
from rocmfix.passes import sizes
from rocmfix.passes.build import build
from rocmfix.passes.normalise import normalise
from rocmfix.passes.output_shapes import declare_output_shapes, flag_open_outputs
from rocmfix.passes.repair.repairability import mark_repairable
from rocmfix.passes.simplify import simplify, start_onnxsim
from rocmfix.passes.split import split
from rocmfix.passes.validate import record_baseline, refuse_invalid
from rocmfix.pipeline import next_steps
from rocmfix.pipeline.decide import decide
from rocmfix.pipeline.report import report_on
from rocmfix.pipeline.run import if_accepted, run
from rocmfix.pipeline.write import Destination
from rocmfix.session import Session


def freeze(
    session: Session,
    request: Request,
    output: Path,
    *,
    force: bool = False,
    outputs: Sequence[str] = (),
    pin: Assignments = (),
    compare: bool | None = None,
    save_mxr: Path | None = None,
    fp16: bool = False,
) -> Report:
    """With `compare` unset, the numbers are compared only where that is quick."""
    tail = output.with_name(f"{output.stem}.tail{output.suffix}") if outputs else None
    destination = Destination(output, force, tail, save_mxr)
    destination.check(request)
    if save_mxr:
        _require_mxr_target(session)
    passes = [
        *(sizes.pin(pin), sizes.require_sizes, refuse_invalid, split(outputs), normalise),
        *(start_onnxsim, record_baseline, simplify(is_last=True), declare_output_shapes),
    ]
    depth: Depth = "cheap" if compare is None else "full" if compare else "quick"
    then = [mark_repairable(try_repairs=depth != "quick"), flag_open_outputs]
    then += [if_accepted(build(fp16=fp16, save=bool(save_mxr)))] if save_mxr or fp16 else []
    draft = run(session, request, passes, depth, then)
    decision, steps = decide(draft, session), []
    if any(each.fix for each in decision.errors) and not outputs and not pin:
        flag, shapes = next_steps.approximate_flag(decision.findings), draft.request.sizes.filled()
        steps = next_steps.step(draft.request, "Repair what freezing cannot:", "fix", shapes, flag)
    return report_on("freeze", draft, session, decision, steps, () if draft.is_refused else destination.write(draft))


def freeze_each(
    session: Session, source: Path, output: Path, *, force: bool, save_mxr: Path | None, **options: Any
) -> Iterator[Report]:
    """One model for each combination of the sizes in `--dim batch=1,4,8`."""
    settings = session.settings
    assert not isinstance(settings.dims, Mapping)
    listed = read_sizes(load(source), settings)[1] if settings.shapes_file else parse_dims(texts(settings.dims))
    varying = {name: dict.fromkeys(values) for name, values in listed.items() if len(values) > 1}
    variants = [dict(zip(varying, chosen, strict=True)) for chosen in itertools.product(*varying.values())]
    for variant in variants[1:]:
        files.check_writable(_named_for(output, variant), force=force)
    for variant in variants:
        request, mxr = read_request(source, settings, variant), save_mxr and _named_for(save_mxr, variant)
        yield freeze(session, request, _named_for(output, variant), force=force, save_mxr=mxr, **options)


def _require_mxr_target(session: Session) -> None:
    """A program for `ref` is useless on a GPU, so `auto` must not fall back to one."""
    engine = session.engine
    if engine is None:
        raise UnavailableError(f"--save-mxr needs MIGraphX: {session.unavailable}")
    if engine.target.is_simulated:
        raise UnavailableError(
            "--save-mxr needs the card itself: a program that was compiled on the simulator does not run on a GPU. "
            "Freeze the model here, and run `freeze --save-mxr` on the machine that has the card"
        )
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
