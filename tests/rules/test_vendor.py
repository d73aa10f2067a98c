import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.graph.load import load
from rocmfix.rules import vendor
from rocmfix.rules.builder import Refusal
from rocmfix.rules.registry import family
from tests.rules.drawing import (
    EIGHT_BITS,
    assert_mends,
    fed_or_stored,
    integers,
    repair_of,
    scales,
    shapes,
    weights_for_products,
)
from tests.rules.harness import on_migraphx, rewritten, symptom
from tests.shared import HAS_OLD_REFERENCE, Const, check, node_model, normal, reference

MICROSOFT = "com.microsoft"
FLAG = st.integers(0, 1)


def assert_unfuses(module, op_type, *inputs, **attributes):
    return assert_mends(module, op_type, *inputs, domain=MICROSOFT, **attributes)


def result_of(module, op_type, *inputs, like, **attributes):
    """The rewrite's result on MIGraphX, for operators that the reference cannot run or rounds its own way."""
    proto, feeds = node_model(op_type, *inputs, domain=MICROSOFT, **attributes)
    proto.graph.output[0].type.tensor_type.elem_type = 1 if like.dtype.kind == "f" else 2
    fixed, _ = rewritten(repair_of(module, op_type), proto, feeds)
    return on_migraphx(fixed, feeds).outputs[0].array()


def weight(*shape, seed=1):
    return Const(normal(*shape, seed=seed) / 2)


def maybe(data, value):
    return value if data.draw(st.booleans()) else None


@given(FLAG, FLAG, FLAG, FLAG)
def test_fused_matmul(trans_a, trans_b, batch_a, batch_b):
    flags = {"transA": trans_a, "transB": trans_b, "transBatchA": batch_a, "transBatchB": batch_b}
    assert_unfuses(vendor.fused_operator, "FusedMatMul", normal(3, 3, 3, 3), weight(3, 3, 3, 3), alpha=0.5, **flags)


@given(
    st.sampled_from([("Relu", None), ("LeakyRelu", [0.3]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])]),
    st.data(),
)
def test_fused_conv(activation, data):
    inputs = normal(1, 2, 4, 4), weight(3, 2, 3, 3), maybe(data, weight(3)), maybe(data, normal(1, 3, 4, 4))
    attributes = {"activation": activation[0], "activation_params": activation[1], "pads": [1] * 4}
    assert_unfuses(
        vendor.fused_operator, "FusedConv", *inputs, opset=data.draw(st.sampled_from([10, 17])), **attributes
    )


@given(FLAG, FLAG, st.sampled_from([("Tanh", None), ("LeakyRelu", 0.3)]), st.data())
def test_fused_gemm(trans_a, trans_b, activation, data):
    attributes = {"transA": trans_a, "transB": trans_b, "activation": activation[0], "activation_alpha": activation[1]}
    inputs = normal(3, 3), weight(3, 3), maybe(data, weight(3))
    assert_unfuses(vendor.fused_operator, "FusedGemm", *inputs, alpha=0.5, beta=2.0, **attributes)


@given(shapes(), st.sampled_from([("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 0), ("FastGelu", 1), ("QuickGelu", 0)]))
def test_gelus(batch, form):
    assert_unfuses(vendor.fused_operator, form[0], normal(*batch, 5) * 3, *[weight(5)] * form[1])


def test_operators_that_only_gpu_kernels_have():
    x, bias, module = normal(2, 3, 4), normal(4, seed=1), vendor.fused_operator
    total = x + bias
    gate = total[..., 2:] / 2 * (1 + np.vectorize(math.erf)(total[..., 2:] / math.sqrt(2)))
    np.testing.assert_allclose(result_of(module, "BiasAdd", x, bias, x, like=x), total + x, atol=1e-5)
    np.testing.assert_allclose(result_of(module, "BiasSplitGelu", x, bias, like=x), total[..., :2] * gate, atol=1e-5)
    for inner, mask in ((1, normal(2, 1, 4)), (0, normal(1, 3, 4))):
        powers = np.exp(x + mask)
        got = result_of(module, "BiasSoftmax", x, mask, like=x, axis=2, is_inner_broadcast=inner)
        np.testing.assert_allclose(got, powers / powers.sum(2, keepdims=True), atol=1e-5)


@given(FLAG, FLAG, st.booleans())
def test_group_norm(channels_last, activation, has_skip):
    x, scale, shift, skip = normal(2, 4, 3, 2), normal(4, seed=1), normal(4, seed=2), normal(2, 4, seed=3)
    groups = (x + has_skip * skip[..., None, None]).reshape(2, 2, -1)
    expected = ((groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)).reshape(x.shape)
    expected = expected * scale[:, None, None] + shift[:, None, None]
    expected = expected / (1 + np.exp(-expected)) if activation else expected
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    inputs = x.transpose(order).copy(), scale, shift, *[skip] * has_skip
    attributes = {"groups": 2, "activation": activation, "channels_last": channels_last}
    got = result_of(vendor.fused_normalization, "Skip" * has_skip + "GroupNorm", *inputs, like=x, **attributes)
    np.testing.assert_allclose(got, expected.transpose(order), atol=1e-3)


@given(st.sampled_from([(2, 3, 4), (1, 3, 4), (3, 4)]), st.booleans(), st.sampled_from([1, 4]), st.data())
def test_skip_normalization(skip, is_simplified, outputs, data):
    outputs = 1 if HAS_OLD_REFERENCE else outputs  # it does not return the mean and the deviation
    op_type = f"Skip{'Simplified' * is_simplified}LayerNormalization"
    optional = [maybe(data, weight(4, seed=seed)) for seed in range(2, 4 - is_simplified)]
    inputs = normal(2, 3, 4), normal(*skip, seed=5), weight(4), *optional
    assert_unfuses(vendor.fused_normalization, op_type, *inputs, outputs=outputs, epsilon=1e-3)


@given(st.integers(-3, 2), st.sampled_from([1, 2]))
def test_simplified_normalization(axis, outputs):
    inputs = normal(2, 3, 4), weight(*(2, 3, 4)[axis:])
    assert_mends(vendor.fused_normalization, "SimplifiedLayerNormalization", *inputs, axis=axis, outputs=outputs)


@given(st.booleans(), st.sampled_from([2, 3]), st.data())
def test_embedding(has_segments, outputs, data):
    ids = integers(np.int32, 2, 3)
    segments, table = (ids % 2, weight(2, 4, seed=3)) if has_segments else (None, None)
    optional = maybe(data, np.array([[1, 1, 0], [1, 0, 0]], np.int32)), maybe(data, ids % 6)
    inputs = ids % 5, segments, weight(5, 4), weight(6, 4, seed=2), table, weight(4), weight(4, seed=4), *optional
    assert_unfuses(vendor.fused_normalization, "EmbedLayerNormalization", *inputs, outputs=outputs)


def test_quantized_embedding():
    ids = integers(np.int32, 2, 3)
    tables = [Const(integers(np.uint8, *shape, seed=at)) for at, shape in enumerate([(5, 4), (3, 4), (2, 4), [4], [4]])]
    parameters = [*(scales(seed=at) for at in range(5)), *(Const(100 + at, np.uint8) for at in range(5))]
    inputs = ids % 5, ids % 2, *tables, None, *parameters
    assert_unfuses(vendor.fused_normalization, "QEmbedLayerNormalization", *inputs, outputs=2)


def a_mask(data, keys, *kinds):
    masks = {
        "lengths": np.array([keys, 2], np.int32),
        "bounds": np.array([keys, 2, 0, 0], np.int32),
        "keys": (np.arange(keys) != [[1], [2]]).astype(np.int32),
        "pairs": (np.arange(keys) != np.array([[1, 2, 1], [2, 1, 2]])[..., None]).astype(np.int32),
    }
    return masks.get(data.draw(st.sampled_from([None, *kinds])))


@given(FLAG, st.sampled_from([None, 0.3]), st.sampled_from(["plain", "past", "bias", "sizes"]), st.data())
def test_attention(unidirectional, scale, form, data):
    has_past, width = form == "past", 14 if form == "sizes" else 12
    mask = a_mask(data, 3 + 2 * has_past, "lengths", "bounds", "keys", "pairs")
    extras = mask, normal(2, 2, 2, 2, 2) if has_past else None, normal(1, 2, 3, 3) if form == "bias" else None
    attributes = {
        "unidirectional": unidirectional,
        "scale": scale,
        "qkv_hidden_sizes": [4, 4, 6] if width == 14 else None,
    }
    inputs = normal(2, 3, 5), weight(5, width), weight(width), *extras
    assert_unfuses(vendor.fused_attention, "Attention", *inputs, num_heads=2, outputs=1 + has_past, **attributes)


@given(EIGHT_BITS, FLAG, st.sampled_from([(), (12,)]), st.data())
def test_quantized_attention(dtype, unidirectional, columns, data):
    operands = integers(np.uint8, 2, 3, 4), Const(weights_for_products(dtype, 4, 12)), weight(12)
    parameters = scales(around=0.005), scales(*columns, around=0.005), a_mask(data, 3, "lengths", "keys")
    zeros = Const(120, np.uint8), Const(np.full(columns, 9), dtype)
    attributes = {"num_heads": 2, "unidirectional": unidirectional}
    assert_unfuses(vendor.fused_attention, "QAttention", *operands, *parameters, *zeros, **attributes)


@given(st.sampled_from(["self", "cross", "past", "split"]), FLAG, st.data())
def test_multi_head_attention(form, unidirectional, data):
    length, has_past = 3 if form in ("self", "past") else 4, form == "past"
    keys, values = (normal(*((2, 2, length, 2) if form == "split" else (2, length, 4)), seed=seed) for seed in (1, 2))
    total = length + 2 * has_past
    optional = maybe(data, weight(12)) if form != "split" else None, a_mask(data, total, "lengths", "keys", "pairs")
    past = [normal(2, 2, 2, 2, seed=seed) for seed in (3, 4)] * has_past
    inputs = normal(2, 3, 4), keys, values, *optional, maybe(data, normal(2, 1, 3, total)), *past
    attributes = {"num_heads": 2, "unidirectional": unidirectional * (length == 3), "outputs": 1 + 2 * has_past}
    assert_unfuses(vendor.fused_attention, "MultiHeadAttention", *inputs, **attributes)


@given(st.sampled_from(["prompt", "step", "piece", "in place"]), FLAG, st.sampled_from([-1, 2]), st.data())
def test_grouped_attention(form, do_rotary, window, data):
    new, past, total, lengths = {
        "prompt": (3, 0, 3, [3, 3 if HAS_OLD_REFERENCE else 1]),  # it gives other numbers in a row's padding
        "step": (1, 3, 4, [4, 2]),
        "piece": (2, 3, 5, [4]),
        "in place": (1, 6, 4, [2, 4]),
    }[form]
    batch, window = len(lengths), -1 if HAS_OLD_REFERENCE else window  # its window is one longer
    caches = [normal(batch, 1, past, 16, seed=seed) if past else None for seed in (1, 2)]
    inputs = normal(batch, new, 64), None, None, *caches, np.int32(lengths) - 1, Const(total, np.int32)
    tables = [weight(6, 8, seed=seed) if do_rotary else None for seed in (3, 4)]
    attributes = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": do_rotary, "local_window_size": window, "outputs": 3}
    bias = maybe(data, normal(1, 2, new, total))
    assert_unfuses(vendor.fused_attention, "GroupQueryAttention", *inputs, *tables, None, bias, **attributes)


@given(st.sampled_from([(2, 3, 16), (2, 2, 3, 8)]), FLAG, st.booleans(), st.booleans())
def test_rotary_embedding(shape, interleaved, is_partial, has_offset):
    positions = np.array([2]) if has_offset else integers(np.int64, 2, 3) % 6
    caches = [weight(6, 2 if is_partial else 4, seed=seed) for seed in (1, 2)]
    attributes = {"interleaved": interleaved, **({"rotary_embedding_dim": 4, "num_heads": 2} if is_partial else {})}
    assert_unfuses(vendor.fused_attention, "RotaryEmbedding", normal(*shape), positions, *caches, **attributes)


@given(st.sampled_from(["forward", "reverse", "bidirectional"]), EIGHT_BITS, st.booleans(), st.data())
def test_quantized_lstm(direction, dtype, by_row, data):
    count = 1 + (direction == "bidirectional")
    size = (count, 12) if by_row else (count,)
    weights = [Const(weights_for_products(dtype, count, depth, 12, seed=depth)) for depth in (4, 3)]
    optional = maybe(data, weight(count, 24)), None, maybe(data, weight(count, 2, 3)), None, None
    zero = Const(np.full(size, 128 if dtype == np.uint8 else 0), dtype)
    parameters = scales(*size, around=0.004), zero, scales(*size, around=0.004, seed=1), zero
    inputs = normal(3, 2, 4), *weights, *optional, *parameters
    attributes = {"hidden_size": 3, "direction": direction, "outputs": 3, "tolerance": 0.02}
    assert "8 bits" in assert_unfuses(vendor.quantized_lstm, "DynamicQuantizeLSTM", *inputs, **attributes).caveat


@given(EIGHT_BITS, shapes(1, 2), st.sampled_from([(), (4,)]), st.booleans(), st.data())
def test_integer_products_with_float_results(dtype, batch, columns, is_dynamic, data):
    right, zero = Const(weights_for_products(dtype, 5, 4)), maybe(data, Const(integers(dtype, *columns)))
    if is_dynamic:
        op_type, inputs = "DynamicQuantizeMatMul", (normal(*batch, 5), right, scales(*columns), zero)
    else:
        left, left_zero = integers(np.uint8, *batch, 5), maybe(data, Const(7, np.uint8))
        op_type, inputs = "MatMulIntegerToFloat", (left, right, scales(), scales(*columns), left_zero, zero)
    assert assert_unfuses(vendor.quantized_product, op_type, *inputs, maybe(data, weight(4))).caveat is None


@given(EIGHT_BITS, FLAG, FLAG, st.sampled_from([(), (4,)]), st.booleans(), st.data())
def test_quantized_gemm(dtype, trans_a, trans_b, columns, requantizes, data):
    left = integers(np.uint8, 4, 4), scales(), Const(100, np.uint8)
    right = Const(weights_for_products(dtype, 4, 4)), scales(*columns), Const(integers(dtype, *columns))
    rest = maybe(data, Const(integers(np.int8, 4), np.int32)), *[scales(around=0.2), Const(128, np.uint8)] * requantizes
    assert_unfuses(vendor.quantized_product, "QGemm", *left, *right, *rest, alpha=0.5, transA=trans_a, transB=trans_b)


@given(
    st.sampled_from([4, 8] if HAS_OLD_REFERENCE else [2, 4, 8]),
    st.sampled_from([16, 40]),
    st.sampled_from(["none", "packed", "float"]),
    st.data(),
)
def test_packed_matmul(bits, depth, zeros, data):
    blocks = -(-depth // 16)
    zero = {"packed": Const(integers(np.uint8, 3, -(-blocks * bits // 8))), "float": weight(3, blocks)}.get(zeros)
    zero = None if zeros == "float" and bits != 4 else zero
    inputs = normal(2, depth), Const(integers(np.uint8, 3, blocks, 2 * bits)), scales(3, blocks), zero, None
    attributes = {"K": depth, "N": 3, "bits": bits, "block_size": 16}
    assert_unfuses(vendor.quantized_product, "MatMulNBits", *inputs, maybe(data, weight(3)), **attributes)


def quantized(dtype, *shape, seed=0):
    return integers(dtype, *shape, seed=seed), scales(seed=seed), Const(20 + seed, dtype)


@given(EIGHT_BITS, FLAG)
def test_qlinear_operators(dtype, flag):
    x, y, out = quantized(dtype, 1, 2, 4, 3), quantized(dtype, 1, 2, 4, 3, seed=1), quantized(dtype, seed=2)[1:]
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "count_include_pad": flag, "channels_last": flag}
    for op_type, inputs, attributes in (
        ("QLinearMul" if flag else "QLinearAdd", (*x, *quantized(dtype, 3, seed=1), *out), {}),
        ("QLinearLeakyRelu", (*x, *out), {"alpha": 0.3}) if flag else ("QLinearSigmoid", (*x, *out), {}),
        ("QLinearAveragePool", (*x, *out), window),
        ("QLinearGlobalAveragePool", (*x, *out), {"channels_last": flag}),
        ("QLinearConcat", (*out, *x, *y), {"axis": flag - 1}),
        ("QLinearWhere", (normal(1, 2, 4, 3) > 0, *x, *y, *out), {}),
    ):
        assert_unfuses(vendor.qlinear_operator, op_type, *inputs, **attributes)


@pytest.mark.parametrize(("version", "axes"), [(11, (1, 2)), (13, 1)])
def test_qlinear_softmax(version, axes):
    x, scale, zero = quantized(np.uint8, 2, 3, 4)
    proto, feeds = node_model(
        "QLinearSoftmax", x, scale, zero, Const(1 / 256, np.float32), Const(0, np.uint8), domain=MICROSOFT, axis=1
    )
    proto.graph.node[0].attribute.add(name="opset", i=version, type=2)
    fixed, _ = rewritten(repair_of(vendor.qlinear_operator, "QLinearSoftmax"), proto, feeds)
    powers = np.exp(x * scale.array)
    expected = np.rint(powers / powers.sum(axes, keepdims=True) * 256).clip(0, 255)
    np.testing.assert_array_equal(on_migraphx(fixed, feeds).outputs[0].array(), expected)


def test_refusals():
    with pytest.raises(Refusal):
        assert_mends(vendor.fused_operator, "Gelu", normal(3), domain="someone.else")
    with pytest.raises(Refusal, match="packed inputs"):
        assert_unfuses(vendor.fused_attention, "MultiHeadAttention", normal(1, 2, 2, 3, 2), num_heads=2)
    with pytest.raises(Refusal, match="1 GiB"):
        inputs = normal(1, 2), integers(np.uint8, 1), normal(1)
        assert_unfuses(vendor.quantized_product, "MatMulNBits", *inputs, K=1 << 15, N=1 << 15, block_size=16)


@pytest.mark.parametrize(
    ("code", "model"),
    [
        ("fused-operator", node_model("FusedMatMul", normal(2, 2), normal(2, 2), domain=MICROSOFT)),
        ("classical-operator", node_model("Binarizer", normal(2, 2), domain="ai.onnx.ml")),
        (None, node_model("FusedMatMul", normal(2, 2), normal(2, 2), domain="someone.else")),
    ],
)
def test_detection(code, model):
    seen = symptom(*model)
    assert next((rule.code for rule in family("vendor") if rule.detect and rule.detect(seen)), None) == code


def bnb4(rows, depth, block, dtype=np.float32):
    """The packed weights and their scales."""
    return integers(np.uint8, (rows * depth + 1) // 2), normal(-(-rows * depth // block), dtype=dtype, seed=2)


@given(st.data(), FLAG, st.sampled_from([16, 32, 64, 128, 256]), st.sampled_from([np.float32, np.float16]))
def test_matmul_bnb4(data, quant_type, block, dtype):
    rows, depth = data.draw(st.integers(1, 9)), data.draw(st.integers(1, 70))
    x = normal(*data.draw(shapes(1, 2)), depth, dtype=dtype)
    weights = (fed_or_stored(data, each) for each in bnb4(rows, depth, block, dtype))
    form = {"K": depth, "N": rows, "block_size": block, "quant_type": quant_type}
    tolerance = 2e-2 if dtype == np.float16 else 1e-5
    assert_unfuses(vendor.quantized_product, "MatMulBnb4", x, *weights, tolerance=tolerance, **form)


def test_matmul_bnb4_without_transposing():
    """ONNX Runtime's CPU kernel ignores transB, so the weights are read out of it with transB=1."""
    weights, form = [*map(Const, bnb4(5, 5, 16))], {"K": 5, "N": 5, "block_size": 16, "quant_type": 1}
    x = normal(2, 5)
    model, feeds = node_model("MatMulBnb4", np.eye(5, dtype=np.float32), *weights, domain=MICROSOFT, **form)
    (transposed,) = reference().run(load(model), feeds)
    got = result_of(vendor.quantized_product, "MatMulBnb4", x, *weights, like=x, transB=0, **form)
    np.testing.assert_allclose(got, x @ transposed.T, atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "domain"), [("Irfft", MICROSOFT), ("Novel", "some.vendor"), ("Relu", "some.vendor")]
)
def test_no_opset_is_advised_for_a_vendors_operator(op_type, domain):
    model, _ = node_model(op_type, normal(2, 2), domain=domain)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    findings = check(model).findings
    assert findings and not any("opset" in f"{each.message} {each.advice}" for each in findings)
