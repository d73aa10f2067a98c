"""`check --via onnxruntime`."""

import os

import numpy as np
import onnx
from onnx import numpy_helper

from rocmfix.runners.migraphx.worker.provider import RESULTS
from rocmfix.runners.provider.session import write_as_it_is
from tests.provider.support import check, model_of, rows
from tests.shared import blamed, codes, normal

LAYER = "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, w)  y = Relu(a) }"
TWO_PADS = """g (float[16,30] x) => (float[18,32] y) <int64[4] p = {0, 1, 0, 1}, int64[4] q = {1, 0, 1, 0}> {
    [zeros] a = Pad(x, p)  [first] b = MatMul(a, w)  [edge] c = Pad <mode = "edge"> (b, q)  [last] y = MatMul(c, w) }"""
BRANCHES = """g (float[16,32] x, bool c) => (float[16,32] y) { [choice] y = If(c) <
    then_branch = t () => (float[16,32] p) { p = Relu(x) }, else_branch = e () => (float[16,32] q) { q = Relu(x) }> }"""
LAYER_NORM = """g (float[32] x) => (float[32] y) <float two = {2}, float eps = {0.00001}> {
    m = ReduceMean <axes = [-1]> (x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean <axes = [-1]> (p)
    e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  k = Mul(n, g)  [shift] y = Add(k, b) }"""


def with_weights(model, **arrays):
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def test_a_healthy_model_passes_and_is_seen_to_compile_again(tmp_path):
    onnx.save(model_of(LAYER), tmp_path / "model.onnx")
    report = check(tmp_path / "model.onnx", inputs=rows(8))
    assert (report.exit_status, report.migraphx_share, codes(report)) == (0, 1, ["provider-compiles-again"])
    assert (report.provider.partitions, report.provider.compiles, report.provider.compiles_again) == (1, 1, True)
    assert report.migraphx.provider.startswith("onnxruntime-migraphx 1.")
    command = report.next_steps[-1].command
    assert "--via onnxruntime" in command and command.endswith("model.rocm.onnx") and "--shape" not in command
    assert check(tmp_path / "model.onnx", inputs=rows(8), strict=True).exit_status == 1


def test_the_rejected_node_is_told_from_others_of_its_operator():
    report = check(model_of(TWO_PADS))
    assert (report.exit_status, codes(report), blamed(report)) == (1, ["provider-rejects"], ["edge"])
    (rest,) = report.profiles[0].parts
    causes = {each.node.name: each.because_of and each.because_of.name for each in rest.host_nodes}
    assert causes == {"zeros": "edge", "first": "edge", "last": "edge", "edge": None}
    assert report.migraphx_share == 0


def test_an_if_fails_the_session():
    report = check(model_of(BRANCHES))
    assert (report.exit_status, codes(report), blamed(report)) == (1, ["provider-control-flow"], ["choice"])
    assert "Unknown operator: MGXKernel" in report.errors[0].migraphx_error


def test_a_scalar_gains_an_axis():
    report = check(model_of("g (float[1,1] x) => (float y) { [one] y = Squeeze(x) }"))
    assert (codes(report), blamed(report)) == (["provider-scalar-output"], ["one"])


def test_strides_are_ignored():
    graph = """g (float[1,6,6,3] x) => (float[1,4,4,4] y) {
        t = Transpose <perm = [0, 3, 1, 2]> (x)  [conv] y = Conv(t, k) }"""
    report = check(with_weights(model_of(graph), k=normal(4, 3, 3, 3)))
    assert (codes(report), blamed(report)) == (["strided-output"], ["conv"])


def test_a_fault_that_the_optimizer_makes_is_on_the_users_node():
    report = check(with_weights(model_of(LAYER_NORM), g=normal(32), b=normal(32, seed=1)))
    assert [(each.code, each.node.name, each.node.op_type) for each in report.errors] == [
        ("normalization-form", "shift", "Add")
    ]


def test_a_fault_that_the_optimizer_removes_is_not_reported(case):
    model, sample = case("function_call")
    report = check(model, inputs=sample)
    assert (report.exit_status, report.findings) == (0, ())


def test_the_file_is_run_as_it_is_spelled(case):
    model, sample = case("external_data_key_order")
    assert codes(check(model, inputs=sample)) == ["external-data-key-order"]


def test_a_session_that_does_not_end_is_no_pass(monkeypatch):
    def write_and_block(model, path):
        write_as_it_is(model, path)
        os.mkfifo(path.parents[1] / RESULTS)  # nothing reads it, so the session waits for ever on any machine

    monkeypatch.setattr("rocmfix.provider.checking.write_as_it_is", write_and_block)
    monkeypatch.setattr("rocmfix.runners.provider.session._results", lambda _: ())
    monkeypatch.setattr("rocmfix.provider.checking.stage_timeouts", lambda *_: {"session": 0.2})
    report = check(model_of(LAYER), inputs=rows(8))
    assert report.exit_status == 3 and "no answer in 0.2 s; raise --timeout" in report.summary


def test_dimensions_with_no_name_are_compiled_as_one():
    graph = "g (float[1,3,?,?] x) => (float[1,4,?,?] y) { [conv] c = Conv(x, k)  y = Reshape(c, shape) }"
    model = with_weights(model_of(graph), k=normal(4, 3, 3, 3), shape=np.array([1, 4, 2, 8]))
    assert codes(check(model, shapes={"x": [1, 3, 6, 6]})) == ["open-dimension"]


def test_an_ignored_failure_is_no_pass():
    assert check(model_of(BRANCHES), ignore="provider-control-flow").exit_status == 3
