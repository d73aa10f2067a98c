"""`fix` and `deploy` on seeded random graphs, judged by ONNX Runtime on inputs that they never saw."""

import warnings

import numpy as np
import pytest

import rocmfix
from tests import shared
from tests.packages.support import deployed
from tests.runners import jobs
from tests.shared import text_model

SHAPE = (2, 4, 4, 4)
CONSTANTS = """int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float grey = {0.4}, float three = {3},
    float[4] twice = {1, 1, 2, 2}, int64[4] full = {2, 4, 4, 4}"""
# Each keeps the shape. {x} and {y} are its ends, and {t} starts the names of its own tensors.
STEPS = [
    *(f"{{y}} = {op}({{x}})" for op in ("Selu", "Softplus", "Elu", "Tanh", "Softsign", "Neg", "HardSigmoid")),
    "{y} = Transpose <perm = [0, 3, 1, 2]> ({x})",
    "{y} = Softmax <axis = 1> ({x})",
    "{y} = Mul({x}, three)",
    "{y} = GatherElements <axis = 2> ({x}, index)",
    "{t} = Pad({x}, pads, grey) {y} = MaxPool <kernel_shape = [3, 3]> ({t})",
    '{t} = Resize({x}, "", twice) {y} = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> ({t})',
    "{t} = ReduceLogSumExp <axes = [3]> ({x}) {y} = Sub({x}, {t})",
    "{t} = ReduceMax <axes = [1]> ({x}) {y} = Expand({t}, full)",
    "{t} = Cast <to = 9> ({x}) {t}f = Cast <to = 1> ({t}) {y} = Add({t}f, {x})",
    "{y} = If(flag) <then_branch = a () => (float[2,4,4,4] {t}a) {{ {t}a = Selu({x}) }},"
    " else_branch = b () => (float[2,4,4,4] {t}b) {{ {t}b = LogSoftmax <axis = 2> ({x}) }}>",
]


def random_graph(rng):
    steps = [each.format(x=f"v{at}", y=f"v{at + 1}", t=f"t{at}") for at, each in enumerate(rng.choice(STEPS, 5))]
    inputs = "float[2,4,4,4] v0, int64[2,4,4,4] index, bool flag"
    return text_model(f"g ({inputs}) => (float[2,4,4,4] v5) <{CONSTANTS}> {{ {' '.join(steps)} }}", 13)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", range(12))
def test_what_fix_writes_is_right_on_other_inputs(seed, out, engine):
    rng = np.random.default_rng(seed)
    model = random_graph(rng)
    sample = {"v0": shared.normal(*SHAPE, seed=seed), "index": rng.integers(0, 4, SHAPE), "flag": np.array(True)}
    assert shared.fix(model, out, inputs=sample).verdict == "pass"
    for scale, shift in ((1, 0), (45, 0), (0.5, -4), (0, 0)):
        values = np.float32(rng.standard_normal(SHAPE) * scale + shift)
        feeds = {"v0": values, "index": rng.integers(-4, 4, SHAPE), "flag": np.array(rng.random() < 0.5)}
        outcome = jobs.ask(engine, out, until="run", feeds={name: each.tobytes() for name, each in feeds.items()})
        (expected,) = shared.on_onnxruntime(model, feeds)
        np.testing.assert_allclose(outcome.outputs[0].array(), expected, rtol=1e-3, atol=1e-3)


# Each takes the integers {n} and the floats {x} on to {m} and {y}.
MIXED_STEPS = [
    "{m} = Div({n}, seven) {y} = Neg({x})",
    "{m} = Mod({n}, thousand) {y} = Softplus({x})",
    "{m} = Sub({n}, other) {y} = Tanh({x})",
    "{m} = Max({n}, other) {y} = Mul({x}, half)",
    "{m} = Mul({n}, seven) {t} = Cast <to = 6> ({x}) {y} = Cast <to = 1> ({t})",
    "{m} = Mul({n}, mask) {t} = Cast <to = 1> (mask) {y} = Mul({x}, {t})",
    "{t} = Greater({n}, thousand) {t}q = Div({n}, seven) {m} = Where({t}, {t}q, {n}) {y} = Abs({x})",
    "{t} = Equal({n}, other) {t}x = Neg({x}) {y} = Where({t}, {t}x, {x}) {m} = Neg({n})",
    "{t} = Cast <to = 7> ({x}) {m} = Add({n}, {t}) {y} = Relu({x})",
    "{t} = Cast <to = 9> (mask) {t}s = Where({t}, {x}, lowest) {y} = Softmax({t}s) {m} = Abs({n})",
    "{t} = Mod({n}, seven) {y} = GatherElements <axis = 1> ({x}, {t}) {m} = Identity({n})",
    "{t} = CumSum(mask, one) {m} = Add({n}, {t}) {y} = Sub({x}, half)",
]
MIXED_CONSTANTS = """int64 one = {1}, int64 seven = {7}, int64 thousand = {1000}, float half = {0.5},
    float lowest = {-3e38}"""
MIXED_SHAPE = (2, 8)
GPU = {"arch": "gfx90a"}


def mixed_graph(rng):
    chosen = enumerate(rng.choice(MIXED_STEPS, 4))
    steps = [each.format(n=f"n{i}", m=f"n{i + 1}", x=f"x{i}", y=f"x{i + 1}", t=f"t{i}") for i, each in chosen]
    inputs, outputs = "float[2,8] x0, int64[2,8] n0, int64[2,8] other, int64[2,8] mask", "float[2,8] x4, int64[2,8] n4"
    return text_model(f"g ({inputs}) => ({outputs}) <{MIXED_CONSTANTS}> {{ {' '.join(steps)} }}", 17)


def mixed_inputs(rng, offset):
    close = offset + rng.integers(-3, 4, (2, *MIXED_SHAPE))
    mask = np.arange(8) < rng.integers(1, 9, (2, 1))
    x = np.float32(rng.standard_normal(MIXED_SHAPE) * 20)
    return {"x0": x, "n0": close[0], "other": close[1], "mask": mask.astype(np.int64)}


def assert_right(got, expected):
    np.testing.assert_allclose(got[0], expected[0], rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(got[1], expected[1])


@pytest.mark.sampled(6)
@pytest.mark.parametrize("seed", range(12))
def test_a_package_is_right_on_integers_of_any_size(seed, tmp_path):
    rng = np.random.default_rng(seed)
    model, shares = mixed_graph(rng), []
    deployed(model, tmp_path / "package", **GPU)
    with warnings.catch_warnings(), rocmfix.load(tmp_path / "package", **GPU) as session:
        warnings.simplefilter("ignore", RuntimeWarning)
        for offset in (0, 1000, -77, 2**24, 300_000_001, 2**31, -(2**31), 1_700_000_000_000):
            feeds = mixed_inputs(rng, offset)
            assert_right(session.run(None, feeds), shared.on_onnxruntime(model, feeds))
            shares.append(session.migraphx_share)
    assert min(shares[:3]) > 0


@pytest.mark.sampled(6)
@pytest.mark.parametrize("seed", range(12, 24))
def test_what_fix_writes_on_ref_is_right_on_a_gpu_within_its_ranges(seed, out):
    rng = np.random.default_rng(seed)
    model, ranges = mixed_graph(rng), {"n0": "-800000..800000", "other": "-800000..800000", "x0": "-200..200"}
    assert shared.fix(model, out, values=ranges).verdict == "pass"
    for offset in (0, 1000, 799_990, -799_990):
        feeds = mixed_inputs(rng, offset)
        given = {name: each.tobytes() for name, each in feeds.items()}
        outcome = jobs.ask(shared.warm_context(**GPU).engine, out, until="run", feeds=given)
        assert_right([each.array() for each in outcome.outputs], shared.on_onnxruntime(model, feeds))
