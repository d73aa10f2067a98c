"""Small models with real arithmetic in them, and a short way to deploy one and to judge the package."""

import hashlib
import json
import re
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

import rocmfix
from rocmfix.commands import deploy as deploy_command
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.variants import read_profiles
from rocmfix.packages.runner.manifest import checksum_of
from tests import shared
from tests.shared import normal, on_onnxruntime, text_model

DENSE = """g (float[n,32] x) => (float[n,32] y) {
    a = MatMul(x, w1)  b = Relu(a)  c = MatMul(b, w2)  d = Softmax <axis = 0> (c)  y = Mul(c, d) }"""
DETECTOR = """g (float[1,40,32] x) => (int64[?,3] picked, float[?,4] found)
    <int64[1] most = {5}, float[1] overlap = {0.5}, float[1] least = {0.6},
     int64[2] parts = {4, 28}, int64 last = {2}, int64[2] flat = {40, 4}> {
    a = MatMul(x, w1)  b = Tanh(a)  c = MatMul(b, w2)  boxes, rest = Split <axis = 2> (c, parts)
    best = ReduceMax <axes = [2]> (rest)  column = Sigmoid(best)  scores = Transpose <perm = [0, 2, 1]> (column)
    picked = NonMaxSuppression(boxes, scores, most, overlap, least)
    rows = Gather <axis = 1> (picked, last)  table = Reshape(boxes, flat)  found = Gather(table, rows) }"""
STORED_MODEL = DETECTOR.replace("float[1,40,32]", "float[1,n,32]").replace("{40, 4}", "{-1, 4}")


def weighted(text, opset=17, **domains):
    """w1, w2 and so on are 32 by 32 matrices."""
    model = text_model(text, opset, **domains)
    for name in dict.fromkeys(re.findall(r"\bw\d\b", text)):
        model.graph.initializer.append(numpy_helper.from_array(normal(32, 32, seed=int(name[1])) / 6, name))
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def deploy(model, folder, **options):
    context = shared.warm_context(DeployOptions, **options)
    return deploy_command.deploy(context, read_profiles(model, context.settings), folder, context.settings)


def deployed(model, folder, **options):
    report = deploy(model, folder, **options)
    assert report.exit_status == 0, (report.summary, report.findings, report.notes)
    return report


def devices(report, profile=0):
    return [part.device for part in report.profiles[profile].parts]


def host_causes(report):
    return {each.node.name: each.cause for part in report.profiles[0].parts for each in part.host_nodes}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def with_changed_program(folder, change):
    """As if this machine's MIGraphX compiled another program than the one that was verified."""
    document = manifest(folder)
    name = next(each["file"] for each in document["programs"] if each["device"] == "migraphx")
    change(model := onnx.load(folder / name, load_external_data=False))
    (folder / name).write_bytes(model.SerializeToString())
    document["files"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps({**document, "checksum": checksum_of(document)}))
    return folder


def shares(model, folder, *samples, warns=0, **options):
    """Holds each run against ONNX Runtime on the original, and gives its share on MIGraphX."""
    found = []
    with (
        warnings.catch_warnings(record=True) as warned,
        rocmfix.load(folder, **{"target": "ref", **options}) as session,
    ):
        warnings.simplefilter("always")
        for feeds in samples:
            got = session.run(None, feeds)
            assert all(isinstance(each, np.ndarray) and each.flags.writeable for each in got)
            shared.assert_same_numbers(got, on_onnxruntime(model, feeds))
            found.append(session.migraphx_share)
    assert len(warned) == warns, [str(each.message) for each in warned]
    return found
