"""`rename-dims`: a model that is still dynamic, whose axes have their own names."""

from pathlib import Path

from rocmfix.errors import InputError
from rocmfix.findings import Report
from rocmfix.inputs import rename
from rocmfix.inputs.flags import texts
from rocmfix.inputs.options import RenameOptions
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings, SizeOptions
from rocmfix.outputs.report import new_report, result_info
from rocmfix.outputs.write import Destination
from rocmfix.passes.draft import Draft
from rocmfix.plan.decide import Decision


def rename_dims(path: Path, output: Path, options: RenameOptions) -> Report:
    settings = Settings(**{name: getattr(options, name) for name in SizeOptions.declared()})
    request, destination = read_request(path, settings), Destination(output, options.force)
    request.refuse_bounds("rename-dims")
    destination.check(request)
    if not options.rename and not (settings.shapes or settings.shapes_file or settings.inputs):
        raise InputError("say what to rename: a --shape for each input, or --rename TENSOR:AXIS=NAME")
    renames = rename.from_shapes(request.model, request.sizes.known) | rename.from_text(
        request.model, texts(options.rename)
    )
    draft = Draft(request=request, model=rename.rename(request.model, renames))
    written = destination.write(draft)
    summary = f"Renamed {len(renames)} axes." if renames else "No shared name has two sizes, so none was changed."
    decision = Decision("pass", f"{summary} The model is still dynamic, and was not tried on MIGraphX.")
    result = result_info(draft, written)
    return new_report("rename-dims", request.info, decision, result=result, written=written, notes=request.notes)
