"""A decoding step of a bounded decoder: what it costs, and where its cache is found."""

import numpy as np
import onnxsim
import pytest

from fixtures.optimum_decoders import decoder_with_past
from rocmfix.graph import infer
from rocmfix.graph.cost import model_cost
from rocmfix.graph.load import load
from rocmfix.inputs import sizes
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from rocmfix.passes.bound import interface
from rocmfix.passes.bound.hosting import Host
from rocmfix.passes.bound.rewrite import bounded
from tests.passes.bounding import assert_bounds, bound, runner
from tests.passes.test_bound_operators import ints, weights

CACHE = "float[1,n,4] x, float[1,m,4] past"
LENGTHS = """
    before = Shape <start = 1, end = 2> (past)  count = Shape <start = 1, end = 2> (x)  total = Add(before, count)
    first = Squeeze(before)  last = Squeeze(total)  rows = Range(first, last, unit)  row = Unsqueeze(rows, one)
    columns = Range(origin, last, unit)  both = Concat <axis = 0> (count, total)
    keys = Concat <axis = 1> (past, x)  turned = Transpose <perm = [0, 2, 1]> (keys)  scores = MatMul(x, turned)
"""
MASKS = {
    "triangle": "full = Expand(low, both)  next = Add(first, unit)  bias = Trilu(full, next)",
    "window": """gap = Sub(row, columns)  is_ahead = Less(gap, origin)  is_old = Greater(gap, unit)
        is_hidden = Or(is_ahead, is_old)  bias = Where(is_hidden, low, none)""",
    "scatter": """full = Expand(low, both)  places = Range(origin, last, unit)  own = Slice(places, zero, count)
        column = Unsqueeze(own, one)  at = Concat <axis = 1> (column, row)  zeros = Expand(none, count)
        bias = ScatterND(full, at, zeros)""",
    "stored": "start = Concat <axis = 0> (before, zero)  end = Concat <axis = 0> (total, total)"
    "  bias = Slice(table, start, end)",
}
CONSTANTS = ", ".join(
    [
        *map(ints, ("zero", "one"), ([0], [1])),
        *(weights("table", 12, 12), weights("positions", 6, 4)),
        "int64 origin = {0}, int64 unit = {1}, float low = {-1e9}, float none = {0}",
    ]
)


def request_at(past):
    dims = {"batch_size": 1, "sequence_length": 1, "past_sequence_length": past}
    return read_request(decoder_with_past(), Settings(dims=dims))


def step_for_a_package(request):
    host = Host((), lambda _name: [], lambda _name: [])
    return bounded(request.model, request.sizes.known, request.ranges, None, lambda _name: None, host).model


def operations(model):
    simplified = load(onnxsim.simplify(model.proto)[0])
    return model_cost(simplified, infer.infer(simplified)).operations


def test_a_step_adds_less_than_one_pass_over_its_caches_to_the_frozen_model():
    full = request_at(63)
    frozen = sizes.bind(full.model, full.sizes.known)
    cached = full.sizes.specs["past_key"].size + full.sizes.specs["past_value"].size
    assert operations(step_for_a_package(request_at("0..64"))) < operations(frozen) + cached


def test_a_step_returns_nothing_of_its_caches_padding():
    request = request_at("0..16")
    model = step_for_a_package(request)
    feeds = request.sample(request.sizes.at(dict.fromkeys(request.ranges[1].places, 5)))
    given = {name: array.copy() for name, array in interface.padded(model, feeds).items()}
    given["past_key"][:, :, 5:] = given["past_value"][:, :, 5:] = np.nan
    results = runner(model.proto)(given)
    assert all(np.isfinite(each).all() for each in results)
    for got, wanted in zip(interface.cropped(model, results, 3), runner(request.model.proto)(feeds), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_cache_may_reach_the_end_of_its_table_of_positions():
    body = """before = Shape <start = 1, end = 2> (past)  total = Add(before, one)
        place = Slice(positions, before, total)  new = Add(x, place)
        y = Concat <axis = 1> (past, new)  y_mean = ReduceMean(y)"""
    rewritten = bound(CACHE, body, CONSTANTS, n=1, m="0..6")[2]
    assert rewritten.caches == {"y": "past"}
    assert rewritten.domain.values(*rewritten.variables.values()).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("mask", MASKS)
def test_the_usual_causal_masks(mask):
    body = f"{LENGTHS} {MASKS[mask]}  masked = Add(scores, bias)  shares = Softmax(masked)  y = MatMul(shares, keys)"
    assert_bounds(CACHE, body, CONSTANTS, n="1..4", m="0..8")
