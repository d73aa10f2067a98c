"""What `fix` writes for a fault on one input is right on larger, negative, zero and tied ones too."""

import numpy as np
import pytest

from rocmfix.compare.tolerance import Tolerance, output_difference
from rocmfix.graph.load import load
from rocmfix.rules.quantized import integer_zero_point
from tests.rules.drawing import repair_of
from tests.rules.harness import on_migraphx, rewritten
from tests.shared import Const, check, fix, node_model, normal, reference

X = normal(2, 4, 6)
OTHERS = (X, X * 60, X * 4000, -np.abs(X) * 4000, X * 0, np.round(X), X + 100)
ONES = Const(np.ones(4), np.float16)


def assert_right(fixed, feeds, expected):
    outcome = on_migraphx(fixed, feeds)
    assert outcome.failure is None
    for got, want in zip(outcome.outputs, expected, strict=True):
        assert output_difference("out", got, want, Tolerance()) is None


def repaired(model, feeds, code, folder):
    assert [each.code for each in check(model, inputs=feeds).errors] == [code]
    assert not fix(model, folder / "fixed.onnx", inputs=feeds).errors
    return load(folder / "fixed.onnx")


@pytest.mark.parametrize(
    ("code", "op_type", "dtype", "scale", "more", "attributes"),
    [
        *(
            ("exponential-overflow", op_type, dtype, 60, (), {})
            for op_type in ("Selu", "Softplus", "LogSoftmax")
            for dtype in (np.float32, np.float16)
        ),
        ("reduction-edge-case", "ReduceL2", np.float16, 4000, (Const([2]),), {"opset": 18}),
        ("normalization-form", "LpNormalization", np.float16, 4000, (), {}),
        ("normalization-form", "GroupNormalization", np.float16, 4000, (ONES, ONES), {"num_groups": 2, "opset": 21}),
        *(("cast-out-of-range", "Cast", np.float32, 4000, (), {"to": to}) for to in (2, 3, 4, 12)),
        ("dynamic-quantize-zeros", "DynamicQuantizeLinear", np.float32, 0, (), {"outputs": 3}),
    ],
)
def test_a_repair_holds_on_other_inputs(code, op_type, dtype, scale, more, attributes, tmp_path):
    model, feeds = node_model(op_type, (X * scale).astype(dtype), *more, **attributes)
    fixed = repaired(model, feeds, code, tmp_path)
    for other in ({"in0": each.astype(dtype)} for each in OTHERS):
        assert_right(fixed, other, reference().run(load(model), other))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_log_sum_exp_is_not_replaced_by_its_overflowing_definition(dtype, tmp_path):
    model, feeds = node_model("ReduceLogSumExp", (X * 60).astype(dtype), Const([2]), opset=18)
    fixed = repaired(model, feeds, "exponential-overflow", tmp_path)
    for other in (each.astype(dtype) for each in OTHERS):
        expected = np.logaddexp.reduce(other.astype(np.float64), axis=2, keepdims=True)
        assert_right(fixed, {"in0": other}, [expected.astype(dtype)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_negative_indices_of_gather_elements(dtype, tmp_path):
    indices = np.array([[-1, 0], [-5, 2], [3, -2]], dtype)
    model, feeds = node_model("GatherElements", normal(3, 5), indices, axis=1)
    fixed = repaired(model, feeds, "gather-indices", tmp_path)
    for other in (indices, indices % 5, indices % 5 - 5):
        assert_right(fixed, {**feeds, "in1": other}, [np.take_along_axis(feeds["in0"], other, 1)])


@pytest.mark.parametrize(("zero", "weight_zero"), [(0, 0), (255, -128), (0, 127), (131, 0)])
def test_an_integer_product_at_the_ends_of_its_types(zero, weight_zero):
    """Against NumPy, since ONNX Runtime's kernel saturates on some processors."""
    rng = np.random.default_rng(0)
    left = np.stack([np.full(384, 0), np.full(384, 255), rng.choice([0, 255], 384)]).astype(np.uint8)
    right = np.stack([np.full(384, -128), np.full(384, 127), rng.choice([-128, 127], 384)], 1).astype(np.int8)
    model, feeds = node_model("MatMulInteger", left, Const(right), np.uint8(zero), Const(weight_zero, np.int8))
    fixed, _ = rewritten(repair_of(integer_zero_point, "MatMulInteger"), model, feeds)
    assert_right(fixed, feeds, [(left.astype(np.int32) - zero) @ (right.astype(np.int32) - weight_zero)])
