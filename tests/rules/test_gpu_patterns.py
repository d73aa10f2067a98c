"""Patterns that only the GPU pipeline gets wrong. `fix` repairs them on `ref` too, and leaves their near misses."""

import numpy as np
import onnx
import pytest

from tests.runners import jobs
from tests.shared import (
    assert_same_numbers,
    check,
    codes,
    fix,
    needs_new_reference,
    on_onnxruntime,
    text_model,
    warm_context,
)

CONSTANTS = """float s = {0.02}, float t = {0.05}, uint8 low = {0}, uint8 mid = {128}, int8 z = {0}, int8 off = {9},
    int16 wide = {5}, uint16 top = {32768}, float16 nil = {0}, float16 fine = {8192}, float16 one = {15360},
    int8[2,2] w = {1, -2, 3, 4},
    int64[1] c0 = {0}, int64[1] c1 = {1}, int64[1] c2 = {2}, int64[1] c4 = {4}, int64[2] halves = {2, 2},
    int64[3] rows = {2, 3, 4}, int64[3] columns = {2, 4, 5}, int64[3] flat = {1, 4, 12}"""
BYTES = "uint8[2,4] a, uint8[2,4] b"
PLAIN, SHIFTED = "p = DequantizeLinear(a, s, low)", "q = DequantizeLinear(b, t, mid)"
SLICES = "p = Slice(a, c0, c1, c0)  q = Slice(a, c1, c2, c0)"
HALVES = "p, q = Split <axis = 1> (a, halves)"
HALF_PAIR = "p = QuantizeLinear(a, fine, mid) q = DequantizeLinear(p, fine, mid)"
SUM = "r = ReduceSum(a, c1)"


def branches(then):
    return f"""e = Sigmoid(a)  y = If(c) <
        then_branch = one () => (float[2,8] u) {{ {then} }}, else_branch = two () => (float[2,8] v) {{ v = Neg(e) }}>"""


WRONG = {
    "zero point lost": ("concat-of-zero-points", BYTES, f"{PLAIN} {SHIFTED} y = Concat <axis = 1> (p, q)"),
    "zero point first": ("concat-of-zero-points", BYTES, f"{PLAIN} {SHIFTED} y = Concat <axis = 1> (q, p)"),
    "zero point behind Relu": (
        "concat-of-zero-points",
        BYTES,
        f"{PLAIN} {SHIFTED} u = Relu(p) v = Relu(q) y = Concat <axis = 0> (u, v)",
    ),
    "zero point of a product": (
        "concat-of-zero-points",
        "int8[2,2] a, int8[2,2] b",
        """p = DequantizeLinear(a, s, z) q = DequantizeLinear(b, s, off) k = DequantizeLinear(w, t, z)
        u = MatMul(p, k) v = MatMul(q, k) y = Concat <axis = 0> (u, v)""",
    ),
    "repeated slices": ("concat-of-slices", "float[2,4] a", f"{SLICES} y = Concat <axis = 0> (p, p, q, q)"),
    "interleaved splits": (
        "concat-of-slices",
        "float[2,4] a, float[2,4] b",
        f"{HALVES} u, v = Split <axis = 1> (b, halves) y = Concat <axis = -1> (p, u, q, v)",
    ),
    "slices in nested Concats": (
        "concat-of-slices",
        "float[2,4] a",
        f"{HALVES} u = Concat <axis = 1> (p, p) v = Concat <axis = 1> (q, q) y = Concat <axis = 1> (u, v)",
    ),
    "slices behind Tanh": (
        "concat-of-slices",
        "float[2,4] a",
        f"{HALVES} u = Tanh(p) v = Tanh(q) y = Concat <axis = 1> (u, u, v)",
    ),
    "int16": ("wide-quantization", "float[2,4] a", "y = QuantizeLinear(a, s, wide)"),
    "uint16 to float16": ("wide-quantization", "uint16[2,4] a", "y = DequantizeLinear(a, fine, top)"),
    "zero scale": ("zero-scale", "int8[2,4] a, float16[2,4] b", "p = DequantizeLinear(a, nil, z) y = Add(p, b)"),
    "pair": ("deleted-quantization", "float[2,4] a", "p = QuantizeLinear(a, s, low) y = DequantizeLinear(p, s, low)"),
    "sliced pair": (
        "deleted-quantization",
        "float[2,4] a",
        "p = QuantizeLinear(a, s, low) q = Slice(p, c0, c1, c0) y = DequantizeLinear(q, s, low)",
    ),
    "operator's pair": (
        "deleted-quantization",
        BYTES,
        "p = com.microsoft.QLinearAdd(a, s, mid, b, s, mid, s, low) y = DequantizeLinear(p, s, low)",
    ),
    "shared input": (
        "deleted-quantization",
        "float[2,4] a",
        "p = QuantizeLinear(a, s, low) f = Cast <to = 1> (p) y = Mul(f, a)",
    ),
    "levels to int32": (
        "cast-beside-quantization",
        "float[2,4] a",
        "p = QuantizeLinear(a, s, mid) y = Cast <to = 6> (p)",
    ),
    "levels from int32": (
        "cast-beside-quantization",
        "int32[2,4] a",
        "p = Cast <to = 3> (a) y = DequantizeLinear(p, s, off)",
    ),
    "operator to int32": (
        "cast-beside-quantization",
        BYTES,
        "p = com.microsoft.QLinearAdd(a, s, mid, b, s, mid, t, mid) y = Cast <to = 6> (p)",
    ),
    "float16 levels": (
        "cast-beside-quantization",
        "float16[2,4] a",
        "p = QuantizeLinear(a, fine, mid) q = DequantizeLinear(p, one, mid) y = Cast <to = 1> (q)",
    ),
    "float16 Softmax": ("cast-beside-quantization", "float16[2,8] a", f"{HALF_PAIR} y = Softmax(q)"),
    "float16 InstanceNorm": (
        "cast-beside-quantization",
        "float16[1,2,8] a, float16[2] b",
        f"{HALF_PAIR} y = InstanceNormalization(q, b, b)",
    ),
    "float16 LayerNorm": (
        "cast-beside-quantization",
        "float16[2,8] a, float16[8] b",
        f"{HALF_PAIR} y = LayerNormalization(q, b)",
    ),
    "zero point after a Split": (
        "concat-of-zero-points",
        "uint8[2,4] a",
        f"{HALVES} u = DequantizeLinear(p, s, low) v = DequantizeLinear(q, t, mid) y = Add(u, v)",
    ),
    "Concat with no zero point": (
        "quantized-concat",
        "float[2,4] a, float[2,4] b",
        "e = Relu(a) r = Concat <axis = 1> (e, b) y = QuantizeLinear(r, s)",
    ),
    "mixed Casts": (
        "concat-of-mixed-types",
        "int32[2,4] a, uint8[2,4] b",
        "p = Cast <to = 1> (a) q = Cast <to = 1> (b) y = Concat <axis = 1> (p, q)",
    ),
    "mixed levels": (
        "concat-of-mixed-types",
        "int8[2,4] a, uint8[2,4] b",
        f"p = DequantizeLinear(a, s, off) {SHIFTED} y = Concat <axis = 1> (p, q)",
    ),
    "one token's rotation": (
        "concat-of-transposes",
        "float[1,8,1] a",
        "p = Transpose <perm = [0, 2, 1]> (a) q = Concat <axis = -1> (p, p) y = Cos(q)",
    ),
    "two idle Transposes": (
        "concat-of-transposes",
        "float[2,1,4] a, float[3,1,4] b",
        "p = Transpose <perm = [1, 0, 2]> (a) q = Transpose <perm = [1, 0, 2]> (b) y = Concat <axis = 1> (p, q)",
    ),
    "two Reshapes": (
        "product-of-reshapes",
        "float[1,6,4] a, float[1,4,10] b",
        "p = Reshape(a, rows) q = Reshape(b, columns) r = MatMul(p, q) y = Tanh(r)",
    ),
    "one Reshape": (
        "product-of-reshapes",
        "float[5,4] a, float[1,4,4,3] b",
        "q = Reshape(b, flat) r = MatMul(a, q) y = Tanh(r)",
    ),
    "wider sum": ("reduction-fusion", "float[1,3] a, float[1,17] b", "e = Tanh(a) r = ReduceSum(e, c1) y = Add(r, b)"),
    "narrower sum": ("reduction-fusion", "float[2,17] a, float[2,3] b", f"{SUM} e = Tanh(r) y = Mul(e, b)"),
    "outer result": ("branch-returns-outer", "float[2,8] a, bool c", branches("u = Identity(e)")),
    "outer reduction": (
        "captured-in-fusion",
        "float[2,8] a, bool c",
        branches("m = ReduceSum(e, c1) u = Div(e, m)"),
    ),
    "outer Softmax": ("captured-in-fusion", "float[2,8] a, bool c", branches("u = Softmax(e)")),
    "overflow": ("integer-zero-point", "uint8[2,2] a, uint8 b", "y = MatMulInteger(a, w, b)"),
}
RIGHT = {
    "two zero points": (BYTES, f"p = DequantizeLinear(a, s, mid) {SHIFTED} y = Concat <axis = 1> (p, q)"),
    "quantized again": (BYTES, f"{PLAIN} {SHIFTED} r = Concat <axis = 1> (p, q) y = QuantizeLinear(r, t, mid)"),
    "slices in order": ("float[2,4] a, float[2,4] b", f"{HALVES} y = Concat <axis = 1> (p, q, b)"),
    "slices twice over": ("float[2,4] a", f"{HALVES} y = Concat <axis = 1> (p, q, p, q)"),
    "real Transposes": ("float[1,8,2] a", "p = Transpose <perm = [0, 2, 1]> (a) y = Concat <axis = -1> (p, p)"),
    "rolled": ("float[2,4] a", f"{HALVES} y = Concat <axis = 1> (q, p)"),
    "along another axis": ("float[2,4] a", f"{HALVES} y = Concat <axis = 0> (p, p, q, q)"),
    "integer product": (
        "float[2,2] a",
        "p = QuantizeLinear(a, s, z) q = DequantizeLinear(p, s, z) k = DequantizeLinear(w, t, z) y = MatMul(q, k)",
    ),
    "same shape": ("float[2,3] a, float[2,3] b", f"{SUM} y = Add(r, b)"),
    "wider, with nothing before": ("float[2,3] a, float[2,17] b", f"{SUM} y = Add(r, b)"),
    "other axis": ("float[2,3,1] a, float[2,1,5] b", f"{SUM} y = Div(b, r)"),
    "levels to float": ("float[2,4] a", "p = QuantizeLinear(a, s, mid) y = Cast <to = 1> (p)"),
    "centred bytes": ("uint8[2,2] a", "y = MatMulInteger(a, w, mid)"),
}


def model_of(inputs, nodes):
    model = text_model(f"g ({inputs}) => (float y) <{CONSTANTS}> {{ {nodes} }}", 21, com_microsoft=1)
    model.graph.output[0].ClearField("type")
    rng, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [size.dim_value for size in value.type.tensor_type.shape.dim]
        if dtype.kind in "iu":
            feeds[value.name] = rng.integers(0, min(np.iinfo(dtype).max, 65535), shape).astype(dtype)
        else:
            feeds[value.name] = np.asarray(rng.standard_normal(shape) * 3).astype(dtype)
    return model, feeds


def is_right_on_gpu(model, feeds, expected):
    data = {name: array.tobytes() for name, array in feeds.items()}
    outcome = jobs.ask(warm_context(arch="gfx90a").engine, model.SerializeToString(), until="run", feeds=data)
    slack = 1e-2 if expected.dtype == np.float16 else 1e-4
    return not outcome.failure and np.allclose(outcome.outputs[0].array(), expected, rtol=1e-3, atol=slack)


_ROUNDS_EARLY = needs_new_reference("quantizes float16 as MIGraphX does")
REPAIRED = [pytest.param(name, marks=[_ROUNDS_EARLY] if "fine, mid) q =" in WRONG[name][2] else []) for name in WRONG]


@pytest.mark.parametrize("name", REPAIRED)
def test_fix_on_ref_repairs_the_pattern(name, out):
    code, *text = WRONG[name]
    model, feeds = model_of(*text)
    report = fix(model, out, inputs=feeds)
    assert (report.exit_status, codes(report)) == (0, [])
    assert code in {change.rule for change in report.changes}
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(model, feeds))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", REPAIRED)
def test_the_gpu_pipeline_needs_that_repair(name, out):
    model, feeds = model_of(*WRONG[name][1:])
    (expected,) = on_onnxruntime(model, feeds)
    fix(model, out, inputs=feeds)
    assert is_right_on_gpu(onnx.load(out), feeds, expected)
    assert not is_right_on_gpu(model, feeds, expected)


@pytest.mark.parametrize("name", ["zero point lost", "repeated slices", "int16", "zero scale", "narrower sum"])
def test_the_simulator_shows_it_and_the_rule_explains_it(name):
    code, *text = WRONG[name]
    model, feeds = model_of(*text)
    assert [each.code for each in check(model, inputs=feeds, arch="gfx90a", try_steps=False).errors] == [code]


def test_a_repaired_integer_product_keeps_the_quantization_before_it(out):
    model, feeds = model_of("float[2,2] a", "p = QuantizeLinear(a, s, mid) y = MatMulInteger(p, w)")
    assert [change.rule for change in fix(model, out, inputs=feeds).changes] == ["integer-zero-point"]
    assert is_right_on_gpu(onnx.load(out), feeds, on_onnxruntime(model, feeds)[0])


@pytest.mark.parametrize("name", RIGHT)
def test_a_near_miss_is_quiet(name):
    model, feeds = model_of(*RIGHT[name])
    assert codes(check(model, inputs=feeds)) == []


@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", RIGHT)
def test_a_near_miss_is_right_in_the_gpu_pipeline(name):
    model, feeds = model_of(*RIGHT[name])
    assert is_right_on_gpu(model, feeds, on_onnxruntime(model, feeds)[0])
