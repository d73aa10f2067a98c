"""True sizes against plain arithmetic, also where their ranges are too wide for a table."""

import operator
import random

import numpy as np
import pytest

from rocmfix.passes.bound import domain, size, size_forms
from rocmfix.passes.bound.domain import Domain
from rocmfix.passes.bound.size import Variable
from rocmfix.rules import Refusal
from tests.passes.bounding import assert_bounds, bound

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (size.minimum, np.minimum),
    (size.maximum, np.maximum),
    (lambda a, b: size.divide(a, size.maximum(b, 1)), lambda a, b: a // np.maximum(b, 1)),
    (lambda a, _: size.quotient(a, 3), lambda a, _: np.trunc(a / 3).astype(int)),
    (lambda a, b: size.where(size.equal(a, 1), b, a), lambda a, b: np.where(a == 1, b, a)),
]
COMPARISONS = [(size.less, np.less), (size.equal, np.equal)]
WINDOW = """
    y_keys = Concat <axis = 1> (past, x)
    last = Slice(y_keys, start, end, one)
    y = Reshape(last, rows)
    count = Shape <start = 1, end = 2> (y_keys) real = Cast <to = 1> (count) root = Sqrt(real) y_scaled = Div(x, root)
"""
WINDOW_CONSTANTS = "int64[1] start = {-5}, int64[1] end = {99999}, int64[1] one = {1}, int64[2] rows = {-1, 2}"
WINDOW_INPUTS = "float[b,n,2] x, float[b,m,2] past"


@pytest.fixture(params=["tables", "estimates that are checked", "estimates"])
def is_exact(request, monkeypatch):
    if request.param != "tables":
        monkeypatch.setattr(size_forms, "_FEW_CASES", 0)
    if request.param == "estimates":
        monkeypatch.setattr(domain, "MOST_SIZES", 0)
    return request.param != "estimates"


def applied(rng, operations, pool):
    symbolic, plain = rng.choice(operations)
    (a, first), (b, second) = rng.choice(pool), rng.choice(pool)
    return symbolic(a, b), plain(first, second)


def test_answers_are_exact_with_room_for_a_table_and_otherwise_safe(is_exact):
    for seed in range(40):
        rng, known = random.Random(seed), Domain()
        variables = [Variable("b", 1, 3), Variable("n", 1, 7, 2), Variable("m", 0, 6)]
        grid = size_forms.grid_of({each: size_forms.values_of(each) for each in variables})
        allowed = np.ones((3, 4, 7), bool)
        pool = [*((each, grid[each.key]) for each in variables), *((n, np.array(n)) for n in (1, rng.randint(2, 9)))]
        pool.append((variables[1] + variables[2], pool[1][1] + pool[2][1]))
        for _ in range(7):
            pool.append(applied(rng, OPERATIONS, pool))
        condition, holds = applied(rng, COMPARISONS, pool)
        if (allowed & holds).any():
            known.require(condition)
            allowed &= holds
        for number, table in (*pool, applied(rng, COMPARISONS, pool)):
            assert (size_forms.value_at(number, dict(grid)) == table).all()
            values = np.broadcast_to(table, allowed.shape)[allowed]
            assert known.least(number) <= values.min() and values.max() <= known.most(number), seed
            if is_exact and len(getattr(number, "variables", ())) == len(variables):
                assert (known.least(number), known.most(number)) == (values.min(), values.max()), seed


def test_a_long_cache_needs_no_table():
    batch, new, past = Variable("batch", 1, 8), Variable("new", 1, 100_000), Variable("past", 0, 100_000)
    known, total = Domain(), past + new
    known.require(size.less(total, 100_001))
    assert total - past is new and (batch * total * 6 // (2 * batch)).key == (3 * total).key
    assert [known.most(each) for each in (past, new, total, batch * total)] == [99_999, 100_000, 100_000, 800_000]
    assert known.most(total - size.maximum(total - 512, 0)) == 512
    assert known.same(size.where(size.equal(total, 1), new, total), total) and not known.same(total, new)
    assert known.values(past, {new: 99_998}).tolist() == [0, 1, 2]
    with pytest.raises(Refusal, match="at any size"):
        known.require(size.less(100_000, total))


@pytest.mark.usefixtures("is_exact")
def test_a_window_on_a_cache_is_right():
    assert_bounds(WINDOW_INPUTS, WINDOW.replace("y_keys", "keys"), WINDOW_CONSTANTS, b="1..3", n="1..4", m="0..6")


def test_wide_ranges_give_tight_buffers_and_a_small_model():
    model = bound(WINDOW_INPUTS, WINDOW, WINDOW_CONSTANTS, b="1..8", n="1..8192", m="0..8192")[2].model
    shapes = [[dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in model.proto.graph.output[:2]]
    assert shapes == [[8, 8192, 2], [8 * 5, 2]] and model.proto.ByteSize() < 500_000
