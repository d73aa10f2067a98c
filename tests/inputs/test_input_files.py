import io
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from rocmfix.errors import InputError
from rocmfix.graph.tensors import Spec
from rocmfix.inputs.input_files import parse_values, read_inputs
from tests.inputs.mutation import mutants, survivors

IMAGE = np.arange(60, dtype=np.float32).reshape(1, 3, 4, 5)
IDS = np.array([[5, 6]])


def spec(dtype, *shape):
    return Spec(np.dtype(dtype), shape)


SPECS = {"x:0": spec("float32", "batch", 3, 4, 5), "a=b": spec("int64", 1, None)}
ONLY = {"x": spec("float32", 1, 3, 4, 5)}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_pb(path, array, name=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(numpy_helper.from_array(array, name).SerializeToString())


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(got[name], array, strict=True)
        assert got[name].flags.c_contiguous


def refused(words):
    return pytest.raises(InputError, match=re.escape(words))


@pytest.mark.parametrize(
    "sources",
    [
        ["named.npz"],
        ["positional.npz"],
        ["model/test_data_set_0"],
        ["model"],
        ["swapped"],
        ["x:0=image=1.npy", "a=b=ids.pb"],
        ["x:0＝image.BIN", "a=b=ids.bin"],
        ["swapped/input_0.pb", "x:0=named.npz"],
    ],
)
def test_every_source(sources):
    np.savez_compressed("named.npz", **{"x:0": IMAGE, "a=b": IDS})
    np.savez("positional.npz", IMAGE, IDS)
    np.save("image=1.npy", np.asfortranarray(IMAGE.astype(">f4")))
    save_pb("model/test_data_set_0/input_0.pb", IMAGE)
    save_pb("model/test_data_set_0/input_1.pb", IDS)
    save_pb("model/test_data_set_0/output_0.pb", IDS)
    save_pb("swapped/input_0.pb", IDS, "a=b")
    save_pb("swapped/input_1.pb", IMAGE, "x:0")
    save_pb("ids.pb", IDS)
    IMAGE.tofile("image.BIN")
    IDS.tofile("ids.bin")
    assert_same(read_inputs(sources, SPECS), {"x:0": IMAGE, "a=b": IDS})


def test_a_bare_file_needs_a_single_input():
    np.save("x=1.npy", IMAGE)
    assert_same(read_inputs(["./x=1.npy"], ONLY), {"x": IMAGE})
    with refused("write --inputs NAME=x=1.npy"):
        read_inputs(["x=1.npy"], SPECS)


def test_a_source_means_the_same_whatever_is_on_disk():
    np.save("1.npy", IMAGE)
    np.save("x=1.npy", IMAGE + 1)
    assert_same(read_inputs(["x=1.npy"], ONLY), {"x": IMAGE})


def test_scalars_strings_and_bfloat16():
    feeds = {"rate": np.array(8000), "text": np.array(["a", "图"], object), "half": np.ones(2, ml_dtypes.bfloat16)}
    np.savez("in.npz", **{**feeds, "text": feeds["text"].astype(str)})
    assert_same(read_inputs(["in.npz"], {name: Spec(each.dtype, each.shape) for name, each in feeds.items()}), feeds)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (IMAGE.astype("uint8"), "the model takes float32, this is uint8"),
        (IMAGE.transpose(0, 2, 3, 1), "NHWC given for NCHW; reorder it with array.transpose(0, 3, 1, 2)"),
        (IMAGE[0].transpose(1, 2, 0), "array[None].transpose(0, 3, 1, 2)"),
        (IMAGE[0], "add the batch axis"),
        (IMAGE[None], "drop the first axis"),
        (IMAGE.ravel(), "rank 1 for rank 4"),
        (IMAGE[..., :2], "axis 3 must be 5, not 2"),
        (np.array([{"x": 1}]), "pickled"),
    ],
)
def test_mismatches_are_explained(array, words):
    np.save("x.npy", array)
    with refused(words):
        read_inputs(["x.npy"], ONLY)


@pytest.mark.parametrize(
    ("array", "wanted", "words"),
    [
        (IMAGE, spec("uint8", 1, 3, 4, 5), "4 times too large: float32 data for a uint8 input?"),
        (IMAGE.astype("uint8"), ONLY["x"], "4 times too small: uint8 data for a float32 input?"),
        (IDS.astype("int32"), spec("int64", 1, 2), "int32 data for an int64 input?"),
        (IMAGE, spec("float32", 20), "3 times too large: another batch size"),
        (IMAGE, spec("float32", "n", 7), "a multiple of 28"),
        (IMAGE, spec("float32", 1, 3, "h", "w"), "add --shape x="),
        (IMAGE[:0], spec("float32", "n"), "has 0 bytes"),
    ],
)
def test_raw_byte_counts_are_explained(array, wanted, words):
    array.tofile("x.bin")
    with refused(words):
        read_inputs(["x.bin"], {"x": wanted})


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        (["in.npz"], "holds 'images', but the model's input is 'x'"),
        (["y=x.npy"], "there is no input 'y'"),
        (["x=gone.npy"], "does not exist"),
        (["x.npy", "x=x.npy"], "2 samples, and this command takes only one"),
        (["cat.jpg"], "preprocess it"),
        (["empty"], "holds no input_0.pb and no .npz"),
    ],
)
def test_wrong_sources_are_explained(sources, words):
    np.savez("in.npz", images=IMAGE)
    np.save("x.npy", IMAGE)
    Path("cat.jpg").write_bytes(b"\xff\xd8")
    Path("empty").mkdir()
    with refused(words):
        read_inputs(sources, ONLY)


def test_huge_headers_are_refused():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)})
    Path("x.pb").write_bytes(TensorProto(data_type=TensorProto.FLOAT, dims=[1 << 40]).SerializeToString())
    with refused("is cut off"):
        read_inputs(["x.npy"], ONLY)
    with refused("over the limit"):
        read_inputs(["x.pb"], ONLY)


VALUES = [
    ("v=16000", spec("int64", 1), 16000),
    ("v＝１６０００", spec("int64"), 16000),
    ("v=1e3", spec("int32"), 1000),
    ("v=9223372036854775807", spec("int64"), 2**63 - 1),
    ("v=True", spec("bool", 2, 2), True),
    ("v=-inf", spec("float16"), -np.inf),
    ("v=0.667, 1，0.8", spec("float32", 3), [0.667, 1, 0.8]),
    ("v=[1 2 3 4]", spec("int64", "n", 2), [[1, 2], [3, 4]]),
    ("v=[[1, 2], [3, 4],]", spec("uint8", "n", "m"), [[1, 2], [3, 4]]),
    ("v=(7,)", spec("int64", 1, 1), [[7]]),
    ("v=[]", spec("float32", "n"), []),
    ("v=hello, you", spec(object, 1), "hello, you"),
]


@pytest.mark.parametrize(("text", "wanted", "value"), VALUES)
def test_values(text, wanted, value):
    assert_same(parse_values([text], {"v": wanted}), {"v": np.array(value, wanted.dtype)})


def test_a_value_from_a_file():
    np.save("ids.npy", IDS)
    assert_same(parse_values(["a=b=ids.npy"], SPECS), {"a=b": IDS})


@pytest.mark.parametrize(
    ("text", "wanted", "words"),
    [
        ("v=1.5", spec("int64"), "whole number"),
        ("v=256", spec("uint8"), "from 0 to 255"),
        ("v=1e6", spec("float16"), "outside the range"),
        ("v=2", spec("bool"), "true or false"),
        ("v=abc", spec("float32"), "not a number"),
        ("v=16,000", spec("int64"), "has 2 numbers"),
        ("v=1,2", spec("int64", 3), "axis 0 must be 3"),
        ("v=1,2", spec("int64", "a", "b"), "nest the list"),
        ("v=[[1],[2,3]]", spec("int64", "a", "b"), "rows of one length"),
        ("v=", spec("int64"), "empty"),
        ("w=1", spec("int64"), "there is no input 'w'"),
    ],
)
def test_wrong_values_are_explained(text, wanted, words):
    with refused(words):
        parse_values([text], {"v": wanted})


@pytest.mark.parametrize("dtype", ["int32", "float16", "bool"])
def test_mutated_values_are_read_or_refused(dtype):
    pieces = [*',[]()-.e_ "\\\0\udc80', "9" * 5000, "[" * 3000, "nan", ".npy", "~"]
    damaged = mutants([text for text, _, _ in VALUES], pieces, 600)
    found = survivors(lambda text: parse_values([text], {"v": spec(dtype, "n", 2)})["v"], damaged)
    assert all(array.dtype == dtype and array.shape[1:] in ((), (2,)) for array in found)


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pb"])
def test_mutated_files_are_read_or_refused(suffix):
    samples = {
        ".npy": [saved(np.save, IDS)],
        ".npz": [saved(np.savez, x=IDS), saved(np.savez_compressed, x=IDS)],
        ".pb": [numpy_helper.from_array(IDS, "x").SerializeToString()],
    }

    def read(data):
        Path(f"x{suffix}").write_bytes(data)
        return read_inputs([f"x{suffix}"], {"x": spec("int64", 1, "n")})["x"]

    damaged = mutants(samples[suffix], [bytes([value]) for value in range(256)], 600)
    assert all(array.dtype == np.int64 and array.ndim == 2 for array in survivors(read, damaged))
