"""A package tests each program where it is compiled."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

import rocmfix
from rocmfix.compare.comparator import Comparator
from rocmfix.graph.load import load
from rocmfix.packages import excuses, self_tests, shaking
from rocmfix.packages.runner.self_test import read_self_test
from tests import shared
from tests.packages.support import DENSE, deploy, deployed, manifest, shares, weighted, with_changed_program
from tests.shared import assert_same_numbers, cli, normal, on_onnxruntime

FEEDS = {"x": normal(64, 32, seed=5)}
HALF = """g (float[64,32] x) => (float16[64,32] y) {
    h = Cast <to = 10> (x)  u = Cast <to = 10> (w1)  v = Cast <to = 10> (w2)
    a = MatMul(h, u)  b = Relu(a)  c = MatMul(b, v)  y = Softmax(c) }"""
QUANTIZED = """g (float[64,32] x) => (float[64,32] y) <float step = {0.03}, int8 zero = {0}> {
    a = MatMul(x, w1)  q = QuantizeLinear(a, step, zero)  d = DequantizeLinear(q, step, zero)  b = Relu(d)
    c = MatMul(b, w2)  r = QuantizeLinear(c, step, zero)  y = DequantizeLinear(r, step, zero) }"""
TIED = """g (float[1,32] x) => (int64[1,24] places, float[1,24] picked) <int64[1] k = {24}> {
    a = MatMul(x, w1)  b = Relu(a)  top, places = TopK(b, k)  picked = GatherElements <axis = 1> (x, places) }"""
LABELS = "g (float[64,32] x) => (int64[64,1] y) { a = MatMul(x, w1)  b = Relu(a)  y = ArgMax <axis = 1> (b) }"


def relu_as(op_type):
    def change(model):
        next(node for node in model.graph.node if node.op_type == "Relu").op_type = op_type

    return change


def stored_test(folder):
    return read_self_test(folder / next(filter(None, (each["self_test"] for each in manifest(folder)["programs"]))))


def named(model, outputs):
    return dict(zip((each.name for each in model.graph.output), outputs, strict=True))


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    deployed(weighted(DENSE), folder := tmp_path_factory.mktemp("dense") / "package", inputs=FEEDS)
    return folder


@pytest.fixture
def wrong(dense, tmp_path):
    return with_changed_program(shutil.copytree(dense, tmp_path / "wrong"), relu_as("Abs"))


def test_a_wrong_program_is_never_used_or_kept(wrong, tmp_path):
    for _ in range(2):
        assert shares(weighted(DENSE), wrong, FEEDS, FEEDS, warns=1) == [0, 0]
        assert not list(tmp_path.glob("compiled/*"))
    np.savez(tmp_path / "in.npz", **FEEDS)
    done = cli("run", wrong, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["migraphx_share"]) == (0, 0) and "fails its self-test" in report["notes"][0]
    assert_same_numbers([np.load(tmp_path / "out.npz")["y"]], on_onnxruntime(weighted(DENSE), FEEDS))


def test_the_runner_alone_tests_too_and_raises_where_there_is_no_host(wrong, alone):
    done = alone(wrong, FEEDS, "numpy", "onnxruntime")
    assert done.stdout.split()[0] == "0.0" and done.stderr.count("fails its self-test (in 'y'") == 1
    done = alone(wrong, FEEDS, "numpy")
    assert done.returncode and "fails its self-test" in done.stderr and "pip install onnxruntime" in done.stderr


def test_a_program_that_does_not_compile_goes_to_the_host(dense, tmp_path, alone):
    folder = with_changed_program(shutil.copytree(dense, tmp_path / "broken"), relu_as("Unheard"))
    assert shares(weighted(DENSE), folder, FEEDS, FEEDS, warns=1) == [0, 0]
    done = alone(folder, FEEDS, "numpy", "onnxruntime")
    assert done.stdout.split()[0] == "0.0" and "MIGraphX fails on profile1-part1" in done.stderr


def test_each_session_tests_a_program_once_also_from_the_cache(dense, tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(
        "rocmfix.packages.runner.device.read_self_test", lambda path: read.append(path) or read_self_test(path)
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "in the way").touch()
    for tests_so_far, cache in enumerate(["kept", "kept", "in the way", "in the way"], 1):
        with rocmfix.load(dense, target="ref", cache=tmp_path / cache) as session:
            for _ in range(2):
                session.run(None, FEEDS)
        assert (session.migraphx_share, len(read)) == (1, tests_so_far)


def test_the_test_is_small_and_does_not_depend_on_the_users_data(dense, tmp_path):
    deployed(weighted(DENSE), tmp_path / "other", inputs={"x": FEEDS["x"] * 2 + 1})
    assert manifest(tmp_path / "other")["files"] == manifest(dense)["files"]
    assert (dense / "profile1-part1.self-test.npz").stat().st_size < 50_000


@pytest.mark.parametrize("text", [HALF, QUANTIZED, TIED, LABELS], ids=["half", "quantized", "tied", "labels"])
def test_another_target_passes_and_a_wrong_program_fails(text, tmp_path):
    model = weighted(text)
    deployed(model, folder := tmp_path / "package")
    test = stored_test(folder)
    with pytest.warns(RuntimeWarning, match="verified on the ref target"):
        session = rocmfix.load(folder, arch="gfx90a")
    with session:
        session.run(None, test.feeds())
        assert session.migraphx_share == 1
    relu_as("Abs")(model)
    assert test.fault(named(model, on_onnxruntime(model, test.feeds())))


def test_ties_in_another_order_are_right_and_nothing_else_is():
    model, session, feeds = load(weighted(TIED)), shared.warm_context(), {"x": normal(1, 32)}
    places, picked = expected = session.reference.run(model, feeds)
    comparator = Comparator(session.reference, session.tolerance, model, feeds, expected)
    scores = np.maximum(feeds["x"] @ numpy_helper.to_array(model.initializers["w1"]), 0)
    other = (31 - np.argsort(-scores[:, ::-1], kind="stable"))[:, :24]
    assert (other != places).any() and excuses.is_right(comparator, [other, feeds["x"][:, other[0]]])
    for place, index in ((0, places[0, 1]), (23, 65535)):
        spoilt = places.copy()
        spoilt[0, place] = index
        assert not excuses.is_right(comparator, [spoilt, picked])
    assert not excuses.is_right(comparator, [places, picked * 1.1])


@pytest.mark.parametrize("opset", [9, 17])
def test_large_tensors_get_noise_of_their_own(opset, reference):
    model = shared.text_model("g (float[200,200] x) => (a, b) { a = Sqrt(x)  b = Sqrt(x) }", opset)
    feeds = {"x": np.full((200, 200), 2, np.float32)}
    trace = reference.trace(load(model), feeds)
    outputs = [each for seed in (0, 1) for each in reference.run(shaking.shaken(trace, seed), feeds)]
    noise = np.array([each.ravel() / np.sqrt(2) - 1 for each in outputs]) * 2**16
    np.testing.assert_allclose(np.cov(noise), np.eye(4) / 3, atol=0.01)


def test_a_self_test_is_made_once_for_each_model_and_tolerance(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE", str(tmp_path / "cache"))
    made, real = [], self_tests.leeway.movements
    monkeypatch.setattr(self_tests.leeway, "movements", lambda *given: made.append(given) or real(*given))
    counts, highs = [], []
    for number, tolerance in enumerate([{}, {}, {"rtol": 0.1}]):
        deployed(weighted(DENSE), tmp_path / str(number), inputs=FEEDS, **tolerance)
        counts.append(len(made))
        highs.append(read_self_test(next((tmp_path / str(number)).glob("*.npz"))).outputs["y"].high.tolist())
    assert counts == [1, 1, 2]
    assert highs[0] == highs[1] != highs[2]


def test_after_a_dull_test_the_others_are_judged_by_one_variant(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE", str(tmp_path / "cache"))
    variants, real = [], self_tests.leeway.movements
    monkeypatch.setattr(self_tests.leeway, "movements", lambda *given: variants.append(given[-1]) or real(*given))
    always_zero = "g (float[8,32] x) => (float[8,32] y) { a = MatMul(x, w1)  b = Abs(a)  c = Neg(b)  y = Relu(c) }"
    deployed(weighted(always_zero), tmp_path / "package")
    assert variants[0] == 6 and set(variants[1:]) == {1}


def test_a_top_k_elsewhere_excuses_nothing(tmp_path, monkeypatch):
    model = weighted("""g (float[1,32] x, int64[1] k) => (float[1,?] top, float[1,32] y) {
        y = MatMul(x, w1)  top, places = TopK(y, k) }""")
    real = rocmfix.packages.verifying.Verifier._call

    def call(self, function, *arguments, samples):
        results = real(self, function, *arguments, samples=samples)
        if function == "run_profile" and arguments[-1] != "on the host":
            results[0].outputs[1] = results[0].outputs[1] + 1
        return results

    monkeypatch.setattr("rocmfix.packages.verifying.Verifier._call", call)
    report = deploy(model, tmp_path / "package", values={"k": [3]})
    assert (report.exit_status, report.errors[0].stage) == (1, "verify")


def test_a_test_that_asks_too_much_is_replaced(tmp_path, monkeypatch):
    real = self_tests.SelfTests.candidates

    def candidates(self, position):
        for number, each in enumerate(real(self, position)):
            bands = each.test.outputs["y"]
            impossible = replace(each.test, outputs={"y": replace(bands, low=bands.high + 1, high=bands.high + 2)})
            yield each if number else replace(each, test=impossible)

    monkeypatch.setattr(self_tests.SelfTests, "candidates", candidates)
    deployed(weighted(DENSE), tmp_path / "package", dims={"n": 64})
    assert shares(weighted(DENSE), tmp_path / "package", FEEDS) == [1]


def test_a_program_has_a_test_where_the_whole_model_takes_no_made_up_input(tmp_path):
    model = weighted("""g (float[8,32] x, int64[2] sizes) => (float[8,32] y) <int64[2] back = {8, 32}> {
        flat = Flatten <axis = 0> (x)  a = Reshape(flat, sizes)  b = Hardmax(a)  c = Reshape(b, back)
        d = Add(c, x)  y = MatMul(d, w1) }""")
    deployed(model, folder := tmp_path / "package", values={"sizes": [16, 16]})
    assert shares(model, folder, {"x": normal(8, 32), "sizes": np.int64([4, 64])})[0] > 0.5
    assert stored_test(folder).outputs


def test_a_program_that_can_have_no_test_goes_to_the_host(tmp_path, monkeypatch):
    monkeypatch.setattr(self_tests.SelfTests, "candidates", lambda *_: iter(()))
    report = deployed(weighted(DENSE), tmp_path / "package", dims={"n": 64})
    assert report.migraphx_share == 0 and "test itself" in report.profiles[0].parts[0].host_nodes[0].detail
    assert shares(weighted(DENSE), tmp_path / "package", FEEDS) == [0]
