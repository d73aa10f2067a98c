"""Faults that are easy to miss: at a real size, on another input, or on a slow machine."""

import signal
import time
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rocmfix
from fixtures.cases import CASES
from rocmfix.compare.layout import Layout, laid_out
from rocmfix.compare.shrink import smaller_copies
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.limits import stage_timeouts
from rocmfix.diagnose.prober import Prober
from rocmfix.graph.load import load
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.outcome import Failure, Outcome
from tests import shared
from tests.diagnose.test_locating import chain, die_on_softsign
from tests.runners import jobs
from tests.shared import Const, blamed, check, cli, node_model, normal, text_model

SOFTMAX = "g (float[2,3,4] x) => (float[2,3,4] y) { [soft] y = Softmax <axis = 1> (x) }"
"""Wrong at opset 11."""


def with_weights(model, **weights):
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def warned(report):
    return [(each.node.name, each.code) for each in report.findings if each.severity == "warning"]


def test_a_layout_reaches_a_cut_down_node_through_a_convolution():
    model = text_model("""g (float[1,96,96,32] x) => (float[1,32,192,192] y) <float[4] s = {1, 1, 2, 2}> {
        [flip] t = Transpose <perm = [0, 3, 1, 2]> (x)  [conv] c = Conv <pads = [1, 1, 1, 1]> (t, w)
        [grow] y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (c, "", s) }""")
    (finding,) = check(with_weights(model, w=normal(32, 32, 3, 3)), budget=2).errors
    assert [each.name for each in finding.group] == ["flip", "conv", "grow"]


def test_only_the_one_padded_convolution_of_many_alike_is_blamed():
    pads = "int64[8] p = {0, 0, 1, 1, 0, 0, 1, 1}, float zero = {0}, float grey = {0.5}"
    layers = " ".join(
        f"p{at} = Pad(t{at}, p, {'grey' if at == 2 else 'zero'}) [conv{at}] t{at + 1} = Conv(p{at}, w)"
        for at in range(4)
    )
    model = text_model(f"g (float[1,32,128,128] t0) => (float[1,32,128,128] t4) <{pads}> {{ {layers} }}")
    assert blamed(check(with_weights(model, w=normal(32, 32, 3, 3) / 17))) == ["conv2"]


@pytest.mark.parametrize(
    ("op_type", "others", "attributes", "whole_axis"),
    [("MatMul", [Const(normal(70, 70))], {}, 2), ("Softmax", [], {"axis": 2}, 2), ("ReduceMax", [], {"axes": [1]}, 1)],
)
def test_a_copy_keeps_its_sums_and_its_extremes(op_type, others, attributes, whole_axis, reference):
    x = normal(20, 70, 70)
    x[13, 50, 60], x[17, 9, 33] = 99, -77
    model, feeds = node_model(op_type, x, *others, **attributes)
    loaded = load(model)
    _, small = next(smaller_copies(loaded, reference.trace(loaded, feeds), 0))
    assert small["in0"].shape == tuple(70 if axis == whole_axis else 6 for axis in range(3))
    assert (small["in0"].max(), small["in0"].min()) == (99, -77)


@pytest.mark.parametrize("strides", [(1, 2, 6), (0, 4, 1), (30, 5, 1), (24, 8, 2), (1, 0, 3)])
def test_a_layout_is_made_again_with_the_same_values(strides, engine):
    x = np.lib.stride_tricks.as_strided(normal(99), (2, 3, 4), [4 * each for each in strides]).copy()
    model, feeds = node_model("Identity", x)
    layout = Layout.of(x.shape, strides)
    viewed, stored = laid_out(load(model), feeds, {"in0": layout})
    data = {name: array.tobytes() for name, array in stored.items()}
    outcome = jobs.ask(engine, viewed.proto.SerializeToString(), until="run", feeds=data)
    assert Layout.of(x.shape, outcome.shapes[0].strides).order == layout.order
    assert outcome.shapes[0].strides != (12, 4, 1)
    np.testing.assert_array_equal(outcome.outputs[0].array(), x)


def test_uncovered_nodes_are_no_verdict_and_the_last_line_covers_them(tmp_path):
    onnx.save(text_model(SOFTMAX, 11), tmp_path / "model.onnx")
    done = cli("check", "model.onnx", "--target", "ref", "--budget", "0.0001", cwd=tmp_path)
    command, _, comment = done.stdout.splitlines()[-1].partition("#")
    assert (done.returncode, comment.strip()) == (3, "covers the other 1 of 1 nodes")
    assert cli(*command.split()[1:], cwd=tmp_path).returncode == 1


def test_too_little_memory_is_no_pass(monkeypatch):
    monkeypatch.setenv("ROCMFIX_MEMORY_MB", "120")
    assert rocmfix.check(text_model(SOFTMAX, 11), target="ref").exit_status == 3


def test_a_worker_that_the_system_kills_blames_no_node(monkeypatch):
    die_on_softsign(monkeypatch, signal.SIGKILL)
    report = check(chain(30, {17: "Softsign"}))
    assert (report.exit_status, report.errors) == (3, ())
    assert "out of memory" in report.summary


def test_slow_is_not_hung():
    report = check(chain(900, {}), optimize=True, timeout=0.05)
    assert (report.exit_status, report.errors) == (3, ())
    assert "raise --timeout" in report.summary


def parse_takes_about_the_limit(monkeypatch):
    """The first job runs out of time in the parser, and so does each with a shorter limit. The others are real."""
    run, jobs = Harness.run, []

    def slow(harness, model, feeds, until, timeout=None, others=(), **job):
        jobs.append(job)
        if timeout or len(jobs) == 1:
            return Outcome(Failure("parse", "hang", "no answer in 2 s", cpu_seconds=2))
        return run(harness, model, feeds, until, None, others, **job)

    monkeypatch.setattr(Harness, "run", slow)


def test_a_later_exception_confirms_no_hang(monkeypatch):
    def throws(harness, model, feeds, until, *more, **job):
        return Outcome(None if until == "parse" else Failure("compile", "exception", "a.cpp:7: apply: no"))

    monkeypatch.setattr(Harness, "run", throws)
    parse_takes_about_the_limit(monkeypatch)
    model, feeds = node_model("Relu", normal(4))
    assert [each.node for each in check(model, inputs=feeds, timeout=2).errors] == [None]


def test_a_hang_is_located_whichever_stage_the_limit_falls_in(monkeypatch, tmp_path):
    model, feeds = node_model("Tile", normal(1, 16), Const([5_000, 1]))
    parse_takes_about_the_limit(monkeypatch)
    onnx.save(model, tmp_path / "model.onnx")
    report = rocmfix.bundle(tmp_path / "model.onnx", tmp_path / "report.zip", inputs=feeds, target="ref", timeout=2)
    assert [(each.code, each.node.op_type) for each in report.errors] == [("tile-many-repeats", "Tile")]
    assert "has 1 reproducer" in report.summary


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "name", [*list(CASES)[2::12], "tile_many_repeats", "optimizer_concat_transpose", "torch_detr_opset23"]
)
def test_a_clock_that_runs_100_times_too_fast_changes_no_verdict(name, case, monkeypatch):
    (model, sample), run = case(name), Engine.compile
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, partial(lambda real: 100 * real(), getattr(time, clock)))
    # The worker has a clock of its own, so its limits shrink.

    def in_less_time(engine, model, options):
        return run(engine, model, replace(options, timeout=(options.timeout or 60) / 100))

    monkeypatch.setattr(Engine, "compile", in_less_time)
    labels = CASES[name]
    report = check(model, inputs=sample, optimize="flags" in labels)
    assert report.exit_status == 3 or [each.code for each in report.errors] == labels.get("codes", [])


def test_topk_of_many_rows_gets_one_verdict():
    model, feeds = node_model("TopK", normal(256, 64), Const([5], np.int64), outputs=2)
    reports = [check(model, inputs=feeds, values="in0=-9..9") for _ in range(3)]
    assert {(each.verdict, each.findings, each.coverage.cut_down) for each in reports} == {("pass", (), 1)}


def test_a_nan_does_not_excuse_the_values_beside_it():
    x = normal(2, 3, 4)
    x[0, 0, 0] = x[1, 0, 0] = np.nan
    assert blamed(check(text_model(SOFTMAX, 11), inputs={"x": x})) == ["soft"]
    assert (
        check(text_model("g (float[2,3,4] x) => (float[2,3,4] y) { y = Relu(x) }"), inputs={"x": x}).verdict == "pass"
    )


def test_drift_beyond_the_noise_floor_is_an_error(monkeypatch):
    """Each threshold is the reference's own result, so MIGraphX's last digit tips some comparisons."""
    feeds, erf = {"x": normal(999)}, text_model("g (float[999] x) => (float[999] y) { y = Erf(x) }")
    model = text_model("g (float[999] x) => (float[999] y) { s = Erf(x) d = Sub(s, e) y = Sign(d) }")
    with_weights(model, e=shared.on_onnxruntime(erf, feeds)[0])
    monkeypatch.setattr("rocmfix.compare.noise.trials", lambda *_given: [])
    report = check(model, inputs=feeds, values="x=-9..9")
    assert (report.verdict, shared.codes(report)) == ("pass", ["numerical-drift"])
    monkeypatch.setattr("rocmfix.compare.noise.floors", lambda *given: [[1e-9] * len(given[-1])])
    assert [each.code for each in check(model, inputs=feeds).errors] == ["numerical-drift"]


@pytest.mark.parametrize(("ranked", "more_outputs"), [("x", ", float[64,16] y"), ("y", "")], ids=["beside", "before"])
def test_a_topk_of_many_rows_hides_no_drift(monkeypatch, ranked, more_outputs):
    feeds, erf = {"x": normal(64, 16)}, text_model("g (float[64,16] x) => (float[64,16] y) { y = Erf(x) }")
    model = text_model(f"""g (float[64,16] x) => (float[64,2] v{more_outputs}) <int64[1] k = {{2}}> {{
        s = Erf(x) d = Sub(s, e) [step] y = Sign(d) v, i = TopK({ranked}, k) }}""")
    with_weights(model, e=shared.on_onnxruntime(erf, feeds)[0])
    monkeypatch.setattr("rocmfix.compare.noise.trials", lambda *_given: [])
    report = check(model, inputs=feeds, values="x=-9..9")
    assert (report.verdict, shared.codes(report)) == ("pass", ["numerical-drift"])
    monkeypatch.setattr("rocmfix.compare.noise.floors", lambda *given: [[1e-9] * len(given[-1])])
    report = check(model, inputs=feeds)
    assert ([each.code for each in report.errors], blamed(report)) == (["numerical-drift"], ["step"])


UNTAKEN = {
    "branch": """g (float[2,3,4] x, bool n) => (float[2,3,4] y) { y = If(n) <
        then_branch = t () => (float[2,3,4] a) { [soft] a = Softmax <axis = 1> (x) },
        else_branch = e () => (float[2,3,4] b) { b = Relu(x) }> }""",
    "loop": """g (float[2,3,4] x, bool n) => (float[2,3,4] y) <int64 trips = {2}> { y = Loop(trips, n, x) <
        body = b (int64 i, bool c, float[2,3,4] s) => (bool d, float[2,3,4] r) {
        d = Identity(c) [soft] r = Softmax <axis = 1> (s) }> }""",
}


@pytest.mark.parametrize("kind", UNTAKEN)
def test_a_body_that_the_sample_does_not_run_is_checked_and_repaired(kind, out):
    model, feeds = text_model(UNTAKEN[kind], 11), {"x": normal(2, 3, 4), "n": np.array(False)}
    assert blamed(check(model, inputs=feeds)) == ["soft"]
    assert shared.fix(model, out, inputs=feeds).verdict == "pass"
    assert check(out, inputs=feeds | {"n": np.array(True)}).verdict == "pass"


@pytest.mark.parametrize(
    "built",
    [
        node_model("NonZero", np.ones((2, 3), np.float32)),
        node_model(
            "NonMaxSuppression",
            np.float32([[[0, 0, 1, 1], [0, 5, 1, 6]]]),
            np.float32([[[0.9, 0.8]]]),
            Const([2], np.int64),
            Const([0.5], np.float32),
        ),
    ],
)
def test_padding_that_the_sample_hides_is_an_error(built):
    assert [each.code for each in check(built[0], inputs=built[1]).errors] == ["data-dependent-shape"]


def test_a_fault_of_large_values_is_an_error_that_fix_repairs(out):
    model = text_model("g (float[6] x) => (float[6] y) { [selu] y = Selu(x) }")
    report = check(model)
    assert (report.exit_status, blamed(report), report.errors[0].fix) == (1, ["selu"], "exact")
    assert "when the values of 'x' are" in report.errors[0].message
    assert shared.freeze(model, out.with_name("frozen.onnx")).exit_status == 1
    assert shared.fix(model, out).verdict == "pass"
    assert not check(out, inputs={"x": np.float32([-500, -1, 0, 20, 100, 900])}).findings


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[3,4] x, int64[3,1] i) => (float[3,1] y) { [pick] y = GatherElements <axis = 1> (x, i) }", ["pick"]),
        (
            "(float[3,4] x) => (float[3,1] y) { t = Tanh(x) i = ArgMax <axis = 1> (t)"
            " y = GatherElements <axis = 1> (x, i) }",
            [],
        ),
        ("(float[6] x) => (float[6] y) { t = Tanh(x) y = Selu(t) }", []),
    ],
)
def test_only_values_that_can_reach_a_node_are_tried(graph, expected):
    assert [each.node.name for each in check(text_model(f"g {graph}")).findings] == expected


def test_a_long_sequence_is_given_the_time_that_its_steps_need(engine, monkeypatch):
    def allowed(steps):
        model, _ = node_model("RNN", normal(steps, 1, 4), Const(normal(1, 4, 4)), Const(normal(1, 4, 4)), hidden_size=4)
        return stage_timeouts(engine, load(model))["compile"]

    monkeypatch.setattr(engine, "has_own_timeout", False)
    assert allowed(2) < 15 < 360 < allowed(1000)


def test_equal_values_do_not_hide_a_wrong_choice(out):
    model = text_model("""g (float[2,2] x) => (float[2,1] y) <int64[2,1] i = {-1, -1}, float edge = {1e4}> {
        g = Greater(x, edge) c = Cast <to = 1> (g) [pick] y = GatherElements <axis = 1> (c, i) }""")
    report = check(model)
    assert warned(report) == [("pick", "gather-indices")]
    assert "other inputs or a GPU may give wrong numbers (gather-indices)" in report.summary
    assert shared.fix(model, out).verdict == "pass"
    assert check(out, inputs={"x": np.float32([[0, 2e4], [2e4, 0]])}).verdict == "pass"


def test_an_unnamed_node_in_a_body_is_reported_under_its_if():
    model = text_model(UNTAKEN["branch"].replace("[soft] ", "").replace("y = If", "[choose] y = If"), 11)
    (finding,) = check(model, inputs={"x": normal(2, 3, 4), "n": np.array(False)}).errors
    assert (finding.node.name, finding.fix, [each.op_type for each in finding.group]) == (
        "choose",
        "exact",
        ["Softmax"],
    )
    assert finding.headline == "holds an unnamed Softmax that computes wrong numbers"


def test_running_out_of_time_on_another_input_is_no_pass(monkeypatch):
    x, run = normal(6), Harness.run

    def slow_on_others(harness, model, feeds, until, *more, **job):
        is_sample = until != "run" or np.array_equal(feeds.get("x"), x)
        return (
            run(harness, model, feeds, until, *more, **job)
            if is_sample
            else Outcome(Failure("run", "hang", "no answer in 1 s"))
        )

    monkeypatch.setattr(Harness, "run", slow_on_others)
    report = check(text_model("g (float[6] x) => (float[6] y) { y = Selu(x) }"), inputs={"x": x})
    assert (report.exit_status, report.errors) == (3, ())


@pytest.mark.parametrize("target", [{}, {"arch": "gfx90a"}])
def test_a_crash_on_another_input_that_no_piece_shows_is_a_finding(target, monkeypatch, out):
    x, run, crash = normal(6), Harness.run, Outcome(Failure("run", "crash", "died", "SIGSEGV"))
    model = text_model("g (float[6] x) => (float[6] y) { y = Neg(x) }")

    def crash_on_zeros(harness, model, feeds, *given, others=(), **job):
        is_zero = feeds and not feeds["x"].any()
        return crash if is_zero else run(harness, model, feeds, *given, **job)

    monkeypatch.setattr(Harness, "run", crash_on_zeros)
    monkeypatch.setattr(Prober, "ask", lambda *_given, **_more: Outcome(shapes=[], outputs=[]))
    (finding,) = check(model, inputs={"x": x}, try_steps=False, **target).findings
    assert (finding.stage, finding.node, finding.severity) == ("run", None, "error")
    assert shared.fix(model, out, inputs={"x": x}, **target).exit_status == 1
    assert not out.exists()
