"""The mechanisms that find a node, on models that no rule was written for."""

import os
import signal
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import rocmfix
from rocmfix.diagnose.harness import Harness
from rocmfix.graph.load import load
from rocmfix.runners.migraphx.outcome import read_failure
from tests import shared
from tests.shared import blamed, check, codes, normal, text_model


def chain(count, faulty, width=4):
    """Relu and Neg by turns, with the given operators at some positions."""
    steps = [f"[n{i}] t{i + 1} = {faulty.get(i, ('Abs', 'Neg')[i % 2])}(t{i})" for i in range(count)]
    return text_model(f"g (float[2,{width}] t0) => (float[2,{width}] t{count}) {{ {' '.join(steps)} }}", 18)


def test_every_blocker_of_a_long_model_is_listed_once_in_order():
    positions = [0, 127, 128, 191, 192, 193, 300, 399]
    report = check(chain(400, dict.fromkeys(positions, "Mish")))
    assert blamed(report) == [f"n{each}" for each in positions]
    assert report.coverage.covered == 400


def test_unnamed_duplicate_and_unsorted_nodes_can_be_found_in_the_file():
    model = text_model("g (float[3] x) => (float[3] y) { [a] y = Neg(c) c = Mish(b) [a] b = Mish(x) }", 18)
    found = [(each.node.name, each.node.index) for each in check(model).errors]
    assert found == [("a", 2), ("c", 1)]


BRANCHES = """g (float[3] x, bool c) => (float[3] y) {{
  [choice] y = If(c) <then_branch = t () => (float[3] a) {{ [kept] a = Relu(x) }},
                      else_branch = e () => (float[3] b) {{ [first] m = Neg(x) [inner] b = {0}(m) }}>
}}"""
LOOP = """g (float[2,3,4] x) => (float[2,3,4] y) <int64 n = {{2}}, bool go = {{1}}> {{
  [repeat] y = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3,4] s) => (bool d, float[2,3,4] r) {{
    d = Identity(c) [inner] r = {0}(s) }}>
}}"""


@pytest.mark.parametrize(
    ("model", "parent"),
    [
        (text_model(BRANCHES.format("Mish"), 18), "choice"),
        (text_model(LOOP.format("Mish"), 18), "repeat"),
        (text_model(LOOP.format("Softmax <axis = 1>"), 11), "repeat"),
    ],
)
def test_a_node_in_a_body_is_blamed_and_repaired(model, parent, out):
    (finding,) = check(model).errors
    assert (finding.node.name, [each.name for each in finding.node.parents]) == ("inner", [parent])
    report = shared.fix(model, out)
    assert report.verdict == "pass"
    assert [change.node.name for change in report.changes] == ["inner"]


def test_a_wrong_shape_is_blamed_where_it_starts_not_where_it_breaks():
    model = text_model("""g (float[4,3] x, float[2,3] z) => (float[2,3] y) <int64[1] a = {1}, int64[1] b = {3}> {
        [start] s = Slice(x, a, b) r = Relu(s) [surface] y = Add(r, z) }""")
    assert blamed(check(model)) == ["start"]


def test_an_extra_axis_counts_only_if_it_reaches_an_output():
    body = "[quantize] q, scale, zero = DynamicQuantizeLinear(x) r = Div(bias, scale)"
    start = "g (float[1,2,2,2] x) => (float[2] y) <float[2] bias = {1, 2}, int64[1] flat = {2}>"
    hidden = check(text_model(f"{start} {{ {body} y = Reshape(r, flat) }}"))
    (error,) = hidden.errors
    assert error.difference.kind == "values" and "It shows when" in error.message
    assert blamed(check(text_model(f"{start} {{ {body} y = Neg(r) }}"))) == ["quantize"]


def test_exhausted_memory_is_located(monkeypatch):
    monkeypatch.setenv("ROCMFIX_MEMORY_MB", "3000")
    model = text_model("""g (float[1] x) => (float y) <int64[2] size = {100000, 100000}> {
        a = Relu(x) [huge] c = ConstantOfShape(size) s = Add(c, a) y = ReduceSum <keepdims = 0> (s) }""")
    report = rocmfix.check(model, target="ref")
    assert [(each.node.name, each.code) for each in report.errors] == [("huge", "out-of-memory")]


def die_on_softsign(monkeypatch, number):
    """Real MIGraphX answers every probe. Only its death on one operator is stood in."""
    real = Harness.run

    def dying(harness, model, feeds, until, *more, **options):
        outcome = real(harness, model, feeds, until, *more, **options)
        if until != "parse" and any(node.op_type == "Softsign" for node in model.nodes):
            return replace(outcome, failure=read_failure("compile", "", timeout=None, signal_number=number))
        return outcome

    monkeypatch.setattr(Harness, "run", dying)


@pytest.mark.parametrize(
    ("number", "meaning"), [(signal.SIGSEGV, "bounds"), (signal.SIGILL, "CPU"), (signal.SIGFPE, "zero")]
)
def test_a_chosen_signal_is_located_and_explained(number, meaning, monkeypatch):
    die_on_softsign(monkeypatch, number)
    (finding,) = check(chain(30, {17: "Softsign"})).errors
    assert (finding.node.name, finding.code, finding.stage) == ("n17", "crash", "compile")
    assert number.name in finding.message and meaning in finding.message


def test_a_real_division_by_zero_is_located():
    model = text_model("g (int32[2] x, int32[2] d) => (int32[2] y) { a = Abs(x) [divide] q = Div(a, d) y = Neg(q) }")
    report = check(model, inputs={"x": np.int32([4, 6]), "d": np.int32([2, 0])})
    assert blamed(report) == ["divide"]
    assert "SIGFPE" in report.errors[0].message


def test_when_time_runs_out_the_range_reached_is_reported(monkeypatch):
    probes = iter(range(1000))
    monkeypatch.setattr(Harness, "is_out_of_time", lambda _self: next(probes) >= 2)
    die_on_softsign(monkeypatch, signal.SIGSEGV)
    (finding,) = check(chain(64, {40: "Softsign"})).errors
    assert finding.node is None
    assert "among 16 nodes, from Abs 'n32' to Neg 'n47'" in finding.message


def test_an_invalid_concat_is_the_models_fault():
    model = text_model("g (float[2,3] a, float[3] b) => (float[3,3] y) { [join] y = Concat <axis = 0> (a, b) }")
    report = check(model)
    (finding,) = report.errors
    assert (finding.node.name, finding.code, finding.cause) == ("join", "invalid-model", "model")
    assert "rank 2, rank 1" in finding.message
    assert report.stages[0].status == "failed"


def test_a_missing_producer_is_named():
    (finding,) = check(text_model("g (float[2] a) => (float[2] y) { [sum] y = Add(a, ghost) }")).errors
    assert finding.node.name == "sum" and "'ghost'" in finding.message


def test_what_follows_a_custom_operator_is_examined_if_its_shape_is_known():
    graph = "g (float[3] x) => (float[3] y) {} {{ [mine] a = my.Thing(x) [later] y = Mish(a) }}"
    assert blamed(check(text_model(graph.format("<float[3] a>"), 18, my=1))) == ["mine", "later"]
    unknown = check(text_model(graph.format(""), 18, my=1))
    assert blamed(unknown) == ["mine"]
    assert "Mish 'later'" in next(each.message for each in unknown.findings if each.code == "unexamined")


def test_the_source_line_is_the_users_not_pytorchs():
    model = chain(3, {1: "Mish"})
    trace = 'File "/src/net.py", line 12, in forward\n    y = self.act(x)\n'
    trace += '  File "/env/torch/nn/modules/a.py", line 4, in f\n    g()'
    model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    assert check(model).errors[0].node.source == "/src/net.py:12: y = self.act(x)"


def convolutional(fault):
    """Far too slow to run whole on `ref`."""
    nodes, weights, name = [], [], "x"
    for layer in range(12):
        weights.append(numpy_helper.from_array(normal(32, 32, 3, 3, seed=layer) / 17, f"w{layer}"))
        nodes.append(helper.make_node("Conv", [name, f"w{layer}"], [f"c{layer}"], f"conv{layer}", pads=[1] * 4))
        operator, attributes = fault if layer == 6 and fault else ("Tanh", {})
        nodes.append(helper.make_node(operator, [f"c{layer}"], [name := f"a{layer}"], f"act{layer}", **attributes))
    declare = lambda each: helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [1, 32, 64, 64])  # noqa: E731
    graph = helper.make_graph(nodes, "g", [declare("x")], [declare(name)], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)


def test_a_model_too_slow_to_run_is_compared_in_pieces():
    report = check(convolutional(None))
    assert report.verdict == "pass" and not report.findings
    assert "on the ref target" in next(stage.reason for stage in report.stages if stage.name == "run")
    assert (report.coverage.covered, report.coverage.cut_down) == (24, 12)
    planted = check(convolutional(("Softmax", {"axis": 1})))
    assert blamed(planted) == ["act6"]
    assert planted.errors[0].difference.examples


def test_the_quick_mode_compares_nothing_and_says_so(case):
    model, sample = case("softmax_opset11_flattens")
    report = check(model, inputs=sample, compare=False)
    assert (report.verdict, report.stages[-1].status) == ("pass", "skipped")
    assert "not compared" in report.summary and "no GPU was tested" in report.summary


def test_a_fault_that_the_outputs_hide_is_a_warning_and_is_repaired(out):
    model = text_model("g (float[2,3,4] x) => (float[2,3,4] y) { [soft] s = Softmax <axis = 1> (x) y = Sign(s) }", 11)
    assert blamed(check(model)) == ["soft"]  # large values bring it to the outputs
    report = check(model, values="x=-3..3")
    assert report.verdict == "pass"
    assert [(each.node.name, each.severity) for each in report.findings] == [("soft", "warning")]
    assert [change.node.name for change in shared.fix(model, out).changes] == ["soft"]


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[4,50] x) => (float[4,9] v, int64[4,9] i) <int64[1] k = {9}> { r = Round(x) v, i = TopK(r, k) }",
        "g (float[4,50] x) => (int64[4,1] i) { r = Sign(x) i = ArgMax <axis = 1> (r) }",
        "g (float[4,50] x) => (float[4,50] y) { n = RandomNormalLike(x) s = Add(n, x) y = Tanh(s) }",
        "g (float[40,500] x) => (float[40,500] y) <float k = {1e7}> { s = Softmax(x) m = Mul(s, k) y = Sin(m) }",
        "g (float[40,500] x) => (float[40,500] y) <float k = {1e6}> { s = Erf(x) m = Mul(s, k) y = Floor(m) }",
        "g (float16[8,256] x) => (float16[8,8] y) { t = Transpose(x) y = MatMul(x, t) }",
    ],
)
def test_ties_randomness_and_amplified_rounding_are_no_errors(graph):
    assert check(text_model(graph), ignore=["frozen-randomness"]).verdict == "pass"


def test_the_users_tolerance_overrides(case):
    model, sample = case("softmax_opset11_flattens")
    assert check(model, inputs=sample, atol=1.0).verdict == "pass"
    assert blamed(check(text_model("g (float[999] x) => (float[999] y) { [e] y = Erf(x) }"), rtol=0, atol=0)) == ["e"]


def test_ignoring_a_code_does_not_make_a_failed_parse_a_pass(case):
    model, sample = case("op_mish")
    assert check(model, ignore=["unknown-operator"]).verdict == "unknown"
    model, sample = case("softmax_opset11_flattens")
    assert check(model, inputs=sample, ignore=["softmax-not-flattened"]).verdict == "pass"


def test_another_release_is_predicted_and_the_installed_one_observed():
    model = text_model("g (float[3] x) => (float[3] y) { [gelu] y = Gelu(x) }", 20)
    (finding,) = check(model, rocm="6.0.2").errors
    assert (finding.node.name, finding.evidence, finding.fix) == ("gelu", "predicted", "exact")
    assert "is the first to have it" in finding.message
    assert check(model, rocm="7.1").verdict == "pass"


def test_what_only_a_gpu_does_is_predicted():
    model = text_model("g (int64[2] x, double[2] d) => (int64[2] y, double[2] z) { y = Add(x, x) z = Mul(d, d) }")
    large = check(model, inputs={"x": np.int64([1, 2**40])})
    assert large.verdict == "pass"
    assert {each.evidence for each in large.findings} == {"predicted"}
    assert codes(large) == ["gpu-integers-as-floats", "gpu-int64-precision", "gpu-double-narrowed"]
    assert codes(check(model, values="x=0..1000")) == ["gpu-double-narrowed"]


def test_a_crash_of_the_reference_costs_only_time(reference, monkeypatch):
    model, feeds = load(chain(4, {})), {"t0": normal(2, 4)}
    expected = reference.run(model, feeds)
    os.kill(reference.child.start().pid, signal.SIGKILL)
    monkeypatch.setattr(reference.evaluations, "get", lambda _key: None)
    shared.assert_same_numbers(reference.run(model, feeds), expected)


def test_integer_products_do_not_saturate_in_the_reference(reference):
    model, feeds = shared.node_model(
        "MatMulInteger", np.full((2, 64), 255, np.uint8), shared.Const(np.full((64, 2), 127, np.int8))
    )
    assert reference.run(load(model), feeds)[0].tolist() == [[255 * 127 * 64] * 2] * 2


def test_dilated_same_pooling_keeps_its_size_in_the_reference(reference):
    model, feeds = shared.node_model(
        "AveragePool", normal(1, 1, 9), opset=19, kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"
    )
    assert reference.run(load(model), feeds)[0].shape == (1, 1, 9)


def test_a_custom_operator_that_runs_as_a_built_in_is_warned_of():
    report = check(text_model("g (float[3] x) => (float[3] y) { y = my.Relu(x) }", my=1))
    assert codes(report) == ["operator-domain-ignored", "unexamined"]
    assert "not compared" in report.summary
