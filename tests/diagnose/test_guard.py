"""A bug in a rule is rocmfix's fault."""

import dataclasses

import pytest

from rocmfix.diagnose import guard
from rocmfix.rules import registry
from tests.shared import blamed, check, codes, text_model

RECORD_CRASH = guard.record_crash
MISH = text_model("g (float[3] x) => (float[3] y) { [n] y = Mish(x) }", 18)


@pytest.fixture
def broken_rule(monkeypatch):
    def crash(*_arguments):
        raise KeyError("axis")

    broken = dataclasses.replace(registry.RULES[0], code="broken", detect=crash, predict=crash)
    monkeypatch.setattr(registry, "RULES", (broken, *registry.RULES))


def test_it_fails_the_tests(broken_rule):
    with pytest.raises(pytest.fail.Exception, match="broken crashed"):
        check(MISH)


def test_in_use_it_is_reported_once_and_the_other_rules_go_on(broken_rule, monkeypatch):
    monkeypatch.setattr(guard, "record_crash", RECORD_CRASH)
    report = check(MISH)
    assert (blamed(report), codes(report)) == (["n"], ["unknown-operator", "rule-crashed"])
    assert "broken raised KeyError('axis')" in report.findings[1].message
    assert "rocmfix itself" in report.findings[1].message


def test_a_node_that_breaks_its_schema_is_no_rules_fault(broken_rule):
    report = check(text_model("g (float[3] x) => (float[6] y) { [n] y = Concat(x, x) }"))
    assert [each.code for each in report.errors] == ["invalid-model"]
    assert "rule-crashed" not in codes(report)
