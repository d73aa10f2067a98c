"""Large tensors live in temporary files, and nothing that is computed from them changes."""

import errno
import os

import ml_dtypes
import numpy as np
import pytest

from rocmfix.compare.tolerance import Tolerance, largest_gap, relative_error, wrong_elements
from rocmfix.graph import digest, shelf
from rocmfix.graph.load import load
from rocmfix.runners.migraphx.job import CompileOptions
from tests.shared import normal, text_model

SIZE = 1 << 18
DIFFERENCE = text_model(f"g (float[{SIZE}] a, float[{SIZE}] b) => (float[{SIZE}] y) {{ y = Sub(a, b) }}")


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16])
def test_a_shelved_tensor_is_the_same_tensor(dtype):
    array = (normal(512, 600) * 2).astype(dtype).T
    shelved = shelf.put(array)
    assert (shelved.dtype, shelved.tobytes()) == (array.dtype, array.tobytes())
    assert digest.of_feeds({"x": shelved}) == digest.of_feeds({"x": array})
    assert digest.of_feeds({"x": shelved[1:]}) == digest.of_feeds({"x": array[1:]})
    assert shelf.put(shelved) is shelved and not shelved.flags.writeable


def test_a_file_goes_with_its_last_tensor(monkeypatch):
    monkeypatch.setattr(shelf, "_shelf", shelf._Shelf())
    monkeypatch.setattr(shelf, "_FILE_BYTES", 0)
    first, second = shelf.put(normal(SIZE)), shelf.put(normal(SIZE))
    gone, kept = shelf.range_of(first), shelf.range_of(second)
    del first
    assert (os.path.exists(gone.path), os.path.exists(kept.path)) == (False, True)


def test_with_a_full_disk_tensors_stay_in_memory(monkeypatch, reference, engine):
    def full(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", full)
    feeds, model = {"a": normal(SIZE, seed=5), "b": normal(SIZE, seed=6)}, load(DIFFERENCE)
    (expected,), (got,) = reference.run(model, feeds), engine.compile(model, CompileOptions()).run(feeds).outputs
    assert shelf.range_of(expected) is None
    assert np.array_equal(expected, feeds["a"] - feeds["b"]) and np.array_equal(got.array(), expected)


def test_both_runners_take_and_give_shelved_tensors(reference, engine):
    samples = [shelf.put_all({"a": normal(SIZE, seed=seed), "b": normal(SIZE)}) for seed in (1, 2, 3)]
    program = engine.compile(load(DIFFERENCE), CompileOptions())
    for feeds, (expected,) in zip(samples, reference.run_each(load(DIFFERENCE), samples), strict=True):
        got = program.run(feeds, samples).outputs[0].array()
        assert shelf.range_of(expected) and shelf.range_of(got)
        assert np.array_equal(expected, feeds["a"] - feeds["b"]) and np.array_equal(got, expected)


@pytest.mark.parametrize("place", [0, SIZE // 2, SIZE + 2])
def test_one_wrong_element_of_many_blocks_is_found(place):
    expected = normal(SIZE + 3)
    got = expected * np.float32(1 + 1e-6)
    got[place] += 0.5
    assert np.flatnonzero(wrong_elements(got, expected, Tolerance())).tolist() == [place]
    assert largest_gap(got, expected) == pytest.approx(0.5, rel=1e-4)
    assert relative_error(got, expected) == pytest.approx(0.5 / np.linalg.norm(expected), rel=1e-4)
