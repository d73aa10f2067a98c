import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from rocmfix import api
from rocmfix.context import Context
from rocmfix.errors import InputError
from rocmfix.inputs.settings import Settings
from tests.bundles.support import Bundler, blamed, break_migraphx
from tests.runners import jobs
from tests.shared import Const, node_model, normal, text_model

pytestmark = pytest.mark.usefixtures("warm_replay")


def largest_tensor(model):
    declared = [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in model.graph.input]
    return max(map(math.prod, [*declared, *(tensor.dims for tensor in model.graph.initializer)]))


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "name",
    [
        "torch_slice_assign_concat",
        "four_blockers_in_a_row",
        "maxpool_indices",
        "conv_blank_bias",
        "foreign_opset_changes_roialign",
        "sparse_constant",
        "function_call",
        "reshape_runtime_shape",
        "mod_large_int64",
        "trilu_infinite_mask",
        "sibling_loops_share_names",
    ],
)
def test_a_case_bundles_with_made_up_values_and_replays_to_the_same_findings(bundle, name):
    made = bundle.case(name)
    replayed = api.check(made.path)
    assert (made.report.exit_status, replayed.exit_status) == (0, 1)
    assert blamed(replayed) == blamed(made.report)
    assert len(made.reproducers) == len(made.report.errors) > 0
    assert all(each["nodes"] <= 3 and each["values"] == "synthetic" and each["valid"] for each in made.reproducers)


def test_a_failure_of_open_dimensions_is_bundled_at_fixed_sizes(bundle, engine):
    made = bundle.case("dyn_width_pool", inputs=())
    (model,) = made.models
    assert jobs.ask(engine, model.SerializeToString()).failure.text == made.report.errors[0].migraphx_error
    assert blamed(api.check(made.path)) == [("open-dimension", ("AveragePool", "AveragePool_5"))]


def test_nodes_that_fail_alike_share_one_reproducer(bundle):
    chain = "\n".join(f"t{n + 1} = Mish (t{n})" for n in range(12))
    made = bundle(text_model(f"g (float[4] t0) => (float[4] t12) {{ {chain} }}", opset=18))
    assert [(each["count"], each["reproducer"]["nodes"]) for each in made.manifest["failures"]] == [(12, 1)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Resize", [normal(1, 3, 270, 480), None, None, Const([1, 3, 540, 960])], {"mode": "cubic"}),
        (
            "ConvTranspose",
            [normal(1, 128, 56, 56), Const(normal(128, 64, 3, 3))],
            {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]},
        ),
        ("GatherElements", [normal(200, 300), Const(np.full((200, 7), -1))], {"axis": 1}),
    ],
)
def test_large_tensors_shrink(bundle, op_type, inputs, attributes):
    model, feeds = node_model(op_type, *inputs, **attributes)
    made = bundle(model, inputs=feeds)
    assert largest_tensor(made.models[0]) <= 256
    assert blamed(api.check(made.path)) == blamed(made.report) != []


def test_a_node_in_a_body_is_reproduced_outside_it(bundle):
    made = bundle(
        text_model(
            """g (float[4] x, bool c) => (float[4] y) { [choice] y = If (c) <
                then_branch = a () => (float[4] t) { [inner] t = Mish (x) },
                else_branch = b () => (float[4] e) { e = Neg (x) }> }""",
            opset=18,
        )
    )
    assert [node.op_type for node in made.models[0].graph.node] == ["Mish"]
    (finding,) = api.check(made.path).errors
    assert (finding.node.name, [each.name for each in finding.node.parents]) == ("inner", ["choice"])


def test_the_bodies_of_a_blamed_node_are_cut_down(bundle):
    chain = "\n".join(f"t{n + 1} = Tanh (t{n})" for n in range(20))
    made = bundle(
        text_model(
            f"""g (float[2,3] t0, bool c) => (float[?,?] y) {{ y = If (c) <
                then_branch = a () => (float[2,3] t20) {{ {chain} }},
                else_branch = b () => (float[3,2] e) {{ e = Transpose (t0) }}> }}"""
        )
    )
    (node,) = made.models[0].graph.node
    assert sum(len(each.g.node) for each in node.attribute) <= 2
    assert blamed(api.check(made.path)) == blamed(made.report)


def test_only_the_functions_that_are_called_are_kept(bundle):
    header = '<domain: "local", opset_import: ["" : 17]>'
    model = text_model(
        f"""g (float[4] x) => (float[4] y) {{ y = local.Used (x) }}
        {header} Used (a) => (b) {{ b = Neg (a) }}
        {header} Spare (a) => (b) {{ b = Abs (a) }}""",
        local=1,
        com_example=1,
    )
    (reproducer,) = bundle(model).models
    assert [each.name for each in reproducer.functions] == ["Used"]
    assert [each.domain for each in reproducer.opset_import] == ["", "local"]


@pytest.mark.parametrize("keys", [("location", "length", "offset"), ("offset", "location", "length")])
def test_misread_external_data_gets_a_file_of_its_own(bundle, tmp_path, keys):
    model, _ = node_model("Add", normal(400), Const(normal(400)))
    (tensor,) = model.graph.initializer
    (tmp_path / "trained.bin").write_bytes(bytes(6400) + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key in keys:
        tensor.external_data.add(key=key, value={"location": "trained.bin", "offset": "6400", "length": "1600"}[key])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    made = bundle(tmp_path / "model.onnx")
    assert tuple(entry.key for entry in made.models[0].graph.initializer[0].external_data) == keys
    assert len(made.members["1-Add/tensor_0.data"]) < 200
    assert blamed(api.check(made.path)) == blamed(made.report)


def test_an_empty_input_needs_no_shape_override(bundle, engine):
    model, feeds = node_model("Reshape", normal(0, 3), Const([3, 0]), allowzero=1)
    model.graph.node[0].output[0] = "flat"
    model.graph.node.append(helper.make_node("Concat", ["flat", "more"], ["out0"], axis=1))
    model.graph.input.append(helper.make_tensor_value_info("more", 1, [3, 2]))
    made = bundle(model, inputs={**feeds, "more": normal(3, 2)})
    assert made.reproducers[0]["shapes"] == {}
    assert jobs.ask(engine, made.models[0].SerializeToString()).failure.text == made.manifest["failures"][0]["said"]


def test_a_hang_waits_out_the_limit_once_and_replays_with_it(tmp_path, monkeypatch):
    # This parses far within the limit, and compiles far beyond it, so the machine's speed decides nothing.
    model, feeds = node_model("Tile", normal(1, 16), Const([5_000, 1]))
    monkeypatch.setattr("rocmfix.bundles.oracle._LEAST_HANG_PROBE", 0.2)
    with Context(Settings(target="ref", timeout=2), reference=True) as context:
        limits, real = [], context.engine.compile

        def compile(model, options):
            if "reducing" in stage[-1]:
                limits.append(options.timeout)
            return real(model, options)

        stage = [""]
        monkeypatch.setattr(context.engine, "compile", compile)
        monkeypatch.setattr(context, "settings", Settings(target="ref", timeout=2, progress=stage.append))
        made = Bundler(context, tmp_path)(model, inputs=feeds)
    monkeypatch.undo()
    assert made.report.errors, made.report.summary
    assert limits.count(None) == 1 < len(limits)
    (finding,) = api.check(made.path).errors
    assert (finding.node.op_type, finding.migraphx_error) == ("Tile", "no answer in 2 s")


def test_a_fault_that_needs_real_values_asks_for_the_flag(bundle, context, monkeypatch, tmp_path):
    needed, other = normal(8, seed=1), normal(8, seed=2)
    model, _ = node_model("Sum", normal(8), Const(needed), Const(other))
    onnx.save(model, tmp_path / "model.onnx")
    break_migraphx(monkeypatch, lambda data: needed.tobytes() in data, "a.cpp:7: apply: cannot take 0.345584")

    private = bundle(tmp_path / "model.onnx")
    assert (private.report.exit_status, private.reproducers) == (0, [])
    assert any("--include-values" in note for note in private.report.notes)
    assert "--include-values" in private.report.next_steps[0].command
    assert private.manifest["failures"][0]["said"] == "a.cpp:7: apply: cannot take N"
    assert api.check(private.path).exit_status == 3

    shared = bundle(tmp_path / "model.onnx", "shared.zip", include_values=True)
    stored = [numpy_helper.to_array(each).tobytes() for each in shared.models[0].graph.initializer]
    assert (needed.tobytes() in stored, other.tobytes() in stored) == (True, False)
    assert any("REAL" in line for line in shared.report.written[0].contents)


def test_a_fault_of_the_whole_file_takes_the_whole_model(bundle, context, monkeypatch):
    chain = "\n".join(f"t{n + 1} = Neg (t{n})" for n in range(40))
    model = text_model(f"g (float[4] t0) => (float[4] t40) {{ {chain} }}")
    model.model_version = 77
    break_migraphx(monkeypatch, lambda data: onnx.load_from_string(data).model_version == 77)
    made = bundle(model)
    assert made.reproducers == []
    assert "--include-model" in made.report.notes[0]
    whole = bundle(model, "whole.zip", include_model=True)
    assert blamed(api.check(whole.path)) == blamed(made.report) == [("parse-failure", None)]


def test_an_unread_input_that_stops_the_parser_is_the_reproducer(bundle):
    made = bundle(text_model("g (float[4] x, complex64[2] spare) => (float[4] y) { y = Neg (x) }"))
    (model,) = made.models
    assert ([value.name for value in model.graph.input], len(model.graph.node)) == (["spare"], 0)
    assert blamed(api.check(made.path)) == blamed(made.report)


def test_a_healthy_model_has_nothing_to_report(bundle):
    made = bundle(text_model("g (float[4] x) => (float[4] y) { y = Neg (x) }"))
    assert (made.report.exit_status, made.report.written, made.path.exists()) == (0, (), False)
    assert "nothing to report" in made.report.summary


def test_a_model_that_is_not_wired_up_is_no_bug_of_migraphx(bundle):
    made = bundle(text_model("g (float[4] x) => (float[4] y) { y = Add (x, nowhere) }"))
    assert (made.report.exit_status, made.path.exists()) == (1, False)


def test_the_bundle_of_an_invalid_node_says_so(bundle):
    made = bundle(text_model("g (float[4] x, float[3] z) => (float[4] y) { y = Add (x, z) }"))
    assert b"not valid ONNX" in made.members["ISSUE.md"]
    assert made.reproducers[0]["valid"] is False


def test_without_migraphx_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("rocmfix.runners.migraphx.engine.candidates", lambda *_: iter(()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    report = api.bundle(text_model("g (float[4] x) => (float[4] y) { y = Mish (x) }", 18), tmp_path / "report.zip")
    assert (report.exit_status, list(tmp_path.iterdir())) == (3, [])


def test_no_input_is_replaced_and_another_file_only_by_force(bundle):
    first = bundle.case("op_mish")
    with pytest.raises(InputError, match="--force"):
        bundle.case("op_mish")
    with pytest.raises(InputError, match="never replaced"):
        bundle.case("op_mish", output="cases/op_mish.inputs.npz", force=True)
    first.path.write_text("old")
    assert bundle.case("op_mish", force=True).reproducers
