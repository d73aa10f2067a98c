"""A mask that is as long as the past plus the new tokens."""

import numpy as np
import onnx
import pytest

import rocmfix
from rocmfix.errors import InputError
from rocmfix.inputs import sizes
from rocmfix.inputs.ranges import Span
from rocmfix.inputs.request import read_model
from rocmfix.inputs.settings import Settings
from rocmfix.passes.bound import interface
from tests.passes.bounding import assert_bounds, ranged_model, runner

ATTENTION = """
    y_keys = Concat<axis=1>(past, x)
    turned = Transpose<perm=[0,2,1]>(y_keys)
    scores = MatMul(x, turned)
    row = Unsqueeze(mask, one)
    masked = Add(scores, row)
    weights = Softmax(masked)
    y = MatMul(weights, y_keys)
"""
ONE = "int64[1] one = {1}"
INPUTS = "float[1,n,4] x, float[1,total] mask, float[1,m,4] past"
MASK = ("mask", 1)


def decoder(label="total", body=ATTENTION, inputs=INPUTS, constants=ONE):
    proto = ranged_model(inputs, body, constants, 18, {})[0]
    length = proto.graph.input[1].type.tensor_type.shape.dim[1]
    length.Clear()
    if label:
        length.dim_param = label
    return read_model(proto, Settings())


@pytest.mark.parametrize("label", ["m + n", "n+m", "m + 1", "total", None])
def test_the_length_follows_from_the_past_and_the_new_tokens(label):
    model = decoder(label)
    unknown = sizes.resolve(model, {}, {})
    assert [each.name for each in unknown.open_axes] == ["n", "m"]
    assert unknown.filled(dict(zip(unknown.open_axes, (3, 5), strict=True)))["mask"] == (1, 8)
    assert sizes.resolve(model, {}, {"n": 3, "m": 5}).known["mask"] == (1, 8)
    assert sizes.resolve(model, {}, {"n": Span(1, 4), "m": 5}).spans[MASK] == Span(6, 9)
    ranged = sizes.resolve(model, {}, {"n": Span(1, 4), "m": Span(0, 16)})
    new, mask, past = ranged.ranges(model)
    assert (mask.low, mask.high, mask.sum_of) == (1, 16, (past, new))
    assert ranged.filled() == {"x": (1, 4, 4), "mask": (1, 16), "past": (1, 12, 4)}


@pytest.mark.parametrize("narrower", [{"n": 1}, {"m": Span(0, 8)}, {"n": 2, "m": 3}])
def test_a_narrowed_range_gives_what_it_gives_when_it_is_stated(narrower):
    model, wide = decoder(), {"n": Span(1, 4), "m": Span(0, 16)}
    shapes = sizes.with_named(model, sizes.resolve(model, {}, wide).extents, narrower)
    assert sizes.resolve(model, shapes, wide | narrower) == sizes.resolve(model, {}, wide | narrower)


def test_a_stated_length_is_kept():
    model, dims = decoder(), {"n": 1, "m": Span(0, 16)}
    mask, past = sizes.resolve(model, {"mask": (1, Span(1, 20))}, dims).ranges(model)
    assert (mask.high, mask.sum_of) == (20, (past, 1))
    assert sizes.resolve(model, {}, {"n": 1, "m": 2, "total": 7}).filled()["mask"] == (1, 7)


def test_a_cache_with_no_room_is_refused():
    with pytest.raises(InputError, match="no room for 9 new positions"):
        sizes.resolve(decoder(), {}, {"n": 9, "m": Span(0, 8)})


def test_the_mask_of_a_fused_attention_is_found_through_its_lengths():
    body = """
        count = ReduceSum(mask, one)
        lengths = Cast<to=6>(count)
        y, y_keys, y_values = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
            x, x, x, past, past, lengths, lengths)
    """
    model = decoder(body=body, inputs="float[1,n,4] x, int64[1,total] mask, float[1,1,m,4] past")
    assert sizes.resolve(model, {}, {"n": 3, "m": 5}).known["mask"] == (1, 8)


@pytest.mark.parametrize(
    ("label", "old", "new"),
    [
        ("m + n", "Concat<axis=1>(past, x)", "Add(past, x)"),
        ("total", "Unsqueeze(mask, one)", "Unsqueeze(longer, one) longer = Concat<axis=1>(mask, mask)"),
        ("total", "(past, x)", "(past, pooled) pooled = MaxPool<kernel_shape=[1]>(x)"),
        ("total", "Add(scores, row)", "Identity(scores) other = Add(y, row) y_other = Softmax(other)"),
    ],
)
def test_another_length_stays_open(label, old, new):
    model = decoder(label, ATTENTION.replace(old, new))
    assert [each.name for each in sizes.resolve(model, {}, {"n": 3, "m": 5}).open_axes] == [label]


@pytest.mark.parametrize("dims", [{"n": "1..3"}, {"n": "1"}, {"n": "2", "total": "1..7"}])
def test_the_bounded_model_is_right_and_flags_another_length(dims):
    model = assert_bounds(INPUTS, ATTENTION, ONE, m="0..8", **dims).model
    new = int(dims["n"][0])
    for length in (3, 4, 5, 6):
        feeds = {"x": np.ones((1, new, 4), "f"), "mask": np.ones((1, length), "f"), "past": np.ones((1, 3, 4), "f")}
        outputs = interface.cropped(model, runner(model.proto)(interface.padded(model, feeds)), 2)
        assert (outputs is not None) == (length == 3 + new)


def test_a_range_of_the_users_serves_a_mask_that_is_no_sum(tmp_path):
    body = ATTENTION.replace("(y_keys)", "(all) all = Concat<axis=1>(prefix, y_keys)")
    body = body.replace("MatMul(weights, y_keys)", "MatMul(weights, all)")
    proto = decoder(body=body, constants=f"{ONE}, float[1,1,4] prefix = {{1, 2, 3, 4}}").proto
    dims = {"n": 2, "m": "0..8", "total": "3..9"}
    report = rocmfix.freeze(proto, output=tmp_path / "bounded.onnx", dims=dims, target="ref")
    assert report.verdict == "pass" and any("total=9, m=6" in note for note in report.notes)


def test_a_sample_of_the_tokens_alone_gets_a_past_that_leaves_it_room(tmp_path):
    sample, dims = {"x": np.ones((1, 7, 4), np.float32)}, {"n": "1..7", "m": "0..8"}
    report = rocmfix.freeze(decoder().proto, output=tmp_path / "bounded.onnx", dims=dims, inputs=sample, target="ref")
    assert report.verdict == "pass" and any("at n=7, m=1;" in note for note in report.notes)


def test_freeze_needs_no_size_for_the_mask(tmp_path):
    path = tmp_path / "bounded.onnx"
    rocmfix.freeze(decoder("m + 1").proto, output=path, dims={"n": "1..3", "m": "0..8"}, target="ref")
    inputs = {each.name: each.type.tensor_type.shape.dim for each in onnx.load(path).graph.input}
    assert inputs["mask"][1].dim_value == 8 and "mask.size1" in inputs
