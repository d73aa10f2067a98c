"""A bias just before a layer makes MIGraphX compute that layer at full size while it compiles, and store the result."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix.graph.infer import infer
from rocmfix.graph.load import load
from rocmfix.rules import Deployment
from rocmfix.rules.fusion import bias_before_layer, scalar_after_bias
from rocmfix.rules.site import GraphFacts
from tests.runners import jobs
from tests.shared import assert_same_numbers, check, codes, fix, normal, on_onnxruntime, text_model, warm_context

CODE = bias_before_layer.RULE.code
SHAPES = {
    "w": (4, 4, 3, 3), "wide": (4, 8, 3, 3), "grouped": (6, 2, 3, 3), "b": (4,), "g": (4,), "b6": (6,),
    "c": (4, 1, 1), "d": (4, 1, 1), "m": (32, 32), "n": (32, 32), "u": (32,), "v": (32,),
}  # fmt: skip
CONV = "Conv <pads = [1, 1, 1, 1]>"
SLOW = {
    "a Conv's bias": f"a = {CONV} (x, w, b)  y = {CONV} (a, w, g)",
    "a scaled difference": f"s = Sub(x, c)  a = Div(s, d)  y = {CONV} (a, w)",
    "a normalization": f"a = InstanceNormalization(x, g, b)  y = {CONV} (a, w)",
    "two biased branches": f"p = Add(x, c)  r = Relu(x)  q = Add(r, d)  a = Add(p, q)  y = {CONV} (a, w)",
    "a Concat": f"p = Add(x, c)  r = Relu(x)  q = Add(r, d)  a = Concat <axis = 1> (p, q)  y = {CONV} (a, wide)",
    "through a Pad": "a = Add(x, c)  p = Pad(a, pads)  y = Conv(p, w)",
    "through a Transpose": "a = Add(x, v)  t = Transpose <perm = [0, 1, 3, 2]> (a)  y = MatMul(t, m)",
    "two products": "a = LayerNormalization(x, u, v)  p = MatMul(a, m)  q = MatMul(a, n)  y = Mul(p, q)",
    "products, one of a matrix": """a = Add(x, v)  r = Reshape(a, rows)  p = Gemm(r, m, u)  q = MatMul(a, n)
        s = Reshape(p, whole)  y = Mul(q, s)""",
    "weights on the left": "a = Add(x, v)  y = MatMul(m, a)",
    "no padding": f"p = {CONV} (x, w, b)  q = Mul(d, p)  a = Add(q, c)  y = Conv <group = 2> (a, grouped, b6)",
}
QUICK = {
    "an activation between": f"a = Add(x, c)  r = Relu(a)  y = {CONV} (r, w)",
    "a second reader": f"a = Add(x, c)  p = {CONV} (a, w)  y = Mul(p, a)",
    "one biased branch": f"p = Add(x, c)  r = Relu(x)  a = Add(p, r)  y = {CONV} (a, w)",
    "subtracted from a constant": f"a = Sub(c, x)  y = {CONV} (a, w)",
    "a Transpose before a Conv": f"a = Add(x, v)  t = Transpose <perm = [0, 1, 3, 2]> (a)  y = {CONV} (t, w)",
    "weights that vary": "a = Add(x, v)  y = MatMul(a, x)",
}
FEEDS = {"x": normal(1, 4, 32, 32)}


def model_of(nodes, side=32):
    shapes = "int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, int64[2] rows = {-1, 32}, int64[4] whole = {1, 4, 32, 32}"
    model = text_model(f"g (float[1,4,{side},{side}] x) => (float[?,?,?,?] y) <{shapes}> {{ {nodes} }}")
    read = {name for node in model.graph.node for name in node.input}
    for seed, name in enumerate(sorted(read & SHAPES.keys())):
        model.graph.initializer.append(numpy_helper.from_array(1 + np.abs(normal(*SHAPES[name], seed=seed)), name))
    return model


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(bias_before_layer, "_WORTH_A_REPAIR", 1)
    monkeypatch.setattr(bias_before_layer, "_WORTH_A_WARNING", 1)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", SLOW)
def test_it_is_named_and_repaired(name, any_size, out):
    model = model_of(SLOW[name])
    assert CODE in codes(check(model, inputs=FEEDS, try_steps=False))
    report = fix(model, out, inputs=FEEDS)
    assert (report.exit_status, codes(report)) == (0, [])
    assert [each.exactness for each in report.changes if each.rule == CODE] == ["exact"]
    assert_same_numbers(on_onnxruntime(out, FEEDS), on_onnxruntime(model, FEEDS))


@pytest.mark.parametrize("name", QUICK)
def test_a_near_miss_is_quiet(name, any_size):
    assert CODE not in codes(check(model_of(QUICK[name]), inputs=FEEDS, try_steps=False))


def test_the_warning_gives_the_work_and_the_bytes_and_fails_nothing():
    nodes = f"a = {CONV} (x, w, b)  e = {CONV} (a, w, g)  y = Conv <group = 2> (e, grouped, b6)"
    report = check(model_of(nodes, 256), try_steps=False, budget=1)
    (warning,) = report.findings
    assert (report.verdict, warning.code, warning.node.name) == ("pass", CODE, "e")
    assert "9 million multiply-adds, and 1.0 MB" in warning.message
    assert "All 2 such layers take 16 million multiply-adds, and 2.6 MB" in warning.message
    assert "wrong numbers" not in report.summary


def test_a_small_layer_is_left_alone(out):
    assert not fix(model_of(SLOW["a Conv's bias"]), out, inputs=FEEDS).changes


def test_a_conv_without_padding_takes_the_bias_and_needs_no_barrier(any_size, out):
    fix(model_of(SLOW["no padding"]), out, inputs=FEEDS)
    assert {node.op_type for node in onnx.load(out).graph.node} <= {"Conv", "Mul"}


def program_bytes(model):
    return len(jobs.saved(warm_context(arch="gfx90a").engine, model.SerializeToString()))


@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", SLOW)
def test_the_compiled_program_no_longer_holds_the_result(name, any_size, out):
    model = model_of(SLOW[name])
    fix(model, out, inputs=FEEDS)
    one_matrix = 32 * 32 * 4
    assert program_bytes(onnx.load(out)) < program_bytes(model) - one_matrix / 2


@pytest.mark.parametrize("term", ["Add(three, s)", "Sub(s, three)"])
def test_a_scalar_after_a_bias_is_not_stored_at_full_size(term, out):
    model = model_of(f"a = {CONV} (x, w, b)  s = Mul(d, a)  t = {term}  y = Relu(t)", 256)
    model.graph.initializer.append(numpy_helper.from_array(np.float32(3), "three"))
    assert [each.rule for each in fix(model, out, budget=1).changes] == ["scalar-after-bias"]
    feeds, one_image = {"x": normal(1, 4, 256, 256)}, 4 * 256 * 256 * 4
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(model, feeds))
    assert program_bytes(onnx.load(out)) < one_image / 10 < one_image < program_bytes(model)


def test_a_scalar_is_named_only_after_a_bias_and_only_if_it_has_rank_0():
    def warnings(conv, scalar):
        model = model_of(f"a = {conv}  y = Add(a, three)", 1024)
        model.graph.initializer.append(numpy_helper.from_array(np.array(scalar, np.float32), "three"))
        loaded = load(model)
        return scalar_after_bias.predict(GraphFacts(loaded, infer(loaded)).site(1), Deployment())

    assert "16.8 MB" in warnings(f"{CONV} (x, w, b)", 3)
    assert not warnings(f"{CONV} (x, w, b)", [3]) and not warnings(f"{CONV} (x, w)", 3)
