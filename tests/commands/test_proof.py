"""`fix` writes a model only if its integers are proven to fit a GPU's arithmetic. All of it holds on `ref`."""

import shlex
from itertools import pairwise

import numpy as np
import onnx
import pytest

from rocmfix.errors import InputError
from tests import shared
from tests.shared import check, codes, fix, text_model

CONSTANTS = """int64 k = {60}, int64 zero = {0}, int64 one = {1}, int64[4] places = {0, 1, 2, 3},
    float[4] table = {1, 2, 3, 4}"""
SECONDS = "(int64[4] t, int64[4] t0) => (int64[4] y) { y = Sub(t, t0) }"
COUNTER = """(float[4] x) => (int64 y) {
    y = Loop(k, "", zero) <body = b (int64 i, bool go, int64 n) => (bool on, int64 m) {
        on = Identity(go) m = Add(n, one) }> }"""


def model_of(graph):
    return text_model("g " + graph.replace(") {", f") <{CONSTANTS}> {{", 1))


@pytest.mark.parametrize(
    "graph",
    [
        SECONDS,
        "(int64[4] t) => (int64[4] y) { y = Div(t, k) }",
        "(int64[4] ids, float[4] s) => (int64[1] y) { i = ArgMax(s) y = Gather(ids, i) }",
        "(int64[4] a, int64[4] b) => (bool[4] y) { y = Equal(a, b) }",
        "(int64[4] a, int64[4] b) => (float[4] y) { d = Sub(a, b) y = Cast <to = 1> (d) }",
        "(int64[4] t) => (double[4] y) { y = Cast <to = 11> (t) }",
        "(int64[4] bitmask) => (int64[4] y) { y = Mod(bitmask, k) }",
        """(int64[4] t, bool c) => (int64[4] y) { y = If(c) <then_branch = a () => (int64[4] p) { p = Mul(t, k) },
            else_branch = b () => (int64[4] q) { q = Neg(t) }> }""",
    ],
)
def test_an_unbounded_integer_is_a_warning_in_check_and_stops_fix(graph, out):
    report = check(model_of(graph))
    assert (report.exit_status, "gpu-int64-precision" in codes(report)) == (0, True)
    assert "may give wrong numbers" in report.summary
    report = fix(model_of(graph), out)
    assert (report.exit_status, [each.code for each in report.errors]) == (1, ["gpu-int64-precision"])
    assert "--value" in report.errors[0].advice
    assert not out.exists()


@pytest.mark.parametrize(
    "graph",
    [
        "(int64[4] i) => (float[4] y) { y = Gather(table, i) }",
        "(int64[4] i) => (float[4] y) { j = Add(i, one) y = Gather(table, j) }",
        "(int64[4] mask) => (float[4] y) { c = CumSum(mask, zero) j = Sub(c, one) y = Gather(table, j) }",
        "(int64[1] n) => (bool[4] y) { y = Less(places, n) }",
        "(int64[4] step) => (float[4] y) { s = Add(step, one) y = Cast <to = 1> (s) }",
        "(int64[4] kind) => (bool[4] y) { y = Equal(kind, k) }",
        "(int64[4] t) => (int64[4] y) { y = Clip(t, zero, k) }",
        COUNTER,
    ],
)
def test_an_integer_that_its_use_bounds_or_needs_only_roughly_is_quiet(graph, out):
    assert not [code for code in codes(check(model_of(graph))) if code.startswith("gpu-")]
    assert fix(model_of(graph), out).exit_status == 0


def test_the_offered_range_proves_the_model_and_stays_with_the_file(tmp_path, out):
    onnx.save(model_of(SECONDS), path := tmp_path / "model.onnx")
    sample = {"t": np.int64([1700000001, 1700000060, 5, 0]), "t0": np.int64([1700000000, 1700000000, 9, 0])}
    with_range, package = (shlex.split(each.command) for each in fix(path, out, inputs=sample).next_steps)
    assert (with_range[1], package[1]) == ("fix", "deploy")
    ranges = [word for flag, word in pairwise(with_range) if flag == "--value"]
    assert ranges == ["t=0..2147483647", "t0=0..2147483647"]
    assert [each.rule for each in fix(path, out, values=ranges).changes] == ["gpu-integers-as-floats"]
    assert check(out, inputs=sample, arch="gfx90a").findings == ()
    with pytest.raises(InputError, match="outside"):
        check(out, inputs=sample | {"t": np.int64([2**40] * 4)})


def test_the_proof_looks_into_the_models_own_functions(out):
    function = '<domain: "my", opset_import: ["": 17]> Apart (a, b) => (c) { c = Sub(a, b) }'
    model = text_model(f"g {SECONDS.replace('Sub', 'my.Apart')} {function}", my=1)
    assert [each.code for each in fix(model, out).errors] == ["gpu-int64-precision"]
    assert fix(model, out, values=["t=0..2000000000", "t0=0..2000000000"]).exit_status == 0


def test_a_sample_that_is_no_mask_is_not_taken_for_one(out):
    model = model_of("(int64[4] mask) => (int64[4] y) { y = Mul(mask, k) }")
    assert "'mask' is used as a mask" in " ".join(fix(model, out).notes)
    assert fix(model, out, inputs={"mask": np.int64([0, 1, 255, 9])}, force=True).exit_status == 1


def test_a_fault_of_the_gpu_is_repaired_on_ref_wherever_it_occurs(out):
    model = model_of("""(float[4] x, int64[4] pos) => (int64[4] y, float[4] z) {
        g = Greater(pos, k) q = Div(pos, k) b = Mul(q, k) y = Where(g, b, pos)
        i = Cast <to = 6> (x) z = Cast <to = 1> (i) }""")
    report = fix(model, out, values="pos=0..5000")
    assert {each.rule for each in report.changes} >= {"gpu-integers-as-floats", "cast-optimized-away"}
    sample = {"x": np.float32([0.5, 2.7, -1.9, 3]), "pos": np.int64([5, 130, 200, 4999])}
    assert check(out, inputs=sample, arch="gfx90a", try_steps=False).verdict == "pass"


@pytest.mark.parametrize("target", [{}, {"arch": "gfx90a"}])
def test_float64_is_refused_only_where_float32_loses_the_result(target, out):
    apart = text_model("g (double[3] t, double[3] t0) => (double[3] y) { y = Sub(t, t0) }")
    assert [each.code for each in fix(apart, out, **target).errors] == ["gpu-double-narrowed"]
    product = text_model("g (double[3] a, double[3] b) => (double[3] y) { y = Mul(a, b) }")
    assert fix(product, out, **target).exit_status == 0


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("t=5..1", "the smaller first"),
        ("t=0..inf", "whole number"),
        ("t=0.5..3", "whole number"),
        ("t=a..b", "not a number"),
        ("t=0..99999999999999999999", "write a number from"),
        (["t=0..1", "t=0..2"], "given twice"),
        (["t=0..9", "t=10"], "outside --value t=0..9"),
    ],
)
def test_a_bad_range_is_refused_with_its_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        check(model_of(SECONDS), values=value)


@pytest.mark.parametrize("value", ["x=-1.5..2.5", "x = -1.5 .. 2.5", "x＝－1.5．．2.5", {"x": "-15e-1..+2.5"}])
def test_a_range_is_read_as_users_write_it(value):
    context = shared.warm_context(values=value)
    request = shared.read_request(text_model("g (float[99] x) => (float[99] y) { y = Neg(x) }"), context.settings)
    assert request.model.value_ranges == {"x": (-1.5, 2.5)}
    sample = request.sample({"x": (99,)})["x"]
    assert -1.5 <= sample.min() < -1 < 2 < sample.max() <= 2.5


def test_a_range_that_is_wider_than_a_table_still_gives_a_valid_sample(out):
    model = model_of("(int64[4] i, int64[4] t) => (float[4] y, int64[4] z) { y = Gather(table, i) z = Div(t, k) }")
    assert fix(model, out, values=["i=-1000..1000", "t=-1000..1000"]).exit_status == 0
