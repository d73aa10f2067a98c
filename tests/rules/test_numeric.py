import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.rules import imaging, numeric
from rocmfix.rules.builder import Refusal
from rocmfix.rules.registry import family
from tests.rules.drawing import (
    NOT_FINITE,
    SPECIAL,
    WRONG_TYPE,
    WRONG_VALUES,
    assert_mends,
    fed_or_stored,
    integers,
    shapes,
)
from tests.rules.harness import symptom
from tests.shared import Const, node_model, normal

FLOATS = st.sampled_from([np.float16, np.float32, np.float64])
OPSETS = st.sampled_from([7, 9, 11, 13, 18])


def needs_opset(version):
    return pytest.mark.skipif(onnx.defs.onnx_opset_version() < version, reason=f"this onnx lacks opset {version}")


def tolerance_for(dtype):
    return 1e-2 if dtype == np.float16 else None


def an_axis(data, shape):
    return data.draw(st.integers(-len(shape), len(shape) - 1))


def some_axes(data, shape):
    return data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))


@given(shapes(1), OPSETS, st.booleans(), st.data())
def test_log_sum_exp_of_large_values(shape, opset, keepdims, data):
    x, axes = normal(*shape) * 300, some_axes(data, shape)
    inputs, attributes = ([Const(axes)], {}) if opset >= 18 else ([], {"axes": axes})
    module = numeric.exponential_overflow
    assert_mends(module, "ReduceLogSumExp", x, *inputs, keepdims=int(keepdims), opset=opset, **attributes)


def test_log_sum_exp_keeps_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2]], np.float32)
    assert_mends(numeric.exponential_overflow, "ReduceLogSumExp", x, axes=[1])


@given(shapes(1), OPSETS, st.data())
def test_log_softmax_of_wide_gaps(shape, opset, data):
    axis = an_axis(data, shape) % len(shape)
    assert_mends(numeric.exponential_overflow, "LogSoftmax", normal(*shape) * 200, axis=axis, opset=opset)


@given(OPSETS, st.sampled_from([("Softplus", {}), ("Selu", {}), ("Selu", {"alpha": 2.0, "gamma": 3.0})]))
def test_activations_of_large_values(opset, form):
    x = np.array([*SPECIAL[:-1], 40, -40], np.float32)
    assert_mends(numeric.exponential_overflow, form[0], x, opset=opset, **form[1])


@needs_opset(29)
@given(FLOATS, st.sampled_from(["Log1p", "Expm1"]))
def test_small_values_survive(dtype, op_type):
    x = np.array([*SPECIAL, 0.49, -0.49, 3e-4, -3e-4, 0 if dtype == np.float16 else 1e-20], dtype)
    x = x[x != 300]
    assert_mends(numeric.near_zero_function, op_type, x, opset=29, tolerance=(tolerance_for(dtype) or 1e-5, 0))


@needs_opset(26)
@given(shapes(1), st.sampled_from([np.float32, np.int32]), st.booleans(), st.booleans(), st.data())
def test_cumulative_product(shape, dtype, exclusive, reverse, data):
    x, axis = (normal(*shape, 7) * 3).astype(dtype), Const(an_axis(data, shape))
    flags = {"exclusive": int(exclusive), "reverse": int(reverse)}
    assert_mends(numeric.cumulative_operator, "CumProd", x, axis, opset=26, **flags)


@needs_opset(29)
@given(st.lists(st.sampled_from(SPECIAL), min_size=1, max_size=9), st.sampled_from([0, -1]), FLOATS)
def test_cumulative_log_sum_exp(values, axis, dtype):
    x = np.array([values, values[::-1]], dtype)
    assert_mends(numeric.cumulative_operator, "LogCumSumExp", x, axis=axis, opset=29, tolerance=tolerance_for(dtype))


@given(shapes(0, 2), st.integers(1, 8))
def test_determinant(batch, side):
    assert_mends(numeric.determinant, "Det", normal(*batch, side, side))


def test_large_determinant_is_refused():
    with pytest.raises(Refusal, match="9×9"):
        assert_mends(numeric.determinant, "Det", normal(9, 9))


@given(st.sampled_from([np.float16, np.float32, np.float64, np.int32, np.int64, np.uint16]), OPSETS)
def test_cast_to_bool(dtype, opset):
    x = np.array(SPECIAL if np.dtype(dtype).kind == "f" else [0, 1, 2, 256, 512], dtype)
    assert_mends(numeric.cast_to_bool, "Cast", x, to=onnx.TensorProto.BOOL, opset=opset)


@pytest.mark.parametrize(("source", "to"), [(np.float32, 10), (np.float64, 10), (np.float64, 1), (np.int32, 10)])
def test_narrowing_cast_overflows_to_infinity(source, to):
    values = [65504, 65519, 65520, -70000, *([] if source == np.int32 else [*SPECIAL, 3e38])]
    assert_mends(numeric.cast_clamps_infinity, "Cast", np.array(values, source), to=to)


@pytest.mark.parametrize(("dtype", "to"), [(np.float16, 10), (np.float32, 1), (np.float64, 11)])
def test_cast_to_its_own_type_keeps_infinity(dtype, to):
    assert_mends(numeric.cast_clamps_infinity, "Cast", np.array(SPECIAL, dtype), to=to)


@given(FLOATS, st.sampled_from(["Equal", "GreaterOrEqual", "LessOrEqual"]))
def test_comparisons(dtype, op_type):
    x = np.array([*SPECIAL, np.nextafter(dtype(1), dtype(2))], dtype)
    assert_mends(numeric.float_comparison, op_type, x, x[:, None], opset=19)


@given(shapes(2, 4), st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]), st.sampled_from([7, 11]), st.data())
def test_old_softmax(shape, op_type, opset, data):
    axis = data.draw(st.integers(0, len(shape) - 2))
    assert_mends(numeric.softmax_not_flattened, op_type, normal(*shape), axis=axis, opset=opset)


@given(st.sampled_from([7, 10, 13]), st.sampled_from([np.float16, np.float32]), st.sets(st.sampled_from([0, 1])))
def test_clip(opset, dtype, present):
    bounds = {name: value for at, (name, value) in enumerate({"min": -0.5, "max": 0.25}.items()) if at in present}
    inputs = [Const(bounds[name], dtype) if name in bounds else None for name in ("min", "max")] if opset > 10 else []
    x = normal(9, dtype=dtype)
    assert_mends(numeric.clip_attributes, "Clip", x, *inputs, opset=opset, **({} if inputs else bounds))


@given(shapes(1), st.booleans(), st.sampled_from([1, 3]), st.data())
def test_layer_normalization(shape, has_bias, outputs, data):
    axis = an_axis(data, shape)
    weights = [Const(normal(*shape[axis:], seed=seed)) for seed in range(1, 2 + has_bias)]
    assert_mends(numeric.normalization_form, "LayerNormalization", normal(*shape), *weights, axis=axis, outputs=outputs)


@given(shapes(0, 2), st.sampled_from([1, 2, 3]))
def test_group_normalization(spatial, groups):
    inputs = normal(2, 6, *spatial), Const(normal(6, seed=1)), Const(normal(6, seed=2))
    assert_mends(numeric.normalization_form, "GroupNormalization", *inputs, num_groups=groups, opset=21)


def test_group_normalization_with_a_scale_for_each_group():
    inputs = normal(2, 6, 3), Const(normal(2, seed=1)), Const(normal(2, seed=2))
    assert_mends(numeric.normalization_form, "GroupNormalization", *inputs, num_groups=2, opset=18)


@given(shapes(1, 2), st.sampled_from([("InstanceNormalization", 2), ("BatchNormalization", 4)]))
def test_normalization_by_channel(spatial, form):
    weights = [Const(abs(normal(3, seed=seed))) for seed in range(form[1])]
    assert_mends(numeric.normalization_form, form[0], normal(2, 3, *spatial, 2), *weights, epsilon=0.01)


@given(shapes(1, 3), st.data())
def test_mean_variance_normalization(shape, data):
    axes = [*some_axes(data, shape), len(shape)]
    assert_mends(numeric.normalization_form, "MeanVarianceNormalization", normal(*shape, 5), axes=axes)


@given(st.sampled_from([1, 3, 5]), st.integers(1, 6), OPSETS)
def test_local_response_normalization(size, channels, opset):
    x = normal(2, channels, 2, 3)
    assert_mends(imaging.lrn, "LRN", x, size=size, alpha=0.7, bias=2.0, opset=opset)


@needs_opset(29)
@given(shapes(0, 2), st.sampled_from([0, 3]), st.booleans(), st.booleans(), st.sampled_from([None, (), (2,)]))
def test_gemm(batch, depth, trans_a, trans_b, bias):
    left, right = normal(*batch, depth), normal(2, depth) if trans_b else normal(depth, 2)
    left = np.swapaxes(left, -1, -2).copy() if trans_a and batch else left
    biases = [] if bias is None else [Const(normal(*bias))]
    attributes = {"alpha": 0.5, "beta": 2.0, "transA": int(trans_a), "transB": int(trans_b)}
    assert_mends(numeric.gemm_rank, "Gemm", left, Const(right), *biases, opset=29, **attributes)


@given(st.lists(st.text("ijkl", max_size=4), min_size=1, max_size=3), st.booleans(), st.booleans(), st.data())
def test_einsum(terms, has_ellipsis, is_explicit, data):
    sizes = {"i": 2, "j": 3, "k": 1, "l": 2}
    batch, dots = ((2,), "...") if has_ellipsis else ((), "")
    operands = [normal(*batch, *map(sizes.get, term), seed=seed) for seed, term in enumerate(terms)]
    equation = ",".join(dots + term for term in terms)
    if is_explicit or not equation:
        kept = data.draw(st.permutations(sorted(set("".join(terms)))))[: data.draw(st.integers(0, 3))]
        equation += "->" + "".join(kept) + dots
    assert_mends(numeric.einsum_form, "Einsum", *operands, equation=equation)


@needs_opset(28)
@given(FLOATS, st.sampled_from([0.5, 1.0, 2.0]))
def test_celu(dtype, alpha):
    x = np.array(SPECIAL[:-1], dtype)
    assert_mends(numeric.celu_type, "Celu", x, alpha=alpha, opset=28, tolerance=tolerance_for(dtype))


@given(shapes(0, 2), st.sampled_from(["none", "sum", "mean"]), st.sampled_from([None, -1, 1, 10]), st.data())
def test_losses(spatial, reduction, ignored, data):
    forms = [("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 1), ("SoftmaxCrossEntropyLoss", 2)]
    op_type, outputs = data.draw(st.sampled_from(forms))
    labels = integers(np.int64, 3, *spatial) % 4
    labels[0], labels[1] = 2, 3 if ignored is None else ignored
    weights = [Const(abs(normal(4)))] if data.draw(st.booleans()) else []
    inputs = normal(3, 4, *spatial), fed_or_stored(data, labels), *weights
    attributes = {"reduction": reduction, "ignore_index": ignored}
    assert_mends(numeric.classification_loss, op_type, *inputs, outputs=outputs, **attributes)


@given(st.sampled_from(sorted(numeric.reduction_edge_case.RULE.repairs[0].ops)), st.booleans(), st.booleans())
def test_reduction_of_nothing(op_type, keepdims, has_no_axes):
    inputs = [abs(normal(2, 3))] if has_no_axes else [normal(2, 0, 3), Const([1])]
    attributes = {"keepdims": int(keepdims), "noop_with_empty_axes": 1}
    assert_mends(numeric.reduction_edge_case, op_type, *inputs, opset=18, **attributes)


def test_norm_whose_squares_overflow_float16():
    assert_mends(numeric.reduction_edge_case, "ReduceL2", np.full((2, 50), 100, np.float16), axes=[1], tolerance=1e-2)


@given(shapes(1), st.sampled_from(["ArgMax", "ArgMin"]), st.booleans(), st.data())
def test_last_of_equal_values(shape, op_type, keepdims, data):
    attributes = {"axis": an_axis(data, shape), "keepdims": int(keepdims), "select_last_index": 1}
    assert_mends(numeric.last_index_ignored, op_type, np.sign(normal(*shape)), **attributes)


X, HALF, WHOLE = normal(2, 3, 4), normal(2, 3, dtype=np.float16), np.array([3, 4], np.int64)
BYTES = WHOLE.astype(np.uint8)


@pytest.mark.parametrize(
    ("code", "model", "difference"),
    [
        ("bit-operator", node_model("BitShift", BYTES, BYTES, direction="LEFT"), None),
        ("determinant", node_model("Det", normal(2, 2)), None),
        ("normalization-form", node_model("LayerNormalization", normal(4), Const(normal(4))), None),
        ("normalization-form", node_model("MeanVarianceNormalization", X, axes=[1]), None),
        ("einsum-form", node_model("Einsum", normal(2, 3, 2), equation="iji->j"), None),
        ("classification-loss", node_model("NegativeLogLikelihoodLoss", X, np.zeros((2, 4), np.int64)), None),
        ("softmax-not-flattened", node_model("LogSoftmax", X, opset=11), WRONG_VALUES),
        ("exponential-overflow", node_model("LogSoftmax", X * 60, opset=13), WRONG_VALUES),
        (None, node_model("LogSoftmax", X / 10, opset=13), WRONG_VALUES),
        ("inexact-modulo", node_model("Mod", WHOLE << 60, WHOLE), WRONG_VALUES),
        (None, node_model("Mod", WHOLE, WHOLE), WRONG_VALUES),
        ("cast-to-bool", node_model("Cast", X, to=9), WRONG_VALUES),
        ("cast-clamps-infinity", node_model("Cast", X, to=10), NOT_FINITE),
        ("cast-clamps-infinity", node_model("Cast", X, to=1), NOT_FINITE),
        (None, node_model("Cast", X, to=11), NOT_FINITE),
        (None, node_model("Cast", X, to=10), WRONG_VALUES),
        ("cast-out-of-range", node_model("Cast", X * 60, to=2), WRONG_VALUES),
        (None, node_model("Cast", X, to=3), WRONG_VALUES),
        ("float-comparison", node_model("Equal", X, X), WRONG_VALUES),
        ("clip-attributes", node_model("Clip", X, min=0.0, opset=10), WRONG_VALUES),
        ("clip-attributes", node_model("Clip", HALF, min=0.0, max=1.0, opset=10), WRONG_TYPE),
        ("reduction-edge-case", node_model("ReduceL2", HALF), NOT_FINITE),
        (None, node_model("ReduceL2", HALF), WRONG_VALUES),
        (None, node_model("LpNormalization", HALF), WRONG_VALUES),
        ("last-index-ignored", node_model("ArgMax", X, select_last_index=1), WRONG_VALUES),
        (None, node_model("Softmax", X, axis=2, opset=11), WRONG_VALUES),
        (None, node_model("Cast", X, to=6), WRONG_VALUES),
        (None, node_model("Softplus", X, domain="someone.else"), WRONG_VALUES),
    ],
)
def test_detection(code, model, difference):
    seen = symptom(*model, difference=difference)
    assert next((rule.code for rule in family("numeric") if rule.detect and rule.detect(seen)), None) == code
