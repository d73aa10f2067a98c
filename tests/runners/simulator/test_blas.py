"""Matrix products, through MIGraphX on the simulator.

MIGraphX takes hipBLASLt on gfx942 and gfx1100, and rocBLAS on gfx90a and gfx1030.
"""

import contextlib

import ml_dtypes
import numpy as np
import pytest

from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from tests.runners.simulator.forms import BFLOAT16, Forms, assert_agrees

SHAPES = {
    "plain": ((5, 7), (7, 3)),
    "row": ((1, 9), (9, 4)),
    "column": ((6, 9), (9, 1)),
    "outer": ((6, 1), (1, 4)),
    "large": ((70, 300), (300, 90)),
    "batched": ((2, 3, 4, 6), (2, 3, 6, 5)),
    "one right matrix": ((3, 4, 6), (6, 5)),
    "one left matrix": ((4, 6), (3, 6, 5)),
}


def products(forms):
    for label, (left, right) in SHAPES.items():
        forms.add(label, "MatMul", forms.input(*left), forms.input(*right))
    forms.add("left transposed", "Gemm", forms.input(7, 5), forms.input(7, 3), transA=1)
    forms.add("right transposed", "Gemm", forms.input(5, 7), forms.input(3, 7), transB=1)
    forms.add("both transposed", "Gemm", forms.input(7, 5), forms.input(3, 7), transA=1, transB=1)
    heads = forms.node("Transpose", forms.input(4, 3, 6), perm=[1, 0, 2])
    keys = forms.node("Transpose", forms.input(5, 3, 6), perm=[1, 2, 0])
    forms.add("interleaved batches", "MatMul", heads, keys)
    bounds = [forms.constant([value]) for value in (2, 8, 1)]
    forms.add("part of each row", "MatMul", forms.node("Slice", forms.input(4, 11), *bounds), forms.input(6, 5))


def scaled_products(forms):
    def product(*batch):
        return forms.node("MatMul", forms.input(*batch, 4, 6), forms.input(*batch, 6, 5))

    def times(value, factor):
        return forms.node("Mul", value, forms.constant(np.array(factor, forms.dtype)))

    forms.outputs["alpha"] = times(product(), 0.75)
    forms.add("addend", "Add", product(3), forms.input(3, 4, 5))
    forms.add("beta", "Add", product(), times(forms.input(4, 5), -1.5))
    forms.add("bias", "Add", product(2), forms.constant(forms.normal(5)))


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
def test_products_round_once(simulate, dtype, arch):
    assert_agrees(simulate, products, dtype, arch)


@pytest.mark.parametrize(
    ("dtype", "arch", "roundings"),
    [(np.float32, "gfx90a", 1), (np.float16, "gfx90a", 1), (np.float16, "gfx942", 1), (np.float16, "gfx1030", 7)],
)
def test_alpha_beta_and_bias(simulate, dtype, arch, roundings):
    assert_agrees(simulate, scaled_products, dtype, arch, roundings)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100"])
def test_int8_products_are_exact(simulate, arch):
    def build(forms):
        for label, (left, right) in SHAPES.items():
            forms.add(label, "MatMulInteger", forms.integers(np.int8, *left), forms.integers(np.int8, *right))

    assert_agrees(simulate, build, arch=arch)

    forms = Forms()
    largest = np.full((1, 1043), 127, np.int8)
    forms.add("sum", "MatMulInteger", forms.feed(largest), forms.feed(largest.T))
    assert forms.on_simulator(simulate, arch)["sum"].item() == 1043 * 127 * 127  # float32 cannot hold it


def test_older_cards_keep_their_running_sums_in_float16(simulate):
    forms = Forms(np.float16)
    scales = np.array([[1e-6], [1e-3], [1], [9e3]])  # from subnormal sums to ones that overflow
    left, right = (forms.normal(4, 60) * scales).astype(np.float16), forms.normal(60, 9)
    forms.add("as stored", "MatMul", forms.feed(left), forms.feed(right))
    forms.add("transposed", "Gemm", forms.feed(left.T), forms.feed(right.T), transA=1, transB=1)
    expected = np.zeros((4, 9), np.float16)
    with np.errstate(over="ignore"):
        for column, row in zip(left.T.astype(np.float32), right.astype(np.float32), strict=True):
            expected = (expected + np.outer(column, row)).astype(np.float16)
    assert np.isinf(expected).any()
    for result in forms.on_simulator(simulate, "gfx1030").values():
        np.testing.assert_array_equal(result, expected)


def test_float8_products_decode_every_value(simulate):
    dtype = ml_dtypes.float8_e4m3fnuz  # the only one that MIGraphX's parser takes
    forms = Forms()
    every_value = np.arange(256, dtype=np.uint8).view(dtype).reshape(256, 1)
    factors = np.array([[1, -1.5]], dtype)
    one = forms.constant(np.float32(1))
    operands = [forms.node("DequantizeLinear", forms.feed(array), one) for array in (every_value, factors)]
    forms.add("product", "MatMul", *operands)
    expected = every_value.astype(np.float32) * factors.astype(np.float32)
    np.testing.assert_array_equal(forms.on_simulator(simulate, "gfx942")["product"], expected)


def test_rocblas_refuses_to_accumulate_in_bfloat16(simulator):
    # MIGraphX asks for that on a wave-32 card for which it does not take hipBLASLt.
    forms = Forms(BFLOAT16)
    forms.add("product", "MatMul", forms.input(2, 3), forms.input(3, 4))
    assert "rocBLAS call failed with status 2" in forms.outcome(simulator("gfx1151")).failure.text


def test_rocblas_refuses_a_leading_dimension_shorter_than_a_row(simulator):
    # MIGraphX takes it from the stride of the transposed column's axis of length one.
    forms = Forms()
    forms.add("product", "MatMul", forms.input(2, 2, 1), forms.node("Transpose", forms.input(3, 1)))
    assert "rocBLAS call failed with status 4" in forms.outcome(simulator()).failure.text


@pytest.mark.parametrize(("arch", "switch"), [("gfx90a", "GEMM"), ("gfx942", "HIP_GEMM")])
def test_tuning_finds_a_solution_that_works(monkeypatch, arch, switch):
    monkeypatch.setenv(f"MIGRAPHX_ENABLE_{switch}_TUNING", "1")
    forms = Forms()
    for label in ("plain", "batched"):
        forms.add(label, "MatMul", *(forms.input(*shape) for shape in SHAPES[label]))
    with contextlib.closing(Engine(EngineOptions(arch=arch))) as engine:
        outcome = forms.outcome(engine)
    for output, expected in zip(outcome.outputs, forms.on_onnx_runtime().values(), strict=True):
        np.testing.assert_allclose(output.array(), expected, atol=1e-5)
