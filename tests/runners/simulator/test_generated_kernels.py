"""MIGraphX's generated kernels against ONNX Runtime and NumPy, at both wave sizes."""

import pickle
import subprocess

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.runners import jobs
from tests.runners.simulator.forms import BFLOAT16, Forms, assert_agrees
from tests.runners.simulator.handwritten import client

both_waves = pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])


def reduce(forms, operator, shape, axis):
    forms.add(f"{operator} {shape}", operator, forms.input(*shape), forms.constant(np.int64([axis])))


def reductions(forms):
    # The sizes choose the method: part of a wave, a wave, a block, a lane each, and blocks joined by atomics.
    reduce(forms, "ReduceSum", (37, 7), 1)
    reduce(forms, "ReduceMax", (5, 61), 1)
    reduce(forms, "ReduceMin", (3, 1001), 1)
    reduce(forms, "ReduceProd", (9, 13), 1)
    reduce(forms, "ReduceMean", (6, 1031), 0)
    exact_in_any_order = forms.feed(forms.random.integers(-9, 10, (2, 98_304)).astype(np.float32))
    forms.add("long sum", "ReduceSum", exact_in_any_order, forms.constant(np.int64([1])))
    integers = forms.feed(forms.random.integers(-999, 999, (3, 333), np.int32))
    forms.add("integer maximum", "ReduceMax", integers, forms.constant(np.int64([1])))


def normalisations(forms):
    forms.add("softmax", "Softmax", forms.input(5, 301))
    forms.add("layer norm", "LayerNormalization", forms.input(2, 3, 384), forms.input(384), forms.input(384))


def selections(forms):
    for size, k in [(29, 5), (700, 9), (300, 200)]:
        x, count = forms.input(3, size), forms.constant(np.int64([k]))
        forms.outputs[f"top {k}"], forms.outputs[f"places {k}"] = forms.node("TopK", x, count, outputs=2)


def movements(forms):
    forms.add("concat", "Concat", forms.node("Relu", forms.input(3, 5, 7)), forms.input(3, 2, 7), axis=1)
    turned = forms.node("Transpose", forms.input(2, 64, 96), perm=[0, 2, 1])
    forms.add("tiled transpose", "Add", turned, forms.input(2, 96, 64))
    forms.add("gather", "Gather", forms.input(11, 3), forms.feed(np.int64([10, -11, 4])))
    forms.add("pad", "Pad", forms.input(3, 5), forms.constant(np.int64([1, 2, 0, 3])), mode="edge")
    odd_slice = forms.node("Slice", forms.input(4101), forms.constant(np.int64([1])), forms.constant(np.int64([4097])))
    forms.add("unaligned slice", "Neg", odd_slice)


def scatters(forms):
    for reduction in ("add", "mul", "max"):
        places = forms.feed(forms.random.integers(0, 5, (7, 3)))
        forms.add(reduction, "ScatterElements", forms.input(5, 3), places, forms.input(7, 3), reduction=reduction)


@pytest.mark.sampled(4)
@both_waves
@pytest.mark.parametrize("build", [reductions, normalisations, selections])
def test_kernels_whose_lanes_cooperate(simulate, build, arch):
    assert_agrees(simulate, build, arch=arch)


@pytest.mark.parametrize("build", [movements, scatters])
def test_kernels_that_move_data(simulate, build):
    assert_agrees(simulate, build)


@pytest.mark.parametrize(("dtype", "arch"), [(np.float16, "gfx90a"), (np.float16, "gfx1100"), (BFLOAT16, "gfx942")])
def test_sixteen_bit_floats(simulate, dtype, arch):
    def build(forms):
        forms.add("softmax", "Softmax", forms.input(5, 302))
        forms.add("pointwise", "Tanh", forms.node("Mul", forms.input(1026), forms.node("Sigmoid", forms.input(1026))))

    assert_agrees(simulate, build, dtype, arch, roundings=6)


def test_maths_functions(simulate):
    forms = Forms()
    inside = forms.feed(np.linspace(0.01, 0.99, 1027, dtype=np.float32))
    wide = forms.feed(np.geomspace(1.01, 1e6, 1027, dtype=np.float32))
    for operator in ("Acos", "Asin", "Atanh", "Cosh", "Erf", "Exp", "Sinh", "Tanh"):
        forms.add(operator, operator, inside)
    for operator in ("Acosh", "Asinh", "Atan", "Ceil", "Cos", "Floor", "Log", "Round", "Sin", "Sqrt", "Tan"):
        forms.add(operator, operator, wide)
    forms.add("Pow", "Pow", wide, inside)
    forms.add("Mod", "Mod", wide, inside, fmod=1)
    actual = forms.on_simulator(simulate)
    for label, expected in forms.on_onnx_runtime().items():
        np.testing.assert_allclose(actual[label], expected, rtol=2e-6, atol=1e-7, err_msg=label)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_float8_in_software_and_in_hardware(simulate, arch):
    forms = Forms()
    x = forms.input(515)
    forms.add("rounded", "Cast", x, to=TensorProto.FLOAT8E4M3FNUZ)
    actual = forms.on_simulator(simulate, arch)["rounded"]
    assert actual.tobytes() == forms.feeds[x].astype(ml_dtypes.float8_e4m3fnuz).tobytes()


def test_a_saved_program_runs_in_another_process_with_no_compiler(simulator, tmp_path):
    forms = Forms()
    forms.add("softmax", "Softmax", forms.input(5, 301))
    saved = tmp_path / "model.mxr"
    saved.write_bytes(jobs.saved(simulator(), forms.model().SerializeToString()))
    command, environment = client("mxr_client.py", loader="/nonexistent", cache=tmp_path / "empty")
    feed = pickle.dumps({"input0": forms.feeds["input0"].tobytes()})
    done = subprocess.run([*command, saved], input=feed, stdout=subprocess.PIPE, env=environment, check=True)
    expected = forms.on_onnx_runtime()["softmax"]
    np.testing.assert_allclose(np.frombuffer(pickle.loads(done.stdout)[0], np.float32), expected.ravel(), rtol=1e-5)
