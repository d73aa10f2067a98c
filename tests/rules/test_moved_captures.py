"""A fusion that moves a tensor which a body reads never ends. `fix` prevents it, without waiting for the hang."""

import numpy as np
import pytest

from tests.shared import assert_same_numbers, check, codes, fix, normal, on_onnxruntime, text_model

IF = """y = If(c) <then_branch = one () => (float[4,4] u) { u = MatMul(t, b) },
    else_branch = two () => (float[4,4] v) { v = MatMul(b, e) }>"""
LOOP = """r = Loop(n, yes, b) <body = step (int64 i, bool go, float[4,4] s) => (bool on, float[4,4] next) {
    on = Identity(go)  next = MatMul(s, t) }>"""
MOVED = {
    "two from one tensor": f"t = Sigmoid(a)  e = Tanh(a)  {IF}",
    "read again afterwards": f"t = Sigmoid(a)  {LOOP}  y = Add(r, t)",
    "a residual around it": f"e = Sigmoid(a)  t = Softmax(e)  {LOOP}  y = Add(r, e)",
}
LEFT = {
    "from two tensors": f"t = Sigmoid(a)  e = Tanh(b)  {IF}",
    "an input": f"{LOOP.replace('s, t', 's, a')}  y = Add(r, a)",
}


def model_of(nodes):
    head = "g (float[4,4] a, float[4,4] b, bool c) => (float[4,4] y) <int64 n = {2}, bool yes = {1}>"
    return text_model(f"{head} {{ {nodes} }}")


def samples():
    return [{"a": normal(4, 4), "b": normal(4, 4, seed=1), "c": np.array(each)} for each in (True, False)]


@pytest.mark.parametrize("name", MOVED)
def test_it_is_prevented_once_and_holds_in_the_gpu_pipeline(name, out, caplog, compiles):
    model = model_of(MOVED[name])
    report = fix(model, out, inputs=samples()[0], arch="gfx90a")
    assert (report.exit_status, codes(report)) == (0, [])
    assert [change.rule for change in report.changes].count("pointwise-fusion") == 1
    assert compiles() and not any("hang" in line for line in caplog.messages)
    for feeds in samples():
        assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(model, feeds))
    assert codes(check(out, inputs=samples()[1])) == []


@pytest.mark.parametrize("name", LEFT)
def test_a_near_miss_is_left_alone(name, out):
    report = fix(model_of(LEFT[name]), out, inputs=samples()[0])
    assert report.exit_status == 0 and "pointwise-fusion" not in {change.rule for change in report.changes}
