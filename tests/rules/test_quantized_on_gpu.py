"""Quantized models in the GPU pipeline. Most share one scale, so that they share their kernels too."""

import numpy as np
import pytest
from onnx import numpy_helper

from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from tests.runners import jobs
from tests.shared import assert_same_numbers, check, codes, fix, normal, on_onnxruntime, text_model

SIM = {"arch": "gfx90a", "try_steps": False}
CODE = "deleted-quantization"
CONSTANTS = "float s = {0.0213}, uint8 low = {0}, uint8 mid = {128}, int8 z = {0}"
X = {"x": normal(4, 8) / 2}


def pair(x, y, zero):
    return f"{y}_q = QuantizeLinear({x}, s, {zero})  {y} = DequantizeLinear({y}_q, s, {zero})"


def model_of(nodes, more="", **arrays):
    model = text_model(f"g (float[4,8] x) => (float[?,?] y) <{CONSTANTS}{more}> {{ {nodes} }}", com_microsoft=1)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


@pytest.fixture(scope="module")
def on_gpu():
    engine = Engine(EngineOptions(target="sim", arch="gfx90a"))

    def run(path, feeds):
        outcome = jobs.ask(engine, path.read_bytes(), until="run", feeds={n: a.tobytes() for n, a in feeds.items()})
        return [each.array() for each in outcome.outputs]

    yield run
    engine.close()


@pytest.fixture
def mend(out, on_gpu):
    def mend(model):
        """The result must be right on inputs that `fix` has not seen."""
        report = fix(model, out, inputs=X, arch="gfx90a")
        assert report.exit_status == 0, report.findings
        for feeds in ({"x": normal(4, 8, seed=1) * size} for size in (0.3, 5)):
            assert_same_numbers(on_gpu(out, feeds), on_onnxruntime(model, feeds))
        return [change.rule for change in report.changes]

    return mend


def test_clipping_that_stands_for_a_relu_is_kept(mend):
    model = model_of(pair("x", "y", "low"))
    (finding,) = check(model, inputs=X, **SIM).errors
    assert (finding.code, finding.fix) == (CODE, "exact") and "no longer clipped" in finding.message
    assert mend(model) == [CODE]


def test_lost_rounding_alone_is_no_fault_unless_a_tolerance_is_given():
    model = model_of(f"t = Tanh(x) {pair('t', 'y', 'mid')}")  # no input leaves the quantized range
    report = check(model, inputs=X, **SIM)
    assert (report.exit_status, codes(report)) == (0, [CODE])
    assert "neither rounded nor clipped" in report.findings[0].message
    assert [each.code for each in check(model, inputs=X, atol=1e-4, **SIM).errors] == [CODE]


def test_lost_rounding_that_a_later_node_amplifies_is_a_fault(mend):
    model = model_of(f"{pair('x', 'd', 'mid')} y = Sign(d)")
    (finding,) = check(model, inputs={"x": X["x"] / 50}, **SIM).errors
    assert finding.code == CODE and "no longer rounded" in finding.message
    assert mend(model) == [CODE]


def test_many_pairs_are_mended_in_few_compiles(mend, compiles):
    layers = [f"{pair(f't{at}', f'd{at}', 'low')} t{at + 1} = MatMul(d{at}, w)" for at in range(5)]
    model = model_of(f"t0 = Identity(x) {' '.join(layers)} y = Identity(t5)", w=np.eye(8, dtype=np.float32)[::-1])
    assert mend(model) == [CODE]
    assert compiles().total() <= 6


def test_a_pair_that_feeds_an_integer_product_is_left_alone(mend):
    nodes = f"{pair('x', 'd', 'z')} v = DequantizeLinear(w, s, z) y = MatMul(d, v)"
    assert mend(model_of(nodes, w=(normal(8, 8) * 30).astype(np.int8))) == []


BODIES = {
    "If": f"""m = ReduceMax <keepdims = 0> (x)  c = Greater(m, s)  y = If(c) <
        then_branch = a () => (float[4,8] p) {{ {pair("x", "d", "low")} p = Neg(d) }},
        else_branch = b () => (float[4,8] r) {{ r = Neg(x) }}>""",
    "Loop": f"""y = Loop(n, yes, x) <body = b (int64 i, bool go, float[4,8] v) => (bool on, float[4,8] p) {{
        on = Identity(go)  {pair("v", "p", "low")} }}>""",
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("holder", BODIES)
def test_pairs_in_bodies_are_kept(holder, mend):
    assert set(mend(model_of(BODIES[holder], ", int64 n = {2}, bool yes = {1}"))) == {CODE}


FORMS = {
    "sliced": "q = QuantizeLinear(x, s, low)  r = Slice(q, a, b, a)  y = DequantizeLinear(r, s, low)",
    "no zero point": "q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)",
    "other reader": "q = QuantizeLinear(x, s, low)  f = Cast <to = 1> (q)  y = Mul(f, x)",
    "operators": """q = QuantizeLinear(x, s, mid)  r = com.microsoft.QLinearAdd(q, s, mid, q, s, mid, s, low)
        y = DequantizeLinear(r, s, low)""",
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_the_fault(form, mend):
    assert mend(model_of(FORMS[form], ", int64[1] a = {1}, int64[1] b = {3}")) == [CODE]


def test_an_integer_product_with_zero_points_on_both_sides_is_exact(out, on_gpu):
    """Against NumPy, because ONNX Runtime's own sums saturate on some CPUs."""
    model = text_model("""g (uint8[2,300] a, uint8[300,4] w) => (int32[2,4] y) <uint8 p = {3}, uint8 q = {250}> {
        y = MatMulInteger(a, w, p, q) }""")
    rng = np.random.default_rng(0)
    feeds = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in (("a", (2, 300)), ("w", (300, 4)))}
    assert [each.rule for each in fix(model, out, arch="gfx90a").changes] == ["integer-zero-point"]
    exact = (feeds["a"].astype(int) - 3) @ (feeds["w"].astype(int) - 250)
    np.testing.assert_array_equal(on_gpu(out, feeds)[0], exact)
