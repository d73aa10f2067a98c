"""A search costs compiles, so none is made without a reason, and none twice for equal layers."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

from rocmfix.compare import noise
from rocmfix.diagnose import fused
from rocmfix.diagnose.harness import Harness
from rocmfix.diagnose.limits import machine_limit, stage_timeouts
from rocmfix.graph import protos
from rocmfix.graph.load import load
from rocmfix.report import wording
from rocmfix.rules import registry
from rocmfix.runners.migraphx.outcome import Failure, Outcome
from rocmfix.search.twins import Twins
from tests import shared
from tests.diagnose.test_locating import LOOP
from tests.shared import Const, blamed, check, fix, node_model, normal, text_model

SIM = {"arch": "gfx90a", "timeout": 300}


@pytest.fixture
def asked(caplog):
    """Gives the size of each distinct model that MIGraphX was asked to compile since the last call, cached or not."""
    caplog.set_level(logging.INFO, "rocmfix.jobs")

    def sizes(actions=("compile", "run")):
        jobs = [record.job for record in caplog.records if hasattr(record, "job") and record.job.action in actions]
        caplog.clear()
        subjects = {job.key: job.subject.split()[0] for job in jobs if not job.ending.endswith("in parse")}
        return Counter(int(each) if each.isdigit() else each.count("+") + 1 for each in subjects.values())

    return sizes


def stack(count, layer, shape, weights, inputs="", constants=""):
    """`layer` takes t{i} to t{j}, and has weights w{i} of its own."""
    kind = f"float[{','.join(map(str, shape))}]"
    body = " ".join(layer.format(i=i, j=i + 1) for i in range(count))
    model = text_model(f"g ({kind} t0{inputs}) => ({kind} t{count}) {constants} {{ {body} }}", 18)
    scale = np.float32(weights[-1] ** -0.5)
    model.graph.initializer.extend(
        numpy_helper.from_array(normal(*weights, seed=i) * scale, f"w{i}") for i in range(count)
    )
    return model


def unparsed(count):
    return stack(count, "m{i} = MatMul(t{i}, w{i}) [bad{i}] t{j} = Mish(m{i})", (2, 5), (5, 5))


def uncompiled(count):
    layer = """v{i} = MatMul(t{i}, narrow) s{i} = ReduceSum(v{i}, inner) p{i} = Transpose <perm = [0, 3, 1, 2]> (s{i})
        [bad{i}] a{i} = Add(p{i}, t{i}) t{j} = MatMul(a{i}, w{i})"""
    return stack(count, layer, (1, 3, 4, 4), (4, 4), ", float[4,3] narrow", "<int64[2] inner = {1, 2}>")


def miscomputed(count):
    layer = """q{i} = Tanh(t{i}) a{i} = Reshape(q{i}, rows) m{i} = MatMul(w{i}, keys) k{i} = Tanh(m{i})
        b{i} = Reshape(k{i}, columns) [bad{i}] s{i} = MatMul(a{i}, b{i}) r{i} = Relu(s{i}) n{i} = MatMul(r{i}, back)
        t{j} = Reshape(n{i}, whole)"""
    constants = "<int64[3] rows = {2, 3, 4}, int64[3] columns = {2, 4, 5}, int64[3] whole = {1, 6, 4}>"
    return stack(count, layer, (1, 6, 4), (4, 4), ", float[1,4,10] keys, float[5,4] back", constants)


def test_twins_have_the_same_wiring_attributes_and_sizes(reference):
    model = load(
        text_model("""g (float[2,2] x, float[3,2] z)
        => (float[2,2] c, float[2,2] f, float[2,2] h, float[2,2] k, float[3,2] m) {
        a = Relu(x) b = Elu <alpha = 2.0> (a) c = Sub(a, b)
        d = Relu(x) e = Elu <alpha = 2.0> (d) f = Sub(d, e)
        g = Elu <alpha = 3.0> (d) h = Sub(d, g)
        i = Relu(x) j = Elu <alpha = 2.0> (i) k = Sub(j, i)
        l = Elu <alpha = 2.0> (z) m = Sub(z, l) }""")
    )
    trace = reference.trace(model, {"x": normal(2, 2), "z": normal(3, 2)})
    assert list(Twins(model, trace, range(len(model.nodes))).of([2, 1, 0])) == [[5, 4, 3]]


def test_likeness_that_says_nothing_is_given_up(reference):
    model, tried = load(unparsed(20)), []
    twins = Twins(model, reference.trace(model, {"t0": normal(2, 5)}), range(40))
    assert (list(twins.confirmed([1], tried.append)), tried) == ([], [[3], [5]])


def test_parse_failures_are_repaired_before_any_compile_of_the_model(asked, out):
    report = fix(unparsed(4), out, **SIM)
    assert (report.verdict, len(report.changes)) == ("pass", 4)
    assert asked() == {3: 1, 16: 1}


@pytest.mark.parametrize("layers", [uncompiled, miscomputed])
def test_a_known_pattern_is_repaired_before_the_first_compile(layers, asked, out):
    report = fix(layers(3), out, **SIM)
    assert (report.verdict, len(report.changes), asked().total()) == ("pass", 3, 1)


def test_the_precautions_of_three_equal_layers_stand_for_the_others(out):
    model, feeds = uncompiled(5), {"t0": normal(1, 3, 4, 4), "narrow": normal(4, 3)}
    report = fix(model, out, inputs=feeds)
    compared = [(each.node.name, each.max_abs_difference is not None) for each in report.changes]
    assert "in the 3 compared alone" in wording._cost(list(report.changes))
    assert compared == [(f"s{i}", i < 3) for i in range(5)]
    shared.assert_same_numbers(shared.on_onnxruntime(out, feeds), shared.on_onnxruntime(model, feeds))


def test_each_further_layer_costs_one_small_job_and_no_repair_of_its_own(asked, out, monkeypatch):
    monkeypatch.setattr(registry, "RULES", tuple(replace(rule, predict=None) for rule in registry.RULES))
    report = fix(uncompiled(5), out, **SIM)
    assert (report.verdict, [each.node.name for each in report.changes]) == ("pass", [f"bad{i}" for i in range(5)])
    sizes = asked()
    assert sorted(size for size in sizes.elements() if size > 20) == [25, 30]
    assert sizes.total() <= 17 + 4


@pytest.mark.parametrize("layers", [miscomputed, uncompiled])
@pytest.mark.sampled(2)
def test_check_names_the_wrong_node_of_every_layer(layers, monkeypatch):
    searches, minimize = [], fused.minimize
    monkeypatch.setattr(fused, "minimize", lambda *given: searches.append(given) or minimize(*given))
    assert blamed(check(layers(3), **SIM)) == ["bad0", "bad1", "bad2"]
    assert len(searches) <= 1


def test_an_error_that_stays_does_not_end_the_repairs(out):
    graph = """g (float[2,3,3] x) => (float[2,3,3] y, float[2,3,3] z) {
        [stays] y = com.microsoft.Inverse(x) [soft] z = Softmax <axis = 1> (x) }"""
    report = fix(text_model(graph, 11, com_microsoft=1), out, keep_partial=True)
    assert (blamed(report), [each.node.name for each in report.changes]) == (["stays"], ["soft"])


def chaotic(choice):
    """Large inputs come out of the sines as noise, on any runtime."""
    steps = " ".join(f"m{i} = MatMul(t{i}, w) t{i + 1} = Sin(m{i})" for i in range(25))
    model = text_model(f"""g (float[4,6] x) => (float[4,6] t25, int64[4,1] y) {{
        s = Mul(x, x) c = Mul(s, s) t0 = Mul(c, gain) {steps} [choice] y = {choice}(x) }}""")
    turn = np.linalg.qr(normal(6, 6))[0].astype(np.float32)
    model.graph.initializer.extend(map(numpy_helper.from_array, (turn, np.float32(0.1)), ("w", "gain")))
    return model


def test_a_difference_within_the_models_own_noise_starts_no_search(asked, monkeypatch):
    """The test of each element would excuse it too, which in a deep model it does not."""
    monkeypatch.setattr(noise, "trials", lambda *_given: [])
    assert check(chaotic("ArgMax <axis = 1>"), **SIM).verdict == "pass"
    assert asked() == {54: 1, 1: 1}


def test_noise_does_not_hide_a_wrong_choice_among_equal_values(monkeypatch):
    """Real MIGraphX answers every probe. It is only handed an ArgMax without the attribute."""
    run = Harness.run

    def forgetful(harness, model, *more, **options):
        proto = model.copy_proto()
        for node in proto.graph.node:
            protos.keep_items(node.attribute, lambda each: each.name != "select_last_index")
        return run(harness, model.derive(proto), *more, **options)

    monkeypatch.setattr(Harness, "run", forgetful)
    monkeypatch.setattr(noise, "trials", lambda *_given: [])
    monkeypatch.setattr(noise, "is_tie", lambda *_: False)
    assert blamed(check(chaotic("ArgMax <axis = 1, select_last_index = 1>"), fail_fast=True, **SIM)) == ["choice"]


def test_a_compile_for_a_gpu_is_limited_by_its_size_unless_it_tunes_layers():
    engine = shared.warm_context(arch="gfx90a").engine
    small, layer = (
        load(node_model("Relu", normal(4))[0]),
        load(node_model("MatMul", normal(4, 4), Const(normal(4, 4)))[0]),
    )
    limit = stage_timeouts(engine, small)["compile"]
    assert limit < 90 and stage_timeouts(engine, layer)["compile"] > 1800
    hang = Failure("compile", "hang", "no answer", cpu_seconds=limit)
    assert machine_limit(engine, small, hang) is None
    assert machine_limit(engine, small, replace(hang, cpu_seconds=5)) and machine_limit(engine, layer, hang)


def test_a_hang_is_reported_beside_another_fault_in_the_body(monkeypatch):
    """Real MIGraphX answers every probe. Only its hang on a Loop is stood in, which would take seconds."""
    run = Harness.run

    def hanging(harness, model, feeds, until, *more, **options):
        if until != "parse" and any(node.op_type == "Loop" for node in model.nodes):
            return Outcome(Failure("compile", "hang", "the compile does not end", "SIGXCPU"))
        return run(harness, model, feeds, until, *more, **options)

    monkeypatch.setattr(Harness, "run", hanging)
    report = check(text_model(LOOP.format("Softmax <axis = 1>"), 11), fail_fast=True)
    assert [(each.node.name, each.stage) for each in report.errors] == [("repeat", "compile"), ("inner", "compare")]


def test_drift_over_many_layers_is_not_narrowed_down(asked, monkeypatch):
    """Each layer keeps the values, and enlarges their rounding a little. Only the whole model shows a gap."""
    layers = " ".join(f"m{i} = Mul(t{i}, k)  t{i + 1} = Sub(m{i}, added)" for i in range(72))
    model = text_model(f"g (float[999] t0) => (float[999] t72) <float k = {{1.16}}> {{ {layers} }}")
    feeds = {"t0": normal(999)}
    model.graph.initializer.append(numpy_helper.from_array(feeds["t0"] * np.float32(0.16), "added"))
    monkeypatch.setattr(noise, "trials", lambda *_given: [])
    report = check(model, inputs=feeds, try_steps=False, **SIM)
    assert (report.verdict, shared.codes(report)) == ("pass", ["numerical-drift"])
    assert all(size <= 2 * fused.WINDOW_NODES or size >= len(model.graph.node) for size in asked())
    monkeypatch.setattr(noise, "floors", lambda *given: [[1e-9] * len(given[-1])])
    assert check(model, inputs=feeds, try_steps=False, fail_fast=True, **SIM).verdict == "fail"
