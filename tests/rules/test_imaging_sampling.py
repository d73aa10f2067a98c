"""Operators that read an image at run-time positions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.rules.builder import Refusal
from rocmfix.rules.imaging import affine_grid, deform_conv, grid_sample, max_roi_pool, roi_align
from tests.rules import imaging_support as support
from tests.rules.harness import assert_repairs, on_migraphx, rewritten
from tests.rules.imaging_support import explained_by, ints, pick
from tests.shared import Const, node_model, normal

(GRID_SAMPLE,), (ROI_ALIGN,) = grid_sample.RULE.repairs, roi_align.RULE.repairs
(MAX_ROI_POOL,) = max_roi_pool.RULE.repairs
X = normal(2, 2, 6, 7)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@given(st.data())
def test_grid_sample(mode, data):
    rank = pick(data, 2, 1) if mode == "cubic" else pick(data, 2, 3, 1)
    opset = pick(data, 20, 16) if rank == 2 else 20
    # ONNX Runtime and onnx.reference part ways on cubic mode past a border, and only the latter does one axis.
    paddings = ["zeros", "reflection"] + ["border"] * (rank == 2 or mode != "cubic")
    model = node_model(
        "GridSample",
        normal(2, 2, *ints(data, 2, 5, rank)),
        normal(2, *[3] * rank, rank, seed=1) * pick(data, 1, 3),
        opset=opset,
        mode=f"bi{mode}" if opset == 16 and mode != "nearest" else mode,
        padding_mode=pick(data, *paddings),
        align_corners=pick(data, 0, 1),
    )
    assert_repairs(GRID_SAMPLE, *model)


def test_a_grid_that_is_not_finite_reads_nothing_outside_the_image():
    grid = np.array([np.nan, 0, np.inf, -np.inf, 1e30, 0], np.float32).reshape(1, 1, 3, 2)
    proto, feeds = node_model("GridSample", X[:1], grid, mode="nearest")
    outcome = on_migraphx(rewritten(GRID_SAMPLE, proto, feeds)[0], feeds)
    assert outcome.failure is None and not outcome.outputs[0].array().any()


@given(st.data())
def test_affine_grid(data):
    rank = pick(data, 2, 3)
    size = Const([2, 3, *ints(data, 2, 5, rank)], np.int64)
    model = node_model("AffineGrid", normal(2, rank, rank + 1), size, opset=20, align_corners=pick(data, 0, 1))
    assert_repairs(affine_grid.RULE.repairs[0], *model)


@given(st.data())
def test_deform_conv(data):
    kernel, strides, dilations = (np.array(ints(data, 1, high, 2)) for high in (3, 2, 2))
    pads, groups, fields = ints(data, 0, 1, 4), pick(data, 1, 2), pick(data, 1, 2)
    counts = (np.array([5, 6]) + pads[:2] + pads[2:] - (kernel - 1) * dilations - 1) // strides + 1
    taps = fields * math.prod(kernel)
    model = node_model(
        "DeformConv",
        normal(2, 4, 5, 6),
        Const(normal(2, 4 // groups, *kernel, seed=1)),
        normal(2, 2 * taps, *counts, seed=2),
        *pick(data, [], [Const(normal(2)), normal(2, taps, *counts, seed=3)]),
        opset=19,
        group=groups,
        offset_group=fields,
        pads=pads,
        strides=strides,
        dilations=dilations,
    )
    assert_repairs(deform_conv.RULE.repairs[0], *model)


def regions(seed):
    """Some are tiny, and some reach past the image."""
    generator = np.random.default_rng(seed)
    starts = generator.uniform(-3, 8, (5, 2))
    return np.hstack([starts, starts + generator.uniform(0, 2.5, (5, 2)) ** 2]).astype(np.float32)


BATCH = np.array([0, 1, 1, 0, 1])


@given(st.data())
def test_roi_align(data):
    coordinates = pick(data, "half_pixel", "output_half_pixel")
    model = node_model(
        "RoiAlign",
        X,
        regions(ints(data, 0, 99)),
        BATCH,
        **pick(data, {"coordinate_transformation_mode": coordinates}, {"opset": 10}),
        mode=pick(data, "avg", "max"),
        output_height=ints(data, 1, 3),
        output_width=ints(data, 1, 3),
        sampling_ratio=ints(data, 1, 3),
        spatial_scale=pick(data, 1.0, 0.5),
    )
    assert_repairs(ROI_ALIGN, *model)


@given(st.data())
def test_max_roi_pool(data):
    rois = np.hstack([BATCH[:, None], regions(ints(data, 0, 99)).round()]).astype(np.float32)
    model = node_model("MaxRoiPool", X, rois, pooled_shape=ints(data, 1, 3, 2), spatial_scale=pick(data, 1.0, 0.5))
    assert_repairs(MAX_ROI_POOL, *model)


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (node_model("GridSample", X, normal(2, 3, 3, 2)), "healthy"),
        (node_model("GridSample", X, normal(2, 3, 3, 2), mode="bicubic"), "grid-sample"),
        (node_model("GridSample", normal(1, 1, 2, 2, 2), normal(1, 2, 2, 2, 3), opset=20), "grid-sample"),
        (node_model("AffineGrid", normal(1, 2, 3), Const([1, 1, 2, 2], np.int64), opset=20), "affine-grid"),
        (node_model("DeformConv", X, Const(normal(1, 2, 1, 1)), normal(2, 2, 6, 7), opset=19), "deform-conv"),
        (node_model("RoiAlign", X, np.float32([[2, 2, 2.2, 2.2]]), BATCH[:1], sampling_ratio=2), "roi-align"),
        (node_model("MaxRoiPool", X, np.float32([[0, 1, 1, 3, 3]]), pooled_shape=[2, 2]), "max-roi-pool"),
    ],
)
def test_detection(model, code):
    assert explained_by(*model) == code


FEATURES = np.empty((1, 512, 38, 50), np.float32)


@pytest.mark.parametrize(
    ("repair", "model", "reason"),
    [
        (ROI_ALIGN, node_model("RoiAlign", X, regions(0), BATCH), "fixed ratio"),
        (MAX_ROI_POOL, node_model("MaxRoiPool", FEATURES, normal(300, 5), pooled_shape=[7, 7]), "RoiAlign"),
        (GRID_SAMPLE, node_model("GridSample", normal(*[2] * 6), normal(*[2] * 5, 4), opset=20, mode="cubic"), "limit"),
    ],
)
def test_refusals(repair, model, reason):
    with pytest.raises(Refusal, match=reason):
        support.drafted_without_running(repair, model[0])
