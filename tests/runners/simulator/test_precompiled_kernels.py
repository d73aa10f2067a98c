"""The stand-ins for MIGraphX's precompiled kernels, through MIGraphX on the simulator."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.runners.simulator.forms import BFLOAT16, Forms, assert_agrees

TYPES = [(np.float32, "gfx90a"), (np.float16, "gfx1100"), (BFLOAT16, "gfx942")]


@pytest.mark.parametrize(("dtype", "arch"), TYPES)
def test_searches_and_reversals(simulate, dtype, arch):
    def build(forms):
        ties = forms.feed(forms.random.integers(-2, 3, (3, 300, 4)).astype(forms.dtype))
        for operator, axis, last in itertools.product(("ArgMax", "ArgMin"), (0, 1, 2), (0, 1)):
            forms.add(f"{operator} {axis} {last}", operator, ties, axis=axis, select_last_index=last)
        transposed = forms.node("Transpose", forms.input(3, 4, 5), perm=[2, 0, 1])
        forms.add("ArgMax, transposed", "ArgMax", transposed, axis=1)
        forms.add("ArgMin, int8", "ArgMin", forms.integers(np.int8, 6, 9), axis=1)
        for axes in ([1], [0, 2]):
            arguments = [[-1] * len(axes), [-99] * len(axes), axes, [-1] * len(axes)]
            forms.add(f"reversed {axes}", "Slice", forms.input(3, 4, 5), *map(forms.constant, arguments))
        # With a TopK behind it, MIGraphX leaves both the kernel's input and its result transposed.
        columns = forms.node("Transpose", forms.input(3, 6))
        backward = forms.node("Slice", columns, *map(forms.constant, ([4], [-7], [0], [-2])))
        forms.outputs["reversed, transposed"] = forms.node("TopK", backward, forms.constant([2]), axis=0, outputs=2)[0]

    assert_agrees(simulate, build, dtype, arch)


@pytest.mark.parametrize(("dtype", "arch"), TYPES)
def test_log_softmax(simulate, dtype, arch):
    def build(forms):
        for axis in range(3):
            forms.add(f"axis {axis}", "LogSoftmax", forms.input(3, 300, 4), axis=axis)

    assert_agrees(simulate, build, dtype, arch)


@pytest.mark.parametrize(("dtype", "arch"), TYPES)
def test_cumulative_sums(simulate, dtype, arch):
    def build(forms):
        for axis, exclusive, reverse in itertools.product((0, 1), (0, 1), (0, 1)):
            operands = forms.input(5, 150, 2), forms.constant(axis)
            forms.add(f"{axis} {exclusive} {reverse}", "CumSum", *operands, exclusive=exclusive, reverse=reverse)
        forms.add("int32", "CumSum", forms.feed(np.arange(2**24, 2**24 + 70, dtype=np.int32)), forms.constant(0))

    assert_agrees(simulate, build, dtype, arch, roundings=8)


def test_arg_max_is_minus_one_where_nothing_beats_the_types_lowest_value(simulate):
    forms = Forms()
    forms.add("masked", "ArgMax", forms.feed(np.array([[-np.inf, -np.inf], [-np.inf, 0]], np.float32)), axis=1)
    forms.add("unsigned", "ArgMax", forms.feed(np.array([[0, 0], [0, 1]], np.uint8)), axis=1)
    for result in forms.on_simulator(simulate).values():
        assert result.tolist() == [[-1], [1]]


def test_nonzero_pads_with_zeros(simulate):
    forms = Forms()
    values = forms.random.integers(-1, 2, (3, 20, 7))
    for dtype in (np.float32, np.float16, np.int32, np.bool_):
        forms.add(dtype, "NonZero", forms.feed(values.astype(dtype)))
    found = np.array(np.nonzero(values))
    for result in forms.on_simulator(simulate).values():
        np.testing.assert_array_equal(result, np.pad(found, [(0, 0), (0, values.size - found.shape[1])]))


def test_multinomial_follows_each_rows_probabilities(simulate):
    forms = Forms()
    probabilities = np.array([[0.1, 0.6, 1e-30, 0.3], [0.5, 1e-30, 0.25, 0.25]], np.float32)
    forms.add("samples", "Multinomial", forms.feed(np.log(probabilities)), sample_size=4000, seed=1.0)
    shares = [np.bincount(row, minlength=4) / 4000 for row in forms.on_simulator(simulate)["samples"]]
    np.testing.assert_allclose(shares, probabilities, rtol=0.15, atol=1e-9)


def recurrent_layer(forms, direction, lengths):
    count = 2 if direction == "bidirectional" else 1
    weights = forms.constant(forms.normal(count, 4, 2)), forms.constant(forms.normal(count, 4, 4))
    operands = forms.input(3, len(lengths), 2), *weights, "", forms.feed(np.array(lengths, np.int32))
    outputs = forms.node("RNN", *operands, outputs=2, hidden_size=4, direction=direction)
    forms.outputs.update(zip((f"{direction} states", f"{direction} last state"), outputs, strict=True))


def test_recurrent_layers_with_sequences_of_different_lengths(simulate):
    def build(forms):
        for direction in ("forward", "reverse", "bidirectional"):
            recurrent_layer(forms, direction, [2, 3, 1])

    assert_agrees(simulate, build)


def test_the_last_state_of_an_empty_sequence_is_a_memory_fault(simulator):
    forms = Forms()
    recurrent_layer(forms, "forward", [2, 0, 1])
    assert "Memory access fault" in forms.outcome(simulator()).failure.text


def test_a_loop_that_stops_early_fills_its_scan_output_with_zeros(simulate):
    def value(name, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, [1])

    forms = Forms()
    nodes = [
        helper.make_node("Add", ["total", "total"], ["doubled"]),
        helper.make_node("Less", ["doubled", forms.constant(np.float32([5]))], ["again"]),
        helper.make_node("Identity", ["doubled"], ["scanned"]),
    ]
    inputs = [value("i", TensorProto.INT64), value("go", TensorProto.BOOL), value("total")]
    outputs = [value("again", TensorProto.BOOL), value("doubled"), value("scanned")]
    operands = forms.constant([5]), forms.feed(np.array([True])), forms.feed(np.float32([1]))
    body = helper.make_graph(nodes, "body", inputs, outputs)
    forms.outputs["last"], forms.outputs["each"] = forms.node("Loop", *operands, outputs=2, body=body)
    results = forms.on_simulator(simulate)
    assert results["last"].tolist() == [8]
    assert results["each"].ravel().tolist() == [2, 4, 8, 0, 0]


def test_a_kernel_takes_five_axes_at_most(simulator):
    forms = Forms()
    forms.add("sums", "CumSum", forms.input(2, 2, 2, 2, 2, 2), forms.constant(1))
    assert "Tensor dims 6 out of range" in forms.outcome(simulator()).failure.text
