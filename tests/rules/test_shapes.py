import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.findings import Difference
from rocmfix.rules.builder import Refusal
from rocmfix.rules.shapes import (
    data_dependent_shape,
    empty_concat_input,
    empty_tensor,
    non_constant_argument,
    scalar_rank,
)
from tests.rules.explained import explanation
from tests.rules.harness import assert_repairs, rewritten
from tests.shared import HAS_OLD_REFERENCE, Const, node_model, normal, text_model

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=3)
NOTHING = Const([], np.int64)
OFFSET_RANGE, GATHER_WINDOW = non_constant_argument.RULE.repairs
MASK_INSTEAD, UNIQUE_ON_FIRST_AXIS, UNIQUE_OF_ONE = data_dependent_shape.RULE.repairs


@given(shape=shapes, lengths=st.lists(st.integers(0, 2), max_size=3), data=st.data())
def test_concat_drops_empty_inputs(shape, lengths, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    inputs = []
    for seed, length in enumerate(data.draw(st.permutations([0, 1, *lengths]))):
        shape[axis] = length
        inputs.append(normal(*shape, seed=seed) if length else Const(normal(*shape)))
    assert_repairs(empty_concat_input.RULE.repairs[0], *node_model("Concat", *inputs, axis=axis))


def test_the_concat_abort_is_recognised_in_a_log():
    log = "what(): check_shapes.hpp:233: same_ndims: concat: Number of dimensions do not match Aborted"
    assert re.search(empty_concat_input.RULE.log_pattern, log)


@pytest.mark.parametrize(
    "model",
    [
        node_model("Shape", normal(2, 3), start=1, end=1),
        node_model("Reshape", normal(2, 0), Const([0, 3]), allowzero=1),
        node_model("Tile", normal(2, 3), Const([0, 1])),
        node_model("Expand", normal(1, 3), Const([0, 1])),
        node_model("Gather", normal(2, 3), NOTHING),
        node_model("Range", Const(1), Const(1), Const(1)),
    ],
)
def test_an_empty_result_becomes_a_constant(model):
    assert explanation(*model, difference=Difference(tensor="out0", kind="shape", summary=""))[0] == "empty-tensor"
    assert_repairs(empty_tensor.RULE.repairs[0], *model)


@given(
    op=st.sampled_from(["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL2"]), keepdims=st.integers(0, 1)
)
def test_a_reduction_over_nothing(op, keepdims):
    model = node_model(op, Const(normal(2, 0)), Const([1]), keepdims=keepdims, opset=18)
    assert_repairs(empty_tensor.RULE.repairs[1], *model)


@pytest.mark.parametrize(
    "model",
    [
        node_model("MatMul", normal(2, 0), Const(normal(0, 3))),
        # The older ONNX Runtime forgets beta when the product is empty.
        node_model("Gemm", normal(2, 0), Const(normal(0, 3)), normal(3), beta=1.0 if HAS_OLD_REFERENCE else 0.5),
        node_model("Pad", normal(2, 0), Const([0, 1, 0, 1]), Const(2, np.float32)),
        node_model("ScatterND", normal(2, 3), Const(np.zeros((0, 1), np.int64)), Const(normal(0, 3))),
    ],
)
def test_an_empty_operand_is_left_out(model):
    assert_repairs(empty_tensor.RULE.repairs[1], *model)


@pytest.mark.parametrize("repair", [*empty_tensor.RULE.repairs, *empty_concat_input.RULE.repairs])
def test_a_tensor_with_elements_is_never_dropped(repair):
    with pytest.raises(Refusal):
        rewritten(repair, *node_model("Concat", normal(2), normal(1), axis=0))


def test_a_result_that_is_empty_only_on_the_sample_stays():
    with pytest.raises(Refusal, match="not always empty"):
        rewritten(empty_tensor.RULE.repairs[0], *node_model("NonZero", np.zeros(3, np.float32)))


@given(before=st.integers(0, 3), after=st.integers(0, 3), op=st.sampled_from(["Reshape", "Unsqueeze", "Expand"]))
def test_one_element_gets_its_rank(before, after, op):
    argument = range(after + 1) if op == "Unsqueeze" else [1] * after
    model = node_model(op, normal(*[1] * before), Const(list(argument), np.int64))
    assert_repairs(scalar_rank.RULE.repairs[0], *model)


@given(shape=shapes, picked=st.lists(st.integers(1, 2), max_size=2), data=st.data())
def test_gather_with_a_broadcast_index(shape, picked, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    model = text_model(f"""g (float{shape} x) => (float[] y)
        <int64 last = {{-1}}, int64[{len(picked)}] size = {{{str(picked)[1:-1]}}}>
        {{ i = Expand(last, size) y = Gather<axis = {axis}>(x, i) }}""")
    assert_repairs(scalar_rank.RULE.repairs[1], model, {"x": normal(*shape)}, "Gather")


@given(st.integers(-9, 9), st.integers(-7, 7), st.sampled_from([1, 2, -1, -3]), st.sampled_from(["int64", "float"]))
def test_range_of_fixed_length(start, length, delta, kind):
    model = text_model(f"""g ({kind} n) => ({kind}[] y) <{kind} length = {{{length}}}, {kind} d = {{{delta}}}>
        {{ a = Mul(n, d) again = Mul(d, n) z = Add(length, again) y = Range(a, z, d) }}""")
    feeds = {"n": np.array(start, np.float32 if kind == "float" else np.int64)}
    assert assert_repairs(OFFSET_RANGE, model, feeds, "Range").caveat is None


@given(start=st.sampled_from([4, 5, -6, -5]), length=st.integers(1, 4), step=st.sampled_from([1, 2, -1, -2]))
def test_slice_window(start, length, step):
    model = text_model(f"""g (float[3, 10] x, int64[1] n) => (float[] y)
        <int64[1] length = {{{length if step > 0 else -length}}}, int64[1] one = {{1}}, int64[1] far = {{99}},
         int64[2] axes = {{0, -1}}, int64[2] steps = {{1, {step}}}>
        {{ end = Add(n, length) starts = Concat<axis = 0>(one, n) ends = Concat<axis = 0>(far, end)
           y = Slice(x, starts, ends, axes, steps) }}""")
    patch = assert_repairs(GATHER_WINDOW, model, {"x": normal(3, 10), "n": np.array([start])}, "Slice")
    assert "edge" in patch.caveat


def test_a_length_that_varies_is_refused_with_the_input_to_pin():
    with pytest.raises(Refusal, match="--pin in1="):
        rewritten(OFFSET_RANGE, *node_model("Range", Const(0), np.int64(4), Const(1)))
    with pytest.raises(Refusal, match="--pin in1="):
        rewritten(GATHER_WINDOW, *node_model("Slice", normal(5), np.array([1]), Const([4])))


def selecting(tail, tested="[2, 3]"):
    return text_model(f"""g (float{tested} m, float[2, 3] x) => (float[] y) <float zero = {{0}}, int64[1] a = {{0}}>
        {{ mask = Greater(m, zero) found = NonZero(mask) at = Transpose(found) picked = GatherND(x, at) {tail} }}""")


@given(
    tail=st.sampled_from(
        [
            "e = Exp(picked) y = ScatterND(x, at, e)",
            "s = Mul(picked, picked) y = ReduceSum<keepdims = 0>(s)",
            "y = ReduceSum(picked, a)",
            "y = ReduceMean<axes = [0], keepdims = 0>(picked)",
            "s = Sub(zero, picked) y = ReduceMean(s)",
        ]
    ),
    tested=st.sampled_from([[2], [2, 3]]),
    seed=st.integers(0, 9),
)
def test_a_selection_that_is_summed_or_put_back(tail, tested, seed):
    feeds = {"m": normal(*tested, seed=seed), "x": normal(2, 3)}
    assert_repairs(MASK_INSTEAD, selecting(tail, tested), feeds, "NonZero")


@pytest.mark.parametrize("tail", ["y = Relu(picked)", "s = Softmax(picked) y = ReduceSum(s)"])
def test_a_selection_whose_length_matters_is_refused(tail):
    with pytest.raises(Refusal, match="freeze --outputs"):
        rewritten(MASK_INSTEAD, selecting(tail), {"m": normal(2, 3), "x": normal(2, 3)}, "NonZero")


@given(axis=st.sampled_from([1, 2, -1]), ordered=st.integers(0, 1), seed=st.integers(0, 99))
def test_unique_along_any_axis(axis, ordered, seed):
    x = np.sign(normal(1, 4, 3, seed=seed))
    assert_repairs(UNIQUE_ON_FIRST_AXIS, *node_model("Unique", x, outputs=4, axis=axis, sorted=ordered))


DURATIONS = text_model("""g (float[4] x) => (float[] y) <float zero = {0}, float one = {1}>
    { d = Abs(x) total = ReduceSum<keepdims = 0>(d) y = Range(zero, total, one) }""")


@pytest.mark.parametrize(
    ("code", "words", "model"),
    [
        ("empty-concat-input", "Input 1", node_model("Concat", np.array([1]), NOTHING, axis=0)),
        ("scalar-rank", "scalar", node_model("Reshape", normal(1, 1), NOTHING)),
        ("scalar-rank", "rank 0", node_model("Unsqueeze", normal(), Const([0, 1]))),
        ("non-constant-argument", "--pin in1=", node_model("TopK", normal(5), np.array([2]), outputs=2)),
        ("non-constant-argument", "limit ('in1')", node_model("Range", Const(0.0), np.float64(3), Const(1.0))),
        ("non-constant-argument", "shape ('in1')", node_model("Reshape", normal(2, 3), np.array([3, 2]))),
        ("data-dependent-shape", "pads it", node_model("NonZero", np.array([0, 1]))),
        ("data-dependent-shape", "freeze --outputs", (DURATIONS, {"x": normal(4)}, "Range")),
    ],
)
def test_the_right_rule_explains(code, words, model):
    found, message = explanation(*model, difference=Difference(tensor="out0", kind="shape", summary=""))
    assert found == code
    assert words in message


@pytest.mark.parametrize(("shape", "axis"), [((1,), None), ((1, 1), None), ((1, 3), 0), ((3, 1), -1)])
def test_unique_of_one_item(shape, axis):
    assert_repairs(UNIQUE_OF_ONE, *node_model("Unique", normal(*shape), outputs=4, axis=axis))
    with pytest.raises(Refusal):
        rewritten(UNIQUE_OF_ONE, *node_model("Unique", np.ones((2, 2), np.float32), outputs=4, axis=axis))
