import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.rules import quantized
from rocmfix.rules.builder import Refusal
from rocmfix.rules.registry import family
from tests.rules.drawing import (
    EIGHT_BITS,
    WRONG_VALUES,
    assert_mends,
    fed_or_stored,
    integers,
    repair_of,
    scales,
    shapes,
    weights_for_products,
)
from tests.rules.harness import on_migraphx, rewritten, symptom
from tests.shared import Const, node_model, normal

BATCHES = st.sampled_from([((2,), ()), ((3, 2), ()), ((3, 2), (3,)), ((2, 1, 2), (3,)), ((), ())])
needs_packed = pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="this onnx has no DequantizePacked")


@st.composite
def windows(draw):
    """An input's shape, the weights' shape and the attributes of a convolution."""
    count, groups = draw(st.integers(1, 2)), draw(st.integers(1, 2))
    sizes = st.lists(st.integers(1, 2), min_size=count, max_size=count)
    attributes = {"group": groups, "strides": draw(sizes)}
    if mode := draw(st.sampled_from(["", "", "SAME_UPPER", "SAME_LOWER", "VALID"])):
        attributes["auto_pad"] = mode
    else:
        attributes.update(dilations=draw(sizes), pads=[size - 1 for size in draw(sizes) + draw(sizes)])
    kernel = [size + 1 for size in draw(sizes)]
    return (2, 2 * groups, *[5] * count), (groups * draw(st.integers(1, 2)), 2, *kernel), attributes


@given(EIGHT_BITS, EIGHT_BITS, BATCHES, st.integers(0, 2), st.sampled_from([10, 13, 21]), st.data())
def test_integer_matmul(left, right, batches, zero_count, opset, data):
    columns = data.draw(st.sampled_from([(), (4,)])) if not batches[1] else ()
    zeros = [fed_or_stored(data, each) for each in (integers(left, seed=2), integers(right, *columns, seed=3))]
    operands = integers(left, *batches[0], 5), fed_or_stored(data, weights_for_products(right, *batches[1], 5, 4))
    drafted = assert_mends(
        quantized.integer_zero_point, "MatMulInteger", *operands, *zeros[: max(zero_count, left == right)], opset=opset
    )
    assert drafted.caveat is None


def test_integer_matmul_is_exact_beyond_float32_and_by_row():
    left, right = integers(np.uint8, 3, 4000) | 128, integers(np.int8, 4000, 2) | 64
    rows, columns = np.array([0, 9, 255], np.uint8), np.array([-128, 127], np.int8)
    proto, feeds = node_model("MatMulInteger", left, Const(right), Const(rows), Const(columns))
    fixed, _ = rewritten(repair_of(quantized.integer_zero_point, "MatMulInteger"), proto, feeds)
    expected = (left.astype(int) - rows[:, None]) @ (right.astype(int) - columns)
    assert abs(expected).max() > 2**24
    np.testing.assert_array_equal(on_migraphx(fixed, feeds).outputs[0].array(), expected)


@given(EIGHT_BITS, windows(), st.integers(0, 2), st.sampled_from([10, 13]), st.data())
def test_integer_conv(right, window, zero_count, opset, data):
    zeros = [fed_or_stored(data, each) for each in (integers(np.uint8, seed=2), integers(right, seed=3))]
    operands = integers(np.uint8, *window[0]), Const(weights_for_products(right, *window[1])), *zeros[:zero_count]
    assert_mends(quantized.integer_zero_point, "ConvInteger", *operands, opset=opset, **window[2])


def test_integer_conv_with_a_zero_point_for_each_channel():
    operands = integers(np.uint8, 1, 2, 4, 4), Const(integers(np.uint8, 3, 2, 2, 2))
    zeros = Const(7, np.uint8), Const([0, 9, 200], np.uint8)
    assert_mends(quantized.integer_zero_point, "ConvInteger", *operands, *zeros, pads=[1, 1, 1, 1])


@given(EIGHT_BITS, EIGHT_BITS, BATCHES, st.sampled_from([(), (1,), (4,)]), st.sampled_from([10, 21]))
def test_qlinear_matmul(left, right, batches, columns, opset):
    columns = () if batches[1] else columns
    first = integers(left, *batches[0], 5), scales(), Const(3, left)
    second = Const(weights_for_products(right, *batches[1], 5, 4)), scales(*columns), Const(integers(right, *columns))
    assert_mends(
        quantized.qlinear_product, "QLinearMatMul", *first, *second, scales(around=0.2), Const(9, left), opset=opset
    )


@given(EIGHT_BITS, windows(), st.booleans(), st.booleans(), st.sampled_from([10, 13]))
def test_qlinear_conv(right, window, by_channel, has_bias, opset):
    channels = window[1][:1] if by_channel else ()
    image = integers(np.uint8, *window[0]), scales(), Const(100, np.uint8)
    kernel = Const(weights_for_products(right, *window[1])), scales(*channels), Const(np.full(channels, 5), right)
    rest = scales(around=0.2), Const(120, np.uint8), *[Const(integers(np.int16, window[1][0]), np.int32)] * has_bias
    assert_mends(quantized.qlinear_product, "QLinearConv", *image, *kernel, *rest, opset=opset, **window[2])


def test_qlinear_conv_with_channels_last():
    image = integers(np.uint8, 1, 4, 5, 2), scales(), Const(100, np.uint8)
    kernel = Const(integers(np.uint8, 3, 2, 2, 2)), scales(), Const(128, np.uint8)
    inputs = *image, *kernel, scales(around=0.2), Const(120, np.uint8)
    assert_mends(quantized.qlinear_product, "QLinearConv", *inputs, domain="com.microsoft", channels_last=1)


@given(shapes(1), st.sampled_from([0, 1]), st.sampled_from([-5, 0, 5]))
def test_dynamic_quantization(shape, spread, centre):
    x = normal(*shape) * spread + centre
    assert_mends(quantized.dynamic_quantize_zeros, "DynamicQuantizeLinear", x, outputs=3, opset=11)


@given(st.sampled_from([np.int8, np.uint8, np.int16]), st.sampled_from(["tensor", "axis", "block"]), st.data())
def test_quantize_and_dequantize(dtype, layout, data):
    shape, axis = (3, 5, 4), data.draw(st.integers(-3, 2))
    blocks = tuple(-(-size // 2) if at == axis % 3 else size for at, size in enumerate(shape))
    size = {"tensor": (), "axis": (shape[axis],), "block": blocks}[layout]
    parameters = scales(*size), Const(integers(dtype, *size) // 4)
    attributes = {"axis": axis, "block_size": 2 if layout == "block" else None, "opset": 21}
    assert_mends(quantized.quantize_form, "QuantizeLinear", normal(*shape) * 2, *parameters, **attributes)
    assert_mends(quantized.quantize_form, "DequantizeLinear", integers(dtype, *shape), *parameters, **attributes)


def test_quantize_rounds_halves_to_even_before_the_zero_point():
    x = np.array([0.5, 1.5, 2.5, -1.5, np.inf, -np.inf], np.float32)
    assert_mends(quantized.quantize_form, "QuantizeLinear", x, Const(1, np.float32), Const(3, np.uint8))


@needs_packed
@pytest.mark.parametrize(
    ("layout", "size"),
    [("q4_0", 18), ("q4_1", 20), ("q5_0", 22), ("q5_1", 24), ("q8_0", 34), ("q8_1", 36), ("iq4_nl", 18), ("mxfp4", 17)],
)
def test_packed_blocks(layout, size):
    attributes = {"format": f"gguf:{layout}", "shape": [3, 64], "opset": 29}
    assert_mends(quantized.packed_weights, "DequantizePacked", integers(np.uint8, 6 * size), **attributes)


@needs_packed
def test_other_packed_formats_are_refused():
    attributes = {"format": "gguf:q2_k", "shape": [256], "opset": 29}
    with pytest.raises(Refusal, match="ahead of time"):
        assert_mends(quantized.packed_weights, "DequantizePacked", integers(np.uint8, 84), **attributes)


BYTES, ONE = integers(np.uint8, 2, 2), (scales(1), Const([1], np.uint8))
FLOAT8 = Const([1, 2], ml_dtypes.float8_e4m3fn)


@pytest.mark.parametrize(
    ("code", "words", "model"),
    [
        ("unsupported-element-type", "float8e4m3fn", node_model("DequantizeLinear", FLOAT8, scales(), opset=19)),
        ("integer-zero-point", "int8", node_model("MatMulInteger", BYTES, BYTES)),
        ("qlinear-product", "scalar", node_model("QLinearMatMul", BYTES, *ONE, BYTES, *ONE, *ONE)),
        ("quantize-form", "blank", node_model("DequantizeLinear", BYTES, scales(), None)),
        ("dynamic-quantize-zeros", "zeros", node_model("DynamicQuantizeLinear", np.zeros(2, np.float32), outputs=3)),
    ],
)
def test_detection(code, words, model):
    seen = symptom(*model, difference=WRONG_VALUES)
    rule = next(rule for rule in family("quantized") if rule.detect(seen))
    assert rule.code == code
    assert words in rule.detect(seen)
