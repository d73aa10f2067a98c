"""A compile is the unit of cost. These run whole commands, and count."""

import logging

import pytest

import rocmfix
from rocmfix.runners.migraphx.cache import ProgramCache
from tests import shared
from tests.bundles.support import Bundler
from tests.packages.support import DENSE, DETECTOR, deploy, devices, weighted
from tests.runners import jobs
from tests.shared import normal


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCMFIX_CACHE", str(tmp_path / "programs"))
    for options in ({}, {"arch": "gfx90a"}):  # each gets its own back afterwards
        monkeypatch.setattr(shared.warm_context(**options).engine, "cache", ProgramCache())


def run_command(name, model, *output, **options):
    """With warm children, but with nothing in memory."""
    shared.warm_context(**options).engine.cache = ProgramCache()
    if name == "bundle":
        return Bundler(shared.warm_context(), output[0].parent)(model, **options).report
    return (deploy if name == "deploy" else getattr(shared, name))(model, *output, **options)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("command", ["check", "freeze", "fix", "deploy", "bundle"])
def test_no_command_compiles_twice_and_a_second_run_compiles_nothing(command, case, compiles, caplog, tmp_path):
    model, sample = case("four_blockers_in_a_row")

    def run(name):
        (tmp_path / name).mkdir()
        output = [] if command == "check" else [tmp_path / name / "out"]
        report = run_command(command, model, *output, inputs=sample)
        return report.exit_status, [(each.code, each.node, each.migraphx_error) for each in report.findings]

    first = run("first")
    assert set(compiles().values()) == {1}
    caplog.clear()
    assert run("second") == first
    assert not compiles() and not jobs.done(caplog, "parse")


@pytest.mark.parametrize(
    ("text", "options"),
    [(DENSE, {"dims": {"n": "1..4"}, "arch": "gfx90a"}), (DETECTOR, {"target": "ref"})],
    ids=["bounded, on the simulator", "with a host part"],
)
def test_a_healthy_deploy_compiles_each_program_once_and_its_user_none(text, options, compiles, caplog, tmp_path):
    model = weighted(text)
    model.graph.node[0].doc_string = 'File "/home/ada/model.py", line 7'
    report = run_command("deploy", model, tmp_path / "package", **options)
    assert report.exit_status == 0 and set(compiles().values()) == {1}
    loaded = [record.job.action for record in caplog.records if "package's program" in record.job.subject]
    assert "compile" not in loaded and loaded.count("load") == devices(report).count("migraphx") > 0
    # On ref the diagnosis also reads every tensor, which takes a program of its own.
    assert "target" in options or compiles().total() == 1
    deployed = compiles()
    with rocmfix.load(tmp_path / "package") as session:
        session.run(None, {"x": normal(3, 32) if text is DENSE else normal(1, 40, 32)})
    assert session.migraphx_share > 0 and compiles() == deployed


def test_deploy_finds_what_check_or_fix_compiled(compiles, tmp_path):
    model, options = weighted(DENSE), {"dims": {"n": 4}, "target": "ref"}
    assert run_command("check", model, **options).exit_status == 0
    assert run_command("fix", model, tmp_path / "fixed.onnx", **options).exit_status == 0
    before = compiles()
    assert run_command("deploy", model, tmp_path / "package", **options).exit_status == 0
    assert compiles() == before


def test_verifying_repeats_no_slow_run_but_the_first(compiles, caplog, tmp_path, monkeypatch):
    monkeypatch.setattr("rocmfix.runners.migraphx.program._SLOW_RUN_SECONDS", 0)
    assert (
        run_command("deploy", weighted(DENSE), tmp_path / "package", dims={"n": "1..4"}, arch="gfx90a").exit_status == 0
    )
    runs = [each.job for each in caplog.records if each.job.action == "run" and "package's program" in each.job.subject]
    assert runs[0].seconds is not None and any(each.seconds is None for each in runs)


def test_a_package_is_verified_even_where_the_saved_program_does_not_load(compiles, caplog, tmp_path, monkeypatch):
    monkeypatch.setattr("rocmfix.packages.verifying.path_of", lambda _file: __file__)
    report = run_command("deploy", weighted(DENSE), tmp_path / "package", dims={"n": 4}, target="ref")
    in_package = [each for each in caplog.messages if each.startswith("compile") and "package's program" in each]
    assert (report.exit_status, report.migraphx_share, len(in_package)) == (0, 1, 1)


def test_each_job_has_a_line_with_its_step_and_its_cost(caplog, tmp_path):
    caplog.set_level(logging.INFO, "rocmfix")
    rocmfix.deploy(weighted(DENSE), tmp_path / "package", dims={"n": 4}, target="ref")
    lines = [record.getMessage() for record in caplog.records]
    assert {line.split()[0] for line in lines} >= {"compile", "load", "run", "reference"}
    assert any("from the cache" in line for line in lines)
    assert any(
        line.startswith("run") and "package's program" in line and "s (running the package" in line for line in lines
    )
