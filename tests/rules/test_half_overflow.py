import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix.graph import infer
from rocmfix.graph.load import load
from rocmfix.rules.numeric.half_overflow import RULE
from rocmfix.rules.site import GraphFacts
from tests import shared
from tests.rules.harness import on_migraphx
from tests.shared import needs_new_reference, normal, on_onnxruntime, text_model

SIM = {"arch": "gfx90a", "timeout": 300}
CONSTANTS = {
    "w": normal(32, 32, seed=1) / 6,
    "v": normal(32, 32, seed=2) / 6,
    "large_bias": np.r_[400, normal(31, seed=3)],
    "two": 2,
    "half": 0.5,
    "minus_half": -0.5,
    "small": 1 / 256,
    "thousands": 3000,
    "eps": 1e-5,
}
INTEGERS = {"last": [-1]}
RMS = "s = Pow(x, two) m = ReduceMean <axes = [-1]> (s) e = Add(m, eps)"
CENTRED = "mean = ReduceMean <axes = [-1]> (x) c = Sub(x, mean) s = Pow(c, two) m = ReduceMean <axes = [-1]> (s)"
KEYS = "a = MatMul(x, w) q = Add(a, large_bias) b = MatMul(x, v) k = Add(b, large_bias) t = Transpose(k)"
NOISE = normal(4, 32)
POSITIVE = np.abs(NOISE) + 1

# The nodes, a sample, the tensor whose node is to blame, and what that node does.
HIDDEN = {
    "unit length": ("s = Mul(x, x) t = ReduceSum(s, last) r = Sqrt(t) y = Div(x, r)", NOISE * 60, "t", "overflows"),
    "RMS norm": (f"{RMS} r = Sqrt(e) y = Div(x, r)", NOISE * 300, "s", "overflows"),
    "RMS norm by a power": (f"{RMS} r = Pow(e, minus_half) y = Mul(x, r)", NOISE * 300, "s", "overflows"),
    "layer norm": (f"{CENTRED} e = Add(m, eps) r = Sqrt(e) y = Div(c, r)", NOISE * 300, "s", "overflows"),
    "shares of a sum": ("t = ReduceSum(x, last) i = Reciprocal(t) y = Mul(x, i)", POSITIVE * 3000, "t", "overflows"),
    "softmax": ("e = Exp(x) t = ReduceSum(e, last) y = Div(e, t)", NOISE / 2 + 9, "t", "overflows"),
    "tiny vectors": ("s = Mul(x, x) t = ReduceSum(s, last) r = Sqrt(t) y = Div(x, r)", NOISE / 1e4, "s", "underflows"),
}
VISIBLE = {
    "attention": (f"{KEYS} s = MatMul(q, t) m = Mul(s, half) p = Softmax(m) y = MatMul(p, x)", NOISE, "s", "overflows"),
    "pooling": ("t = ReduceSum(x, last) y = Mul(t, small)", POSITIVE * 3000, "t", "overflows"),
    "softplus": ("e = Exp(x) a = Add(e, two) y = Log(a)", NOISE * 8, "e", "overflows"),
    "geometric mean": ("b = Add(x, two) p = Mul(x, b) y = Sqrt(p)", POSITIVE * 200, "p", "overflows"),
    "layers": ("a = Mul(x, thousands) b = MatMul(a, w) y = Mul(b, small)", NOISE * 20, "a", "overflows"),
    "offset": ("a = Add(x, thousands) r = Relu(a) y = Sub(r, thousands)", NOISE, "a", "loses the result"),
}
CASES = HIDDEN | VISIBLE


def model(nodes, output="float16[?,?] y"):
    proto = text_model(f"g (float16[4,32] x) => ({output}) {{ {nodes} }}")
    arrays = {name: np.float16(each) for name, each in CONSTANTS.items()}
    arrays |= {name: np.int64(each) for name, each in INTEGERS.items()}
    read = {name for node in proto.graph.node for name in node.input}
    proto.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in arrays.items() if name in read)
    for node in proto.graph.node:
        node.name = node.output[0]
    return proto


def assert_right(written, original, x):
    (expected,) = on_onnxruntime(original, {"x": x})
    (got,) = on_migraphx(load(written), {"x": x}).outputs
    np.testing.assert_allclose(got.array(), expected, rtol=0.02, atol=0.02 * np.abs(expected).max())


def at_risk(proto):
    facts = GraphFacts(loaded := load(proto), infer.infer(loaded))
    return [node.name for at, node in enumerate(loaded.nodes) if RULE.needs_precaution(facts.site(at))]


def named_and_repaired(name, out, **target):
    nodes, sample, culprit, headline = CASES[name]
    proto, x = model(nodes), sample.astype(np.float16)
    error = shared.check(proto, inputs={"x": x}, try_steps=False, **target).errors[0]
    assert (error.code, error.node.name, error.headline) == (RULE.code, culprit, f"{headline} in float16")
    report = shared.fix(proto, out, inputs={"x": x}, **target)
    assert report.verdict == "pass" and RULE.code in {each.rule for each in report.changes}
    assert_right(out, proto, x)


@pytest.mark.parametrize("name", CASES)
def test_the_node_is_named_and_repaired(name, out):
    named_and_repaired(name, out)


@pytest.mark.sampled(7)
@pytest.mark.parametrize("name", [each for each in CASES if each not in ("layers", "offset")])
def test_the_repair_holds_in_the_gpu_pipeline(name, out):
    """The optimizer happens to mend the two that are left out, by folding their constants."""
    named_and_repaired(name, out, **SIM)


@pytest.mark.parametrize("name", [*HIDDEN, "pooling", "softplus", "geometric mean"])
def test_an_overflow_is_repaired_though_no_sample_shows_it(name, out):
    nodes, sample, *_ = CASES[name]
    assert shared.fix(model(nodes), out, inputs={"x": (POSITIVE / 2).astype(np.float16)}).verdict == "pass"
    assert_right(out, model(nodes), sample.astype(np.float16))
    assert not at_risk(onnx.load(out))


@needs_new_reference("comes with an onnxsim that joins these products with their neighbours")
def test_the_products_before_and_after_attention_stay_in_float16(out):
    shared.fix(model(VISIBLE["attention"][0]), out, inputs={"x": NOISE.astype(np.float16)})
    written = load(out)
    types = [infer.infer(written).spec(node.output[0]).dtype for node in written.nodes if node.op_type == "MatMul"]
    assert types.count(np.float32) == 1 and len(types) == 4


@pytest.mark.parametrize(
    ("nodes", "output", "hiding"),
    [
        ("s = Mul(x, x) d = ReduceSum(s, last) y = ArgMin(d)", "int64[1,1] y", "y"),
        ("n = ReduceL2 <axes = [-1]> (x) c = Max(n, eps) y = Div(x, c)", "float16[4,32] y", "y"),
        ("s = Mul(x, x) c = Cast <to = 1> (s) t = ReduceSum(c, last) y = Reciprocal(t)", "float[4,1] y", "y"),
        ("d = ReduceSumSquare (x) m = Mul(d, small) n = Neg(m) y = Exp(n)", "float16[1,1] y", "y"),
        (f"{RMS} r = Sqrt(e) y = Div(x, r)", "float16[4,32] y", "y"),
        ("y = LpNormalization(x)", "float16[4,32] y", "y"),
    ],
)
def test_other_nodes_that_hide_an_overflow(nodes, output, hiding):
    assert at_risk(model(nodes, output)) == [hiding]


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Tanh(x) s = Pow(t, two) m = ReduceSum(s, last) r = Sqrt(m) y = Div(x, r)",
        "m = ReduceMax <axes = [-1]> (x) d = Sub(x, m) e = Exp(d) t = ReduceSum(e, last) y = Div(e, t)",
        "n = Neg(x) e = Exp(n) d = Add(e, two) y = Div(x, d)",
        "c = Pow(x, two) a = Add(x, c) y = Tanh(a)",
        "t = Transpose(x) s = MatMul(x, t) y = Softmax(s)",
    ],
)
def test_what_cannot_hide_an_overflow_is_left_alone(nodes):
    assert not at_risk(model(nodes))


def test_a_range_of_values_rules_the_overflow_out(out):
    proto = model(HIDDEN["RMS norm"][0])
    assert RULE.code in shared.codes(shared.check(proto, try_steps=False))
    assert not shared.check(proto, values=["x=-9..9"]).findings
    assert not shared.fix(proto, out, values=["x=-9..9"]).changes


def test_a_variance_that_migraphx_rewrites_is_computed_in_float32(out):
    proto, x = model(f"{CENTRED} y = Sqrt(m)"), (NOISE * 20 + 300).astype(np.float16)
    assert shared.check(proto, inputs={"x": x}, try_steps=False, **SIM).errors[0].code == RULE.code
    assert shared.fix(proto, out, inputs={"x": x}, **SIM).verdict == "pass"


def test_ordinary_rounding_before_a_float32_output_is_no_finding(out):
    proto = model("a = MatMul(x, w) b = Tanh(a) c = MatMul(b, v) y = Cast <to = 1> (c)", "float[4,32] y")
    report = shared.fix(proto, out, values=["x=-4..4"])
    assert report.verdict == "pass" and not report.findings and not report.changes
