import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rocmfix.findings import Difference
from rocmfix.rules.builder import Refusal
from rocmfix.rules.indexing import (
    compress_constant_mask,
    cumsum_run_time_axis,
    eye_like_diagonal,
    gather_indices,
    reverse_sequence_lengths,
    scatter_indices,
    scatter_mean,
    slice_bounds,
    tensor_scatter,
    tf_idf_vectorizer,
    tile_many_repeats,
    trilu_multiplies,
)
from rocmfix.rules.rule import Symptom
from rocmfix.runners.migraphx.outcome import Failure
from tests.rules.explained import explanation
from tests.rules.harness import assert_repairs, facts_of, rewritten
from tests.shared import HAS_OLD_REFERENCE, Const, node_model, normal

LARGEST = np.iinfo(np.int64).max
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)
matrices = st.lists(st.integers(1, 4), min_size=2, max_size=4)
randoms = st.integers(0, 1000).map(np.random.default_rng)
fed_or_stored = st.sampled_from([np.asarray, Const])


def needs_opset(version):
    return pytest.mark.skipif(onnx.defs.onnx_opset_version() < version, reason=f"this onnx lacks opset {version}")


def any_axis(data, rank):
    return data.draw(st.integers(-rank, rank - 1))


@pytest.mark.parametrize("repair", slice_bounds.RULE.repairs[1:], ids=lambda each: each.rewrite.__name__)
@given(shape=shapes, data=st.data())
def test_slice_keeps_the_same_positions(repair, shape, data):
    shape = [size + 2 for size in shape]
    axes = data.draw(st.permutations(range(-len(shape), 0)))[: data.draw(st.integers(1, len(shape)))]
    cuts = []
    for axis in axes:
        step = data.draw(st.sampled_from([1, 2, 3, -1, -2, -3, 100, -100]))
        low = data.draw(st.sampled_from([0, -shape[axis], -100, -LARGEST]))
        high = data.draw(st.sampled_from([2, -1, 100, LARGEST]))
        cuts.append((low, high, axis, step) if step > 0 else (high, low, axis, step))
    columns = [Const(each, np.int64) for each in zip(*cuts, strict=True)]
    assert_repairs(repair, *node_model("Slice", normal(*shape), *columns))


@given(shape=matrices, opset=st.sampled_from([9, 10, 13]), step=st.integers(1, 2))
def test_slice_gets_its_default_axes(shape, opset, step):
    x = normal(5, *shape)
    if opset == 9:
        model = node_model("Slice", x, starts=[1], ends=[4], opset=9)
    else:
        model = node_model("Slice", x, Const([1]), Const([4]), None, Const([step]), opset=opset)
    assert_repairs(slice_bounds.RULE.repairs[0], *model)


@given(shape=shapes, rng=randoms, kind=fed_or_stored, dtype=st.sampled_from([np.int32, np.int64]), data=st.data())
def test_gather_elements(shape, rng, kind, dtype, data):
    axis = any_axis(data, len(shape))
    picked = [int(rng.integers(1, size + 1)) for size in shape]
    picked[axis] = int(rng.integers(1, 6))
    indices = rng.integers(-shape[axis], shape[axis], picked).astype(dtype)
    model = node_model("GatherElements", normal(*shape), kind(indices), axis=axis)
    assert_repairs(gather_indices.RULE.repairs[0], *model)


@given(shape=shapes, rng=randoms, kind=fed_or_stored, extra=st.lists(st.integers(1, 3), max_size=2))
def test_gather_nd(shape, rng, kind, extra):
    batch = int(rng.integers(len(shape)))
    indexed = np.array(shape[batch : int(rng.integers(batch, len(shape))) + 1])
    indices = rng.integers(-indexed, indexed, (*shape[:batch], *extra, len(indexed)))
    model = node_model("GatherND", normal(*shape), kind(indices), batch_dims=batch)
    assert_repairs(gather_indices.RULE.repairs[1], *model)


def scatter_model(op, shape, rng, kind, reduction, dtype=np.float32, opset=18):
    """Duplicate indices are defined only under a reduction."""
    attributes = {} if reduction == "none" else {"reduction": reduction}
    if op == "ScatterND":
        indexed = np.array(shape[: int(rng.integers(len(shape))) + 1])
        outer = [(), (1,)][rng.integers(2)] if reduction == "none" else (2, 3)
        indices, updated = rng.integers(-indexed, indexed, (*outer, len(indexed))), (*outer, *shape[len(indexed) :])
    else:
        axis = attributes["axis"] = int(rng.integers(-len(shape), len(shape)))
        updated = list(shape)
        updated[axis] = 1 if reduction == "none" else 5
        indices = rng.integers(-shape[axis], shape[axis], updated)
    x, updates = (np.asarray(rng.uniform(-100, 100, each)).astype(dtype) for each in (shape, updated))
    return node_model(op, x, kind(indices), updates, opset=opset, **attributes)


scatters = st.sampled_from(["ScatterND", "ScatterElements"])


@given(scatters, shapes, randoms, fed_or_stored, st.sampled_from(["none", "add", "mul", "min", "max"]))
def test_scatter_wraps_indices(op, shape, rng, kind, reduction):
    assert_repairs(scatter_indices.RULE.repairs[0], *scatter_model(op, shape, rng, kind, reduction))


def test_scatter_of_opset_9():
    model = scatter_model("Scatter", [3, 4], np.random.default_rng(0), Const, "none", opset=9)
    assert_repairs(scatter_indices.RULE.repairs[0], *model)


@needs_opset(29)
@given(scatters, shapes, randoms, fed_or_stored, st.sampled_from([np.float32, np.float16, np.int8, np.int64]))
def test_scatter_mean(op, shape, rng, kind, dtype):
    assert_repairs(scatter_mean.RULE.repairs[0], *scatter_model(op, shape, rng, kind, "mean", dtype, 29), rtol=2e-3)


@needs_opset(24)
@given(shape=matrices, rng=randoms, mode=st.sampled_from(["linear", "circular", None]))
def test_tensor_scatter(shape, rng, mode):
    axis, updated = int(rng.integers(1, len(shape))), list(shape)
    updated[axis] = int(rng.integers(shape[axis])) + 1
    starts = rng.integers(9 if mode == "circular" else shape[axis] - updated[axis] + 1, size=shape[0])
    inputs = [normal(*shape), normal(*updated, seed=1), *([starts] if mode else [])]
    model = node_model("TensorScatter", *inputs, opset=24, axis=axis - len(shape), mode=mode or "linear")
    assert_repairs(tensor_scatter.RULE.repairs[0], *model)


@given(shape=shapes, rng=randoms, flat=st.booleans(), data=st.data())
def test_compress(shape, rng, flat, data):
    axis = None if flat else any_axis(data, len(shape))
    mask = rng.random(np.prod(shape) if flat else shape[axis]) < 0.6
    model = node_model("Compress", normal(*shape), Const(mask), axis=axis)
    assert_repairs(compress_constant_mask.RULE.repairs[0], *model)


@given(matrices, st.integers(-5, 5), fed_or_stored, st.integers(0, 1), st.sampled_from([np.float32, np.int64, bool]))
def test_trilu(shape, k, kind, upper, dtype):
    x = (3 * normal(*shape)).astype(dtype)
    if dtype == np.float32:
        x[x < 0] = -np.inf
    assert_repairs(trilu_multiplies.RULE.repairs[0], *node_model("Trilu", x, kind(np.int64(k)), upper=upper))


@given(shape=matrices, rng=randoms, time=st.integers(0, 1))
def test_reverse_sequence(shape, rng, time):
    lengths = rng.integers(shape[time] + 1, size=shape[1 - time])
    model = node_model("ReverseSequence", normal(*shape), lengths, time_axis=time, batch_axis=1 - time)
    assert_repairs(reverse_sequence_lengths.RULE.repairs[0], *model)


@given(shape=shapes, rng=randoms)
def test_tile(shape, rng):
    model = node_model("Tile", normal(*shape), Const(rng.integers(1, 4, len(shape))))
    assert_repairs(tile_many_repeats.RULE.repairs[0], *model)


def test_tile_stays_small_however_many_repeats():
    patch = assert_repairs(tile_many_repeats.RULE.repairs[0], *node_model("Tile", normal(2, 2), Const([20000, 1])))
    assert len(patch.nodes) == 3


@given(st.integers(1, 4), st.integers(1, 4), st.integers(-6, 6), st.sampled_from([None, onnx.TensorProto.INT64]))
def test_eye_like(rows, columns, k, dtype):
    assert_repairs(eye_like_diagonal.RULE.repairs[0], *node_model("EyeLike", normal(rows, columns), k=k, dtype=dtype))


@given(shape=shapes, exclusive=st.integers(0, 1), reverse=st.integers(0, 1), data=st.data())
def test_cumsum(shape, exclusive, reverse, data):
    axis = np.int32(any_axis(data, len(shape)))
    model = node_model("CumSum", normal(*shape), axis, exclusive=exclusive, reverse=reverse)
    assert_repairs(cumsum_run_time_axis.RULE.repairs[0], *model)


@given(
    rng=randoms,
    shape=st.sampled_from([(1,), (9,), (3, 2), (2, 12)]),
    mode=st.sampled_from(["TF", "IDF", "TFIDF"]),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    skip=st.integers(0, 4),
)
def test_tf_idf(rng, shape, mode, sizes, skip):
    assume(sizes[0] <= sizes[1])
    model = node_model(
        "TfIdfVectorizer",
        rng.integers(3, size=shape).astype(np.int32),
        mode=mode,
        min_gram_length=sizes[0],
        max_gram_length=sizes[1],
        max_skip_count=skip,
        pool_int64s=[0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2],
        ngram_counts=[0, 2, 8],
        # The older references pick a weight by output position, not by pool position.
        ngram_indexes=list(range(6)) if HAS_OLD_REFERENCE else rng.permutation(6).tolist(),
        weights=rng.random(6).tolist(),
    )
    nodes = assert_repairs(tf_idf_vectorizer.RULE.repairs[0], *model).nodes
    # The GPU target cannot compile a sum of reductions, one for each gap.
    assert sum(node.op_type == "ReduceSum" for node in nodes) <= sizes[1] - sizes[0] + 1


def test_compress_refuses_a_run_time_mask():
    with pytest.raises(Refusal, match="freeze --outputs"):
        rewritten(compress_constant_mask.RULE.repairs[0], *node_model("Compress", normal(2), np.array([True, False])))


def test_a_long_reversal_stores_no_indices():
    model = node_model("Slice", normal(200_000), Const([LARGEST]), Const([-LARGEST]), Const([0]), Const([-1]))
    with pytest.raises(Refusal, match="stored indices"):
        rewritten(slice_bounds.RULE.repairs[2], *model)
    _, patch = rewritten(slice_bounds.RULE.repairs[1], *model)
    assert sum(each.ByteSize() for each in patch.initializers) < 1000


WRONG = Difference(tensor="out0", kind="values", summary="differs")
ONE = Const([1])


@pytest.mark.parametrize(
    ("code", "model"),
    [
        ("slice-bounds", node_model("Slice", normal(4, 3), ONE, Const([3]))),
        ("slice-bounds", node_model("Slice", normal(6), Const([LARGEST]), ONE, Const([0]), Const([-2]))),
        ("gather-indices", node_model("GatherElements", normal(2, 3), Const([[-1], [0]]), axis=1)),
        ("scatter-indices", node_model("ScatterND", normal(2, 3), Const([[1, -1]]), normal(1))),
        ("compress-constant-mask", node_model("Compress", normal(2), Const([True, False]))),
        ("trilu-multiplies", node_model("Trilu", np.full((2, 2), -np.inf, np.float32))),
        ("trilu-multiplies", node_model("Trilu", normal(2, 2), np.int64(1))),
        ("reverse-sequence-lengths", node_model("ReverseSequence", normal(3, 2), np.array([1, 2]))),
        ("eye-like-diagonal", node_model("EyeLike", normal(2, 2), k=3)),
        ("cumsum-run-time-axis", node_model("CumSum", normal(2, 2), np.int64(1))),
        (None, node_model("GatherElements", normal(2, 3), Const([[1], [0]]), axis=1)),
        (None, node_model("Trilu", normal(2, 2))),
    ],
)
def test_the_right_rule_explains(code, model):
    assert explanation(*model, difference=WRONG)[0] == code


def test_a_tile_that_hangs_is_explained():
    site = facts_of(*node_model("Tile", normal(1, 2), Const([5001, 1]))).site(0)
    assert "5,000" in tile_many_repeats.RULE.detect(Symptom(site, Failure("compile", "hang", "no answer"), None))
    assert tile_many_repeats.RULE.detect(Symptom(site, None, WRONG)) is None
