"""A large model's weights are held once, and the user sees nothing of that."""

import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix.graph import digest, tensors
from rocmfix.graph.load import inlined, load, parked
from rocmfix.runners.migraphx.process import Worker
from rocmfix.runners.reference.child import Child
from tests import shared
from tests.bundles.support import Bundler
from tests.packages.support import deployed, shares
from tests.shared import assert_same_numbers, normal, on_onnxruntime, text_model

FEEDS = {"x": normal(1, 160)}
WEIGHT_BYTES = 160 * 160 * 4


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr("rocmfix.graph.load._PARKED_BYTES", 0)


def layers(activation="Relu"):
    """onnxsim folds the Transpose, which makes a new weight."""
    model = text_model(
        f"""g (float[1,160] x) => (float[1,160] y) {{
        a = MatMul(x, u)  b = {activation}(a)  t = Transpose(v)  y = MatMul(b, t) }}""",
        18,
    )
    for seed, name in enumerate("uv"):
        model.graph.initializer.append(numpy_helper.from_array(normal(160, 160, seed=seed) / 13, name))
    return model


def test_a_parked_model_is_small_and_is_still_the_same_model():
    plain, light = load(layers()), parked(load(layers()))
    assert light.proto.ByteSize() < 2000
    assert inlined(light).proto == plain.proto
    assert digest.as_migraphx_reads(light, {}) == digest.as_migraphx_reads(plain, {})
    edited = light.derive(plain.copy_proto())
    del light
    assert all(map(tensors.is_parked, edited.proto.graph.initializer))
    np.testing.assert_array_equal(edited.stored_array("v"), plain.stored_array("v"))


def test_a_full_disk_leaves_the_weights_where_they_are(monkeypatch):
    monkeypatch.setattr("os.pwrite", lambda *_given: 0)
    assert parked(load(layers())).proto == load(layers()).proto


@pytest.mark.parametrize("fp16", [False, True])
def test_fix_writes_one_file_with_the_weights_in_it(out, fp16):
    report = shared.fix(layers("Mish"), out, inputs=FEEDS, fp16=fp16)
    assert (report.exit_status, list(out.parent.iterdir())) == (0, [out])
    assert b"/proc/" not in out.read_bytes()
    np.testing.assert_allclose(on_onnxruntime(out, FEEDS), on_onnxruntime(layers("Mish"), FEEDS), atol=0.02)


def test_deploy_sends_no_weight_to_a_child(tmp_path, monkeypatch):
    sent, run, call = [], Worker.run, Child._exchange

    def calling(child, function, arguments, *more):
        first = arguments[0]
        sent.extend([first.model] if function == "evaluate" else [first] if function == "simplify" else [])
        return call(child, function, arguments, *more)

    monkeypatch.setattr(Worker, "run", lambda worker, job, *more: sent.append(job.source) or run(worker, job, *more))
    monkeypatch.setattr(Child, "_exchange", calling)
    deployed(layers("Elu"), tmp_path / "package", inputs=FEEDS)
    assert 0 < max(len(each) for each in sent if isinstance(each, bytes)) < WEIGHT_BYTES
    assert shares(layers("Elu"), tmp_path / "package", FEEDS) == [1]
    assert not any(b"/proc/" in each.read_bytes() for each in (tmp_path / "package").glob("*.onnx"))


def test_a_bundle_has_the_whole_model(tmp_path):
    made = Bundler(shared.warm_context(), tmp_path)(layers("Mish"), inputs=FEEDS, include_model=True)
    with zipfile.ZipFile(made.path) as archive:
        whole = onnx.load_from_string(archive.read(made.manifest["model"]))
    assert_same_numbers(on_onnxruntime(whole, FEEDS), on_onnxruntime(layers("Mish"), FEEDS))
