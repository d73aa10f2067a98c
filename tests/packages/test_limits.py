"""What a profile's programs assume is tested in each run."""

import json
import math
import sys
from dataclasses import replace

import numpy as np
import pytest

import rocmfix
from rocmfix.plan.profiles import profiles
from tests.packages.support import DENSE, deployed, manifest, shares, weighted
from tests.shared import cli, normal

LOOKUP = "g (int64[n] at) => (float[n,32] y) { rows = Gather(w1, at)  y = MatMul(rows, w2) }"


@pytest.fixture
def limited(tmp_path, monkeypatch):
    """Deploys a model with the given limits and flags, in place of those that `deploy` finds."""

    def make(model, limits, flags=(), **options):
        def plan(*arguments):
            found = real(*arguments)
            return replace(found, limits=limits, flags={**found.flags, **dict(flags)})

        monkeypatch.setattr(profiles, "plan", plan)
        deployed(model, tmp_path / "package", **options)
        return tmp_path / "package"

    real = profiles.plan
    return make


def test_an_index_past_a_table_never_reaches_migraphx(limited, tmp_path, monkeypatch):
    model = weighted(LOOKUP)
    folder = limited(model, {"at": (1, 31)}, dims={"n": "1..4"}, inputs={"at": np.int64([1, 2, 3, 31])})
    with rocmfix.load(folder, target="ref") as session:
        with pytest.raises(rocmfix.InputError, match="cannot take these inputs"):
            session.run(None, {"at": np.int64([3, 32])})
        assert list(session._steps) == ["original.onnx"]
        with pytest.warns(RuntimeWarning, match=r"'at' holds -2, .* only 1\.\.31"):
            session.run(None, {"at": np.int64([3, -2])})
    samples = [{"at": np.int64(each)} for each in ([1, 31], [0], [5, -1], [7])]  # the padding is 0, and is not tested
    assert shares(model, folder, *samples, warns=1) == [1, 0, 0, 1]
    np.savez(tmp_path / "in.npz", at=np.int64([32]))
    done = cli("run", folder, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert done.returncode == 2 and not (tmp_path / "out.npz").exists()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with (
        rocmfix.load(folder, target="ref") as session,
        pytest.raises(rocmfix.RocmfixError, match=r"'at' holds 32.*pip install onnxruntime"),
    ):
        session.run(None, {"at": np.int64([32])})


def test_a_limit_is_exact_for_large_integers_and_may_be_open(limited):
    model = weighted(
        "g (int64[2] t, float[2,32] x) => (float[2] u, float[2,32] y) { u = Cast <to = 1> (t)  y = MatMul(x, w1) }"
    )
    folder = limited(model, {"t": (-math.inf, np.int64(2**53)), "x": (-100.0, math.inf)})
    json.loads((folder / "manifest.json").read_text(), parse_constant=pytest.fail)
    assert manifest(folder)["profiles"][0]["limits"] == {"t": [None, 2**53], "x": [-100, None]}
    x = normal(2, 32)
    samples = [{"t": np.int64([-(2**63), top]), "x": x} for top in (2**53, 2**53 + 1)]
    samples.append({"t": np.int64([0, 0]), "x": np.where(x > 1, np.float32("nan"), x)})
    assert shares(model, folder, *samples, warns=2) == [1, 0, 0]


def test_a_programs_output_is_tested(limited):
    model = weighted(DENSE)
    folder = limited(model, {"y": (-50, 50)}, dims={"n": 2})
    assert shares(model, folder, {"x": normal(2, 32)}, {"x": normal(2, 32) * 1000}, warns=1) == [1, 0]


def test_a_flag_gives_its_own_reason(limited):
    model = weighted("""g (float[2,32] x) => (float[2,32] y, bool[2,32] large) <float most = {50}> {
        y = MatMul(x, w1)  large = Greater(y, most) }""")
    folder = limited(model, {}, {"large": "a product is above 50"})
    with rocmfix.load(folder, target="ref") as session, pytest.warns(RuntimeWarning, match="^a product is above 50"):
        session.run(None, {"x": normal(2, 32) * 1000})
    assert session.migraphx_share == 0
