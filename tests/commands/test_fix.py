"""The repair loop. The rewrites themselves are tested in tests/rules."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.errors import InputError
from rocmfix.rules import registry
from rocmfix.rules.general import local_function, unknown_operator
from rocmfix.rules.general._function_body import expand_definition
from rocmfix.rules.rule import Repair
from tests.rules.harness import assert_repairs
from tests.shared import Const, assert_same_numbers, blamed, fix, node_model, normal, on_onnxruntime, text_model

MISH = text_model("g (float[n,3] x) => (float[n,3] y) { [act] m = Mish(x) y = Neg(m) }", 18)
FOLD, EXPAND, _, SPELL, WIDEN = unknown_operator.RULE.repairs
SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=4)


def only(monkeypatch, *rewrites):
    repairs = [(unknown_operator.RULE, Repair(("Mish",), each, f"try rewrite {n}")) for n, each in enumerate(rewrites)]
    monkeypatch.setattr(registry, "repairs_for", lambda op_type: repairs if op_type == "Mish" else [])


def test_a_wrong_candidate_is_rolled_back_and_the_next_is_tried(monkeypatch, out):
    only(monkeypatch, lambda site, b: b.Relu(site.input(0)), expand_definition)
    report = fix(MISH, out, shapes="2,3")
    assert [(each.node.name, each.description, each.exactness) for each in report.changes] == [
        ("act", "try rewrite 1", "exact")
    ]


def test_a_candidate_that_bakes_the_sample_in_is_refused(monkeypatch, out):
    only(monkeypatch, lambda site, b: b.const(site.facts.values.array("m")))
    report = fix(MISH, out, shapes="2,3")
    assert (report.exit_status, out.exists()) == (1, False)
    assert "rolled back" in report.errors[0].advice


def test_a_candidate_that_migraphx_also_fails_is_refused(monkeypatch, out):
    only(monkeypatch, lambda site, b: b.Mish(site.input(0)))
    assert "MIGraphX fails on the Mish in it too" in fix(MISH, out, shapes="2,3").errors[0].advice


def test_an_approximate_repair_needs_the_flag(case, out):
    model, sample = case("slice_runtime_window")
    refused = fix(model, out, inputs=sample)
    assert (refused.exit_status, refused.errors[0].fix, out.exists()) == (1, "approximate", False)
    assert "--allow-approximate" in refused.next_steps[0].command
    (change,) = fix(model, out, inputs=sample, allow_approximate=True).changes
    assert (change.exactness, change.max_abs_difference) == ("approximate", 0)


def test_a_partial_result_is_written_only_on_request(out):
    model = text_model("g (float[9] x) => (int64[1,?] y) { [act] m = Mish(x) r = Relu(m) [find] y = NonZero(r) }", 18)
    assert (blamed(fix(model, out)), out.exists()) == (["find"], False)
    report = fix(model, out, keep_partial=True)
    assert (report.exit_status, [each.node.name for each in report.changes]) == (1, ["act"])
    assert "Mish" not in {node.op_type for node in onnx.load(out).graph.node}


def test_a_dynamic_model_stays_dynamic(out):
    assert fix(MISH, out, keep_dynamic=True).verdict == "pass"
    assert list(onnx.load(out).graph.input) == list(MISH.graph.input)
    feeds = {"x": normal(7, 3)}
    assert_same_numbers(on_onnxruntime(out, feeds), on_onnxruntime(MISH, feeds))


def test_a_repair_that_needs_sizes_is_not_used_on_a_dynamic_model(out):
    model = text_model(
        """g (float[1,1,h,w] x) => (float[1,1,?,?] y) <float[4] s = {1, 1, 2, 2}> {
        y = Resize <mode = "cubic"> (x, "", s) }"""
    )
    report = fix(model, out, keep_dynamic=True, shapes="1,1,4,4")
    assert (report.exit_status, out.exists()) == (1, False)
    assert "fixed size" in report.errors[0].advice


def test_only_what_fails_is_touched_unless_another_release_is_named(out):
    model = text_model("g (float[3] x) => (float[3] y) { [gelu] y = Gelu(x) }", 20)
    assert not fix(model, out).changes
    report = fix(model, out, rocm="6.0", force=True)
    assert report.verdict == "pass" and [each.node.name for each in report.changes] == ["gelu"]
    assert "Gelu" not in {node.op_type for node in onnx.load(out).graph.node}


def test_a_fault_in_a_function_is_named_with_its_call(out):
    model = text_model(
        """g (float[9] x) => (int64[1,?] y) { [call] y = my.Find(x) }
        <domain: "my", opset_import: ["": 18]> Find (a) => (b) { r = Relu(a) [inner] b = NonZero(r) }""",
        18,
        my=1,
    )
    (finding,) = fix(model, out).errors
    assert (finding.node.name, [each.name for each in finding.node.parents]) == ("inner", ["call"])


def test_fixing_a_fixed_model_changes_nothing(case, out):
    model, sample = case("four_blockers_in_a_row")
    assert len(fix(model, out, inputs=sample).changes) == 4
    again = fix(out, out.with_name("again.onnx"), inputs=sample)
    assert (again.verdict, again.changes) == ("pass", ())


def test_an_old_opset_is_upgraded_where_a_repair_needs_it(monkeypatch, out):
    def needs_round(site, b):
        x = site.input(0)
        return b.Max(x, b.const(0, x.dtype)) + b.Round(x) * 0

    repairs = [(registry.BY_CODE["clip-attributes"], Repair(("Clip",), needs_round, "use Round"))]
    monkeypatch.setattr(registry, "repairs_for", lambda op_type: repairs if op_type == "Clip" else [])
    monkeypatch.setattr("rocmfix.passes.repair.loop.precautions", lambda *_: ())
    report = fix(text_model("g (float[9] x) => (float[9] y) { y = Clip <min = 0.0> (x) }", 9), out)
    assert report.verdict == "pass" and report.result.opset == 17
    assert report.changes[0].description == "upgrade the model from opset 9 to 17"


@given(st.sampled_from(["Mish", "HardSwish", "Softsign", "Gelu"]), SHAPES)
def test_a_defined_body_is_written_out(op_type, shape):
    assert_repairs(EXPAND, *node_model(op_type, normal(*shape), opset=20))


@given(SHAPES, st.data())
def test_a_body_that_depends_on_types_and_attributes_is_written_out(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    assert_repairs(
        EXPAND, *node_model("RMSNormalization", normal(*shape), Const(normal(*shape[axis:])), axis=axis, opset=23)
    )


@given(st.floats(0.125, 2, width=32) | st.none())
def test_a_local_function_takes_its_attributes_or_their_defaults(slope):
    given_slope = "" if slope is None else f"<slope = {slope:.3f}>"
    model = text_model(
        f"""g (float[5] x) => (float[5] y) {{ y = my.Leaky {given_slope} (x) }}
        <domain: "my", opset_import: ["": 17]> Leaky <slope: float = 0.5> (a) => (b) {{
        b = LeakyRelu <alpha: float = @slope> (a) }}""",
        my=1,
    )
    assert_repairs(local_function.RULE.repairs[0], model, {"x": normal(5)})


@given(st.integers(1, 4))
def test_a_constant_node_is_folded(size):
    assert not assert_repairs(FOLD, *node_model("Det", Const(normal(2, size, size)))).nodes[1:]


@given(SHAPES)
def test_defaults_are_spelled_out(shape):
    (node,) = assert_repairs(SPELL, *node_model("Selu", normal(*shape))).nodes
    assert {each.name for each in node.attribute} == {"alpha", "gamma"}


@pytest.mark.parametrize("op_type", ["Softplus", "ReduceL2"])
def test_half_precision_is_widened_where_it_overflows(op_type):
    assert_repairs(
        WIDEN, *node_model(op_type, np.float16([[30, 40], [1, 2]]) * (1 if op_type == "Softplus" else 20)), rtol=1e-2
    )


def test_the_saved_program_is_that_of_the_repaired_model(out):
    report = fix(MISH, out, dims={"n": 2}, save_mxr=".")
    assert (report.verdict, len(report.changes)) == ("pass", 1)
    assert (report.stages[-1].name, report.stages[-1].status) == ("mxr", "passed")
    assert out.with_suffix(".mxr").stat().st_size > 100
    with pytest.raises(InputError, match="--keep-dynamic"):
        fix(MISH, out, keep_dynamic=True, save_mxr=".")
