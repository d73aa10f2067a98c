"""Convolution, pooling and LRN, through MIGraphX on the simulator."""

import numpy as np
import pytest

from rocmfix.errors import SimulatorGapError
from tests.runners import jobs
from tests.runners.simulator.forms import BFLOAT16, Forms, assert_agrees
from tests.shared import needs_new_reference

# The input's shape, the weights' shape and the attributes.
CONVOLUTIONS = {
    "plain": ((2, 3, 9, 11), (4, 3, 3, 2), {}),
    "pointwise": ((1, 16, 5, 7), (8, 16, 1, 1), {}),
    "padded and strided": ((1, 3, 10, 13), (5, 3, 3, 5), {"pads": [1, 2, 1, 2], "strides": [2, 3]}),
    "dilated": ((1, 2, 12, 12), (3, 2, 3, 3), {"dilations": [2, 3], "pads": [2, 1, 2, 1]}),
    "padding wider than the kernel": ((1, 2, 3, 3), (2, 2, 2, 2), {"pads": [3, 4, 3, 4], "strides": [2, 3]}),
    "grouped": ((2, 6, 7, 7), (9, 2, 3, 3), {"group": 3}),
    "depthwise": ((1, 5, 8, 9), (5, 1, 3, 3), {"group": 5, "pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "tiles that end inside a line": ((1, 32, 23, 29), (4, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "1-D": ((2, 4, 19), (6, 2, 4), {"group": 2, "pads": [2, 2], "strides": [3], "dilations": [2]}),
    "3-D": (
        (1, 4, 6, 7, 8),
        (4, 2, 2, 3, 2),
        {"group": 2, "pads": [1, 0, 2, 1, 0, 2], "strides": [2, 1, 3], "dilations": [2, 1, 2]},
    ),
}
TRANSPOSED = {
    "plain": ((2, 3, 4, 5), (3, 4, 3, 2), {}),
    "upsampling": ((1, 4, 5, 6), (4, 2, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "stride wider than the kernel": ((1, 2, 3, 4), (2, 3, 2, 1), {"strides": [3, 2]}),
    "dilated": ((1, 2, 5, 5), (2, 2, 3, 3), {"dilations": [2, 3], "strides": [1, 2]}),
    "grouped": ((2, 6, 4, 4), (6, 2, 3, 3), {"group": 3, "strides": [2, 1]}),
    "several tiles": ((1, 3, 19, 21), (3, 32, 3, 3), {"strides": [2, 2]}),
    "1-D": ((1, 3, 9), (3, 2, 5), {"strides": [3], "pads": [2, 2]}),
    "3-D": ((1, 2, 3, 4, 5), (2, 3, 2, 3, 2), {"strides": [2, 1, 2], "pads": [0, 1, 1, 0, 1, 1]}),
}
POOLINGS = {
    "plain": ((2, 3, 8, 9), {"kernel_shape": [2, 3], "strides": [2, 2]}),
    "padded": ((1, 2, 7, 7), {"kernel_shape": [3, 5], "pads": [1, 2, 1, 2]}),
    "ceil mode": ((1, 2, 8, 10), {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    "padded ceil mode": ((1, 2, 8, 8), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    "1-D": ((2, 3, 11), {"kernel_shape": [4], "strides": [3], "pads": [1, 1]}),
    "3-D": ((1, 2, 5, 6, 7), {"kernel_shape": [2, 3, 2], "strides": [2, 1, 3], "pads": [1, 1, 0, 1, 1, 0]}),
}


def convolutions(forms):
    for operator, table in (("Conv", CONVOLUTIONS), ("ConvTranspose", TRANSPOSED)):
        for label, (shape, weights, attributes) in table.items():
            forms.add(f"{operator}, {label}", operator, forms.input(*shape), forms.input(*weights), **attributes)


@pytest.mark.parametrize(("dtype", "arch"), [(np.float32, "gfx90a"), (np.float16, "gfx1100"), (BFLOAT16, "gfx942")])
def test_convolutions(simulate, dtype, arch):
    assert_agrees(simulate, convolutions, dtype, arch)


@needs_new_reference("has no ConvInteger for int8")
def test_int8_convolutions_are_exact(simulate):
    def build(forms):
        for label, (shape, weights, attributes) in CONVOLUTIONS.items():
            operands = forms.integers(np.int8, *shape), forms.integers(np.int8, *weights)
            forms.add(label, "ConvInteger", *operands, **attributes)
        largest = np.full((1, 1043, 1, 1), 127, np.int8)
        forms.add("a sum that float32 cannot hold", "ConvInteger", forms.feed(largest), forms.feed(largest))

    assert_agrees(simulate, build)


def test_convolution_of_channels_last_tensors(simulate):
    def build(forms):
        image, weights = (
            forms.node("Transpose", forms.input(*shape), perm=[0, 3, 1, 2]) for shape in [(2, 6, 7, 4), (5, 3, 2, 4)]
        )
        forms.add("channels last", "Conv", image, weights, pads=[1, 1, 1, 1])

    assert_agrees(simulate, build)


@pytest.mark.parametrize("arch", ["gfx908", "gfx1030"])
def test_convolution_fused_with_bias_and_relu(simulate, simulator, arch):
    def build(forms):
        def convolve(*bias):
            return forms.node("Conv", forms.input(2, 3, 8, 8), forms.input(4, 3, 3, 3), *bias, pads=[1, 1, 1, 1])

        forms.outputs["bias"] = convolve(forms.input(4))
        forms.add("bias, relu", "Relu", convolve(forms.input(4)))
        forms.add("relu, bias: MIOpen declines", "Add", forms.node("Relu", convolve()), forms.input(4, 1, 1))

    assert_agrees(simulate, build, arch=arch)
    forms = Forms()
    build(forms)
    assert jobs.saved(simulator(arch), forms.model().SerializeToString()).count(b"gpu::miopen_fusion") == 2


@pytest.mark.parametrize(("dtype", "arch"), [(np.float32, "gfx90a"), (np.float16, "gfx1100")])
def test_pooling_and_lrn(simulate, dtype, arch):
    def build(forms):
        for operator in ("MaxPool", "AveragePool"):
            for label, (shape, attributes) in POOLINGS.items():
                forms.add(f"{operator}, {label}", operator, forms.input(*shape), **attributes)
        for size in (1, 3, 9):
            forms.add(f"LRN of {size}", "LRN", forms.input(2, 7, 3, 4), size=size, alpha=0.4, beta=0.6, bias=1.5)

    assert_agrees(simulate, build, dtype, arch)


def test_lrn_of_even_size_reaches_further_up_than_down(simulate):
    forms = Forms()
    image = forms.normal(1, 6, 2, 2)
    forms.add("lrn", "LRN", forms.feed(image), size=4, alpha=2.0, beta=0.5, bias=1.0)
    squares = np.stack([(image[:, max(channel - 1, 0) : channel + 3] ** 2).sum(1) for channel in range(6)], 1)
    np.testing.assert_allclose(forms.on_simulator(simulate)["lrn"], image / np.sqrt(1 + squares / 2), rtol=1e-5)


def test_max_pooling_passes_over_nan_and_stops_at_the_lowest_finite_value(simulate):
    forms = Forms()
    line = np.array([[[np.nan, 1, 2, np.nan, -np.inf, -np.inf]]], np.float32)
    forms.add("maxima", "MaxPool", forms.feed(line), kernel_shape=[2], strides=[2])
    assert forms.on_simulator(simulate)["maxima"].tolist() == [[[1, 2, np.finfo(np.float32).min]]]


def test_a_refused_call_leaves_its_output_unwritten(simulate):
    forms = Forms()
    forms.add("lrn", "LRN", forms.input(1, 4, 2, 2), size=3, bias=0.0)
    assert np.isnan(forms.on_simulator(simulate)["lrn"]).all()


def test_lrn_that_miopen_does_not_define_is_a_gap(simulate):
    forms = Forms()
    forms.add("lrn", "LRN", forms.input(1, 4, 5), size=3)
    with pytest.raises(SimulatorGapError, match="LRN on anything but a 4-D tensor"):
        forms.on_simulator(simulate)
