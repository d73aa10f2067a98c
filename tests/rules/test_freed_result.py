import numpy as np
import onnx
import pytest

from rocmfix.graph import infer
from rocmfix.graph.load import load
from rocmfix.passes.repair.candidates import precautions
from rocmfix.rules.fusion.freed_result import RULE
from rocmfix.rules.patch import apply
from rocmfix.rules.rule import Deployment
from rocmfix.rules.site import GraphFacts
from tests import shared
from tests.shared import normal, text_model

GPU = Deployment(gpu_pipeline_seen=True)
SIM = {"arch": "gfx90a", "timeout": 300}
CHOICE = """If (c) <then_branch = a () => (float[7,6] t) { t = Neg(x) },
    else_branch = b () => (float[7,6] e) { e = Abs(x) }>"""
SCAN = """Scan <num_scan_inputs = 1, body = b (float[6] s, float[6] r) => (float[6] t) { t = Sub(r, s) }> (row, part)"""


def loop(count="n", stops="Identity(going)"):
    return f"""Loop ({count}, yes, x) <body = b (int64 i, bool going, float[7,6] s)
        => (bool on, float[7,6] t, float[7,6] row, float trip) {{
        on = {stops} trip = Cast <to = 1> (i) row = Mul(s, x) t = Add(row, trip) }}>"""


def model(outputs, nodes, trips=3):
    return text_model(f"""g (float[7,6] x, bool c, int64 m) => ({outputs})
        <int64 n = {{{trips}}}, bool yes = {{1}}, int64[1] from = {{0}}, int64[1] to = {{{trips}}}> {{ {nodes} }}""")


def facts_of(proto):
    return GraphFacts(loaded := load(proto), infer.infer(loaded))


def at_risk(facts, deployment=GPU):
    return [node.op_type for at, node in enumerate(facts.model.nodes) if RULE.predict(facts.site(at), deployment)]


def scanning(trips):
    nodes = f"part = Slice(x, from, to) row = ReduceMax <axes = [0], keepdims = 0> (x) r = {SCAN} y = Exp(r)"
    return model("float[6] y", nodes, trips)


READ_LOOP = "float[7,6] y, float[?,7,6] rows, float[?] trips", f"r, rows, trips = {loop()} y = Tanh(r)"
FREED = {
    "If": model("float[7,6] y", f"r = {CHOICE} k = Identity(r) y = Tanh(k)"),
    "one trip": model(*READ_LOOP, trips=1),
    "five trips": model(*READ_LOOP, trips=5),
    "a true constant": model("float[7,6] y", f"r, a, z = {loop(stops='Constant <value = bool {1}> ()')} y = Tanh(r)"),
    "Scan": scanning(3),
    "an output that waits": model(
        "float[7,6] r, float[7,6] y, float[3] trips", f"r, rows, trips = {loop()} y = Tanh(x)"
    ),
}


@pytest.mark.parametrize("name", FREED)
def test_a_precaution_removes_the_risk_and_keeps_the_numbers(name):
    facts = facts_of(FREED[name])
    assert at_risk(facts) and at_risk(facts, Deployment())
    while patches := [patch for *_, patch in precautions(facts, GPU, set())]:
        facts = facts_of(apply(facts.model, patches).proto)
    assert at_risk(facts) == []
    for flag in (True, False):
        feeds = {"x": normal(7, 6), "c": np.array(flag), "m": np.array(1)}
        shared.assert_same_numbers(*(shared.on_onnxruntime(each, feeds) for each in (facts.model.proto, FREED[name])))


@pytest.mark.parametrize(
    "safe",
    [
        model("float[7,6] y, float[7,6] z", f"r = {CHOICE} y = Identity(r) z = Exp(x)"),
        model(*READ_LOOP, trips=4),
        model("float[3,7,6] y", f"r, rows, trips = {loop()} y = Tanh(rows)"),
        scanning(4),
    ],
    ids=["a lone output", "even trips", "only the stacked rows", "an even Scan"],
)
def test_a_result_that_is_kept_is_left_alone(safe):
    assert at_risk(facts_of(safe)) == []


@pytest.mark.parametrize("open_loop", [loop(count="m"), loop(stops="Identity(c)")], ids=["count", "condition"])
def test_trips_that_data_decides_stay_at_risk(open_loop):
    facts = facts_of(model("float[7,6] y", f"r, rows, trips = {open_loop} y = Tanh(r)", trips=4))
    assert (at_risk(facts), list(precautions(facts, GPU, set()))) == (["Loop"], [])


def test_check_warns_on_any_target():
    assert RULE.code in {each.code for each in shared.check(FREED["If"], try_steps=False, **SIM).findings}
    assert RULE.code in {each.code for each in shared.check(FREED["If"], try_steps=False).findings}


@pytest.mark.parametrize("name", ["If", "five trips"])
def test_fix_takes_the_precaution_and_migraphx_runs_the_result(name, out):
    report = shared.fix(FREED[name], out, **SIM)
    assert (report.verdict, report.changes[0].rule, list(report.findings)) == ("pass", RULE.code, [])
    assert at_risk(facts_of(onnx.load(out))) == []
