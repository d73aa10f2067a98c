"""Pad, convolution, pooling and their inverses."""

import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from rocmfix.rules.builder import Refusal
from rocmfix.rules.imaging import (
    col2im,
    conv_padding,
    conv_transpose_attribute,
    lrn,
    max_unpool,
    maxpool_indices,
    pad_mode,
    pool_attribute,
    space_to_depth_mode,
)
from rocmfix.rules.rule import Deployment
from tests.rules import imaging_support as support
from tests.rules.harness import assert_repairs, facts_of
from tests.rules.imaging_support import assert_gives, explained_by, ints, pick
from tests.shared import Const, needs_new_reference, node_model, normal

(PAD,), (INDICES,) = pad_mode.RULE.repairs, maxpool_indices.RULE.repairs
X = normal(1, 2, 5, 5)


def int64s(*values):
    return Const(values, np.int64)


@given(st.data())
def test_repeating_pads(data):
    shape, mode = ints(data, 1, 4, ints(data, 1, 3)), pick(data, "wrap", "reflect", "edge")
    pads, x = ints(data, 0, 7, 2 * len(shape)), normal(*shape)
    expected = np.pad(x, np.reshape(pads, (2, -1)).T, mode)
    assert_gives(PAD, *node_model("Pad", x, int64s(*pads), opset=19, mode=mode), expected)


@given(st.data())
def test_pads_that_crop_on_listed_axes(data):
    axes, mode = pick(data, [0, 2], [-1, 1], [1]), pick(data, "constant", "wrap", "reflect", "edge")
    value = pick(data, None, np.float32(2.5), Const(-3, np.float32), Const(-np.inf, np.float32))
    pads = int64s(*ints(data, -2, 2, 2 * len(axes)))
    assert_repairs(PAD, *node_model("Pad", normal(7, 7, 8), pads, value, int64s(*axes), opset=19, mode=mode))


@given(st.data())
def test_pads_as_attributes(data):
    mode, pads = pick(data, "constant", "reflect", "edge"), ints(data, -2, 2, 4)
    assert_repairs(PAD, *node_model("Pad", normal(7, 8), opset=pick(data, 7, 10), mode=mode, pads=pads, value=1.5))


def test_pad_value_beyond_float32():
    model = node_model("Pad", np.arange(3), int64s(1, 2), Const(2**40 + 1, np.int64))
    assert_repairs(PAD, *model)


def test_padding_a_long_signal_stores_only_the_borders():
    proto, _ = node_model("Pad", np.empty((1, 480_000), np.float32), int64s(0, 200, 0, 200), opset=19, mode="wrap")
    assert support.constant_bytes(support.drafted_without_running(PAD, proto)[1]) < 2000


def test_edge_mode_is_predicted_to_fail_before_rocm_7():
    site = facts_of(*node_model("Pad", normal(3), int64s(1, 1), mode="edge")).site(0)
    assert pad_mode.RULE.predict(site, Deployment("6.4")) and not pad_mode.RULE.predict(site, Deployment("7.0"))


@pytest.mark.parametrize("repair", conv_transpose_attribute.RULE.repairs, ids=["crop", "overlap"])
@given(st.data())
def test_conv_transpose(repair, data):
    rank, groups = pick(data, 2, 1, 3), pick(data, 1, 2)
    sizes, kernel = ints(data, 3, 4, rank), ints(data, 1, 3, rank)
    strides, dilations = ints(data, 1, 3, rank), ints(data, 1, 2, rank)
    full = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(sizes, kernel, strides, dilations, strict=True)]
    padding = pick(
        data,
        {"pads": ints(data, 0, 1, 2 * rank)},
        {"auto_pad": pick(data, "SAME_UPPER", "SAME_LOWER", "VALID")},
        {"output_shape": [max(n - ints(data, 0, 3), 4) if n > 4 else n for n in full]},
    )
    model = node_model(
        "ConvTranspose",
        normal(2, 2 * groups, *sizes),
        pick(data, Const, np.asarray)(normal(2 * groups, 2, *kernel, seed=1)),
        *pick(data, [], [Const(normal(2 * groups))]),
        opset=pick(data, 17, 9),
        group=groups,
        strides=strides,
        dilations=dilations,
        output_padding=[ints(data, 0, stride - 1) for stride in strides],
        **padding,
    )
    assert_repairs(repair, *model)


@given(st.data())
def test_conv(data):
    rank, groups = pick(data, 2, 1, 3), pick(data, 1, 2)
    padding = pick(
        data,
        {"auto_pad": pick(data, "SAME_UPPER", "SAME_LOWER", "VALID")},
        {"pads": [1, *ints(data, 0, 2, 2 * rank - 1)], "dilations": ints(data, 1, 2, rank)},
    )
    x, weights = normal(1, 2 * groups, *ints(data, 5, 6, rank)), Const(normal(2, 2, *ints(data, 1, 3, rank)))
    model = node_model("Conv", x, weights, Const(normal(2)), group=groups, strides=ints(data, 1, 3, rank), **padding)
    assert_repairs(conv_padding.RULE.repairs[0], *model)


def pooling(data):
    rank = pick(data, 2, 1, 3)
    kernel = ints(data, 1, 3, rank)
    explicit = {
        "pads": [ints(data, 0, size - 1) for size in kernel * 2],
        "dilations": ints(data, 1, 2, rank),
        "ceil_mode": pick(data, 1, 0),
        "strides": ints(data, 1, 3, rank),
    }
    automatic = {
        "auto_pad": pick(data, "SAME_UPPER", "SAME_LOWER", "VALID"),
        "strides": [ints(data, 1, size) for size in kernel],
    }
    return [2, 2, *ints(data, 5, 7, rank)], {"kernel_shape": kernel, **pick(data, explicit, explicit, automatic)}


@pytest.mark.parametrize("repair", pool_attribute.RULE.repairs, ids=["pad", "gather"])
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@given(st.data())
def test_pooling(repair, op_type, data):
    shape, attributes = pooling(data)
    own = {"AveragePool": {"count_include_pad": pick(data, 0, 1)}, "LpPool": {"p": pick(data, 2, 1, 3)}}
    x = (normal(*shape) * 9).astype(pick(data, np.float32, np.int8) if op_type == "MaxPool" else np.float32)
    assert_repairs(repair, *node_model(op_type, x, opset=22, **attributes, **own.get(op_type, {})))


@needs_new_reference("leaves the overhang out of the count")
@pytest.mark.parametrize("repair", pool_attribute.RULE.repairs, ids=["pad", "gather"])
def test_a_dilated_average_counts_its_overhang(repair):
    window = {"kernel_shape": [2, 3], "dilations": [2, 1], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    assert_repairs(repair, *node_model("AveragePool", normal(1, 1, 6, 6), opset=22, **window))


def test_dilations_are_predicted_to_fail_before_rocm_6_1():
    site = support.static_facts(node_model("MaxPool", X, dilations=[2, 2], **HALVE)[0]).site(0)
    assert [bool(pool_attribute.RULE.predict(site, Deployment(each))) for each in ("6.0", "6.1")] == [True, False]


@given(st.data())
def test_maxpool_indices_with_ties(data):
    shape, attributes = pooling(data)
    x = normal(*shape).round().astype(pick(data, np.float32, np.int8))
    order = pick(data, 0, 1)
    assert_repairs(INDICES, *node_model("MaxPool", x, outputs=2, opset=22, storage_order=order, **attributes))


@given(st.data())
def test_max_unpool(data):
    rank = pick(data, 2, 1, 3)
    shape, kernel = [2, 2, *ints(data, 2, 3, rank)], ints(data, 2, 3, rank)
    indices = np.random.default_rng(0).permutation(math.prod(shape) * 2)[: math.prod(shape)].reshape(shape)
    wanted = pick(data, [], [int64s(2, 2, *(size * k + 1 for size, k in zip(shape[2:], kernel, strict=True)))])
    opset = pick(data, 17, 9)
    model = node_model("MaxUnpool", normal(*shape), indices, *wanted, opset=opset, kernel_shape=kernel, strides=kernel)
    assert_repairs(max_unpool.RULE.repairs[0], *model)


@given(st.data())
def test_col2im(data):
    rank = pick(data, 2, 1, 3)
    sizes, kernel, strides, dilations = (np.array(ints(data, *each, rank)) for each in ((5, 7), (1, 3), (1, 3), (1, 2)))
    pads = ints(data, 0, 2, 2 * rank)
    counts = (sizes + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1) // strides + 1
    inputs = normal(2, 2 * kernel.prod(), counts.prod()), int64s(*sizes), int64s(*kernel)
    model = node_model("Col2Im", *inputs, opset=18, pads=pads, strides=strides, dilations=dilations)
    # ONNX Runtime misplaces the blocks of a padded volume.
    assert_gives(col2im.RULE.repairs[0], *model, ReferenceEvaluator(model[0]).run(None, model[1])[0])


@given(st.data())
def test_space_and_depth(data):
    block = pick(data, 2, 3)
    x = normal(2, 2 * block**2, block, 2 * block)
    op_type, attributes = pick(data, ("SpaceToDepth", {}), ("DepthToSpace", {"mode": pick(data, "CRD", "DCR")}))
    assert_repairs(space_to_depth_mode.RULE.repairs[0], *node_model(op_type, x, blocksize=block, **attributes))


def test_space_to_depth_with_channels_first():
    model = node_model("SpaceToDepth", normal(1, 2, 4, 6), opset=28, blocksize=2, mode="CRD")
    if "mode" not in onnx.defs.get_schema("SpaceToDepth").attributes:
        pytest.skip("this onnx has no SpaceToDepth mode")
    assert explained_by(*model) == "space-to-depth-mode"
    assert_repairs(space_to_depth_mode.RULE.repairs[0], *model)


@given(st.data())
def test_lrn(data):
    x, size = normal(2, 5, *ints(data, 1, 3, pick(data, 2, 1, 3))), ints(data, 1, 6)
    sums = [(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(axis=1) for c in range(5)]
    expected = x / (2 + 0.5 / size * np.stack(sums, axis=1)) ** 0.75
    assert_gives(lrn.RULE.repairs[0], *node_model("LRN", x, size=size, alpha=0.5, bias=2.0), expected)


WEIGHTS = Const(normal(2, 2, 3, 3))
HALVE = {"kernel_shape": [2, 2], "strides": [2, 2]}


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (node_model("Pad", normal(4), int64s(1, 2), mode="reflect"), "healthy"),
        (node_model("Pad", normal(4), int64s(1, 2), opset=19, mode="wrap"), "pad-mode"),
        (node_model("Pad", normal(4), int64s(-1, 2), mode="edge"), "pad-mode"),
        (node_model("Pad", normal(4), int64s(1, 2), np.float32(3)), "pad-mode"),
        (node_model("Pad", normal(4), int64s(1, 2), Const(-np.inf, np.float32)), "pad-mode"),
        (node_model("Pad", normal(4), np.array([1, 2])), None),
        (node_model("Conv", X, WEIGHTS, auto_pad="VALID", pads=[0] * 4), "conv-padding"),
        (node_model("ConvTranspose", X, WEIGHTS, auto_pad="SAME_UPPER"), "conv-transpose-attribute"),
        (node_model("ConvTranspose", normal(1, 1, 3), Const(normal(1, 2, 3))), "conv-transpose-attribute"),
        (
            node_model("ConvTranspose", X, WEIGHTS, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
            "conv-transpose-attribute",
        ),
        (node_model("MaxPool", X, opset=22, ceil_mode=1, pads=[1] * 4, **HALVE), "pool-attribute"),
        (
            node_model("LpPool", X, opset=22, ceil_mode=1, kernel_shape=[3, 3], strides=[3, 1], pads=[0, 0, 1, 0]),
            "pool-attribute",
        ),
        (node_model("MaxPool", X, outputs=2, **HALVE), "maxpool-indices"),
        (node_model("MaxUnpool", X, np.arange(50).reshape(X.shape), **HALVE), "max-unpool"),
        (node_model("Col2Im", normal(1, 2, 3), int64s(4), int64s(2), opset=18), "col2im"),
        (node_model("LRN", X, size=3, alpha=0.5), "lrn"),
    ],
)
def test_detection(model, code):
    assert explained_by(*model) == code


@pytest.mark.parametrize(
    ("repair", "model", "reason"),
    [
        (PAD, node_model("Pad", normal(4), np.array([1, 2])), "--pin"),
        (PAD, node_model("Pad", normal(4), int64s(1, 2), domain="com.microsoft"), "not the standard"),
        (PAD, node_model("Pad", normal(0), int64s(1, 2), mode="edge"), "empty axis"),
        (INDICES, node_model("MaxPool", X, **HALVE), "nothing reads"),
        (conv_padding.RULE.repairs[0], node_model("Conv", X, WEIGHTS), "no padding"),
    ],
)
def test_refusals(repair, model, reason):
    with pytest.raises(Refusal, match=reason):
        support.drafted_without_running(repair, model[0])
