"""An If with a constant condition, as in a merged decoder."""

import numpy as np
import onnx
import pytest

from rocmfix.graph import protos
from rocmfix.passes import onnxsim
from rocmfix.rules import Refusal
from tests.shared import assert_same_numbers, check, codes, fix, freeze, normal, on_onnxruntime, text_model

# As Optimum writes it: shared weights, and branches that reuse each other's names and those of the outputs.
MERGED = text_model("""g (float[1,n,2] x, float[1,p,2] past, bool[1] use_cache)
    => (float[1,n,2] y, float[1,?,2] present) <float[2,2] w = {1, 2, 3, 4}, int64[1] one = {1}> {
    y, present = If (use_cache) <
        then_branch = cached () => (float[1,n,2] y, float[1,?,2] present) {
            k = MatMul(x, w) present = Concat <axis = 1> (past, k) s = ReduceSum(present, one)
            size = Shape(x) e = Expand(s, size) y = Mul(x, e) },
        else_branch = first () => (float[1,n,2] y, float[1,n,2] present) <float[1] k = {2}> {
            present = MatMul(x, w) s = Mul(present, k) size = Shape(x) e = Expand(s, size) y = Add(x, e) }> }""")
NESTED = text_model("""g (float[3] x, bool flag, bool live) => (float[3] y, float[3] twin, float[3] z) <int64 n = {2}> {
    y, twin = If (flag) <
        then_branch = a () => (float[3] r, float[3] r) {
            off = Not(flag)
            r = If (off) <then_branch = b () => (float[3] t) { t = Exp(x) },
                          else_branch = c () => (float[3] t) { t = Neg(x) }> },
        else_branch = d () => (float[3] r, float[3] t) { r = Abs(x) t = Relu(x) }>
    z = If (live) <
        then_branch = e () => (float[3] r) {
            off = Not(flag)
            r = If (off) <then_branch = f () => (float[3] t) { t = Sin(y) },
                          else_branch = h () => (float[3] t) { t = Cos(y) }> },
        else_branch = i () => (float[3] r) { r = Tanh(y) }> }""")


@pytest.fixture
def without_onnxsim(monkeypatch):
    def reject(*_arguments):
        raise Refusal("it is switched off")

    monkeypatch.setattr(onnxsim, "simplify", reject)


def conditions(path):
    onnx.checker.check_model(path, full_check=True)
    return [node.input[0] for node in protos.all_nodes(onnx.load(path).graph) if node.op_type == "If"]


@pytest.mark.parametrize("command", [freeze, fix])
@pytest.mark.parametrize(("use_cache", "past"), [(True, 3), (True, 0), (False, 0)])
def test_a_pin_leaves_one_decoder(command, use_cache, past, out, without_onnxsim):
    report = command(MERGED, out, dims={"n": 2, "p": past}, pin={"use_cache": use_cache})
    assert (report.exit_status, conditions(out)) == (0, [])
    assert codes(report) == ["zero-sized-input"] * (not past)
    feeds = {"x": normal(1, 2, 2), "past": normal(1, past, 2)}
    expected = on_onnxruntime(MERGED, {**feeds, "use_cache": np.array([use_cache])})
    assert_same_numbers(on_onnxruntime(out, feeds), expected)


def test_an_empty_cache_may_come_from_a_sample(out):
    feeds = {"x": normal(1, 2, 2), "past": normal(1, 0, 2)}
    assert fix(MERGED, out, inputs=feeds, pin="use_cache=false").exit_status == 0 and not conditions(out)


def test_branches_that_share_names_are_valid():
    report = check(MERGED, dims={"n": 2, "p": 0}, compare=False)
    assert "invalid-model" not in codes(report)


def test_a_model_that_stays_dynamic_loses_the_pinned_branch(out):
    assert fix(MERGED, out, pin="use_cache=true", keep_dynamic=True, dims={"n": 2, "p": 3}).exit_status == 0
    feeds = {"x": normal(1, 5, 2), "past": normal(1, 7, 2)}
    assert not conditions(out)
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(MERGED, {**feeds, "use_cache": np.array([True])}))


@pytest.mark.parametrize("flag", [True, False])
def test_nested_conditions_go_and_one_that_data_decides_stays(flag, out, without_onnxsim):
    freeze(NESTED, out, pin={"flag": flag})
    assert conditions(out) == ["live"]
    for live in (True, False):
        feeds = {"x": normal(3), "live": np.array(live)}
        results = on_onnxruntime(out, feeds)
        y = -feeds["x"] if flag else abs(feeds["x"])
        z = np.tanh(y) if not live else np.cos(y) if flag else np.sin(y)
        assert_same_numbers(results, [y, y if flag else np.maximum(feeds["x"], 0), z])
