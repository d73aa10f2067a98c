"""A package is right for every value: on MIGraphX where it can be, and on the host where it cannot."""

import numpy as np
import pytest

import rocmfix
from tests.packages.support import deployed, host_causes, manifest, shares, weighted
from tests.shared import needs_new_reference, normal, text_model

GPU = {"arch": "gfx90a"}
ON_GPU = {"target": "sim", **GPU}
APART = """g (float[2,32] x, int64[2,1] t, int64[2,1] t0) => (int64[2,1] dt, float[2,32] y) {
    dt = Sub(t, t0)  f = Cast <to = 1> (dt)  a = MatMul(x, w1)  b = MatMul(a, w2)  y = Mul(b, f) }"""


def times(t, t0):
    return {"x": normal(2, 32), "t": np.int64([[t + 1], [t + 60]]), "t0": np.int64([[t0], [t0]])}


def test_integers_run_on_the_gpu_while_they_fit(tmp_path):
    deployed(model := weighted(APART), tmp_path / "p", **GPU)
    seconds, milliseconds = 1_700_000_000, 1_700_000_000_000
    runs = times(5, 5), times(seconds, seconds), times(milliseconds, milliseconds), times(seconds, -seconds)
    assert shares(model, tmp_path / "p", *runs, warns=2, **ON_GPU) == [1, 1, 0, 0]


def test_a_sample_that_is_too_large_puts_only_its_nodes_on_the_host(tmp_path):
    sample = times(1_700_000_000_000, 1_700_000_000_000)
    report = deployed(model := weighted(APART), tmp_path / "p", inputs=sample, **GPU)
    assert host_causes(report)["dt"] == "fault"
    assert shares(model, tmp_path / "p", sample, **ON_GPU)[0] > 0.9


def test_an_integer_from_a_float_is_tested_too(tmp_path):
    model = text_model("g (float[3] x) => (int64[3] y) <int64 k = {7}> { i = Cast <to = 7> (x) y = Mod(i, k) }")
    deployed(model, tmp_path / "p", **GPU)
    runs = ({"x": np.float32([1.5, -20.2, each])} for each in (900, 1e12))
    assert shares(model, tmp_path / "p", *runs, warns=1, **ON_GPU) == [1, 0]


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Gather(w1, i)", [[0, -32], [31, 5]], [[0, 32], [1, 1]]),
        ("j = Mul(i, i) y = Gather(w1, j)", [[0, -5], [3, 5]], [[0, 1], [1, 60000]]),
        ("t = Reshape(w1, shape) y = GatherND(t, i)", [[1, 15], [0, 3]], [[2, 1], [0, 0]]),
        pytest.param(
            *("y = Div(nine, i)", [[2, -4], [1, 100]], [[3, 0], [1, 1]]),
            marks=needs_new_reference("ends the process"),
        ),
    ],
)
def test_a_bad_index_or_divisor_is_refused_as_onnx_runtime_does(body, good, bad, tmp_path):
    model = weighted(f"g (int64[2,2] i) => (y) <int64[3] shape = {{2, 16, 32}}, int64 nine = {{9}}> {{ {body} }}")
    deployed(model, tmp_path / "p", inputs={"i": np.int64(good)}, **GPU)
    assert shares(model, tmp_path / "p", {"i": np.int64(good)}, **ON_GPU) == [1]
    with rocmfix.load(tmp_path / "p", **ON_GPU) as session, pytest.raises(rocmfix.InputError):
        session.run(None, {"i": np.int64(bad)})


def test_indices_share_one_flag_that_each_of_them_raises(tmp_path):
    model = weighted("""g (float[2] x, float[2] z) => (y) {
        i = Cast <to = 6> (x)  a = Gather(w1, i)  j = Cast <to = 6> (z)  b = Gather(w2, j)  y = Add(a, b) }""")
    good, bad = np.float32([3, 31]), np.float32([3, 32])
    deployed(model, tmp_path / "p", inputs={"x": good, "z": good})
    assert len(manifest(tmp_path / "p")["profiles"][0]["overflows"]) == 1
    assert shares(model, tmp_path / "p", {"x": good, "z": good[::-1]}) == [1]
    for feeds in ({"x": bad, "z": good}, {"x": good, "z": bad}):
        with rocmfix.load(tmp_path / "p", target="ref") as session, pytest.raises(rocmfix.InputError):
            session.run(None, feeds)


def test_a_stated_range_is_tested(tmp_path):
    model = weighted("g (float[2,32] x) => (float[2,32] y) { y = MatMul(x, w1) }")
    deployed(model, tmp_path / "p", values="x=0..255")
    runs = ({"x": np.full((2, 32), each, np.float32)} for each in (255, 256))
    assert shares(model, tmp_path / "p", *runs, warns=1) == [1, 0]


def test_float64_goes_to_the_host_where_float32_loses_the_result(tmp_path):
    model = weighted("""g (float[2,32] x, double[2,1] t, double[2,1] t0) => (float[2,32] y) {
        dt = Sub(t, t0)  f = Cast <to = 1> (dt)  a = MatMul(x, w1)  b = MatMul(a, w2)  y = Mul(b, f) }""")
    assert host_causes(deployed(model, tmp_path / "p"))["dt"] == "fault"
    feeds = {"x": normal(2, 32), "t": np.array([[1.7e9 + 0.5], [1.7e9 + 45]]), "t0": np.full((2, 1), 1.7e9)}
    assert shares(model, tmp_path / "p", feeds)[0] > 0.9


def test_a_float16_overflow_sends_the_run_to_the_host(tmp_path):
    model = text_model("g (float16[4] x, float16[4] a, float16[4] b) => (float16[4] y) { p = Mul(x, a) y = Mul(p, b) }")
    ones = np.ones(4, np.float16)
    deployed(model, tmp_path / "p", inputs={"x": ones / 8, "a": ones / 8, "b": ones / 8})
    runs = {"x": ones, "a": ones, "b": ones}, {"x": ones * 1000, "a": ones * 1000, "b": ones / 1024}
    assert shares(model, tmp_path / "p", *runs, warns=1) == [1, 0]


@pytest.mark.parametrize("shape", ["", "[1,1,1,8]"])
def test_the_guards_of_any_rank_need_no_repair(shape, tmp_path):
    model = weighted(f"""g (int32{shape} i, int32{shape} d) => (float y) <int32 zero = {{0}}, int32 n = {{32}}> {{
        low = Less(i, zero) up = Add(i, n) j = Where(low, up, i) q = Div(j, d) k = Cast <to = 7> (q)
        rows = Gather(w1, k) y = ReduceSum <keepdims = 0> (rows) }}""")
    report = deployed(model, tmp_path / "p", values={"i": 3, "d": 1}, **GPU)
    assert (report.migraphx_share, report.changes) == (1, ())


def test_the_end_of_a_slice_that_a_branch_reads_from_outside_is_no_large_integer(tmp_path):
    model = weighted("""g (float[4,32] x, bool c) => (y) <int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
        y = If(c) <then_branch = a () => (float[3,32] u) { p = Slice(x, one, end)  u = MatMul(p, w1) },
                   else_branch = b () => (float[3,32] v) { q = Slice(x, one, end)  v = MatMul(q, w2) }> }""")
    assert deployed(model, tmp_path / "p", target="ref").migraphx_share == 1
