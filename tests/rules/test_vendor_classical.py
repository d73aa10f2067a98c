import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from rocmfix.rules.builder import Refusal
from rocmfix.rules.vendor import classical_operator, tree_ensemble
from tests.rules.drawing import assert_mends, repair_of
from tests.rules.harness import assert_repairs
from tests.shared import HAS_OLD_REFERENCE, Const, node_model, normal

ML = "ai.onnx.ml"
TYPES = st.sampled_from([np.float32, np.float64, np.int64])
TRANSFORMS = st.sampled_from(["NONE", "SOFTMAX", "LOGISTIC"])
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def assert_lowers(op_type, *inputs, **attributes):
    module = tree_ensemble if op_type.startswith("Tree") else classical_operator
    return assert_mends(module, op_type, *inputs, domain=ML, **attributes)


def floats(count, seed=1):
    return normal(count, seed=seed).tolist()


@given(TYPES, st.sampled_from([(3,), (4, 3)]), st.sampled_from([1, 3]), st.sampled_from(["MAX", "L1", "L2"]))
def test_preprocessing(dtype, shape, count, norm):
    x = (normal(*shape) * 4).astype(dtype)
    x[0] = 0
    assert_lowers("Scaler", x, offset=floats(count), scale=floats(count, seed=2))
    assert_lowers("Normalizer", x, norm=norm)
    assert_lowers("Binarizer", x.astype(np.float32), threshold=0.5)
    assert_lowers("ArrayFeatureExtractor", x, Const([2, 0, 2][:count]))
    assert_lowers("FeatureVectorizer", x, x, inputdimensions=[count + 1, 3])


@given(st.sampled_from([np.nan, 2.0, np.inf]), st.sampled_from([1, 3]))
def test_imputer(missing, count):
    x = np.array([[1, missing, 3], [missing, 5, missing]], np.float32)
    assert_lowers("Imputer", x, replaced_value_float=missing, imputed_value_floats=floats(count))
    assert_lowers("Imputer", np.array([[1, 2, 3]]), replaced_value_int64=2, imputed_value_int64s=[7, 8, 9][:count])


@given(st.lists(st.integers(-3, 6), min_size=1, unique=True))
def test_encoders(keys):
    x = np.arange(-2, 4).reshape(2, 3)
    assert_lowers("OneHotEncoder", x, cats_int64s=keys)
    assert_lowers("LabelEncoder", x, version=2, keys_int64s=keys, values_floats=floats(len(keys)), default_float=9.0)
    assert_lowers("LabelEncoder", x.astype(np.float32), version=2, keys_floats=[*map(float, keys)], values_int64s=keys)


@given(st.integers(1, 3), TRANSFORMS)
def test_linear_models(count, transform):
    # The older ONNX Runtime applies no transform, or another one, to a single score.
    transform = "NONE" if HAS_OLD_REFERENCE and count == 1 else transform
    weights = {"coefficients": floats(4 * count), "intercepts": floats(count, seed=2)}
    assert_lowers("LinearRegressor", normal(5, 4), targets=count, **weights)
    labels = [7, 3, 5][: max(count, 2)]
    assert_lowers(
        "LinearClassifier", normal(5, 4), classlabels_ints=labels, post_transform=transform, outputs=2, **weights
    )


def test_a_model_that_imports_no_standard_operators():
    proto, feeds = node_model("Normalizer", normal(2, 3), domain=ML, norm="L2")
    del proto.opset_import[0]
    assert assert_repairs(repair_of(classical_operator, "Normalizer"), proto, feeds).imports == {"": 13}


def test_string_labels_are_refused():
    weights = {"coefficients": floats(4), "intercepts": floats(2), "classlabels_strings": ["no", "yes"]}
    with pytest.raises(Refusal, match="integer labels"):
        assert_lowers("LinearClassifier", normal(1, 2), outputs=2, **weights)


def forest_samples():
    """Whole numbers, so that some meet a threshold exactly."""
    x = np.round(normal(12, 3))
    x[::5, 1] = np.nan
    return x


def random_forest(seed, prefix, targets, lowest=-1.0):
    rng, nodes, votes = np.random.default_rng(seed), [], []
    for tree in range(3):
        branches = int(rng.integers(0, 6))
        for node in range(2 * branches + 1):
            is_leaf = node >= branches
            test = ("LEAF", 0, 0) if is_leaf else (str(rng.choice(MODES)), 2 * node + 1, 2 * node + 2)
            nodes.append((tree, node, *test, int(rng.integers(3)), float(rng.integers(-1, 2)), int(rng.integers(2))))
            votes += [(tree, node, target, rng.uniform(lowest, 0.4)) for target in range(targets * is_leaf)]
    names = "treeids nodeids modes truenodeids falsenodeids featureids values missing_value_tracks_true"
    keys = [
        *(f"nodes_{each}" for each in names.split()),
        *(f"{prefix}_{each}" for each in ("treeids", "nodeids", "ids", "weights")),
    ]
    return dict(zip(keys, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


@given(st.integers(0, 999), st.integers(1, 2), st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]))
def test_tree_regressor(seed, targets, aggregate):
    attributes = {"n_targets": targets, "aggregate_function": aggregate, "base_values": floats(targets)}
    assert_lowers("TreeEnsembleRegressor", forest_samples(), **attributes, **random_forest(seed, "target", targets))


@given(st.integers(0, 999), st.integers(1, 3), TRANSFORMS, st.sampled_from([-1.0, 0.0]), st.booleans())
def test_tree_classifier(seed, scored, transform, lowest, has_base):
    transform = "NONE" if scored == 1 and (transform == "SOFTMAX" or HAS_OLD_REFERENCE) else transform
    labels, base = [0, 1] if scored < 3 else [7, 3, 5], floats(scored) if has_base and scored != 2 else None
    attributes = {"classlabels_int64s": labels, "post_transform": transform, "base_values": base, "outputs": 2}
    assert_lowers(
        "TreeEnsembleClassifier", forest_samples(), **attributes, **random_forest(seed, "class", scored, lowest)
    )


@given(st.integers(0, 5), st.integers(0, 3), st.integers(0, 1))
def test_tree_with_set_membership(mode, aggregate, missing):
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    nodes = {
        "featureids": [0, 1, 2], "modes": tensor([mode, 6, 6], np.uint8), "splits": tensor([0, 0, 0]),
        "trueleafs": [0, 1, 1], "truenodeids": [1, 0, 2], "falseleafs": [0, 1, 1], "falsenodeids": [2, 1, 3],
        "missing_value_tracks_true": [missing] * 3,
    }  # fmt: skip
    attributes = {f"nodes_{name}": value for name, value in nodes.items()}
    attributes.update(leaf_targetids=[0, 1, 0, 1], leaf_weights=tensor([1, -2, 3, 4]), tree_roots=[0], n_targets=2)
    attributes.update(membership_values=tensor([-1, 1, 2, np.nan, 0, np.nan]), aggregate_function=aggregate)
    assert_lowers("TreeEnsemble", forest_samples(), version=5, **attributes)
