"""A wide range gets a few profiles, and the reports say what padding costs."""

import numpy as np
import pytest

from rocmfix.commands import run as run_command
from rocmfix.inputs.options import RunOptions
from rocmfix.plan.profiles import ladder
from tests.packages.support import deployed, manifest, shares, weighted
from tests.shared import normal

ENCODER = "g (float[batch,length,32] x) => (float[batch,length,32] y) { a = MatMul(x, w1)  y = Softmax <axis = 1> (a) }"


@pytest.fixture
def heavy(monkeypatch):
    """As if the model were large enough for its padding to matter."""
    monkeypatch.setattr(ladder, "_LEAST_OPERATIONS", 0)


def uppers(folder):
    return [each["shapes"]["x"][:2] for each in manifest(folder)["profiles"]]


def test_a_short_input_does_not_pay_for_the_longest(heavy, tmp_path):
    model, folder = weighted(ENCODER), tmp_path / "package"
    report = deployed(model, folder, dims=["batch=1..8", "length=1..256"])
    assert uppers(folder) == [[1, 32], [1, 256], [8, 256]]
    worst = [(each.worst_at, round(each.waste)) for each in report.profiles]
    assert worst == [("length=1", 32), ("length=33", 8), ("batch=2, length=1", 1024)]
    assert round(report.waste) == 1024 and "about 1,024 times the arithmetic" in report.summary
    assert shares(model, folder, *({"x": normal(*size, 32)} for size in [(1, 5), (1, 33), (2, 7)])) == [1, 1, 1]
    np.savez(tmp_path / "in.npz", x=normal(1, 8, 32))
    run = run_command.run(folder, tmp_path / "out.npz", RunOptions(inputs=[str(tmp_path / "in.npz")], target="ref"))
    assert run.waste == pytest.approx(4) and "about 4.0 times" in run.summary


def test_a_smaller_profile_ends_on_a_size_that_the_model_takes(heavy, tmp_path):
    text = """g (float[1,length,32] x) => (float[1,?,32] y)
        <int64[3] folded = {-1, 24, 32}, int64[3] flat = {1, -1, 32}> {
        a = Reshape(x, folded)  b = MatMul(a, w1)  y = Reshape(b, flat) }"""
    deployed(weighted(text), tmp_path / "package", dims=["length=24..480"])
    assert uppers(tmp_path / "package") == [[1, 48], [1, 480]]


@pytest.mark.parametrize(
    ("dims", "expected"),
    [(["length=1..4"], [[1, 4]]), (["length=64,256"], [[1, 64], [1, 256]]), (["length=1..256,256"], [[1, 256]])],
)
def test_a_narrow_range_and_the_users_own_list_get_no_more(heavy, tmp_path, dims, expected):
    deployed(weighted(ENCODER), tmp_path / "package", dims=["batch=1", *dims])
    assert uppers(tmp_path / "package") == expected


def test_a_light_model_keeps_one_profile(tmp_path):
    deployed(weighted(ENCODER), tmp_path / "package", dims=["batch=1..8", "length=1..256"])
    assert uppers(tmp_path / "package") == [[8, 256]]
