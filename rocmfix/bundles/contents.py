"""Everything that goes into a bundle, and the list of it that the user is shown."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx import ModelProto

from rocmfix import files
from rocmfix.bundles import manifest as manifests
from rocmfix.bundles import repro
from rocmfix.bundles.archive import MODEL_FOLDER, Source, is_safe_name
from rocmfix.bundles.failures import Distinct
from rocmfix.bundles.issue import issue_text
from rocmfix.bundles.manifest import Manifest
from rocmfix.bundles.names import Names
from rocmfix.bundles.shared_report import shared_report
from rocmfix.findings import Report
from rocmfix.graph import protos
from rocmfix.graph.model import Model
from rocmfix.machine.doctor.environment import read_environment
from rocmfix.report.doctor import environment_lines
from rocmfix.runners.migraphx import standalone

MODEL_PATH = f"{MODEL_FOLDER}model.onnx"
_GENERAL = {
    "ISSUE.md": "the text to paste into MIGraphX's issue form",
    "repro.py": "runs the reproducers; it needs only MIGraphX",
    "report.json": "the findings, with the types and shapes of their inputs",
    "environment.json": "the system, CPU, GPUs, versions and a fixed list of variables",
    manifests.NAME: "the command, the settings and checksums",
}


def members(manifest: Manifest, report: Report, failures: Sequence[Distinct], names: Names) -> dict[str, Source]:
    reproducers = {name: data for each in failures for name, data in each.members(names).items()}
    environment = read_environment()
    variables = {name: _variable(value, names) for name, value in environment.variables.items()}
    environment = replace(environment, variables=variables)
    return {
        "ISSUE.md": issue_text(manifest, environment, "\n".join(environment_lines(environment)), reproducers).encode(),
        "repro.py": standalone.joined(repro.__name__, repro.__doc__).encode(),
        "report.json": manifests.to_json(shared_report(report, failures, names).to_dict()),
        "environment.json": manifests.to_json(environment),
        **reproducers,
    }


def listing(manifest: Manifest, failures: Sequence[Distinct], names: Sequence[str]) -> Iterator[str]:
    yield from (f"{name}: {what}" for name, what in _GENERAL.items())
    for failure, entry in zip(failures, manifest.failures, strict=True):
        inside = ", ".join(name.partition("/")[2] for name in names if name.startswith(f"{failure.folder}/"))
        what = "no reproducer"
        if reproducer := entry.reproducer:
            values = "made-up values" if reproducer.values == "synthetic" else "REAL weights or samples"
            what = f"{reproducer.nodes} {'node' if reproducer.nodes == 1 else 'nodes'} with {values}"
        yield f"{failure.folder}/: {entry.code}, {what} ({inside})"
    if manifest.model:
        count = sum(name.startswith(MODEL_FOLDER) for name in names)
        yield f"{MODEL_FOLDER}: the WHOLE model with its weights ({count} {'file' if count == 1 else 'files'})"


def _variable(value: str, names: Names) -> str:
    """Of a path that is not the system's, only the last part."""
    return ":".join(f".../{names.install(part)}" if _is_own(part, names) else part for part in value.split(":"))


def _is_own(part: str, names: Names) -> bool:
    return "/" in part and names.install(part) != part


def whole_model(model: Model, names: Names) -> dict[str, Source]:
    """The file's own graph, in its own order, less the exporter's notes. Data files go in as they are."""
    proto = ModelProto.FromString(files.read_bytes(model.file)) if model.file else model.copy_proto()
    names.clean(proto)
    data: dict[str, Source] = {}
    moved: dict[str, str] = {}
    for entry in (entry for tensor in protos.all_tensors(proto) for entry in tensor.external_data):
        if entry.key == "location" and (model.folder / entry.value).is_file():
            if entry.value not in moved:
                moved[entry.value] = _location(entry.value, names, len(moved))
                data[MODEL_FOLDER + moved[entry.value]] = model.folder / entry.value
            entry.value = moved[entry.value]
        elif entry.key not in ("offset", "length", "checksum"):
            entry.value = ""
    return {MODEL_PATH: proto.SerializeToString(), **data}


def _location(location: str, names: Names, number: int) -> str:
    plain = os.path.normpath(location)
    is_usable = plain.isprintable() and is_safe_name(MODEL_FOLDER + plain) and MODEL_FOLDER + plain != MODEL_PATH
    keeps = is_usable and not names.anonymize and names.without_paths(plain) == plain
    return plain if keeps else f"rocmfix_weights_{number}.data"
