"""What the suite varies, and what it must leave alone."""

from dataclasses import replace

import numpy as np
import pytest

from rocmfix.compare.tolerance import Tolerance, wrong_elements
from rocmfix.graph.interval import Interval
from rocmfix.graph.load import load
from rocmfix.verify.suite import suite
from tests import shared
from tests.shared import check, normal, text_model


def tried(graph, name, ranges=None, **feeds):
    model = replace(load(text_model(f"g {graph}")), value_ranges=ranges or {})
    return [each.feeds[name] for each in suite(shared.reference().trace(model, feeds))]


def test_a_single_integer_is_zero_odd_large_and_around_its_constants():
    graph = """(int64 n) => (int64 y) <int64 c = {128}, int64 k = {64}> {
        g = Greater(n, c) q = Div(n, k) y = Where(g, q, n) }"""
    values = {each.item() for each in tried(graph, "n", n=np.int64(2).reshape(()))}
    assert values >= {0, 7, 63, 64, 65, 127, 128, 129}
    assert any(2**24 < each < 2**31 for each in values)
    assert max(values) > 2**32


def test_a_mask_stays_a_mask_and_never_loses_a_whole_row():
    graph = "(float[2,4] x, int64[2,4] mask) => (float[2,4] y) { m = Cast <to = 1> (mask) y = Mul(x, m) }"
    masks = tried(graph, "mask", x=normal(2, 4), mask=np.ones((2, 4), np.int64))
    assert {tuple(each[0]) for each in masks} == {(1, 1, 1, 1), (1, 1, 0, 0), (0, 0, 0, 1)}


def test_an_index_stays_valid_and_reaches_the_largest_entry():
    graph = "(int64[1] i) => (int64[1] y) <int64[5] table = {1, 2, -900, 3, 4}> { y = Gather(table, i) }"
    indices = {each.item() for each in tried(graph, "i", i=np.int64([0]))}
    assert 2 in indices
    assert -5 <= min(indices) < 0 < max(indices) < 5


def test_a_divisor_is_never_zero():
    divisors = tried(
        "(int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }", "b", a=np.int64([9]), b=np.int64([2])
    )
    assert len(divisors) > 3
    assert all(each.all() for each in divisors)


def test_a_stated_range_is_kept_and_both_its_ends_are_reached():
    graph, ranges = "(float[64] x) => (float[64] y) { y = Neg(x) }", {"x": Interval(3.0, 255.0)}
    values = np.concatenate(tried(graph, "x", ranges, x=np.linspace(10, 20, 64, dtype=np.float32)))
    assert (values.min(), values.max()) == (3, 255)


def test_floats_without_a_range_are_moved_by_an_offset():
    assert any(each.min() > 900 for each in tried("(float[8] x) => (float[8] y) { y = Neg(x) }", "x", x=normal(8)))


@pytest.mark.parametrize("scale", [1, 1e-7, 1e-20])
def test_the_tolerance_follows_an_outputs_scale_all_the_way_down(scale):
    expected = np.float32([1, 2, -3]) * np.float32(scale)
    assert wrong_elements(expected[::-1], expected, Tolerance()).any()
    assert not wrong_elements(expected * np.float32(1.0001), expected, Tolerance()).any()


def test_the_references_own_rounding_in_a_sigmoid_near_zero_is_no_fault():
    model = text_model("g (float[64] x) => (float[64] y) <float c = {17}> { t = Tanh(x) s = Sub(t, c) y = Sigmoid(s) }")
    assert check(model).verdict == "pass"
