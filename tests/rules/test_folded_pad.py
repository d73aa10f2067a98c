"""A Pad that MIGraphX merges into the node after it."""

import numpy as np
import pytest

from rocmfix.graph.load import load
from rocmfix.rules.builder import Refusal
from rocmfix.rules.imaging import folded_pad
from tests.rules.harness import assert_repairs, on_migraphx, rewritten
from tests.rules.imaging_support import explained_by
from tests.shared import assert_same_numbers, check, fix, normal, on_onnxruntime, text_model

(REPAIR,) = folded_pad.RULE.repairs
BORDER, CHANNELS = "0,0,1,2,0,0,2,1", "0,1,1,1,0,0,1,1"
CONV, PADDED_CONV = "Conv(padded, w)", "Conv<pads=[1,1,1,1]>(padded, w)"
MAX_POOL, LP_POOL = "MaxPool<kernel_shape=[3,3]>(padded)", "LpPool<kernel_shape=[3,3]>(padded)"


def padded(reader, value, pads=BORDER, mode="constant"):
    """The input is negative, so that a border of zeros shows in a maximum."""
    channels = 3 if pads == CHANNELS else 2
    model = text_model(f"""
        g (float[1,2,5,6] x, float[2,{channels},3,3] w) => (float[?,?,?,?] y)
        <int64[8] pads = {{{pads}}}, float value = {{{value}}}> {{
            padded = Pad<mode="{mode}">(x, pads{", value" if mode == "constant" else ""})
            y = {reader}
        }}""")
    feeds = {"x": -np.abs(normal(1, 2, 5, 6)) - 1, "w": normal(2, channels, 3, 3)}
    if ", w" not in reader:
        del model.graph.input[1], feeds["w"]
    return model, feeds


def assert_fixed(model, feeds, path):
    report = fix(model, path, inputs=feeds)
    assert not report.errors
    outcome = on_migraphx(load(path), feeds)
    assert_same_numbers([each.array() for each in outcome.outputs], on_onnxruntime(model, feeds))
    return report


@pytest.mark.parametrize(
    ("reader", "value", "pads", "words"),
    [
        (CONV, 0.5, BORDER, "0 in place of 0.5"),
        (PADDED_CONV, 0, BORDER, "own padding"),
        ('Conv<auto_pad="SAME_UPPER", strides=[2,2]>(padded, w)', 0, BORDER, "own padding"),
        (CONV, 0, CHANNELS, "channel"),
        (MAX_POOL, 0, BORDER, "out of the maximum"),
        (MAX_POOL, 0, CHANNELS, "channel"),
        ("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(padded)", 2, BORDER, "out of the maximum"),
        ("GlobalMaxPool(padded)", 0, BORDER, "out of the maximum"),
        (LP_POOL, 3, BORDER, "0 in place of 3"),
        ("LpPool<kernel_shape=[1,1]>(padded)", 0, "0,0,3,3,0,0,3,3", "only padding"),
        ("GlobalLpPool(padded)", 3, BORDER, "0 in place of 3"),
    ],
)
def test_it_is_explained_and_repaired(reader, value, pads, words, tmp_path):
    model, feeds = padded(reader, value, pads)
    (finding,) = check(model, inputs=feeds).errors
    assert finding.code == "folded-pad" and words in finding.message
    assert_repairs(REPAIR, model, feeds, model.graph.node[1].op_type)
    assert_fixed(model, feeds, tmp_path / "fixed.onnx")


@pytest.mark.parametrize(
    ("reader", "value", "pads", "mode"),
    [
        (CONV, 0.5, "0,0,-1,2,0,0,1,-1", "constant"),
        (MAX_POOL, 0, "0,0,-1,0,0,0,0,-1", "constant"),
        (PADDED_CONV, 0, BORDER, "wrap"),
    ],
)
def test_a_pad_that_is_wrong_by_itself_too(reader, value, pads, mode, tmp_path):
    model, feeds = padded(reader, value, pads, mode)
    model.opset_import[0].version = 19
    assert_fixed(model, feeds, tmp_path / "fixed.onnx")


def test_the_output_padding_of_a_conv_transpose_is_a_pad_too(tmp_path):
    model = text_model("""
        g (float[1,2,3,3] x, float[2,2,3,3] w) => (float[1,2,8,8] y) {
            padded = ConvTranspose<strides=[2,2], output_padding=[1,1]>(x, w)
            y = Conv<pads=[1,1,1,1]>(padded, w)
        }""")
    feeds = {"x": normal(1, 2, 3, 3), "w": normal(2, 2, 3, 3)}
    assert explained_by(model, feeds, "Conv") == "folded-pad"
    assert_fixed(model, feeds, tmp_path / "fixed.onnx")


@pytest.mark.parametrize(
    ("reader", "value", "mode"),
    [
        (CONV, 0, "constant"),
        (PADDED_CONV, 0, "reflect"),
        (MAX_POOL, 0, "edge"),
        ("AveragePool<kernel_shape=[3,3]>(padded)", 3, "constant"),
        ("GlobalAveragePool(padded)", 3, "constant"),
    ],
)
def test_other_pairs_are_healthy(reader, value, mode):
    assert explained_by(*padded(reader, value, mode=mode)) == "healthy"


def test_an_integer_convolution_is_healthy():
    model = text_model("""
        g (int8[1,1,3,3] x, int8[1,1,2,2] w) => (int32[1,1,4,4] y)
        <int64[8] pads = {0,0,1,1,0,0,1,1}, int8 value = {5}> {
            padded = Pad(x, pads, value)
            y = ConvInteger(padded, w)
        }""")
    assert explained_by(model, {"x": np.ones((1, 1, 3, 3), np.int8), "w": np.ones((1, 1, 2, 2), np.int8)}) == "healthy"


def test_the_repair_leaves_other_nodes_alone():
    with pytest.raises(Refusal):
        rewritten(REPAIR, *padded(CONV, 0, mode="reflect"), "Conv")
