"""What counts as a difference."""

import numpy as np
import pytest

from rocmfix.compare.comparator import Agreement, Comparator
from rocmfix.compare.noise import is_requantization_rounding, is_tie, slack
from rocmfix.compare.tolerance import Tolerance, value_difference
from rocmfix.graph.load import load
from rocmfix.runners.migraphx.outcome import Output
from tests.shared import Const, node_model


def differs(got, expected, dtype=np.float32):
    return value_difference("y", np.array(got, dtype), np.array(expected, dtype), Tolerance())


def test_the_tolerance_follows_the_type_and_the_scale():
    assert differs([1.005], [1]) and not differs([1.005], [1], np.float16)
    assert differs([2e-5, 5e-5], [4e-5, 1e-5])
    assert differs([-1e30, 0.5], [-1e30, 0.51])


def test_nan_equals_only_nan_and_large_integers_are_exact():
    assert not differs([np.nan, np.inf], [np.nan, np.inf])
    assert differs([1], [np.nan]).max_abs == np.inf
    assert differs([2**60 + 1], [2**60], np.int64).max_abs == 1


@pytest.mark.parametrize(
    ("values", "indices", "tie"),
    [
        ([5, 5], [2, 0], True),
        ([5, 5], [0, 0], False),
        ([5, 1], [0, 1], False),
        ([5, 4], [2, 0], False),
        ([5, 5], [0, 9], False),
    ],
)
def test_a_tie_is_another_choice_of_equal_values(values, indices, tie):
    model, feeds = node_model("TopK", np.float32([5, 1, 5]), Const([2]), outputs=2)
    got, expected = [np.float32(values), np.int64(indices)], [np.float32([5, 5]), np.int64([0, 2])]
    assert is_tie(load(model), feeds, got, expected) is tie


def test_only_a_rare_off_by_one_is_quantization_rounding():
    expected = np.full(1000, 7, np.uint8)
    rare = expected + (np.arange(1000) == 0)
    assert is_requantization_rounding("QLinearConv", rare, expected)
    assert not is_requantization_rounding("QLinearConv", expected + 1, expected)
    assert not is_requantization_rounding("Add", rare, expected)


def agreement(reference, model, feeds, *got):
    loaded = load(model)
    comparator = Comparator(reference, Tolerance(), loaded, feeds, reference.run(loaded, feeds))
    return comparator.compare([Output(each.dtype.name, each.shape, each.tobytes()) for each in got]).agreement


def test_one_comparator_says_equal_rounding_tie_or_different(reference):
    x = np.float32([1, 5, 5, 2])
    negated, largest = node_model("Neg", x), node_model("ArgMax", x)
    assert agreement(reference, *negated, -x) is Agreement.EQUAL
    assert agreement(reference, *negated, x) is Agreement.DIFFERENT
    assert agreement(reference, *negated, -x[:3]) is Agreement.DIFFERENT
    assert agreement(reference, *largest, np.int64([2])) is Agreement.TIE
    assert agreement(reference, *largest, np.int64([3])) is Agreement.DIFFERENT
    # At this size, one rounding step in the input moves the sine by hundredths.
    far = np.float32([1e6, 2e6, 3e6, 4e6])
    assert agreement(reference, *node_model("Sin", far), np.sin(far) + np.float32(0.01)) is Agreement.ROUNDING


def test_rounding_passes_in_each_of_a_million_elements_and_a_calm_row_stays_strict():
    rng, expected = np.random.default_rng(0), np.zeros((10, 100_000), np.float32)
    sensitivity = np.float32([1e-2, *[1e-5] * 9])[:, None]
    *tried, got = (rng.standard_normal(expected.shape, np.float32) * sensitivity for _ in range(5))
    allowed = slack(expected, tried)
    assert (np.abs(got) < allowed).all() and allowed[1:].max() < 1e-3
