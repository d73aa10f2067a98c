"""How much a quantizer excuses."""

import numpy as np
import pytest

from rocmfix.compare import quantized
from rocmfix.compare.comparator import Comparator
from rocmfix.compare.tolerance import Tolerance
from rocmfix.graph.load import load
from rocmfix.rules.quantized import dynamic_quantize_zeros
from rocmfix.runners.migraphx.outcome import Output
from tests.rules.harness import rewritten
from tests.shared import normal, text_model

STEP = np.float32(0.05)
PAIR = """g (float[1000] x) => (float[1000] y) <float s = {0.05}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""


@pytest.fixture
def accepts(reference):
    def accepts(x, result, **options):
        model = load(text_model(PAIR))
        comparator = Comparator(reference, Tolerance(), model, {"x": x}, reference.run(model, {"x": x}), **options)
        return not comparator.compare([Output("float32", (1000,), result.tobytes(), (1,))]).is_different

    return accepts


def rounded(x):
    return np.clip(np.round(x / STEP), -128, 127) * STEP


def test_only_a_value_near_halfway_may_round_the_other_way(accepts):
    x = rounded(normal(1000))
    x[0] = STEP * 0.4999
    assert accepts(x, rounded(x + STEP / 1000))
    assert not accepts(x, rounded(x + STEP))


def test_a_mask_value_does_not_widen_the_excuse(accepts):
    x = normal(1000)
    x[0] = -1e9
    assert not accepts(x, rounded(x + STEP))


def test_lost_rounding_is_excused_but_not_lost_clipping_or_another_small_error(accepts):
    x = normal(1000)
    assert accepts(x, x, may_lose_rounding=True) and not accepts(x, x)
    assert not accepts(x, x * np.float32(1.02), may_lose_rounding=True)
    x[0] = 7
    assert not accepts(x, x, may_lose_rounding=True)


DYNAMIC = "g (float[3] x) => (uint8[3] y) { y, scale, zero = DynamicQuantizeLinear(x) }"
HALFWAY = {"x": np.float32([0, 100.5, 255])}


@pytest.mark.parametrize("is_repaired", [False, True])
def test_a_halfway_value_is_tipped_both_ways_also_after_a_repair(is_repaired, reference):
    proto = text_model(DYNAMIC)
    model = rewritten(dynamic_quantize_zeros.RULE.repairs[0], proto, HALFWAY, None)[0] if is_repaired else load(proto)
    assert [reference.run(each, HALFWAY)[0][1] for each in quantized.tipped(model)] == [101, 100]


def test_the_users_own_round_is_not_tipped():
    assert not list(quantized.tipped(load(text_model("g (float[3] x) => (float[3] y) { y = Round(x) }"))))
