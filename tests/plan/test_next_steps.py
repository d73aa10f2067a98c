"""A suggested command has been tried, or says that it was not."""

import shlex

import onnx
import pytest

from rocmfix.errors import InputError, SimulatorGapError
from rocmfix.plan import advice
from rocmfix.rules import registry
from rocmfix.rules.rule import Repair
from rocmfix.runners.ref import Ref
from tests.shared import blamed, check, cli, fix, freeze, text_model

MISH = "g (float[n] x) => (float[n] y) { [act] y = Mish(x) }"
CONSTANT = "g (float[3] x) => (float[3] y) <float[3] c = {1, 2, 3}> { [act] m = Mish(c) y = Add(x, m) }"


@pytest.fixture
def saved(tmp_path):
    def save(graph):
        onnx.save(text_model(graph, 18), tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


@pytest.fixture
def runs(monkeypatch):
    """The policies that were planned for the sake of the advice."""
    seen, plan = [], advice.plan
    monkeypatch.setattr(advice, "plan", lambda *given: seen.append(given[-1]) or plan(*given))
    return seen


def commands(report):
    return [shlex.split(step.command)[1] for step in report.next_steps]


def status_of(step):
    return cli(*shlex.split(step.command)[1:]).returncode


def only_rewrite(monkeypatch, rewrite):
    repairs = [(registry.BY_CODE["unknown-operator"], Repair(("Mish",), rewrite, "guess"))]
    monkeypatch.setattr(registry, "repairs_for", lambda op_type: repairs if op_type == "Mish" else [])


@pytest.mark.parametrize(("graph", "command"), [(MISH, "fix"), (CONSTANT, "freeze")])
def test_a_step_is_tried_once_in_memory_and_works(graph, command, saved, runs, tmp_path):
    report = check(saved(graph), shapes="3")
    assert len(runs) == 1 and commands(report) == [command] and report.errors[0].fix == "exact"
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    assert "not tried" not in report.next_steps[0].reason and status_of(report.next_steps[0]) == 0


def test_where_freezing_fails_fix_is_next(saved, runs, monkeypatch):
    monkeypatch.setattr("rocmfix.plan.repairing.simplify", lambda draft, _context: draft)
    assert (commands(check(saved(CONSTANT))), len(runs)) == (["fix"], 1)


def test_a_repair_that_does_not_hold_is_not_promised(saved, monkeypatch, out):
    only_rewrite(monkeypatch, lambda site, b: b.Relu(site.input(0)))
    report = check(saved(MISH), shapes="3")
    assert (commands(report), report.errors[0].fix) == (["bundle", "deploy"], None)
    report = freeze(saved(MISH), out, shapes="3")
    assert (commands(report), report.errors[0].fix) == (["bundle", "deploy"], None)
    assert commands(fix(saved(MISH), out, keep_dynamic=True, force=True)) == ["bundle", "deploy"]


def test_an_approximate_repair_that_does_not_hold_is_not_promised(saved, monkeypatch, out):
    only_rewrite(monkeypatch, lambda site, b: site.approximate("roughly") or b.Neg(site.input(0)))
    report = fix(saved(MISH), out, shapes="3")
    assert any("did not help" in note for note in report.notes)
    assert (commands(report), report.errors[0].fix) == (["bundle", "deploy"], None)


def test_the_flag_for_an_approximate_repair_is_found_by_trial(case, runs):
    model, sample = case("slice_runtime_window")
    report = check(model, inputs=sample)
    assert (len(runs), report.errors[0].fix, commands(report)) == (1, "approximate", ["fix", "deploy"])
    assert "--allow-approximate" in report.next_steps[0].command
    assert status_of(report.next_steps[0]) == 0


def test_fixed_sizes_are_suggested_where_they_help(saved, out):
    graph = """g (float[1,1,h,w] x) => (float[1,1,?,?] y) <float[4] s = {1, 1, 2, 2}> {
        y = Resize <mode = "cubic"> (x, "", s) }"""
    (step,) = fix(saved(graph), out, keep_dynamic=True, shapes="1,1,4,4").next_steps
    assert "--keep-dynamic" not in step.command and status_of(step) == 0


@pytest.mark.parametrize("options", [{"compare": False}, {"fail_fast": True}])
def test_a_quick_check_tries_nothing_and_says_so(options, saved, runs):
    (step,) = check(saved(MISH), shapes="3", **options).next_steps
    assert not runs and "not tried" in step.reason


@pytest.mark.parametrize(("padding", "is_tried"), [(1, True), (100, False)])
def test_where_kernels_are_built_only_a_small_model_is_tried(padding, is_tried, saved, runs, monkeypatch):
    monkeypatch.setattr(Ref, "optimizes", True)
    chain = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(padding))
    report = check(saved(f"g (float[3] t0) => (float[3] y) {{ {chain} y = Mish(t{padding}) }}"))
    assert bool(runs) == is_tried != ("not tried" in report.next_steps[0].reason)


@pytest.mark.parametrize(
    ("error", "expected"), [(InputError("no"), ["bundle", "deploy"]), (SimulatorGapError("a gap"), ["fix"])]
)
def test_a_plan_that_stops_does_not_lose_the_report(error, expected, saved, monkeypatch):
    def stop(_draft, _context):
        raise error

    monkeypatch.setattr("rocmfix.plan.repairing.verify", stop)
    report = check(saved(MISH), shapes="3")
    assert (blamed(report), commands(report)) == (["act"], expected)
    assert ("not tried to the end: a gap" in report.next_steps[0].reason) == (expected == ["fix"])


def test_where_no_file_can_serve_check_ends_on_a_deploy_that_works(saved, runs):
    report = check(saved("g (float[9] x) => (int64[1,?] y) { [act] m = Mish(x) r = Relu(m) [find] y = NonZero(r) }"))
    assert (commands(report), len(runs)) == (["deploy"], 1)
    assert [each.fix for each in report.errors] == ["exact", None]
    assert status_of(report.next_steps[-1]) == 0


def test_a_model_that_cannot_be_bounded_leads_to_deploy_with_its_range(saved):
    graph = "g (float[1,n,1] x) => (float[1,n,2] y) { r = Relu(x) [odd] y = DFT(r) }"
    report = check(saved(graph), dims="n=2..9")
    assert ([each.code for each in report.errors], commands(report)) == (["cannot-bound"], ["deploy"])
    assert "2..9" in report.next_steps[0].command and status_of(report.next_steps[0]) == 0
