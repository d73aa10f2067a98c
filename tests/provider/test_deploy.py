"""`deploy --via onnxruntime`."""

import copy

import numpy as np
import onnx
import pytest

from rocmfix.errors import InputError
from rocmfix.provider import joining
from rocmfix.runners.provider import habits
from tests.provider.support import WEIGHTS, assert_stands_in, check, deploy, is_served, model_of, rows
from tests.shared import codes, normal, on_onnxruntime

LAYER = "g (float[n,32] x) => (float[n,32] y) { y = MatMul(x, w) }"


def unrepairable(count):
    """Nothing mends a Unique. With its Gather it changes no value."""
    steps = (
        f"m{k} = MatMul(x{k}, w)  [unique{k}] u{k}, i{k}, v{k} = Unique(m{k})  r{k} = Gather(u{k}, v{k})"
        f"  x{k + 1} = Reshape(r{k}, shape)"
        for k in range(count)
    )
    ends = "g (float[8,32] x0) => (float[8,32] y) <int64[2] shape = {8, 32}>"
    return model_of(f"{ends} {{ {' '.join(steps)} y = MatMul(x{count}, w) }}")


def test_one_file_serves_its_range_and_is_right_past_it(tmp_path, out):
    model = model_of(LAYER)
    model.metadata_props.add(key="character", value="abc")
    model.doc_string, model.producer_name, model.graph.doc_string = "about", "someone", "the graph"
    onnx.save(copy.deepcopy(model), tmp_path / "model.onnx", save_as_external_data=True)
    report = deploy(tmp_path / "model.onnx", out, dims={"n": "2..8:2"})
    assert (report.exit_status, report.migraphx_share, report.waste) == (0, 1, pytest.approx(4))
    assert (report.provider.compiles, report.provider.compiles_again) == (1, False)
    assert [each.path for each in report.written] == [str(out)]
    assert "MatMul" in assert_stands_in(out, model, [rows(count) for count in (2, 8, 4, 3, 9, 0, 2)])
    assert [is_served(out, rows(count)) for count in (1, 2, 3, 8, 10)] == [False, True, False, True, False]
    written = onnx.load(out, load_external_data=False)
    onnx.checker.check_model(written, full_check=True)
    assert sum(each.raw_data == WEIGHTS.tobytes() for each in written.graph.initializer) == 1
    assert out.read_bytes().count(WEIGHTS.tobytes()) == 1
    for field in ("metadata_props", "doc_string", "producer_name"):
        assert getattr(written, field) == getattr(model, field)
    for field in ("input", "output", "name", "doc_string"):
        assert getattr(written.graph, field) == getattr(model.graph, field)
    again = check(out, inputs=rows(4))
    assert (again.exit_status, again.provider.compiles_again) == (0, False)


def test_sizes_are_chosen_where_none_are_given(out):
    model = model_of(LAYER.replace("[n,", "[batch,"))
    assert deploy(model, out).chosen_sizes.sizes[0].name == "batch"
    assert is_served(out, rows(1))


def test_a_model_that_needs_no_structure_gets_none(out):
    model = model_of(LAYER.replace("[n,", "[8,"))
    assert deploy(model, out).exit_status == 0
    assert [node.op_type for node in onnx.load(out).graph.node] == ["MatMul"]
    with pytest.raises(InputError, match="already exists"):
        deploy(model, out)


def test_an_input_of_any_rank_a_pin_and_an_old_opset(out):
    model = model_of("g (float[] x, float[1] s) => (float[] y) { a = MatMul(x, w)  y = Mul(a, s) }", opset=9)
    assert deploy(model, out, shapes={"x": ["1..8", 32]}, pin={"s": 1}).exit_status == 0
    one, two = np.float32([1]), np.float32([2])
    samples = [
        {**rows(3), "s": one},
        {**rows(3), "s": two},
        {"x": normal(32), "s": one},
        {"x": normal(2, 32, 32), "s": one},
    ]
    assert_stands_in(out, model, samples)
    assert [is_served(out, each) for each in samples] == [True, False, False, False]


def test_values_outside_the_assumptions_go_to_the_original(out):
    model = model_of(LAYER.replace("[n,", "[8,"))
    assert deploy(model, out, values={"x": "-5..5"}).exit_status == 0
    samples = [rows(8), {"x": rows(8)["x"] * 9}, {"x": np.full((8, 32), np.nan, np.float32)}]
    assert_stands_in(out, model, samples)
    assert [is_served(out, each) for each in samples[:2]] == [True, False]


def test_an_index_out_of_range_is_the_originals_error(out):
    model = model_of("g (int64[8] ids) => (float[8,32] y) { e = Gather(w, ids)  y = MatMul(e, w) }")
    assert deploy(model, out).exit_status == 0
    assert_stands_in(out, model, [{"ids": np.arange(8) - 4}])
    with pytest.raises(Exception, match="out of data bounds"):
        on_onnxruntime(out, {"ids": np.full(8, 32)})


def test_scalars_and_outputs_that_no_node_computes(out):
    graph = """g (float[n,32] x) => (float[n,32] y, float one, float[n,32] x, int64[2] shape) <int64 first = {0}> {
        y = MatMul(x, w)  row = Gather(y, first)  one = Gather(row, first)  shape = Shape(y) }"""
    assert deploy(model_of(graph), out, dims={"n": "1..8"}).exit_status == 0
    assert_stands_in(out, model_of(graph), [rows(3), rows(9)])


def test_an_output_can_be_empty(out):
    graph = """g (float[8,32] x) => (int64[2,?] y) { a = MatMul(x, w)  y = NonZero(a) }"""
    assert deploy(model_of(graph), out).exit_status == 0
    assert_stands_in(out, model_of(graph), [rows(8), {"x": np.zeros((8, 32), np.float32)}])


def test_rejected_nodes_are_repaired(out):
    graph = """g (float[8,32] x) => (float[8,32] y, bool[8,32] low) <float zero = {0}> { [nan] n = IsNaN(x)
        [inf] i = IsInf(x)  low = IsInf <detect_positive = 0> (x)
        o = Or(n, i)  c = Where(o, zero, x)  y = MatMul(c, w) }"""
    report, feeds = deploy(model_of(graph), out), rows(8)
    assert {"nan", "inf"} <= {each.node.name for each in report.changes if each.rule == "provider-rejects"}
    feeds["x"][0, :4] = np.nan, np.inf, -np.inf, np.finfo(np.float32).tiny
    assert "MatMul" in assert_stands_in(out, model_of(graph), [feeds])


def test_a_repair_survives_the_optimizer(out):
    """It merges the two nodes into a Reshape to a scalar."""
    graph = """g (float[1,1] s, float[8,32] x) => (float[8,32] y) <int64[1] one = {1}> {
        flat = Reshape(s, one)  scalar = Squeeze(flat)  a = MatMul(x, w)  y = Mul(a, scalar) }"""
    report = deploy(model_of(graph), out)
    assert (report.exit_status, report.migraphx_share) == (0, 1)
    assert_stands_in(out, model_of(graph), [{**rows(8), "s": normal(1, 1)}])


def test_an_if_goes_to_migraphx_whole(out):
    """The provider would crash on `a`, which a branch and another node both read."""
    graph = """g (float[8,32] x, bool c) => (float[8,32] y, float[8,32] z) { a = MatMul(x, w)  z = MatMul(a, w)
        y = If(c) <then_branch = t () => (float[8,32] p) { p = MatMul(a, w) },
                   else_branch = e () => (float[8,32] q) { q = Neg(a) }> }"""
    assert deploy(model_of(graph), out).migraphx_share == 1
    samples = [{**rows(8), "c": np.array(taken)} for taken in (True, False)]
    assert "If" in assert_stands_in(out, model_of(graph), samples)


@pytest.mark.parametrize("count", [1, habits.MOST_REJECTED + 1])
def test_a_node_without_a_repair_stays_on_the_cpu_alone(count, out):
    report = deploy(unrepairable(count), out)
    hosted = {each.node.name for part in report.profiles[0].parts for each in part.host_nodes}
    assert {f"unique{k}" for k in range(count)} <= hosted
    on_migraphx = assert_stands_in(out, unrepairable(count), [{"x0": normal(8, 32)}], partitions=count + 1)
    assert on_migraphx.count("MatMul") == count + 1


def test_half_precision(out):
    report = deploy(model_of(LAYER), out, dims={"n": "1..8"}, inputs=rows(8), fp16=True)
    assert report.exit_status == 0 and report.half_precision.share > 0.9
    assert 0 < report.half_precision.relative_error < 0.01


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("g (float[8] x) => (float[?] y) { y = Unique(x) }", "no part of the model"),
        ("g (float[8,32] x) => (seq(float[?,32]) y) { a = MatMul(x, w)  y = SplitToSequence(a) }", "not a tensor"),
    ],
)
def test_what_no_file_can_do_is_refused(graph, words, out):
    report = deploy(model_of(graph), out)
    assert (report.exit_status, out.exists()) == (1, False)
    assert words in report.errors[0].message.lower()


@pytest.mark.parametrize(
    ("name", "broken", "words"),
    [
        ("_with_keeping_node", lambda model: model, "makes 0 partitions"),
        ("_padded", lambda b, _value, buffer: joining.filled(b, buffer), "on the CPU it differs"),
    ],
)
def test_a_file_that_does_not_work_is_not_written(name, broken, words, out, monkeypatch):
    monkeypatch.setattr(joining, name, broken)
    report = deploy(model_of(LAYER), out, dims={"n": 16})
    assert (report.exit_status, codes(report), out.exists()) == (1, ["provider-failure"], False)
    assert words in report.errors[0].message
