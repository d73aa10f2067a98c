"""Operators that are right on `ref`, and wrong in the GPU pipeline."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.rules.imaging import whole_image_lp_pool
from rocmfix.rules.indexing import constant_gather
from rocmfix.rules.shapes import empty_tensor
from tests.rules.drawing import assert_mends, shapes
from tests.rules.harness import assert_repairs
from tests.shared import Const, assert_same_numbers, fix, node_model, normal, on_onnxruntime, text_model

X = {"x": normal(2, 2)}


def graph(text):
    return text_model(f"g (float[2,2] x) => (float[?,?] y) {text}"), X


FAULTS = {
    "gather elements": ("constant-gather", node_model("GatherElements", X["x"], Const([[1, 0], [0, 0]]), axis=1)),
    "take": (
        "constant-gather",
        graph("<int64[1] flat = {-1}, int64[2,2] i = {3,1,0,0}> { f = Reshape(x, flat) y = Gather(f, i) }"),
    ),
    "global norm": ("whole-image-lp-pool", node_model("GlobalLpPool", normal(1, 2, 3, 3))),
    "dilated ceil": (
        "dilated-pool",
        node_model("MaxPool", normal(1, 1, 6), kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1),
    ),
    "dilated large": ("dilated-pool", node_model("MaxPool", normal(1, 2, 51_000), kernel_shape=[2], dilations=[2])),
    "stacked scalar": (
        "unsqueezed-scalar",
        (
            text_model(
                """g (float[2] x, float s) => (float[3] y) <int64[1] first = {0}> {
                d = MatMul(x, x)  m = Max(s, d)  u = Unsqueeze(m, first)  y = Concat <axis = 0> (u, x) }"""
            ),
            {"x": normal(2), "s": normal()},
        ),
    ),
    "transposed indices": (
        "strided-indices",
        (
            text_model("g (float[4,5] x, int64[2,3] i) => (float[3] y) { t = Transpose(i)  y = GatherND(x, t) }"),
            {"x": normal(4, 5), "i": np.int64([[0, 1, 3], [2, 0, 1]])},
        ),
    ),
    "sliced indices": (
        "strided-indices",
        (
            text_model(
                """g (float[4,5] x, int64[3,3] i, float[3] u) => (float[4,5] y) <int64[1] s = {1}, int64[1] e = {3}> {
                t = Slice(i, s, e, s)  y = ScatterND(x, t, u) }"""
            ),
            {"x": normal(4, 5), "i": np.int64([[3, 0, 1], [1, 2, 0], [0, 3, 2]]), "u": normal(3)},
        ),
    ),
    "empty part": (
        "empty-tensor",
        graph("<int64[3] s = {1,0,1}> { a, e, c = Split <axis = 1> (x, s) y = Sub(c, a) }"),
    ),
}


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", FAULTS)
def test_a_rule_explains_the_fault_and_the_repair_holds_on_the_simulator(name, out):
    code, (model, feeds) = FAULTS[name]
    report = fix(model, out, inputs=feeds, arch="gfx90a")
    assert (report.exit_status, report.changes[0].rule) == (0, code)
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(model, feeds))


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("if_branch_transposed", "freed-result"),
        ("reshape_allowzero", "empty-tensor"),
    ],
)
def test_a_fixture_is_repaired_on_the_simulator(name, code, case, out):
    model, sample = case(name)
    report = fix(model, out, inputs=sample, arch="gfx90a")
    assert (report.exit_status, {change.rule for change in report.changes}) == (0, {code})


def test_branches_with_other_strides_are_repaired_where_the_if_stays(case, out):
    path, sample = case("if_branch_transposed")
    model = onnx.load(path)
    model.graph.output[0].name = model.graph.node.pop().input[0]
    report = fix(model, out, inputs=sample, arch="gfx90a")
    assert (report.exit_status, {change.rule for change in report.changes}) == (0, {"if-branch-shapes"})


def test_an_empty_output_is_refused_with_a_way_out(out):
    model, feeds = node_model("Slice", X["x"], Const([1]), Const([1]))
    (finding,) = fix(model, out, inputs=feeds, arch="gfx90a").errors
    assert finding.code == "empty-tensor" and "cannot return" in finding.message
    assert "--keep-outputs" in finding.advice and not out.exists()


@given(shape=shapes(1, 3), data=st.data())
def test_gather_elements_with_constant_indices(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    sizes = list(shape)
    sizes[axis] *= data.draw(st.integers(1, 2))
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], sizes)
    assert_mends(constant_gather, "GatherElements", normal(*shape), Const(indices), axis=axis)


@given(shape=shapes(3, 5), p=st.integers(1, 3), is_global=st.booleans())
def test_the_norm_of_a_whole_image(shape, p, is_global):
    op_type, window = ("GlobalLpPool", {}) if is_global else ("LpPool", {"kernel_shape": shape[2:]})
    assert_mends(whole_image_lp_pool, op_type, normal(*shape), p=p, **window)


@given(parts=st.permutations([0, 0, 1, 2]), axis=st.sampled_from([1, -1]))
def test_a_split_with_empty_parts(parts, axis):
    assert_repairs(empty_tensor.RULE.repairs[2], *node_model("Split", normal(2, 3), Const(parts), outputs=4, axis=axis))
