"""Outputs that MIGraphX's GPU target would return with other strides."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rocmfix
from tests.runners import jobs
from tests.shared import (
    assert_same_numbers,
    check,
    codes,
    fix,
    freeze,
    normal,
    on_onnxruntime,
    text_model,
    warm_context,
)

CODE = "strided-output"
CHANNELS_FIRST = "t = Transpose <perm = [0, 3, 1, 2]> (x)"
AFTER_CONV = f"{CHANNELS_FIRST} c = Conv(t, w) y = Relu(c)"
X = {"x": normal(1, 6, 6, 3)}


def model_of(nodes, outputs="float[?,?,?,?] y", opset=17, batch=1):
    model = text_model(f"g (float[{batch},6,6,3] x) => ({outputs}) {{ {nodes} }}", opset)
    model.graph.initializer.append(numpy_helper.from_array(normal(4, 3, 1, 1), "w"))
    return model


def assert_plain_on_gpu(path, original):
    outcome = jobs.ask(
        warm_context(arch="gfx90a").engine, path.read_bytes(), until="run", feeds={"x": X["x"].tobytes()}
    )
    expected = on_onnxruntime(original, X)
    as_in_memory = [np.frombuffer(got.data, got.dtype).reshape(got.shape) for got in outcome.outputs]
    assert_same_numbers(as_in_memory, expected)


@pytest.mark.parametrize("target", [{}, {"arch": "gfx90a"}], ids=["ref", "sim"])
def test_check_warns_of_a_channels_last_output_and_fix_makes_it_plain(target, out):
    model = model_of(AFTER_CONV)
    report = check(model, **target)
    assert (report.exit_status, codes(report), report.findings[0].node.op_type) == (0, [CODE], "Relu")
    report = fix(model, out, **target)
    assert (report.exit_status, codes(report), [each.rule for each in report.changes]) == (0, [], [CODE])
    assert_plain_on_gpu(out, model)


def test_a_view_alone_gets_a_note_and_a_copy(out):
    model = model_of(f"{CHANNELS_FIRST} y, z = Split <axis = 2> (t)", "float[?,?,?,?] y, float[?,?,?,?] z")
    report = check(model)
    assert codes(report) == [] and any("'y' does not lie in plain order" in note for note in report.notes)
    assert freeze(model, out).exit_status == 0
    assert_plain_on_gpu(out, model)


def test_an_opset_without_gathernd(out):
    model = model_of(AFTER_CONV, opset=9)
    assert freeze(model, out).exit_status == 0
    assert_plain_on_gpu(out, model)


def test_an_output_that_is_plain_already_gets_no_copy(out):
    model = model_of(f"{CHANNELS_FIRST} c = Conv(t, w) y = Transpose <perm = [0, 2, 3, 1]> (c)")
    assert fix(model, out).changes == ()
    assert_plain_on_gpu(out, model)


def test_an_output_that_parses_only_after_a_repair(out):
    model = model_of(f"{CHANNELS_FIRST} c = Conv(t, w) y = Mish(c)", opset=18)
    report = fix(model, out)
    assert (report.exit_status, report.changes[-1].rule) == (0, CODE)
    assert_plain_on_gpu(out, model)


def test_large_integers_keep_their_digits(out):
    model = text_model("""g (int32[2,3] x) => (int64[3,2] y) { t = Transpose(x)  y = Cast <to = 7> (t) }""")
    x = np.arange(6, dtype=np.int32).reshape(2, 3) + 100_000_001
    assert fix(model, out).exit_status == 0
    (got,) = jobs.ask(
        warm_context(arch="gfx90a").engine, out.read_bytes(), until="run", feeds={"x": x.tobytes()}
    ).outputs
    assert np.frombuffer(got.data, np.int64).tolist() == x.T.ravel().tolist()


def test_a_model_that_stays_dynamic_does_so_with_its_copy(out):
    model, feeds = model_of(AFTER_CONV, batch="n"), {"x": normal(5, 6, 6, 3)}
    assert [each.rule for each in fix(model, out, keep_dynamic=True).changes] == [CODE]
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(model, feeds))


def test_a_packages_program_has_plain_outputs(tmp_path):
    model = model_of(AFTER_CONV)
    onnx.save(model, tmp_path / "model.onnx")
    assert rocmfix.deploy(tmp_path / "model.onnx", tmp_path / "package", target="ref").exit_status == 0
    (program,) = (
        each for each in (tmp_path / "package").rglob("*.onnx") if "GatherND" in str(onnx.load(each).graph.node)
    )
    assert_plain_on_gpu(program, model)
