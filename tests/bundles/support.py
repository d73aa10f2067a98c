"""Making bundles, looking into them and tampering with them."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from fixtures.cases import write_case
from rocmfix.commands.bundle import bundle
from rocmfix.diagnose.harness import Harness
from rocmfix.findings import Report
from rocmfix.inputs.options import BundleOptions
from rocmfix.inputs.request import read_request
from rocmfix.runners.migraphx.outcome import Failure, Outcome


@dataclass
class Made:
    report: Report
    path: Path

    @property
    def members(self):
        with zipfile.ZipFile(self.path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    @property
    def manifest(self):
        return json.loads(self.members["manifest.json"])

    @property
    def reproducers(self):
        return [each["reproducer"] for each in self.manifest["failures"] if each["reproducer"]]

    @property
    def models(self):
        return [onnx.load_from_string(self.members[f"{each['folder']}/model.onnx"]) for each in self.reproducers]

    def inputs(self):
        (reproducer,) = self.reproducers
        return {each["name"]: np.load(io.BytesIO(self.members[each["file"]])) for each in reproducer["inputs"]}


class Bundler:
    def __init__(self, context, folder):
        self.context, self.folder = context, folder

    def __call__(self, model, output="report.zip", **given):
        options = BundleOptions(**given)
        path = self.folder / output
        return Made(bundle(self.context, read_request(model, options), path, options), path)

    def case(self, name, **given):
        model, inputs = write_case(name, self.folder / "cases")
        return self(model, **{"inputs": inputs, **given})


def blamed(report):
    return [(each.code, each.node and (each.node.op_type, each.node.name)) for each in report.errors]


def break_migraphx(monkeypatch, fails, text="src/made_up.cpp:7: apply: it went wrong"):
    """A MIGraphX that also throws on each model for whose bytes `fails` is true."""
    real = Harness.run

    def run(harness, model, *given, **options):
        if fails(model.file.read_bytes() if model.file else model.proto.SerializeToString()):
            return Outcome(Failure("parse", "exception", text, log=text))
        return real(harness, model, *given, **options)

    monkeypatch.setattr(Harness, "run", run)


def zipped(members, *, honest=True):
    """With `honest`, the manifest's checksums are brought up to date."""
    members = dict(members)
    if honest:
        manifest = json.loads(members.pop("manifest.json"))
        manifest["files"] = {
            name: {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in members.items()
        }
        members["manifest.json"] = json.dumps(manifest).encode()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return stream.getvalue()
