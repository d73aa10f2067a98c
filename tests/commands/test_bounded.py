"""Ranges of sizes in the commands, and the examples in the manual."""

import json
import pickle
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rocmfix
from rocmfix.passes.bound.operators import HANDLERS, pointwise
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from tests import shared
from tests.runners import jobs
from tests.runners.simulator.handwritten import client
from tests.shared import check, cli, fix, freeze, normal, on_onnxruntime, text_model

PAGE = (Path(rocmfix.__file__).parents[1] / "docs" / "static-models.md").read_text(encoding="utf-8")
MEAN = """g (float[batch,n] x) => (float[batch,n] y, float[batch,1] mean) {
    y = Softmax(x)  mean = ReduceMean <axes = [1]> (x) }"""
ENCODER = """g (int64[batch,length] ids) => (float[batch,length,8] states) {
    x = Gather(table, ids)  q = MatMul(x, wq)  t = Transpose <perm = [0, 2, 1]> (x)
    scores = MatMul(q, t)  p = Softmax(scores)  states = MatMul(p, x) }"""
DECODER = """g (int64[batch,1] token, float[batch,past,8] past_keys, float[batch,past,8] past_values)
    => (float[batch,1,32] logits, float[batch,?,8] present_keys, float[batch,?,8] present_values, float[batch,1,8] x) {
    word = Gather(table, token)  at = Shape <start = 1, end = 2> (past_keys)  place = Gather(table, at)
    x = Add(word, place)  q = MatMul(x, wq)  k = MatMul(x, wk)
    present_keys = Concat <axis = 1> (past_keys, k)  present_values = Concat <axis = 1> (past_values, x)
    t = Transpose <perm = [0, 2, 1]> (present_keys)  scores = MatMul(q, t)  p = Softmax(scores)
    mixed = MatMul(p, present_values)  sum = Add(mixed, x)  logits = MatMul(sum, head) }"""


def with_weights(text):
    model = text_model(text)
    weights = {"table": normal(32, 8), "wq": normal(8, 8, seed=1) / 4, "wk": normal(8, 8, seed=2) / 4}
    weights["head"] = normal(8, 32, seed=3)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items() if name in text)
    return model


def by_name(path):
    names = [value.name for value in onnx.load(path).graph.output]
    return lambda feeds: dict(zip(names, on_onnxruntime(path, feeds), strict=True))


def shapes_of(values):
    return {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in values}


def example(name, text, folder, *flags):
    """Runs the manual's command for this model. Returns the bounded model, and the manual's functions."""
    onnx.save(with_weights(text), folder / f"{name}.onnx")
    (command,) = re.findall(rf"^rocmfix (fix {name}.*)", PAGE, re.MULTILINE)
    done = cli(*shlex.split(command), *flags, cwd=folder)
    assert done.returncode == 0, done.stdout
    functions = {"np": np}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), functions)
    return folder / f"{name}.bounded.onnx", functions


def test_the_manuals_encoder(tmp_path):
    path, functions = example("encoder", ENCODER, tmp_path, "--target", "ref")
    for ids in ([7], [3, 30, 4, 4, 9], list(range(16))):
        expected = on_onnxruntime(with_weights(ENCODER), {"ids": np.int64([ids])})
        shared.assert_same_numbers([functions["encode"](by_name(path), ids)], expected)


def test_the_manuals_decoder_gives_the_originals_20_tokens_with_one_compiled_program(tmp_path):
    path, functions = example("decoder", DECODER, tmp_path, "--arch", "gfx90a")
    outputs, saved = onnx.load(path).graph.output, tmp_path / "decoder.mxr"
    engine = Engine(EngineOptions(arch="gfx90a"))
    saved.write_bytes(jobs.saved(engine, path))
    engine.close()
    command, environment = client("mxr_client.py", loader="/nonexistent", cache=tmp_path / "no kernels")

    def run(feeds):
        given = pickle.dumps({name: array.tobytes() for name, array in feeds.items()})
        done = subprocess.run([*command, saved], input=given, stdout=subprocess.PIPE, env=environment, check=True)
        results = zip(shapes_of(outputs).items(), pickle.loads(done.stdout), strict=True)
        return {k: np.frombuffer(data, "i4" if ".size" in k else "f4").reshape(shape) for (k, shape), data in results}

    keys = values = np.zeros((1, 0, 8), np.float32)
    expected = [5]
    for _ in range(20):
        feeds = {"token": np.int64([expected[-1:]]), "past_keys": keys, "past_values": values}
        logits, keys, values, _ = on_onnxruntime(with_weights(DECODER), feeds)
        expected.append(int(logits.argmax()))
    assert functions["generate"](run, 5, 20) == expected[1:] and len(set(expected)) > 5
    assert "x" not in shapes_of(outputs)
    with pytest.raises(AssertionError):  # the 25th position does not fit, and the size says so
        functions["generate"](lambda feeds: within(by_name(path)(feeds)), 5, 25)


def within(outputs):
    assert outputs["present_keys.size1"] <= 24
    return outputs


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "sizes",
    [
        {"dims": ["batch=2", "n=1..9"]},
        {"dims": "batch＝2，n＝1。。9"},
        {"dims": {"batch": 2, "n": range(1, 10)}},
        {"shapes": "x=2,1..9"},
        {"shapes": {"x": [2, "1..9"]}, "inputs": {"x": normal(2, 4)}},
        {"file": '{"x": [2, "1..9"]}'},
        {"file": "x = [2, 5]\n[dims]\nbatch = 2", "dims": "n=1..9"},
    ],
)
def test_every_way_to_give_a_range_and_the_printed_lines_call_the_result(sizes, out, tmp_path):
    if "file" in sizes:
        (tmp_path / "sizes").write_text(sizes["file"])
        sizes = {"shapes_file": tmp_path / "sizes", "dims": sizes.get("dims", ())}
    report = freeze(text_model(MEAN), out, **sizes)
    graph = onnx.load(out).graph
    assert (report.verdict, shapes_of(graph.input)) == ("pass", {"x": [2, 9], "x.size1": [1]})
    assert shapes_of(graph.output) == {"y": [2, 9], "mean": [2, 1], "y.size1": [1]}
    assert "n=1;" in report.notes[0] and "n=9" in report.notes[0] and ("n=4" in report.notes[0]) == ("inputs" in sizes)
    names = {"np": np, "feeds": {"x": normal(2, 3)}, "shapes": shapes_of(graph.input), "run": by_name(out)}
    exec(report.usage, names)
    shared.assert_same_numbers(names["outputs"].values(), on_onnxruntime(text_model(MEAN), names["feeds"]))


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (freeze, {"dims": ["batch=1", "n=9..1"]}, "smaller size first"),
        (freeze, {"dims": ["batch=1", "n=1.."]}, "not a size"),
        (freeze, {"dims": "n=1..9"}, "still open"),
        (freeze, {"dims": "n=1..9", "shapes": "x=1,9"}, "the sizes conflict"),
        (freeze, {"shapes": "x=1,2..9", "inputs": {"x": normal(1, 12)}}, "is 12, which is outside 2..9"),
        (freeze, {"shapes": "x=1,2..9", "outputs": ["y"]}, "--outputs does not go with a range"),
        (freeze, {"shapes": "x=1,2..9", "pin": "x=1"}, "a constant has one size"),
        (freeze, {"shapes": "x=1,2", "keep_outputs": "z*"}, "no output matches 'z.'. The model's outputs: y, mean"),
        (freeze, {"shapes": "x=1,2", "max_length": 0}, "--max-length must be"),
        (fix, {"shapes": "x=1,2..9", "keep_dynamic": True}, "--keep-dynamic does not go with a range"),
        (rocmfix.bundle, {"shapes": "x=1,2..9", "target": "ref"}, "bundle does not go with a range"),
    ],
)
def test_bad_ranges(command, options, message, out):
    with pytest.raises(rocmfix.InputError, match=message):
        command(text_model(MEAN), out, **options)
    assert not out.exists()


def test_a_list_beside_a_range_gives_a_bounded_model_for_each(tmp_path):
    onnx.save(text_model(MEAN), tmp_path / "m.onnx")
    done = cli(
        "freeze", "m.onnx", "--dim", "batch=1,3", "--dim", "n=1..5", "--target", "ref", "-o", "o.onnx", cwd=tmp_path
    )
    assert done.returncode == 0 and "padded['x.size1'] = " in done.stdout
    assert [shapes_of(onnx.load(tmp_path / f"o.batch{n}.onnx").graph.input)["x"] for n in (1, 3)] == [[1, 5], [3, 5]]


def test_check_names_the_users_node_and_suggests_the_same_range(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(text_model("g (float[1,n] x) => (float[1,n] y) { s = Softmax(x) [new] y = Mish(s) }", 18), path)
    report = check(path, dims="n=2..7")
    assert shared.blamed(report) == ["new"]
    done = cli(*shlex.split(report.next_steps[0].command)[1:], "--format", "json")
    assert "n=2..7" in report.next_steps[0].command and json.loads(done.stdout)["verdict"] == "pass"


def test_a_fault_at_another_size_only_is_an_error():
    """MIGraphX's Selu overflows, and this one gets large numbers only at the upper size."""
    model = text_model("""g (float[n] x) => (float[n] y) <int64 top = {9}, float large = {150}> {
        s = Size(x) e = Equal(s, top) f = Cast <to = 1> (e) m = Mul(f, large)
        t = Tanh(x) a = Add(t, m) [it] y = Selu(a) }""")
    (finding,) = check(model, dims="n=1..9", try_steps=False).errors
    assert finding.node.name == "it" and "It shows at n=9" in finding.message


@pytest.mark.parametrize("command", [freeze, fix])
def test_a_refusal_names_the_node_and_the_axis_and_writes_nothing(command, out):
    model = text_model("g (float[1,n,1] x) => (float[1,n,2] y) { r = Relu(x) [it] y = DFT(r) }")
    report = command(model, out, dims="n=2..7")
    assert (report.exit_status, shared.blamed(report), shared.codes(report)) == (1, ["it"], ["cannot-bound"])
    assert "Axis 1 of 'r'" in report.errors[0].message and not out.exists()


def test_the_sizes_that_the_original_cannot_take_are_named(out):
    model = text_model("g (float[n] x) => (float[?,4] y) <int64[2] to = {-1, 4}> { y = Reshape(x, to) }")
    assert "n can be only 4, 8, 12." in freeze(model, out, dims="n=1..14").notes[-1]
    assert shared.codes(freeze(model, out, dims="n=1..3", force=True)) == ["impossible-size"]


def test_a_length_that_data_decides_is_bounded_only_on_request_and_never_cut_short_silently(out):
    model = text_model("""g (int64[1] count) => (int64[1] y) <int64 zero = {0}, int64 one = {1}> {
        c = Squeeze(count) r = Range(zero, c, one) y = ReduceSum(r) }""")
    assert fix(model, out).exit_status == 1
    assert fix(model, out, max_length=6).verdict == "pass"
    run = by_name(out)
    results = [run({"count": np.int64([count])}) for count in (0, 6, 7)]
    assert [(each["y"].item(), each["y.size0"].item()) for each in results[:2]] == [(0, 1), (15, 1)]
    assert results[2]["y.size0"] > 1


@pytest.mark.parametrize("options", [{"target": "ref"}, {"arch": "gfx90a"}])
@pytest.mark.parametrize(
    "graph",
    [
        "(float[3,n] x) => (int64[2,?] y) { r = Relu(x) y = NonZero(r) }",
        "(float[1,n,4] b, float[1,2,n] s) => (int64[?,3] y) <int64[1] k = {3}> { y = NonMaxSuppression(b, s, k) }",
    ],
    ids=["NonZero", "NonMaxSuppression"],
)
def test_migraphx_runs_what_replaces_a_selection(graph, options, out):
    assert fix(text_model(f"g {graph}"), out, dims="n=1..6", **options).verdict == "pass"


def test_a_false_overflow_is_no_excuse_from_the_comparison(out, monkeypatch):
    def overflowing(c, node):
        c.overflows.append(c.b.less(7, node[0].sizes[0]))
        return pointwise.unary(c, node)

    monkeypatch.setitem(HANDLERS, "Neg", overflowing)
    (finding,) = freeze(text_model("g (float[n] x) => (float[n] y) { y = Neg(x) }"), out, dims="n=1..9").errors
    assert "overflows at n=9" in finding.message and not out.exists()


def test_a_long_axis_that_does_not_vary_excuses_no_overflow(out, monkeypatch):
    def overflowing(c, node):
        c.overflows.append(c.b.less(7, node[0].sizes[0]))
        return pointwise.unary(c, node)

    monkeypatch.setitem(HANDLERS, "Neg", overflowing)
    model = text_model("""g (float[n] x, int64[1] count) => (float[n] y, float[?,50] z) <int64[1] wide = {50}> {
        y = Neg(x) size = Concat <axis = 0> (count, wide) z = ConstantOfShape(size) }""")
    sample = {"x": np.ones(2, np.float32), "count": np.int64([3])}
    (finding,) = freeze(model, out, dims="n=1..9", max_length=20, inputs=sample).errors
    assert "overflows at n=9" in finding.message and not out.exists()


AS_LONG_AS_THE_SUM = """g (float[n] x) => (float[?] y) <float zero = {0}, float one = {1}> {
    s = Sign(x) a = Abs(s) count = ReduceSum <keepdims = 0> (a) y = Range(zero, count, one) }"""


@pytest.mark.parametrize("command", [freeze, rocmfix.deploy])
def test_the_report_names_the_sizes_that_max_length_left_unverified(command, out):
    report = command(text_model(AS_LONG_AS_THE_SUM), out, dims="n=1..9", max_length=8, target="ref")
    assert report.verdict == "pass" and any(note.startswith("The samples at n=9 need") for note in report.notes)


def test_a_masked_update_is_right_on_a_gpu_with_no_repair_of_its_strides(out):
    model = text_model("""g (float[2,n] x) => (float[2,n] y) <float zero = {0}> {
        m = Greater(x, zero) z = NonZero(m) i = Transpose(z) v = GatherND(x, i) u = Neg(v) y = ScatterND(x, i, u) }""")
    report = fix(model, out, dims="n=1..6", arch="gfx90a")
    assert report.verdict == "pass" and {each.rule for each in report.changes} <= {"scatter-indices"}


def test_keep_outputs_drops_the_inputs_that_nothing_then_reads(out):
    model = text_model("g (float[2] a, float[k] b) => (float[2] y, float[k] z) { y = Neg(a) z = Neg(b) }")
    assert freeze(model, out, keep_outputs="y").verdict == "pass"
    graph = onnx.load(out).graph
    assert (shapes_of(graph.input), shapes_of(graph.output)) == ({"a": [2]}, {"y": [2]})


def test_a_range_past_the_limit_is_refused_at_once(out):
    model = text_model("g (float[n] x) => (float[n] y) { y = Softmax(x) }")
    with pytest.raises(rocmfix.InputError, match="the limit is 16,777,216 sizes"):
        shared.fix(model, out, dims={"n": "1..20000000"})


def test_infinities_in_the_padding_hide_no_fault():
    model = text_model("g (float[2,n] x) => (float[2,n] y) { [it] y = LogSoftmax(x) }")
    errors = shared.check(model, dims={"n": "3..40"}, try_steps=False).errors
    assert [(each.code, each.node.name) for each in errors] == [("exponential-overflow", "it")]


@pytest.mark.parametrize("last", ["Neg(pairs)", "ReduceMax <axes = [0]> (pairs)"])
def test_the_output_sizes_tell_of_a_size_that_the_original_refuses(last, out):
    model = text_model(
        f"g (float[n] x) => (float[?,2] y) <int64[2] to = {{-1, 2}}> {{ pairs = Reshape(x, to) y = {last} }}"
    )
    assert freeze(model, out, dims={"n": "2..8"}).verdict == "pass"
    for length in (4, 5):
        y, size = on_onnxruntime(out, {"x": normal(8), "x.size0": np.int32([length])})
        assert (size.item() <= len(y)) == (length == 4)


def test_an_original_that_is_only_noise_on_extreme_values_is_still_bounded(out):
    model = text_model("""g (float[2,n] x) => (float[2,1] y) {
        s = Mul(x, x) a = ReduceMean <axes = [1]> (s) m = ReduceMean <axes = [1]> (x) q = Mul(m, m) y = Sub(a, q) }""")
    assert "cannot-bound" not in shared.codes(freeze(model, out, dims={"n": "3..40"}, compare=False))
