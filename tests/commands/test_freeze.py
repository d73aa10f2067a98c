import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rocmfix import InputError
from rocmfix.passes import onnxsim, split
from tests import shared
from tests.shared import assert_same_numbers, blamed, cli, codes, freeze, normal, on_onnxruntime, text_model

DYNAMIC = """g (float[batch,6] x, int64 unused) => (float[batch,2,3] y, float[7,7] z) <int64[2] rest = {2, 3}> {
    s = Shape <end = 1> (x) t = Concat <axis = 0> (s, rest) y = Reshape(x, t) z = Relu(x) }"""


def shapes(values):
    return [(value.name, [dim.dim_value for dim in value.type.tensor_type.shape.dim]) for value in values]


def test_the_interface_and_metadata_stay_and_stale_shapes_go(out):
    model = text_model(DYNAMIC)
    model.metadata_props.add(key="labels", value="猫,狗")
    model.producer_name, model.doc_string = "exporter", "about"
    report = freeze(model, out, dims={"batch": 4})
    frozen = onnx.load(out)
    assert (report.exit_status, report.max_abs_difference, report.notes) == (0, 0, ())
    assert shapes(frozen.graph.input) == [("x", [4, 6]), ("unused", [])]
    assert shapes(frozen.graph.output) == [("y", [4, 2, 3]), ("z", [4, 6])]
    assert [(each.key, each.value) for each in frozen.metadata_props] == [("labels", "猫,狗")]
    assert (frozen.producer_name, frozen.doc_string) == ("exporter", "about")
    assert sorted(node.op_type for node in frozen.graph.node) == ["Relu", "Reshape"]


def test_missing_sizes_write_nothing_and_name_the_flag(out):
    with pytest.raises(InputError, match=r"still open: 'batch'.\n.*\n  --dim batch=1..8$"):
        freeze(text_model(DYNAMIC), out)
    assert not out.exists()


def test_a_terminal_is_asked_for_missing_sizes(out):
    questions = []
    report = freeze(text_model(DYNAMIC), out, ask=lambda question: questions.append(question) or "5x6")
    assert report.result.inputs[0].shape == (5, 6)
    assert len(questions) == 1 and "'x' [batch,6]" in questions[0]


def test_sizes_that_only_a_run_refuses_are_refused(out):
    model = text_model(
        "g (float[n] x) => (float[?,4] y) <int64[2] s = {-1, 4}> { a = Relu(x) [fold] y = Reshape(a, s) }"
    )
    report = freeze(model, out, shapes="x=6")
    assert (report.exit_status, blamed(report), codes(report), out.exists()) == (
        1,
        ["fold"],
        ["impossible-size"],
        False,
    )


def test_a_model_that_still_fails_is_written_and_findings_name_the_users_nodes(out):
    model = text_model("g (float[n] x) => (float[n] y) { a = Identity(x) b = Identity(a) y = Mish(b) }", 18)
    report = freeze(model, out, shapes="3")
    assert (report.exit_status, out.exists(), report.result.nodes) == (1, True, 1)
    assert [(each.node.name, each.node.index) for each in report.errors] == [("y", 2)]


def test_folded_constants_do_not_blow_the_file_up(out):
    model = text_model("""g (float[n,1] x) => (float[n] y) <int64[2] size = {2000, 2000}, int64[1] axes = {1}> {
        ones = ConstantOfShape <value = float[1] {1}> (size) e = Exp(ones) m = Mul(e, x)
        y = ReduceSum <keepdims = 0> (m, axes) }""")
    assert freeze(model, out, shapes="2000,1", compare=False).exit_status == 0
    assert out.stat().st_size < 10_000


def test_a_wrong_result_of_onnxsim_is_caught_on_other_than_zero_indices(out, monkeypatch):
    graph = "g (int64[n] i) => (float[n] y) <float[3] table = {{1, 2, {}}}> {{ y = Gather(table, i) }}"
    spoiled = text_model(graph.format(4).replace("[n]", "[9]"))
    monkeypatch.setattr(onnxsim, "simplify", lambda _child, model, _options: model.derive(spoiled))
    report = freeze(text_model(graph.format(3)), out, shapes="9")
    assert report.exit_status == 0 and "onnxsim was not used" in report.notes[0]
    assert on_onnxruntime(out, {"i": np.full(9, 2)})[0].tolist() == [3] * 9


def test_outputs_never_replace_an_input_and_other_files_only_by_force(case, out):
    model, sample = case("pad_edge")
    link = out.with_name("link.onnx")
    link.symlink_to(model)
    for path in (model, link, sample):
        with pytest.raises(InputError, match="never replaced"):
            freeze(model, path, inputs=sample, force=True)
    out.write_text("precious")
    with pytest.raises(InputError, match="--force"):
        freeze(model, out)
    assert out.read_text() == "precious"
    assert freeze(model, out, force=True).exit_status == 0


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_moves_to_another_folder(tmp_path, one_file):
    model = text_model("g (float[n,200] x) => (float[n,200] y) { a = MatMul(x, w) y = Add(a, b) }")
    model.graph.initializer.extend(
        [numpy_helper.from_array(normal(200, 200), "w"), numpy_helper.from_array(normal(200), "b")]
    )
    feeds = {"x": normal(2, 200)}
    expected = on_onnxruntime(model, feeds)
    (source := tmp_path / "源 文件").mkdir()
    onnx.save(
        model,
        source / "m.ONNX",
        "protobuf",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
    )
    report = freeze(source / "m.ONNX", tmp_path / "new" / "m.onnx", shapes="2,200")
    source.rename(tmp_path / "gone")
    assert report.exit_status == 0 and [each.role for each in report.written] == ["model", "weights"]
    assert_same_numbers(on_onnxruntime(tmp_path / "new" / "m.onnx", feeds), expected)
    assert shared.check(tmp_path / "new" / "m.onnx").verdict == "pass"


def test_an_output_sized_by_data_is_a_finding_even_unrun_and_can_be_cut_off(case, out):
    model, sample = case("nms_padded")
    assert [(f.node.name, f.code) for f in freeze(model, out, compare=False).errors] == [
        ("NonMaxSuppression_10", "data-dependent-shape")
    ]
    report = freeze(model, out, outputs=["Sigmoid_5_out0"], force=True)
    assert report.exit_status == 0 and [each.role for each in report.written] == ["model", "tail"]
    feeds = dict(np.load(sample))
    tail = on_onnxruntime(report.written[1].path, {"Sigmoid_5_out0": on_onnxruntime(out, feeds)[0]})
    assert_same_numbers(tail, on_onnxruntime(model, feeds))
    onnx.checker.check_model(report.written[1].path)
    with pytest.raises(InputError, match="Did you mean 'Sigmoid_5_out0'"):
        freeze(model, out, outputs=["Sigmoid_5"], force=True)


HALVES = text_model("""g (float[4] x, float[4] k) => (float[4] early, float[4] y) {
    early = Neg(x) a = Exp(x) side = Abs(x) b = Add(a, side) y = Mul(b, k) }""")


def test_a_tail_reads_the_head_and_the_inputs(out):
    report = freeze(HALVES, out, outputs=["a"])
    assert report.exit_status == 0 and {each.name: each.status for each in report.stages}["verify"] == "passed"
    feeds = {"x": normal(4), "k": normal(4, seed=1)}
    known = feeds | dict(zip([each.name for each in report.result.outputs], on_onnxruntime(out, feeds), strict=True))
    tail = onnx.load(report.written[1].path)
    (y,) = on_onnxruntime(tail, {each.name: known[each.name] for each in tail.graph.input})
    assert_same_numbers([known["early"], y], on_onnxruntime(HALVES, feeds))


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("(float[4] a, float[4] side, float[4] k) => (float[4] y) { b = Sub(a, side) y = Mul(b, k) }", "differ"),
        ("(float[5] a) => (float[5] y) { y = Abs(a) }", "takes float32[5] for 'a', and gets float32[4]"),
        ("(float[4] lost) => (float[4] y) { y = Abs(lost) }", "nothing gives the tail its input 'lost'"),
    ],
)
def test_halves_that_do_not_give_the_original_are_not_written(tail, cause, out, monkeypatch):
    real = split._split
    monkeypatch.setattr(
        split, "_split", lambda facts, names: (real(facts, names)[0], facts.model.derive(text_model(f"g {tail}")))
    )
    report = freeze(HALVES, out, outputs=["a"])
    assert (report.exit_status, codes(report), list(out.parent.iterdir())) == (1, ["wrong-result"], [])
    assert cause in report.errors[0].message


def test_halves_that_the_reference_cannot_run_are_not_called_verified(out):
    model = text_model("g (float[4] x) => (float[4] y) { a = Exp(x) y = my.Custom(a) }", my=1)
    report = freeze(model, out, outputs=["a"])
    assert [each.role for each in report.written] == ["model", "tail"]
    assert {each.name: each.status for each in report.stages}["verify"] == "skipped"
    assert "not verified together" in report.notes[-1]


def test_an_empty_axis_prints_the_override_that_deployment_needs(out):
    model = text_model("g (float[1,p,4] past, float[1,1,4] x) => (float[1,?,4] y) { y = Concat <axis = 1> (past, x) }")
    report = freeze(model, out, dims={"p": 0})
    assert report.exit_status == 0
    assert "--input-dim @past 1 0 4" in next(each.advice for each in report.findings if each.code == "zero-sized-input")


def test_pinning_turns_an_input_into_a_constant(case, out):
    report = freeze(case("reshape_runtime_shape")[0], out, pin=["n=3,4"])
    assert report.exit_status == 0
    assert [each.name for each in report.result.inputs] == ["x"]
    assert report.result.outputs[0].shape == (3, 4)


def test_several_batch_sizes_give_a_model_each(tmp_path):
    onnx.save(text_model(DYNAMIC), tmp_path / "m.onnx")
    done = cli("freeze", "m.onnx", "--dim", "batch=1,4,8", "-o", "s.onnx", "--format", "json", cwd=tmp_path)
    assert done.returncode == 0 and len(json.loads(done.stdout)["reports"]) == 3
    for size in (1, 4, 8):
        assert shapes(onnx.load(tmp_path / f"s.batch{size}.onnx").graph.input)[0] == ("x", [size, 6])


def test_an_mxr_is_for_the_gpu_unless_ref_is_asked_for(case, out):
    model, sample = case("gemm_column_bias")
    if cli("check", model, "--target", "gpu").returncode == 3:
        refused = cli("freeze", model, "--save-mxr", "-o", out)
        is_simulated = cli("check", model, "--target", "sim", "--no-compare").returncode != 3
        remedy = "the machine that has the card" if is_simulated else "--target ref"
        assert refused.returncode == 3 and remedy in refused.stderr and not out.exists()
    flags = ["--save-mxr", "--fp16", "--inputs", sample, "--target", "ref"]
    done = cli("freeze", model, *flags, "-o", out, "--format", "json")
    report = json.loads(done.stdout)
    assert done.returncode == 0 and out.with_suffix(".mxr").stat().st_size > 100
    assert report["stages"][-1] == {**report["stages"][-1], "name": "mxr", "status": "passed"}
    assert 0 < report["half_precision"]["relative_error"] < 0.01


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[40,50] x) => (float[40,50] y) <float k = {1e6}> { s = Erf(x) m = Mul(s, k) y = Floor(m) }",
        "g (float[4,50] x) => (int64[4,1] i) { r = Sign(x) i = ArgMax <axis = 1, select_last_index = 1> (r) }",
    ],
)
def test_a_saved_program_may_round_and_break_ties_as_the_model_may(graph, out):
    report = freeze(text_model(graph), out, save_mxr=out.with_suffix(".mxr"))
    assert (report.verdict, report.stages[-1].name, report.stages[-1].status) == ("pass", "mxr", "passed")


def test_too_many_sizes_are_refused_at_once(tmp_path):
    onnx.save(text_model("g (float[a,b] x) => (float[a,b] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    sizes = ",".join(map(str, range(1, 101)))
    done = cli("freeze", "m.onnx", "--dim", f"a={sizes}", "--dim", f"b={sizes}", "-o", "s.onnx", cwd=tmp_path)
    assert (done.returncode, "10,000 combinations, and the limit is 256" in " ".join(done.stderr.split())) == (2, True)


def test_two_draws_of_one_kind_stay_two(out):
    graph = "g (float[99] x) => (float[99] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }"
    freeze(text_model(graph), out)
    assert [node.op_type for node in onnx.load(out).graph.node].count("RandomNormalLike") == 2
