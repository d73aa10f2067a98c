"""The repair that needs no rule, and the switches that avoid a fault."""

import dataclasses
import json

import numpy as np
import onnx
import pytest
from onnx import helper

from rocmfix.graph.edit import Namer
from rocmfix.graph.tensors import spec_of
from rocmfix.rules import Builder, Value, barriers, registry
from tests import shared
from tests.shared import check, cli, fix, text_model

SIM = {"arch": "gfx90a", "timeout": 300}


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("barrier", [barriers.lightest, barriers.gathered])
@pytest.mark.parametrize(
    "x", [np.float32([[np.nan, -np.inf], [1e-42, 3]]), np.array(2**62 + 1), np.array([True, False]), np.uint8([[[7]]])]
)
def test_a_barrier_returns_its_input(barrier, x, opset):
    b, spec = Builder({"": opset}, "test", Namer()), spec_of(x)
    y = barrier(b, Value(b, "x", spec))
    graph = helper.make_graph(b.nodes, "g", [spec.value_info("x")], [spec.value_info(y.name)], b.initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    np.testing.assert_array_equal(shared.on_onnxruntime(model, {"x": x})[0], x, strict=True)


@pytest.mark.parametrize(
    ("name", "added"),
    [("matmul_of_two_reshapes", ["Max"]), ("pointwise_repeated_broadcast", ["GatherND", "Unsqueeze"])],
)
def test_with_no_rule_the_smallest_barrier_is_found_and_its_cost_given(name, added, case, out, monkeypatch):
    blind = tuple(dataclasses.replace(rule, detect=None, predict=None, repairs=()) for rule in registry.RULES)
    monkeypatch.setattr(registry, "RULES", blind)
    model, sample = case(name)
    report = fix(model, out, inputs=sample, **SIM)
    (change,) = report.changes
    assert (report.verdict, change.exactness, change.max_abs_difference) == ("pass", "exact", 0)
    assert 1 <= change.kernels_added <= 3
    old = {node.name for node in onnx.load(model).graph.node}
    assert sorted(node.op_type for node in onnx.load(out).graph.node if node.name not in old) == added


def test_every_clash_in_a_concat_is_mended_at_once(out):
    model = text_model("""g (int32[2,3] a, bool[2,1] b, uint8[2,2] c, int32[2,1] d) => (float[2,7] y) {
        e = Cast <to = 1> (a)  f = Cast <to = 1> (b)  g = Cast <to = 1> (c)  h = Cast <to = 1> (d)
        y = Concat <axis = 1> (e, f, g, h) }""")
    report = fix(model, out, **SIM)
    assert (report.verdict, [each.rule for each in report.changes]) == ("pass", ["concat-of-mixed-types"])


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("name", "switch"),
    [
        ("reduce_then_wider_add", "MIGRAPHX_DISABLE_REDUCE_FUSION=1"),
        ("concat_of_mixed_casts", "MIGRAPHX_DISABLE_PASSES=simplify_algebra"),
    ],
)
def test_a_switch_that_avoids_a_fault_is_given_as_advice(name, switch, case):
    model, sample = case(name)
    (finding,) = check(model, inputs=sample, **SIM).errors
    assert switch in finding.advice and finding.fix == "exact"


def test_a_model_that_needs_a_switch_is_not_called_fixed(case, out):
    model, switch = case("concat_of_mixed_casts")[0], {"MIGRAPHX_DISABLE_PASSES": "simplify_algebra"}
    flags = ("--arch", "gfx90a", "--format", "json")
    checked = json.loads(cli("check", model, *flags, env=switch).stdout)
    assert checked["verdict"] == "pass" and "with MIGRAPHX_DISABLE_PASSES=simplify_algebra" in checked["notes"][-1]
    fixed = json.loads(cli("fix", model, "-o", out, *flags, env=switch).stdout)
    assert [each["rule"] for each in fixed["changes"]] == ["concat-of-mixed-types"]
    assert "without your MIGRAPHX_DISABLE_PASSES" in fixed["notes"][-1]


def test_a_reduction_in_a_branch_gets_its_own_copy_of_a_tensor_from_outside(out):
    model = text_model("""g (float[2,8] x, bool c) => (float[2,8] y) { y = If(c) <
        then_branch = t () => (float[2,8] a) { a = Relu(x) },
        else_branch = e () => (float[2,8] b) { s = Mul(x, x) m = ReduceMean <axes = [1]> (s) b = Div(x, m) }> }""")
    report = fix(model, out, **SIM)
    assert (report.verdict, [each.rule for each in report.changes]) == ("pass", ["captured-in-fusion"])
