"""`inspect`."""

from dataclasses import replace
from pathlib import Path

from rocmfix.diagnose.overview import Overview, overview
from rocmfix.inputs.options import InspectOptions
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from rocmfix.inputs.sizes import bind
from rocmfix.runners.migraphx import releases


def inspect(path: Path, options: InspectOptions) -> Overview:
    request = read_request(path, Settings(**vars(options)))
    request.refuse_bounds("inspect")
    model = bind(request.model, {name: spec.shape for name, spec in request.sizes.specs.items()})
    return replace(overview(model, request.info, request.release or releases.newest()), notes=request.notes)
