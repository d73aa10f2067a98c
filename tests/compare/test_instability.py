"""Noise that would excuse any result is no excuse."""

import numpy as np
import pytest

from rocmfix.compare.comparator import Comparator
from rocmfix.compare.instability import why_unverifiable
from rocmfix.compare.tolerance import Tolerance
from rocmfix.graph.load import load
from tests import shared
from tests.packages.support import deploy, weighted
from tests.provider import support as provider
from tests.shared import normal

GPU = {"arch": "gfx90a"}
FEEDS = {"x": normal(8, 32)}


def oscillator(frequency, rows=8):
    return weighted(f"""g (float[{rows},32] x) => (float[{rows},32] y) <float k = {{{frequency}}}> {{
        a = MatMul(x, w1)  b = Tanh(a)  phase = Mul(b, k)  wave = Sin(phase)  y = MatMul(wave, w2) }}""")


def why_zeros_are_unverifiable(proto, feeds, **tolerance):
    model, reference = load(proto), shared.reference()
    expected = reference.run(model, feeds)
    comparator = Comparator(reference, Tolerance(**tolerance), model, feeds, expected)
    return why_unverifiable(comparator, [np.zeros_like(each) for each in expected])


def assert_no_verdict(report, output):
    assert report.exit_status == 3
    assert "'y' cannot be verified" in report.summary and "starts at Sin 'wave'" in report.summary
    assert report.max_abs_difference is None and not output.exists()


def test_check_and_fix_give_no_verdict_on_a_gpu(out):
    assert_no_verdict(shared.check(oscillator(3e7), **GPU), out)
    assert_no_verdict(shared.fix(oscillator(3e7), out, **GPU), out)


@pytest.mark.parametrize(("rows", "options"), [(8, {}), (8, GPU), ("n", {"dims": ["n=1..8"]})])
def test_no_package_is_written(rows, options, out):
    assert_no_verdict(deploy(oscillator(3e7, rows), out, **options), out)


def test_no_file_is_written_for_the_provider(out):
    assert_no_verdict(provider.deploy(oscillator(3e7), out), out)


def test_on_ref_each_node_is_compared_on_its_own_inputs():
    assert shared.check(oscillator(3e7)).exit_status == 0


def test_a_wrong_result_of_a_stable_model_is_just_wrong():
    assert why_zeros_are_unverifiable(oscillator(3e7), FEEDS)
    assert why_zeros_are_unverifiable(oscillator(100.0), FEEDS) is None


def test_a_model_with_only_integer_inputs_can_be_unstable():
    model = weighted("""g (int64[8] ids) => (float[8,32] y) <float k = {3e7}> {
        a = Gather(w1, ids)  phase = Mul(a, k)  wave = Sin(phase)  y = MatMul(wave, w2) }""")
    assert "starts at Sin 'wave'" in why_zeros_are_unverifiable(model, {"ids": np.arange(8)})


def halfway_values(share):
    """A model that quantizes, and inputs of which this share lies halfway between its levels 0 and 1."""
    model = weighted("""g (float[8,32] x) => (float[8,32] y) <float step = {1}, int8 zero = {0}> {
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  y = MatMul(d, w1) }""")
    return model, {"x": np.where(np.random.default_rng(0).random((8, 32)) < share, 0.5, 1).astype(np.float32)}


def test_quantizers_that_would_excuse_zeros_give_no_verdict():
    assert "starts at QuantizeLinear 'q'" in why_zeros_are_unverifiable(*halfway_values(0.5))


def test_a_result_beyond_the_quantizers_noise_is_just_wrong():
    assert why_zeros_are_unverifiable(*halfway_values(0.03)) is None


def test_the_users_tolerance_decides_alone():
    assert why_zeros_are_unverifiable(oscillator(3e7), FEEDS, atol=10) is None


def test_a_sum_that_cancels_is_stable():
    model = weighted("""g (float[8,32] x) => (float[8,1] y) {
        mean = ReduceMean <axes = [1]> (x)  centred = Sub(x, mean)  y = ReduceMean <axes = [1]> (centred) }""")
    assert why_zeros_are_unverifiable(model, FEEDS) is None


def test_ties_are_stable():
    model = weighted("""g (float[8,32] scores, float[8,32] x) => (float[8,9] y) <int64[1] k = {9}> {
        top, places = TopK(scores, k)  y = GatherElements <axis = 1> (x, places) }""")
    assert why_zeros_are_unverifiable(model, FEEDS | {"scores": np.ones((8, 32), np.float32)}) is None
