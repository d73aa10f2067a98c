"""`--inputs`, given several times or as a folder."""

import numpy as np
import pytest

import rocmfix
from fixtures.genai_decoder import genai_decoder
from rocmfix import InputError
from rocmfix.inputs import samples, sizes
from rocmfix.inputs.options import CheckOptions, DeployOptions
from rocmfix.inputs.request import read_model, read_request
from tests.shared import check, fix, normal, text_model

PAIR = text_model("g (float[1,n] x, float[1,n] z, float[1] k) => (float[1,n] y) { s = Mul(x, z)  y = Add(s, k) }")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "all").mkdir()
    for name, length in (("a", 5), ("b", 9), ("c", 5), ("d", 3)):
        np.savez(f"all/{name}.npz", x=normal(1, length, seed=ord(name)), z=normal(1, length))
        np.save(f"{name}.npy", normal(1, length, seed=ord(name)))
    np.save("k.npy", np.float32([7]))


@pytest.mark.parametrize(
    "inputs",
    [
        ["all/a.npz", "k=k.npy", "all/c.npz"],
        ["x=a.npy", "z=a.npy", "x=c.npy", "z=c.npy", "k=k.npy"],
        ["k=k.npy", "x=a.npy", "x=c.npy", "z=a.npy", "z=c.npy"],
    ],
)
def test_an_input_that_comes_again_starts_a_sample_and_one_that_does_not_is_shared(inputs):
    request = read_request(PAIR, CheckOptions(inputs=inputs))
    (second,) = request.more_samples().values()
    assert np.array_equal(request.given["x"], np.load("a.npy")) and np.array_equal(second["x"], np.load("c.npy"))
    assert request.given["k"] == second["k"] == 7


def test_the_first_sample_that_fits_gives_the_sizes():
    request = read_request(PAIR, CheckOptions(inputs="all"))
    assert (request.sizes.known["x"], list(request.more_samples())) == ((1, 5), [3])
    assert "were not tried: 2, 4" in request.notes[0]
    assert read_request(PAIR, CheckOptions(inputs="all", dims="n=9")).given["x"].shape == (1, 9)
    with pytest.raises(InputError, match="none of the 4 samples"):
        read_request(PAIR, CheckOptions(inputs="all", dims="n=4"))
    with pytest.raises(InputError, match="more than 64 samples"):
        read_request(PAIR, CheckOptions(inputs=["all"] * 17))


def test_a_fault_that_only_a_later_sample_shows_is_found():
    """MIGraphX's Softplus overflows on a large number, which only the key lets through."""
    model = text_model(
        """g (float[4] x) => (float[4] y) <float key = {12345}, float large = {500}, float small = {1}> {
        hit = Equal(x, key)  picked = Where(hit, large, small)  y = Softplus(picked) }"""
    )
    np.savez("1.npz", x=normal(4))
    np.savez("2.npz", x=np.float32([12345] * 4))
    assert check(model, inputs="1.npz").exit_status == 0
    report = check(model, inputs=["1.npz", "2.npz"])
    assert report.exit_status == 1 and "on your sample 2" in report.errors[0].message


def test_a_bounded_model_is_verified_on_each_sample_in_its_range(out):
    report = fix(PAIR, out, inputs="all", dims="n=4..12")
    notes = " ".join(report.notes)
    assert report.exit_status == 0 and "n=9 (your sample 2); n=5 (your sample 3)." in notes
    assert "were not tried: 4." in notes


def test_a_sample_that_the_original_refuses_is_named():
    model = text_model("g (int64[2] i) => (float[2] y) <float[3] table = {1,2,3}> { y = Gather(table, i) }")
    np.savez("1.npz", i=[0, 1])
    np.savez("2.npz", i=[0, 9])
    assert "Sample 2 was not verified" in check(model, inputs=["1.npz", "2.npz"]).notes[0]


def test_a_package_covers_its_samples():
    report = rocmfix.deploy(PAIR, "package", inputs="all", target="ref")
    assert report.exit_status == 0 and "--shape x=1,3..9 --shape z=1,3..9" in report.notes[0]
    assert all(f"(your sample {number})" in " ".join(report.notes) for number in (2, 3, 4))


def test_a_cache_that_covers_the_samples_has_room_for_their_new_tokens():
    model = read_model(genai_decoder(), DeployOptions())
    for past, new in ((0, 6), (6, 1), (11, 1)):
        shapes = sizes.resolve(model, {}, {"past_sequence_length": past, "sequence_length": new}).filled()
        np.savez(f"{past}.npz", **samples.generate(model, shapes))
    request = read_request(genai_decoder(), DeployOptions(inputs=["0.npz", "6.npz", "11.npz"]))
    ranges = {each.name: (each.low, each.high) for each in request.ranges}
    assert ranges == {"sequence_length": (1, 6), "past_sequence_length": (0, 12), "total_sequence_length": (1, 12)}
    assert list(request.more_samples()) == [2, 3]
