"""Every labelled case, on real MIGraphX."""

import dataclasses

import numpy as np
import onnx
import pytest

import rocmfix
from fixtures.cases import CASES
from rocmfix.rules import registry
from rocmfix.rules.general import unexplained
from rocmfix.runners.migraphx.engine import Engine, EngineOptions
from tests import shared

GENERAL_CODES = {rule.code for rule in unexplained.RULES} - {"optimizer-failure"}
FAILING = [name for name, labels in CASES.items() if labels["culprits"]]


def options(name, sample):
    labels = CASES[name]
    return {
        "inputs": sample,
        "optimize": "--optimize" in labels.get("flags", ()),
        "timeout": 2 if "tile" in name else 30,
    }


def checked(name, model, sample, **more):
    given = options(name, sample) | more
    return shared.check(model, **{**given, "inputs": ()} if CASES[name].get("check_without_inputs") else given)


def assert_culprits(name, report):
    culprits = CASES[name]["culprits"]
    assert report.exit_status == (1 if culprits else 0)
    if culprits == ["*"]:
        assert len(report.errors) == 1 and report.errors[0].node.name
    else:
        assert shared.blamed(report) == culprits


@pytest.mark.parametrize("name", CASES)
def test_check_blames_the_culprits_and_a_rule_explains_each(name, case):
    report = checked(name, *case(name))
    assert_culprits(name, report)
    assert [finding.code for finding in report.errors] == CASES[name].get("codes", [])
    assert not GENERAL_CODES & set(shared.codes(report))
    if CASES[name].get("repairable"):
        assert {finding.fix for finding in report.errors} == {"exact"}


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", FAILING)
def test_the_culprits_are_found_with_every_rule_switched_off(name, case, monkeypatch):
    blind = tuple(dataclasses.replace(rule, detect=None, predict=None, repairs=()) for rule in registry.RULES)
    monkeypatch.setattr(registry, "RULES", blind)
    report = checked(name, *case(name), try_steps=False)
    assert_culprits(name, report)
    if not CASES[name].get("check_without_inputs"):
        assert {finding.code for finding in report.errors} <= {rule.code for rule in unexplained.RULES}


@pytest.mark.parametrize("name", CASES)
def test_fix_gives_the_originals_numbers_or_refuses(name, case, out):
    model, sample = case(name)
    report = shared.fix(model, out, **options(name, sample))
    if report.exit_status:
        assert CASES[name].get("repairable") is False
        assert report.exit_status == 1 and not out.exists()
        assert report.errors and all(finding.advice for finding in report.errors)
        return
    unasked = {"strided-output", *(rule.code for rule in registry.RULES if rule.precautions)}
    if not CASES[name]["culprits"]:
        assert {change.rule for change in report.changes} <= unasked
    assert all(change.rule in registry.BY_CODE for change in report.changes)
    onnx.checker.check_model(out, full_check=True)
    feeds = dict(np.load(sample))
    other = {key: each * each.dtype.type(0.6) if each.dtype.kind == "f" else each for key, each in feeds.items()}
    for each in (feeds, other):
        shared.assert_same_numbers(shared.on_onnxruntime(out, each), shared.on_onnxruntime(model, each))
    assert shared.check(out, **{**options(name, other), "timeout": 30}).verdict == "pass"


@pytest.fixture(scope="module")
def gpu_pipeline():
    """A card where there is one, and the simulator elsewhere."""
    try:
        Engine(EngineOptions(target="gpu")).close()
    except rocmfix.UnavailableError:
        return "sim"
    return "gpu"


def on_a_gpu(name, sample, target):
    return {**options(name, sample), "target": target, "timeout": 10 if "tile" in name else 300}


@pytest.mark.gpu
@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu_a_model_passes_or_a_node_is_named(name, case, gpu_pipeline):
    """The labels are those of 7.1.1 on `ref`. Another release may mend a case, but may not break a healthy one."""
    model, sample = case(name)
    report = shared.check(model, try_steps=False, **on_a_gpu(name, sample, gpu_pipeline))
    assert report.migraphx.gpu_tested == (gpu_pipeline == "gpu")
    assert all(finding.node for finding in report.errors)
    labels = CASES[name] | CASES[name].get("on_gpu", {})
    if labels["culprits"] == ["*"]:
        assert len(report.errors) <= 1
    else:
        assert set(shared.blamed(report)) <= set(labels["culprits"])
    assert report.verdict == ("fail" if report.errors else "pass")


@pytest.mark.gpu
@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", [n for n, each in CASES.items() if (each | each.get("on_gpu", {})).get("repairable")])
def test_on_a_gpu_a_repair_holds(name, case, out, gpu_pipeline):
    model, sample = case(name)
    assert shared.fix(model, out, **on_a_gpu(name, sample, gpu_pipeline)).verdict == "pass"
