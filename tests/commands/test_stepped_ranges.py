"""A range with a step, as in --dim h=32..1024:32."""

import json

import numpy as np
import onnx
import pytest

import rocmfix
from rocmfix.graph.model import Model
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from rocmfix.inputs.variants import read_profiles
from rocmfix.packages.runner.manifest import checksum_of
from rocmfix.passes.bound import interface
from tests import shared
from tests.packages.support import DENSE, deployed, manifest, shares, weighted
from tests.passes.bounding import assert_bounds
from tests.shared import normal, on_onnxruntime, text_model

SOFTMAX = text_model("g (float[batch,n] x) => (float[batch,n] y) { y = Softmax(x) }")


@pytest.mark.parametrize(
    "sizes",
    [
        {"dims": "batch=2,n=4..16:4"},
        {"dims": "batch＝2，n＝4。。16：4"},
        {"dims": {"batch": 2, "n": range(4, 19, 4)}},
        {"dims": {"batch": np.int64(2), "n": "4..16:4"}},
        {"shapes": {"x": "2,4..16:4"}},
        {"shapes": "x:2,4..16:4"},
        {"shapes": "2x4..16:4"},
        {"shapes": {"x": [2, "4..16:4"]}, "inputs": {"x": normal(2, 8)}},
        {"shapes_file": '{"x": [2, "4..16:4"]}'},
        {"shapes_file": '[dims]\nbatch = 2\nn = "4..16:4"'},
    ],
)
def test_every_way_to_give_a_step(sizes, tmp_path):
    if "shapes_file" in sizes:
        (tmp_path / "sizes").write_text(sizes["shapes_file"])
        sizes = {"shapes_file": tmp_path / "sizes"}
    request = read_request(SOFTMAX, Settings(**sizes))
    assert [(each.name, each.low, each.high, each.step) for each in request.ranges] == [("n", 4, 16, 4)]
    assert request.sizes.known == {"x": (2, 16)}


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"dims": "n=32..1000:32"}, "end it at 992 or 1024"),
        ({"dims": "n=1..9:0"}, "must be 1 or more"),
        ({"dims": {"n": range(9, 0, -2)}}, "smaller size first"),
        ({"dims": "n=4..16:4", "inputs": {"x": normal(2, 6)}}, "is 6, which is outside 4..16:4"),
        ({"dims": "n=4..16:4", "shapes": "x=2,4..16"}, "the sizes conflict"),
    ],
)
def test_bad_steps(sizes, message):
    with pytest.raises(rocmfix.InputError, match=message):
        read_request(SOFTMAX, Settings(**sizes))


@pytest.mark.parametrize(
    ("listed", "profiles"),
    [
        ("32..256:32,32..128:32", ["32..128:32", "32..256:32"]),
        ("8..24:8,12..36:12", ["8..24:4", "8..36:4"]),
        ("8..24:8,40", ["1..24", "1..40"]),
    ],
)
def test_profiles_miss_no_listed_size(listed, profiles):
    request = read_profiles(SOFTMAX, DeployOptions(dims=["batch=1", f"n={listed}"]))
    assert [str(each.sizes.named["n"]) for each in request.each_profile()] == profiles


def test_sizes_that_the_graph_looks_up_are_right_on_every_step():
    body = "big = Resize(x, , scales)  y = Softmax <axis = 2> (big)  y2 = ReduceMean <axes = [2, 3]> (big)"
    scales = "float[4] scales = {1, 1, 1.3, 0.7}"
    assert_bounds("float[1,1,n,m] x", body, scales, opset=17, n="3..15:4", m="2..8:3")


def test_a_file_is_tried_only_on_the_steps_and_says_when_a_size_is_off_them(out):
    report = shared.freeze(SOFTMAX, out, shapes="x=2,4..16:4")
    assert report.verdict == "pass" and "4 to 16 in steps of 4" in report.usage
    assert sorted(report.notes[0].rstrip(".").partition(" at ")[2].split("; ")) == ["n=12", "n=16", "n=4", "n=8"]
    model = Model(onnx.load(out))
    for size in range(3, 17):
        feeds = {"x": normal(2, size)}
        got = interface.cropped(model, on_onnxruntime(out, interface.padded(model, feeds)), 1)
        assert (got is None) == bool(size % 4)
        if got:
            np.testing.assert_allclose(got[0], on_onnxruntime(SOFTMAX, feeds)[0], atol=1e-6)


def test_a_package_runs_a_size_off_the_step_on_the_host_even_if_its_runner_knows_no_steps(tmp_path):
    model, folder = weighted(DENSE), tmp_path / "package"
    assert deployed(model, folder, dims="n=4..16:4").profiles[0].sizes == "n=4..16:4"
    runs = [{"x": normal(size, 32)} for size in (4, 6, 12)]
    assert [share > 0 for share in shares(model, folder, *runs, warns=1)] == [True, False, True]
    document = manifest(folder)
    del document["profiles"][0]["ranges"][0]["step"]
    (folder / "manifest.json").write_text(json.dumps({**document, "checksum": checksum_of(document)}))
    assert [share > 0 for share in shares(model, folder, *runs, warns=1)] == [True, False, True]
