"""`deploy --fp16`. Each package runs on MIGraphX, against ONNX Runtime on the original."""

import io
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import rocmfix
from fixtures.optimum_decoders import FRAMES, merged_decoder
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.variants import read_profiles
from rocmfix.plan.profiles.handover import with_handed_values
from rocmfix.plan.profiles.merged import branches
from rocmfix.report import text
from tests import shared
from tests.packages.support import deployed, devices, manifest, weighted, with_changed_program
from tests.shared import normal, on_onnxruntime

ATTENTION = """g (float[n,32] x) => (float[n,32] y) <float k = {0.18}> {
    q = MatMul(x, w1)  t = Transpose(x)  raw = MatMul(q, t)  scores = Mul(raw, k)  p = Softmax(scores)
    mixed = MatMul(p, x)  y = MatMul(mixed, w2) }"""
# Each step scales the old positions. In float16 that factor would be 1.
DECODER = """g (float[1,32] x, float[past,32] past_keys) => (float[1,32] y, float[?,32] present_keys)
    <float fade = {0.9998}, float k = {0.18}> {
    key = MatMul(x, w1)  old = Mul(past_keys, fade)  present_keys = Concat <axis = 0> (old, key)
    t = Transpose(present_keys)  raw = MatMul(x, t)  scores = Mul(raw, k)  p = Softmax(scores)
    mixed = MatMul(p, present_keys)  y = MatMul(mixed, w2) }"""


def error(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def weight_types(folder):
    files = (each["file"] for each in manifest(folder)["programs"] if each["device"] == "migraphx")
    graphs = [onnx.load(folder / name, load_external_data=False).graph for name in files]
    return [{each.data_type for each in graph.initializer if list(each.dims) == [32, 32]} for graph in graphs]


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half") / "package"
    options = {"dims": ["n=4,12"], "inputs": {"x": normal(4, 32).clip(-2, 2)}}
    return folder, deployed(weighted(ATTENTION), folder, fp16=True, **options)


def test_each_profile_is_in_float16_and_keeps_the_originals_types(attention):
    folder, _ = attention
    assert weight_types(folder) == [{TensorProto.FLOAT16}] * 2
    with rocmfix.load(folder, target="ref") as session:
        for n in (1, 4, 7, 12):
            feeds = {"x": normal(n, 32, seed=n)}
            assert 1e-5 < error(session.run(None, feeds)[0], on_onnxruntime(weighted(ATTENTION), feeds)[0]) < 0.01
            assert session.migraphx_share == 1


def test_the_report_says_what_was_converted_and_how_far_off_it_is(attention):
    half = (report := attention[1]).half_precision
    assert half.share > 0.9 and 1e-5 < half.relative_error < 0.01 and half.inputs_on_target > 4
    assert half.max_abs_difference == report.max_abs_difference
    text.write(report, stream := io.StringIO())
    assert "of the arithmetic is in float16" in " ".join(stream.getvalue().split())


def test_larger_values_than_were_promised_run_on_the_host(attention):
    feeds = {"x": normal(5, 32) * 1e5}
    with rocmfix.load(attention[0], target="ref") as session, pytest.warns(RuntimeWarning, match=r"'x'.*-8.0\.\.8.0"):
        shared.assert_same_numbers(session.run(None, feeds), on_onnxruntime(weighted(ATTENTION), feeds))


def test_an_overflow_that_no_sample_showed_runs_on_the_host(tmp_path):
    model = weighted("g (int32[1] i) => (float[1,32] y) { row = Gather(table, i)  y = MatMul(row, ones) }")
    table = normal(1000, 32)
    table[5, 0], table[617] = 3000, 2900  # only the row with the largest value is tried
    for name, array in {"table": table, "ones": np.ones((32, 32), np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    assert deployed(model, tmp_path / "p", fp16=True).half_precision.share > 0.9
    feeds = {"i": np.int32([617])}
    with rocmfix.load(tmp_path / "p", target="ref") as session, pytest.warns(RuntimeWarning, match="'y'"):
        shared.assert_same_numbers(session.run(None, feeds), on_onnxruntime(model, feeds))


def test_the_self_test_still_finds_a_wrong_program(attention, tmp_path):
    def without_softmax(program):
        next(node for node in program.graph.node if node.op_type == "Softmax").op_type = "LogSoftmax"

    model, feeds = weighted(ATTENTION), {"x": normal(4, 32).clip(-2, 2)}
    shutil.copytree(attention[0], tmp_path / "p", ignore=shutil.ignore_patterns("cache"))
    folder = with_changed_program(tmp_path / "p", without_softmax)
    with rocmfix.load(folder, target="ref") as session, pytest.warns(RuntimeWarning, match="self-test"):
        shared.assert_same_numbers(session.run(None, feeds), on_onnxruntime(model, feeds))


def test_a_cache_needs_no_values_and_does_not_drift(tmp_path):
    model = weighted(DECODER)
    report = deployed(model, tmp_path / "p", fp16=True, dims=["past=0..40"], values=["x=-3..3"])
    assert report.half_precision.share > 0.5
    ours = theirs = np.zeros((0, 32), np.float32)
    with rocmfix.load(tmp_path / "p", target="ref") as session:
        for step in range(39):
            x = normal(1, 32, seed=step).clip(-3, 3)
            y, ours = session.run(None, {"x": x, "past_keys": ours})
            expected, theirs = on_onnxruntime(model, {"x": x, "past_keys": theirs})
            assert session.migraphx_share == 1 and error(y, expected) < 0.01
    assert error(np.asarray(ours), theirs) < 0.001


def test_fix_takes_a_cache_without_values_too(tmp_path):
    report = shared.fix(weighted(DECODER), tmp_path / "m.onnx", fp16=True, dims=["past=0..2"], values=["x=-3..3"])
    assert report.verdict == "pass" and "old" in {each.node.name for each in report.half_precision.float32_nodes}
    with pytest.raises(rocmfix.InputError, match="bounded already"):
        deployed(tmp_path / "m.onnx", tmp_path / "p", dims=["past=0..8"])


def test_a_merged_decoders_second_branch_gets_the_keys_that_its_first_makes():
    dims = ["batch_size=1", "sequence_length=1..2", "past_sequence_length=0..6", f"frames_out={FRAMES}"]
    context = shared.warm_context(DeployOptions, dims=dims, values=["encoder_hidden_states=50..51"])
    _, second = with_handed_values(branches(read_profiles(merged_decoder(), context.settings)), context)
    assert second.request.given.keys() == {"past_encoder_key", "past_encoder_value"}
    assert np.abs(second.request.given["past_encoder_key"]).max() > 20


def test_a_range_goes_through_fix_and_then_deploy(tmp_path):
    model, options = weighted(ATTENTION), {"dims": ["n=1..2"], "values": ["x=-2..2"]}
    assert shared.fix(model, tmp_path / "open.onnx", fp16=True, keep_dynamic=True, **options).verdict == "pass"
    deployed(tmp_path / "open.onnx", tmp_path / "p", **options)
    assert weight_types(tmp_path / "p") == [{TensorProto.FLOAT16}]


def test_a_part_goes_back_to_float32_if_the_host_magnifies_its_error(tmp_path):
    model = weighted("""g (float[8,32] x, int64[1] k) => (float[8,32] y) <float gain = {300}> {
        a = MatMul(x, w1)  top, places = TopK(a, k)  mean = ReduceMean <axes = [1]> (top)  large = Mul(mean, gain)
        wave = Sin(large)  b = Mul(a, wave)  y = MatMul(b, w2) }""")
    feeds = {"x": normal(8, 32), "k": np.int64([3])}
    report = deployed(model, tmp_path / "p", fp16=True, inputs=feeds)
    assert devices(report) == ["migraphx", "host", "migraphx"] and shared.codes(report) == ["fp16-error"]
    assert weight_types(tmp_path / "p") == [{TensorProto.FLOAT}, {TensorProto.FLOAT16}]
    with rocmfix.load(tmp_path / "p", target="ref") as session:
        assert error(session.run(None, feeds)[0], on_onnxruntime(model, feeds)[0]) < 0.01


def test_made_up_floats_are_refused(tmp_path):
    with pytest.raises(rocmfix.InputError, match="real values of 'x'"):
        deployed(weighted(DECODER), tmp_path / "p", fp16=True, dims=["past=0..8"])
