import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.rules.builder import Refusal
from rocmfix.rules.imaging import resize_mode, resize_spelling, resize_too_large
from rocmfix.rules.rule import Deployment, Symptom
from rocmfix.runners.migraphx.outcome import Failure
from tests import shared
from tests.rules import imaging_support as support
from tests.rules.harness import assert_repairs, facts_of, rewritten
from tests.rules.imaging_support import explained_by, ints, pick
from tests.shared import HAS_OLD_REFERENCE, Const, node_model, normal, text_model

(GATHER,), (RESPELL,) = resize_mode.RULE.repairs, resize_spelling.RULE.repairs
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
SCALES = (2, 0.5, 0.6, 1, 1.5, 1.7, 3)


def resize(x, scales=None, sizes=None, roi=None, opset=19, **attributes):
    scales, sizes = scales and Const(scales, np.float32), sizes and Const(sizes, np.int64)
    return node_model("Resize", x, roi, scales, *[sizes] * bool(sizes), opset=opset, **attributes)


def target(data, shape, count):
    """Scales or sizes for the last axes."""
    if pick(data, True, False):
        return {"scales": [1] * (len(shape) - count) + [pick(data, *SCALES) for _ in range(count)]}
    return {"sizes": [*shape[:-count], *ints(data, 1, 11, count)]}


@given(st.data())
def test_nearest(data):
    shape = ints(data, 2, 7, ints(data, 1, 4))
    x = (normal(*shape) * 20).astype(pick(data, np.float32, np.int8, np.int32, np.float16))
    modes = {"coordinate_transformation_mode": pick(data, *COORDINATES), "nearest_mode": pick(data, *ROUNDINGS)}
    assert not assert_repairs(GATHER, *resize(x, **target(data, shape, min(len(shape), 2)), **modes)).caveat


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@given(st.data())
def test_interpolation(mode, data):
    count = pick(data, 2, 1, 3)
    shape = [1, 2, *ints(data, 2, 7, count)]
    # onnx.reference, which does cubic mode on other than two axes, slips by a pixel at some symmetric coordinates.
    coordinates = [each for each in COORDINATES if count == 2 or mode == "linear" or each != "half_pixel_symmetric"]
    if HAS_OLD_REFERENCE:
        # The older onnx.reference aligns to the unrounded size, and misplaces an output of one pixel.
        coordinates = [each for each in coordinates if each not in ("align_corners", "pytorch_half_pixel")]
    model = resize(
        normal(*shape),
        **target(data, shape, count),
        mode=mode,
        coordinate_transformation_mode=pick(data, *coordinates),
        cubic_coeff_a=pick(data, -0.75, -0.5),
        antialias=pick(data, 0, 1),
        exclude_outside=pick(data, 0, 1),
    )
    assert_repairs(GATHER, *model)


@given(st.data())
def test_axes_and_aspect_ratio(data):
    model = resize(
        normal(1, 2, *ints(data, 4, 7, 2)),
        sizes=ints(data, 2, 9, 2),
        axes=pick(data, [2, 3], [3, 2]),
        mode=pick(data, "nearest", "linear", "cubic"),
        keep_aspect_ratio_policy=pick(data, "not_larger", "not_smaller", "stretch"),
    )
    assert_repairs(GATHER, *model)


@given(st.data())
def test_crop_with_constant_or_run_time_region(data):
    starts, ends = [pick(data, 0.2, -0.25, 0) for _ in "hw"], [pick(data, 0.7, 1.25, 1, 0.1) for _ in "hw"]
    roi = np.array([0, 0, *starts, 1, 1, *ends], np.float32)
    model = resize(
        normal(1, 2, 8, 7),
        sizes=[1, 2, pick(data, 4, 1, 9), pick(data, 3, 10)],
        roi=pick(data, Const(roi), roi),
        mode=pick(data, "linear", "nearest", "cubic"),
        nearest_mode=pick(data, *ROUNDINGS),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=10.0,
    )
    assert_repairs(GATHER, *model)


@given(st.data())
def test_before_opset_11(data):
    op_type, opset = pick(data, ("Resize", 10), ("Upsample", 9), ("Upsample", 7))
    scales = [1.0, 1.0, *(float(pick(data, *(s for s in SCALES if s >= 1 or opset == 10))) for _ in "hw")]
    inputs, attributes = ([], {"scales": scales}) if opset == 7 else ([Const(scales, np.float32)], {})
    x, mode = normal(1, 2, *ints(data, 2, 6, 2)), pick(data, "linear", "nearest")
    assert_repairs(GATHER, *node_model(op_type, x, *inputs, opset=opset, mode=mode, **attributes))


@given(st.data())
def test_respelling_keeps_one_resize(data):
    wanted = pick(data, {"scales": [2, 3]}, {"sizes": [8, 12]}, {"sizes": [4, 16], "antialias": 1})
    mode = "linear" if "antialias" in wanted else pick(data, "nearest", "linear")
    axes = pick(data, [2, 3], [3, 2], [2, 3] if HAS_OLD_REFERENCE else [-2, -1])
    model = resize(normal(1, 2, 4, 4), **wanted, mode=mode, axes=axes, keep_aspect_ratio_policy="stretch")
    assert [node.op_type for node in assert_repairs(RESPELL, *model).nodes] == ["Resize"]


def test_integers_are_exact_only_where_no_rounding_is_in_doubt():
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 4, 5)).astype(np.uint8)
    assert not assert_repairs(GATHER, *resize(x, scales=[1, 1, 2, 2], mode="linear")).caveat
    for mode in ("linear", "cubic"):
        proto, feeds = resize(x, scales=[1, 1, 1.7, 3], mode=mode)
        fixed, drafted = rewritten(GATHER, proto, feeds)
        got, want = (shared.reference().run(each, feeds)[0] for each in (fixed, facts_of(proto, feeds).model))
        assert drafted.caveat and got.dtype == np.uint8
        assert np.abs(got.astype(int) - want).max() <= 1


def test_a_long_axis_has_the_reference_weights():
    assert_repairs(GATHER, *resize(normal(1, 1, 2, 1920) * 4, sizes=[1, 1, 3, 1333], mode="cubic"), migraphx=False)


@pytest.mark.parametrize(
    ("old", "new", "attributes", "taps"),
    [
        ((540, 960), (1080, 1920), {"mode": "linear"}, 4),
        ((720, 1280), (1080, 1920), {"mode": "cubic"}, 16),
        ((1080, 1920), (224, 224), {"mode": "linear"}, 4),
        ((1080, 1920), (224, 224), {"mode": "cubic", "antialias": 1}, 20 * 35),
    ],
)
def test_1080p_stays_small(old, new, attributes, taps):
    proto, _ = resize(np.empty((1, 3, *old), np.float32), sizes=[1, 3, *new], **attributes)
    fixed, drafted = support.drafted_without_running(GATHER, proto)
    assert support.constant_bytes(drafted) < 200_000 and len(drafted.nodes) < 25
    assert support.operations(fixed) <= 4 * (2 * taps * 3 * new[0] * new[1])


def test_the_batch_may_stay_open():
    proto, _ = resize(normal(1, 2, 3, 3), scales=[1, 1, 2, 2], mode="cubic")
    dynamic, feeds = resize(normal(3, 2, 3, 3), scales=[1, 1, 2, 2], mode="cubic")
    expected = shared.reference().run(facts_of(dynamic, feeds).model, feeds)
    dynamic.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    fixed, _ = support.drafted_without_running(GATHER, proto, dynamic)
    np.testing.assert_allclose(shared.reference().run(fixed, feeds), expected, atol=1e-5)


X = normal(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("repair", "model", "reason"),
    [
        (GATHER, node_model("Resize", X, None, np.ones(4, np.float32)), "--pin"),
        (GATHER, resize(X, sizes=[1, 2, 4, 1 << 23]), "limit"),
        (RESPELL, resize(X, scales=[1, 1, 2, 2]), "no attribute"),
        (RESPELL, resize(X, scales=[1, 1, 0.5, 0.5], mode="linear", antialias=1), "antialias"),
        (RESPELL, resize(X, sizes=[1080, 1920], axes=[2, 3]), "so large"),
    ],
)
def test_refusals(repair, model, reason):
    with pytest.raises(Refusal, match=reason):
        support.drafted_without_running(repair, model[0])


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (resize(X, scales=[1, 1, 2, 2], mode="linear"), "healthy"),
        (resize(X, scales=[1, 1, 2, 2], mode="cubic"), "resize-mode"),
        (resize(X, scales=[1, 1, 0.5, 0.5], mode="linear", antialias=1), "resize-mode"),
        (resize(np.abs(X * 50).astype(np.uint8), scales=[1, 1, 2, 2], mode="linear"), "resize-mode"),
        (resize(X, scales=[2, 2], axes=[2, 3]), "resize-spelling"),
        (resize(X, sizes=[1, 2, 8, 8], keep_aspect_ratio_policy="stretch"), "resize-spelling"),
        (resize(X, scales=[1, 1, 1.2, 2], mode="linear"), "resize-rounding"),
        (node_model("Resize", X, Const([1, 1, 2, 2], np.float32), opset=10, mode="linear"), "resize-old-opset"),
    ],
)
def test_detection(model, code):
    assert explained_by(*model) == code


def test_after_a_transpose():
    proto = text_model("""g (float[1,3,3,2] x) => (float[1,2,6,6] y) <float[4] s = {1,1,2,2}> {
        t = Transpose <perm = [0,3,1,2]> (x)  r = Relu(t)  y = Resize <mode = "linear"> (r, "", s) }""")
    feeds = {"x": normal(1, 3, 3, 2)}
    assert explained_by(proto, feeds, "Resize") == "resize-after-transpose"
    assert_repairs(GATHER, proto, feeds, "Resize")


def test_only_a_large_result_explains_a_hang():
    def detected(sizes):
        site = facts_of(*resize(X, sizes=sizes)).site(0)
        return resize_too_large.RULE.detect(Symptom(site, Failure("parse", "hang", ""), None))

    assert detected([1, 2, 1080, 1920]) and not detected([1, 2, 8, 8])


def test_huge_index_tables_get_a_warning():
    def warning(channels):
        proto, _ = resize(np.empty((1, channels, 540, 960), np.float32), scales=[1, 1, 2, 2], mode="linear")
        return resize_too_large.RULE.predict(support.static_facts(proto).site(0), Deployment())

    assert "MiB" in warning(21) and warning(3) is None


def test_prediction_needs_a_named_release():
    site = facts_of(*resize(X, scales=[1, 1, 2, 2], mode="cubic")).site(0)
    predicted = [bool(resize_mode.RULE.predict(site, Deployment(each))) for each in ("6.2", None)]
    assert predicted == [True, False]
