"""`check --fp16` and `fix --fp16`. Results run on MIGraphX, since ONNX Runtime hides float16's rounding."""

import functools
import io
import json
import shlex

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import rocmfix
from rocmfix.graph.model import Model
from rocmfix.passes.half import convert, ranges
from rocmfix.report import html, markdown, text
from rocmfix.runners.migraphx.engine import EngineOptions
from tests import shared
from tests.shared import blamed, cli, codes, normal, on_onnxruntime, text_model

X = normal(8, 64, seed=7)
W = normal(64, 64, seed=1) / 8
RMS = """<float two = {2}, float eps = {1e-6}> {
    h = MatMul(x, large)  squares = Pow(h, two)  mean = ReduceMean<axes = [-1]>(squares)  sum = Add(mean, eps)
    root = Sqrt(sum)  normed = Div(h, root)  y = MatMul(normed, w) }"""
LAYER_NORM = "{ h = MatMul(x, large)  y = LayerNormalization(h, ones) }"
CANCELLING = "<float k = {3000}> { h = MatMul(x, w)  up = Add(h, k)  r = Relu(up)  down = Sub(r, k)  y = Tanh(down) }"


def model_of(body, inputs="", shape="float[8, 64]", opset=17, gain=300):
    """From x to y. It gets the weights that it names, and each node has its output's name."""
    model = text_model(f"g ({shape} x{inputs}) => ({shape} y) {body}", opset)
    dtype = np.float16 if shape.startswith("float16") else np.float32
    for name, array in {"w": W, "large": gain * W.T, "ones": np.ones(64)}.items():
        model.graph.initializer.extend([numpy_helper.from_array(array.astype(dtype), name)] * (f"{name})" in body))
    for node in all_nodes(model.graph):
        node.name = node.output[0]
    return model


def with_a_sample(command, model, *output, **options):
    """The options of a test may give their own."""
    (declared, *_) = (model if isinstance(model, onnx.ModelProto) else onnx.load(model)).graph.input
    shape = [each.dim_value or 8 for each in declared.type.tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    return command(model, *output, **{"inputs": {"x": normal(*shape, dtype=dtype)}, **options})


check, fix = (functools.partial(with_a_sample, command) for command in (shared.check, shared.fix))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "half.onnx"


def halved(model, out, **options):
    """The reasons of the nodes that stayed in float32."""
    report = fix(model, out, fp16=True, **options)
    assert report.verdict == "pass", report.findings
    onnx.checker.check_model(str(out), full_check=True)
    return {each.node.name: each.reason for each in report.half_precision.float32_nodes}


def on_migraphx(path, feeds, arch=None):
    harness = shared._context(EngineOptions(target="sim" if arch else "ref", arch=arch)).harness()
    proto = onnx.load(path)
    for value in proto.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True):
            dim.dim_value = size
    return harness.run(Model(proto), feeds, "run").outputs[0].array()


def assert_right(original, path, arch=None, **feeds):
    got, expected = on_migraphx(path, feeds, arch), on_onnxruntime(original, feeds)[0]
    assert got.dtype == expected.dtype
    assert np.linalg.norm(got.astype(float) - expected) <= 0.01 * np.linalg.norm(expected.astype(float))


def types_of(path, op_type):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.output)}
    return [types[node.output[0]] for node in graph.node if node.op_type == op_type]


def test_an_rms_normalization_of_large_activations_is_right_on_the_gpu_with_both_products_in_float16(out):
    model = model_of(RMS)
    report = fix(model, out, fp16=True, arch="gfx90a")
    half = report.half_precision
    assert report.verdict == "pass" and half.inputs_on_target > 1
    assert half.share > 0.98 and 0 < half.relative_error < 0.005
    assert [each.node.name for each in half.float32_nodes] == ["squares", "mean", "sum", "root"]
    assert types_of(out, "MatMul") == [TensorProto.FLOAT16] * 2 and len(types_of(out, "Cast")) == 4
    assert out.stat().st_size < 0.55 * model.ByteSize()
    for scale in (0.01, 1, 8):
        assert_right(model, out, "gfx90a", x=X * scale)


def test_freeze_makes_the_same_conversion_as_fix_and_saves_its_program(out, tmp_path):
    model, options = model_of(RMS), {"fp16": True, "inputs": {"x": X}}
    frozen = shared.freeze(model, out, save_mxr=tmp_path / "half.mxr", **options)
    assert frozen.verdict == "pass" and [each.role for each in frozen.written] == ["model", "mxr"]
    assert frozen.half_precision == shared.fix(model, tmp_path / "fixed.onnx", **options).half_precision
    assert types_of(out, "MatMul") == [TensorProto.FLOAT16] * 2 and types_of(out, "Pow") == [TensorProto.FLOAT]
    assert_right(model, out, x=X * 8)


def test_freeze_does_not_convert_a_model_that_fails_in_float32(out):
    report = shared.freeze(model_of("{ h = MatMul(x, w)  y = Mish(h) }", opset=18), out, fp16=True, inputs={"x": X})
    assert (report.verdict, report.half_precision, types_of(out, "MatMul")) == ("fail", None, [TensorProto.FLOAT])
    assert [each.fix for each in report.errors] == ["exact"]


def test_check_names_the_node_that_overflows_with_its_values(tmp_path):
    onnx.save(model_of(RMS), path := tmp_path / "model.onnx")
    report = check(path, fp16=True, inputs={"x": X})
    (finding,) = report.findings
    assert (finding.code, finding.node.name, finding.evidence) == ("fp16-error", "squares", "observed")
    assert report.verdict == "fail" and f"{np.square(X @ W.T * 300).max():.3g}" in finding.message
    assert "fix" in report.next_steps[0].command and "--fp16" in report.next_steps[0].command
    assert check(model_of(RMS), try_steps=False).verdict == "pass"


@pytest.mark.parametrize(
    ("body", "node", "headline"),
    [
        (CANCELLING, "up", "loses the result"),
        (LAYER_NORM, "y", "overflows"),
        ("<float a = {1e-9}, float b = {1e3}> { t = Mul(x, a)  s = Sin(t)  y = Mul(s, b) }", "t", "underflows"),
        (
            """<int64 n = {2}, bool go = {1}> { h = Relu(x)  y = Loop(n, go, h)<body = b (int64 i, bool c,
               float[8, 64] s) => (bool d, float[8, 64] o) { d = Identity(c)  o = MatMul(s, w) }> }""",
            "y",
            "fails",
        ),
    ],
)
def test_check_names_other_losses(body, node, headline):
    (finding,) = check(model_of(body), fp16=True, try_steps=False).errors
    assert (finding.node.name, finding.headline) == (node, f"{headline} in float16")


def test_check_passes_an_overflow_that_does_no_harm():
    model = model_of("<float k = {1e4}> { h = MatMul(x, large)  huge = Mul(h, k)  y = Tanh(huge) }")
    assert check(model, fp16=True, inputs={"x": np.eye(8, 64, dtype=np.float32)}, try_steps=False).verdict == "pass"


def test_check_predicts_an_overflow_inside_a_node_when_the_model_is_too_slow_to_run():
    model = model_of(LAYER_NORM, shape="float[9000, 64]")
    (finding,) = check(model, fp16=True, try_steps=False, budget=2).findings
    assert (finding.node.name, finding.evidence) == ("y", "predicted")


def test_there_is_room_for_larger_inputs_than_the_sample(out):
    model = model_of(RMS, gain=25)
    report = check(model, fp16=True, try_steps=False)
    assert blamed(report) == ["squares"] and "as large" in report.errors[0].message
    assert halved(model, out)["squares"] == "overflow"
    assert_right(model, out, x=X * 8)


def test_a_norm_that_would_hide_its_overflow_stays_in_float32_unless_a_range_rules_that_out(out, tmp_path):
    model = model_of(RMS, gain=1)
    assert halved(model, out)["squares"] == "overflow"
    assert_right(model, out, x=X * 300)
    assert "squares" not in halved(model, tmp_path / "ranged.onnx", values=["x=-4..4"])


def test_a_known_fault_is_repaired_although_one_run_is_right(out):
    model = model_of("{ h = MatMul(x, w)  y = Softplus(h) }")
    assert [each.rule for each in fix(model, out, fp16=True, arch="gfx90a").changes] == ["exponential-overflow"]


def test_cancellation_is_found_although_no_range_shows_it(out):
    model = model_of(CANCELLING)
    assert {"up", "r", "down"} <= halved(model, out).keys() and types_of(out, "MatMul") == [TensorProto.FLOAT16]
    assert_right(model, out, x=X)


def test_an_attention_mask_works_although_the_sample_has_no_padding(out):
    body = """<float one = {1}, float low = {-3.4028234e38}, float k = {0.125}> {
        q = MatMul(x, w)  t = Transpose(q)  raw = MatMul(x, t)  scores = Mul(raw, k)  f = Cast<to = 1>(mask)
        hidden = Sub(one, f)  bias = Mul(hidden, low)  masked = Add(scores, bias)  p = Softmax(masked)
        y = MatMul(p, q) }"""
    model = model_of(body, ", int64[1, 8] mask")
    assert {"bias", "masked", "p"} <= halved(model, out, values={"mask": 1}).keys()
    assert types_of(out, "MatMul") == [TensorProto.FLOAT16] * 3
    for length in (0, 3):
        assert_right(model, out, x=X, mask=(np.arange(8)[None] < length).astype(np.int64))


def test_an_epsilon_still_guards_a_row_of_zeros(out):
    body = """<float eps = {1e-12}> { h = MatMul(x, w)  size = ReduceL2<axes = [1]>(h)  floor = Max(size, eps)
        unit = Div(h, floor)  y = MatMul(unit, w) }"""
    model = model_of(body)
    assert halved(model, out) == {"size": "region", "floor": "underflow", "unit": "underflow"}
    assert len(types_of(out, "Cast")) == 4
    assert_right(model, out, x=X * (np.arange(8)[:, None] > 2))


def test_positions_beyond_the_samples_keep_their_digits(out):
    body = """<float k = {0.7}> { f = Cast<to = 1>(at)  angle = Mul(f, k)  cos = Cos(angle)  h = MatMul(x, w)
        turned = Mul(h, cos)  y = MatMul(turned, w) }"""
    model, at = model_of(body, ", int32[8, 1] at"), np.arange(8, dtype=np.int32)[:, None]
    assert halved(model, out, inputs={"x": X, "at": at}) == dict.fromkeys(["f", "angle", "cos"], "integers")
    assert_right(model, out, x=X, at=at + 5001)


def test_a_branch_that_the_sample_does_not_take_has_room_too(out):
    body = """{ h = MatMul(x, large)  y = If(flag)<
        then_branch = a () => (float[8, 64] plain) { plain = MatMul(h, w) },
        else_branch = b () => (float[8, 64] z) { squares = Mul(h, h)  r = Sqrt(squares)  z = MatMul(r, w) }> }"""
    model = model_of(body, ", bool flag", gain=25)
    assert halved(model, out, inputs={"x": X, "flag": np.array(True)}).keys() == {"squares", "r"}
    for flag in (True, False):
        assert_right(model, out, x=X * 4, flag=np.array(flag))


def test_a_loop_that_overflows_in_a_late_trip_stays_in_float32(out):
    body = """<int64 n = {6}, bool go = {1}> { h = MatMul(x, w)  y = Loop(n, go, h)<body = b (int64 i, bool c,
        float[8, 64] s) => (bool d, float[8, 64] o) { d = Identity(c)  o = MatMul(s, large) }> }"""
    model = model_of(body, gain=5)
    assert halved(model, out).keys() == {"o"}
    assert_right(model, out, x=X * 4)


def test_open_sizes_stay_open(out):
    model = model_of(RMS, shape="float[n, 64]")
    assert "squares" in halved(model, out, keep_dynamic=True, shapes={"x": [8, 64]})
    assert list(onnx.load(out).graph.input) == list(model.graph.input)
    assert_right(model, out, x=normal(3, 64))


@pytest.mark.parametrize("most_inline_bytes", [1 << 30, 0])
def test_a_float16_model_that_overflows_is_mended(out, monkeypatch, most_inline_bytes):
    monkeypatch.setattr(convert, "_MOST_INLINE_BYTES", most_inline_bytes)
    body = """{ h = MatMul(x, large)  squares = Mul(h, h)  mean = ReduceMean<axes = [-1]>(squares)  root = Sqrt(mean)
        normed = Div(h, root)  y = MatMul(normed, w) }"""
    model = model_of(body, shape="float16[8, 64]")
    assert halved(model, out).keys() == {"squares", "mean", "root"} and len(types_of(out, "Cast")) == 2
    got = on_migraphx(out, {"x": X.astype(np.float16)})
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, on_onnxruntime(model_of(body), {"x": X})[0], atol=0.02)


def test_a_repaired_node_is_converted_too(out):
    body = "<float[1] g = {1}> { h = MatMul(x, large)  normed = RMSNormalization(h, g)  y = MatMul(normed, w) }"
    report = fix(model_of(body, opset=23), out, fp16=True)
    assert [each.node.name for each in (*report.changes, *report.half_precision.float32_nodes)] == ["normed"] * 2
    assert types_of(out, "MatMul") == [TensorProto.FLOAT16] * 2
    assert_right(model_of(RMS), out, x=X)


def test_the_target_overrules_a_wrong_plan(out, monkeypatch):
    monkeypatch.setattr(ranges, "inner_overflow", lambda *_, **__: None)
    monkeypatch.setattr(ranges, "hidden_overflows", lambda *_: ())
    model = model_of("{ h = MatMul(x, large)  unit = LpNormalization(h)  y = MatMul(unit, w) }")
    assert halved(model, out)["unit"] == "target" and types_of(out, "MatMul") == [TensorProto.FLOAT16] * 2
    assert_right(model, out, x=X)


def test_external_weights_are_halved_and_the_source_folder_is_left_alone(tmp_path, out):
    source = tmp_path / "source" / "model.onnx"
    source.parent.mkdir()
    onnx.save(model_of(RMS), source, save_as_external_data=True, location="weights")
    halved(source, out, keep_dynamic=True)  # onnxsim would inline weights as small as these
    assert sorted(each.name for each in source.parent.iterdir()) == ["model.onnx", "weights"]
    assert (tmp_path / "half.onnx.data").stat().st_size == W.nbytes
    assert_right(model_of(RMS), out, x=X)


def test_weights_that_are_listed_as_inputs_are_halved(out):
    model = model_of("{ y = MatMul(x, w) }", ", float[64, 64] w", opset=8)
    model.ir_version = 3
    assert not halved(model, out)
    assert [each.data_type for each in onnx.load(out).graph.initializer] == [TensorProto.FLOAT16]


def test_a_tolerance_that_float16_cannot_meet_leaves_float32_and_says_so(out):
    report = fix(model_of("{ y = MatMul(x, w) }"), out, fp16=True, rtol=1e-5, atol=1e-4, values=["x=-5..5"])
    assert codes(report) == ["fp16-error"] and report.half_precision.share == 0


def test_nothing_is_written_for_a_model_that_is_wrong_in_float32(out):
    model = text_model("g (float[4] x, int64[1] n) => (float[m] y) { h = Relu(x)  y = Tile(h, n) }")
    report = fix(model, out, fp16=True, values={"n": 2})
    assert report.verdict == "fail" and blamed(report) and report.half_precision is None and not out.exists()


def test_every_format_gives_the_figures(out):
    report = fix(model_of(RMS), out, fp16=True)
    for form in (text, markdown, html):
        form.write(report, stream := io.StringIO())
        assert "of the arithmetic is in float16" in " ".join(stream.getvalue().split())


def test_the_command_line(tmp_path, out):
    onnx.save(model_of(RMS), path := tmp_path / "model.onnx")
    done = cli("fix", path, "--fp16", "--value", "x=-4..4", "--target", "ref", "-o", out, "--format", "json")
    assert done.returncode == 0 and json.loads(done.stdout)["half_precision"]["share"] > 0.98


@pytest.mark.parametrize("command", [shared.check, shared.fix, shared.freeze])
@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["z=1"], r"values of 'x'. .*--inputs.*--value x=LO..HI"),
        ([], "'x', 'z'"),
        (["x=0", "z=0"], "a sample of zeros"),
    ],
)
def test_made_up_floats_are_refused(command, values, words, out):
    model = model_of("{ y = Add(x, z) }", ", float[64] z")
    with pytest.raises(rocmfix.InputError, match=words):
        command(model, *([] if command is shared.check else [out]), fp16=True, values=values)
    assert not out.exists()


def test_inputs_that_hold_no_values_need_none(out):
    model = model_of("{ a = Concat<axis = 0>(past, x)  y = Add(a, z) }", ", float[0, 64] past, float z, float unread")
    assert shared.freeze(model, out, fp16=True, values=["x=-1..1"], pin=["z=1"]).verdict == "pass"


@pytest.mark.parametrize(("stated", "end"), [("0..255", 255), ("-255..0", -255)])
def test_the_ends_of_a_range_have_room_whatever_the_sample(stated, end, out):
    model = model_of(RMS, gain=2)
    options = {"values": [f"x={stated}"], "inputs": {"x": np.abs(X) / end}}
    assert blamed(check(model, fp16=True, try_steps=False, **options)) == ["squares"]
    assert halved(model, out, **options)["squares"] == "overflow"
    for x in (np.full_like(X, end), (X > 0) * np.float32(end)):
        assert_right(model, out, x=x)


def test_the_suggested_command_works_when_pasted(tmp_path):
    onnx.save(model_of(RMS, gain=2, shape="float[n, 64]"), path := tmp_path / "model.onnx")
    (step,) = shared.check(path, fp16=True, values=["x=0..255"], try_steps=False).next_steps
    assert "--fp16" in step.command and cli(*shlex.split(step.command)[1:]).returncode == 0


def test_flags_that_do_not_go_together(out):
    with pytest.raises(rocmfix.InputError, match="--no-compare"):
        rocmfix.check(model_of(RMS), fp16=True, compare=False)
    with pytest.raises(rocmfix.InputError, match="--keep-partial"):
        fix(model_of(RMS), out, fp16=True, keep_partial=True)
