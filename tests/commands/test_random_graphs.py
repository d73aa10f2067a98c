"""`fix` on seeded random graphs, judged by ONNX Runtime on inputs that it never saw."""

import numpy as np
import pytest

from tests import shared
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
        outcome = engine.run(out, until="run", feeds={name: each.tobytes() for name, each in feeds.items()})
        (expected,) = shared.on_onnxruntime(model, feeds)
        np.testing.assert_allclose(outcome.outputs[0].array(), expected, rtol=1e-3, atol=1e-3)
