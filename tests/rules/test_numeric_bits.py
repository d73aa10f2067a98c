import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.rules.builder import Refusal
from rocmfix.rules.numeric import bit_cast, bit_operator, inexact_modulo
from tests.rules.drawing import SPECIAL, assert_mends, fed_or_stored, integers, repair_of, shapes
from tests.rules.harness import on_migraphx, rewritten
from tests.shared import Const, node_model

INTEGERS = st.sampled_from([np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)])
NEWEST = onnx.defs.onnx_opset_version()


def with_extremes(dtype, count=6):
    limits = np.iinfo(dtype)
    return np.append(integers(dtype, count), np.array([limits.min, limits.max, 0, 1], dtype))


@given(INTEGERS, st.sampled_from(["LEFT", "RIGHT"]), st.data())
def test_shift_by_every_amount(dtype, direction, data):
    if dtype.kind == "i" and NEWEST < 28:
        dtype = np.dtype(f"u{dtype.itemsize}")
    amounts = np.arange(-2, 8 * dtype.itemsize + 2).astype(dtype)[:, None]
    operands = with_extremes(dtype), fed_or_stored(data, amounts)
    assert_mends(bit_operator, "BitShift", *operands, direction=direction, opset=28 if dtype.kind == "i" else 11)


@given(INTEGERS, st.sampled_from(["BitwiseNot", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]), shapes(), st.data())
def test_logic(dtype, op_type, shape, data):
    others = [] if op_type == "BitwiseNot" else [fed_or_stored(data, integers(dtype, *shape, 1, seed=1))]
    assert_mends(bit_operator, op_type, with_extremes(dtype), *others, opset=18)


@given(INTEGERS, st.integers(0, 99))
def test_and_with_a_constant_mask(dtype, seed):
    assert_mends(bit_operator, "BitwiseAnd", Const(integers(dtype, seed=seed)), with_extremes(dtype), opset=18)


@pytest.mark.skipif(NEWEST < 26, reason="this onnx has no BitCast")
class TestBitCast:
    @pytest.mark.parametrize("size", [2, 4, 8])
    @pytest.mark.parametrize("kind", "iu")
    def test_keeps_every_bit_both_ways(self, size, kind):
        real, whole = np.dtype(f"f{size}"), np.dtype(f"{kind}{size}")
        tiny = np.finfo(real).smallest_subnormal
        random = integers(whole, 200).view(real)
        edges = np.array([*SPECIAL, tiny, -3 * tiny, np.finfo(real).max, np.finfo(real).tiny], real)
        values = np.append(random[~np.isnan(random)], edges)
        for source, target in ((real, whole), (whole, real)):
            to = onnx.helper.np_dtype_to_tensor_dtype(target)
            proto, feeds = node_model("BitCast", values.view(source), to=to, opset=26)
            fixed, _ = rewritten(repair_of(bit_cast, "BitCast"), proto, feeds)
            got = on_migraphx(fixed, feeds).outputs[0].array()
            assert got.dtype == target
            np.testing.assert_array_equal(got.view(whole)[:-5], values.view(whole)[:-5])
            np.testing.assert_array_equal(got.view(real), values)

    def test_between_integers(self):
        assert_mends(bit_cast, "BitCast", with_extremes(np.uint32), to=onnx.TensorProto.INT32, opset=26)

    def test_refuses_float8(self):
        with pytest.raises(Refusal, match="float8"):
            assert_mends(bit_cast, "BitCast", integers(np.uint8, 2), to=onnx.TensorProto.FLOAT8E5M2, opset=26)


@given(INTEGERS, st.booleans(), st.data())
def test_integer_modulo(dtype, fmod, data):
    divisors = np.array([1, 7, -7, 97, -2, np.iinfo(dtype).max // 3]).astype(dtype)[:, None]
    # ONNX Runtime's fmod goes through float64.
    x = with_extremes(dtype) >> 12 if fmod and dtype.itemsize == 8 else with_extremes(dtype)
    assert_mends(inexact_modulo, "Mod", x, fed_or_stored(data, divisors), fmod=int(fmod), opset=13)


def test_lowest_integer_modulo_minus_one_does_not_trap():
    proto, _ = node_model("Mod", np.array([5]), np.array([3]))
    fixed, _ = rewritten(repair_of(inexact_modulo, "Mod"), proto, {"in0": np.array([5]), "in1": np.array([3])})
    outcome = on_migraphx(fixed, {"in0": np.array([-(2**63)]), "in1": np.array([-1])})
    assert outcome.outputs[0].array().tolist() == [0]


@pytest.mark.skipif(NEWEST < 28, reason="this onnx has no floored Mod of floats")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_modulo(dtype):
    values = np.array(SPECIAL, dtype)
    assert_mends(inexact_modulo, "Mod", values, values[:, None], opset=28)
