"""Data for the tests of arithmetic, quantized and vendor rules."""

import numpy as np
from hypothesis import strategies as st

from rocmfix.findings import Difference
from tests.rules.harness import assert_repairs
from tests.shared import Const, node_model

WRONG_VALUES = Difference(tensor="out0", kind="values", summary="they differ")
NOT_FINITE = Difference(tensor="out0", kind="values", summary="they differ", max_abs=np.inf)
WRONG_TYPE = Difference(tensor="out0", kind="dtype", summary="they differ")
EIGHT_BITS = st.sampled_from([np.uint8, np.int8])
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.75, 300.0, np.inf, -np.inf, np.nan]


def shapes(min_rank=0, max_rank=3):
    return st.lists(st.integers(1, 4), min_size=min_rank, max_size=max_rank).map(tuple)


def integers(dtype, *shape, seed=0):
    """Over the type's whole range."""
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True))


def fed_or_stored(data, array):
    return Const(array) if data.draw(st.booleans()) else array


def repair_of(module, op_type):
    return next(repair for repair in module.RULE.repairs if op_type in repair.ops)


def assert_mends(module, op_type, *inputs, tolerance=None, **attributes):
    """The module's repair holds for that one node. `tolerance` is one number, or rtol and atol."""
    limits = dict(zip(("rtol", "atol"), np.broadcast_to(tolerance, 2), strict=True)) if tolerance else {}
    return assert_repairs(repair_of(module, op_type), *node_model(op_type, *inputs, **attributes), **limits)


def weights_for_products(dtype, *shape, seed=1):
    """Seven bits if signed: without VNNI, ONNX Runtime's uint8 × int8 kernel saturates on larger values."""
    values = integers(dtype, *shape, seed=seed)
    return np.asarray(values // 2) if dtype == np.int8 else values


def scales(*shape, around=0.02, seed=0):
    return Const(np.random.default_rng(seed).uniform(around / 2, around * 2, shape), np.float32)
