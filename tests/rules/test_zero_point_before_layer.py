"""An int8 input's zero point makes MIGraphX compute the layer at full size while it compiles, and store the result."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix.rules.quantized import zero_point_before_layer
from tests.packages.support import deploy, devices
from tests.runners import jobs
from tests.shared import assert_same_numbers, check, codes, fix, normal, on_onnxruntime, text_model, warm_context

CODE = zero_point_before_layer.RULE.code
IMAGE, ROWS = (2, 4, 9, 12), (2, 12, 12)
SLOW = {
    "no padding": (IMAGE, (6, 4, 3, 3), "y = Conv(d, w, bias)"),
    "padding": (IMAGE, (6, 4, 3, 3), "y = Conv <pads = [1, 1, 1, 1]> (d, w, bias)"),
    "uneven": (IMAGE, (6, 2, 3, 2), "y = Conv <group = 2, pads = [3, 0, 1, 2], strides = [2, 3]> (d, w)"),
    "dilated": (IMAGE, (6, 4, 3, 3), "y = Conv <dilations = [2, 3], pads = [2, 3, 2, 3]> (d, w)"),
    "same": (IMAGE, (6, 4, 2, 3), 'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 2]> (d, w)'),
    "a line": (ROWS, (6, 12, 5), "y = Conv <pads = [2, 2]> (d, w)"),
    "a product": (ROWS, (12, 6), "y = MatMul(d, w)"),
    "a batch of weights": (ROWS, (2, 12, 6), "y = MatMul(d, w)"),
    "a Gemm": ((12, 5), (6, 12), "y = Gemm <transA = 1, transB = 1, alpha = 0.5> (d, w, bias)"),
    "two inputs": (ROWS, (1,), "t = Transpose <perm = [0, 2, 1]> (d)  y = MatMul(d, t)"),
}


def model_of(shape, weights, nodes, zero="int8 zero = {-100}"):
    model = text_model(f"""g (float{list(shape)} x) => (float[{",".join("?" * len(shape))}] y)
        <float step = {{0.03}}, {zero}, float fine = {{0.01}}, int8 none = {{0}}, float[6] bias = {{1, 2, 3, 4, 5, 6}}>
        {{ q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(levels, fine, none)  {nodes} }}""")
    levels = np.random.default_rng(0).integers(-127, 128, weights, np.int8)
    model.graph.initializer.append(numpy_helper.from_array(levels, "levels"))
    return model


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(zero_point_before_layer, "_WORTH_A_REPAIR", 1)
    monkeypatch.setattr(zero_point_before_layer, "_WORTH_A_WARNING", 1)


@pytest.mark.parametrize("name", SLOW)
def test_it_is_repaired(name, any_size, out):
    model, feeds = model_of(*SLOW[name]), {"x": 3 * normal(*SLOW[name][0], seed=7)}
    report = fix(model, out)
    assert (report.exit_status, codes(report)) == (0, [])
    assert [each.exactness for each in report.changes if each.rule == CODE] == ["exact"]
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(model, feeds))


def test_the_warning_gives_the_work_and_fails_nothing():
    report = check(model_of((1, 4, 256, 256), *SLOW["padding"][1:]), try_steps=False, budget=1)
    (warning,) = [each for each in report.findings if each.code == CODE]
    assert (report.verdict, warning.node.name) == ("pass", "y")
    assert "14 million multiply-adds" in warning.message


@pytest.mark.parametrize("zero", ["int8 zero = {0}", "uint8 zero = {100}"])
def test_other_quantizations_are_quiet(zero, any_size):
    assert CODE not in codes(check(model_of(*SLOW["padding"], zero), try_steps=False))


def test_a_small_layer_is_left_alone(out):
    assert CODE not in [each.rule for each in fix(model_of(*SLOW["padding"]), out).changes]


def test_the_layer_stays_in_int8_and_the_program_no_longer_holds_its_result(any_size, out):
    model, one_result = model_of((1, 4, 64, 64), *SLOW["no padding"][1:]), 6 * 62 * 62 * 4
    assert fix(model, out, arch="gfx90a").exit_status == 0
    engine = warm_context(arch="gfx90a").engine
    before, after = (jobs.saved(engine, each.SerializeToString()) for each in (model, onnx.load(out)))
    assert b"quant_convolution" in after
    assert len(after) < len(before) - one_result / 2


def test_its_rounding_may_tip_the_quantizers_behind_it(any_size, tmp_path):
    layer = "p{0} = Conv <pads = [1, 1, 1, 1]> (d{1}, w)  q{0} = QuantizeLinear(p{0}, wide, zero)"
    layer += "  d{0} = DequantizeLinear(q{0}, wide, zero)  "
    nodes = "".join(layer.format(at, at - 1 if at else "") for at in range(4)) + "y = Conv(d3, w)"
    model = model_of((1, 8, 48, 48), (8, 8, 3, 3), nodes, "int8 zero = {-10}, float wide = {0.12}")
    report = deploy(model, tmp_path / "package", arch="gfx90a")
    assert (report.exit_status, devices(report)) == (0, ["migraphx"])
    assert sum(each.rule == CODE for each in report.changes) == 5
    assert any("outside the tolerance" in each for each in report.notes)
