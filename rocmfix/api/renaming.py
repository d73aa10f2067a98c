"""`rename-dims`: a model that is still dynamic, whose axes have their own names."""

from collections.abc import Sequence
from pathlib import Path

from rocmfix import files
from rocmfix.api import preparation
from rocmfix.api.request import read_request
from rocmfix.api.settings import Settings
from rocmfix.errors import Exit, InputError
from rocmfix.findings import Report
from rocmfix.graph.describe import model_info
from rocmfix.inputs import rename


def rename_dims(path: Path, output: Path, texts: Sequence[str], settings: Settings, *, force: bool) -> Report:
    request = read_request(path, settings)
    files.check_writable(output, force=force, protected=request.protected)
    shapes = {name: spec.dims for name, spec in request.sizes.specs.items() if spec.dims is not None}
    if not texts and not (settings.shapes or settings.shapes_file or settings.inputs):
        raise InputError("say what to rename: a --shape for each input, or --rename TENSOR:AXIS=NAME")
    renames = rename.from_shapes(request.model, shapes) | rename.from_text(request.model, texts)
    renamed = rename.rename(request.model, renames)
    written = preparation.write(request, renamed, output, force=force)
    summary = f"Renamed {len(renames)} axes." if renames else "No shared name has two sizes, so none was changed."
    return Report(
        command="rename-dims",
        verdict="pass",
        exit_status=int(Exit.OK),
        model=request.info,
        result=model_info(renamed, str(output)),
        summary=f"{summary} The model is still dynamic, and was not tried on MIGraphX.",
        written=tuple(written),
    )
