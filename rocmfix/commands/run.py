"""`run`: one run of a package, from files to a file."""

import os
import time
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rocmfix import files
from rocmfix.findings import ModelInfo, Report, Stage, TensorInfo, WrittenFile
from rocmfix.graph.tensors import Array, Feeds, Spec
from rocmfix.inputs import input_files
from rocmfix.inputs.flags import texts
from rocmfix.inputs.options import RunOptions
from rocmfix.outputs.report import new_report
from rocmfix.packages.loading import LoadedSession
from rocmfix.packages.runner.arrays import numpy_dtype
from rocmfix.packages.runner.manifest import MANIFEST, Package, Port
from rocmfix.passes.draft import since
from rocmfix.plan.decide import Decision
from rocmfix.report.package_wording import waste_sentence
from rocmfix.report.wording import percent


def run(folder: Path, output: Path, options: RunOptions) -> Report:
    """The session's warnings become the report's notes."""
    sources, values = texts(options.inputs), texts(options.values)
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RuntimeWarning)
        with LoadedSession(folder, options.engine) as session:
            package = session.package
            own = [folder / name for name in (MANIFEST, *package.files)]
            given = input_files.places([*sources, *values], [port.name for port in package.inputs])
            files.check_writable(output, force=options.force, protected=[*own, *given])
            feeds = _feeds(package, sources, values, notes)
            options.progress("running the package; its first run compiles it")
            start = time.perf_counter()
            results = session.run(None, feeds)
    stage = Stage(name="run", status="passed", seconds=since(start))
    _save(
        output,
        [each for port, value in zip(package.outputs, results, strict=True) for each in _arrays(port.name, value)],
    )
    inputs, outputs = (tuple(map(_info, ports)) for ports in (package.inputs, package.outputs))
    summary = f"MIGraphX did {percent(session.migraphx_share)} of the arithmetic. " + waste_sentence(
        session.waste, "the run"
    )
    return new_report(
        "run",
        ModelInfo(path=str(folder), inputs=inputs, outputs=outputs, bytes=sum(map(os.path.getsize, own))),
        Decision("pass", summary.strip()),
        migraphx=session.info if session.migraphx_share else None,
        stages=(stage,),
        written=(WrittenFile(path=str(output), role="outputs"),),
        notes=(*notes, *(str(each.message) for each in warned)),
        migraphx_share=session.migraphx_share,
        waste=session.waste,
    )


def _feeds(package: Package, sources: list[str], values: list[str], notes: list[str]) -> Feeds:
    specs = {
        port.name: Spec(numpy_dtype(port.dtype), None if port.shape is None else tuple(port.shape))
        for port in package.inputs
        if port.dtype
    }
    feeds = input_files.read_inputs(sources, specs, notes, [*package.pinned, *input_files.named_inputs(values, specs)])
    for name, value in input_files.parse_values(values, specs).items():
        feeds[name] = (
            value if value.ndim else np.full([n if isinstance(n, int) else 1 for n in specs[name].shape or ()], value)
        )
    return feeds


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """An .npz holds only arrays, so each item of a sequence or a map gets a name of its own."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(f"{name}/{key}", item)
    elif value is not None:
        array = np.asarray(value)
        yield name, array.astype(str) if array.dtype.kind == "O" else array


def _save(path: Path, arrays: list[tuple[str, Array]]) -> None:
    """numpy.savez takes the names as keywords, and so cannot store an output that is called `file`."""
    with files.atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in dict(arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def _info(port: Port) -> TensorInfo:
    return TensorInfo(name=port.name, dtype=port.dtype, shape=None if port.shape is None else tuple(port.shape))
