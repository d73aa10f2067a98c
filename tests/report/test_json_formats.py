import json
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from rocmfix.rules.registry import RULES
from tests.report import schema
from tests.report.samples import ALL, CONCAT, FAILED, FIXED, NO_MIGRAPHX, UNREADABLE, rendered

SCHEMA = json.loads(schema.PUBLISHED.read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def document(reports, format="json", **options):
    return json.loads(rendered(reports, format, "ascii", **options))


@pytest.mark.parametrize("report", ALL)
def test_one_report_is_its_dict_and_fits_the_schema(report):
    assert document([report]) == report.to_dict()
    VALIDATOR.validate(document([report]))


@pytest.mark.parametrize(("reports", "verdict"), [([FIXED], "pass"), ([FIXED, UNREADABLE], "unknown"), (ALL, "fail")])
def test_several_reports_carry_the_worst_verdict(reports, verdict):
    whole = document(reports, several=True)
    assert whole == {"schema_version": 1, "verdict": verdict, "reports": [each.to_dict() for each in reports]}
    VALIDATOR.validate(whole)


def test_numpy_numbers_are_written_as_numbers():
    assert document([replace(FIXED, max_abs_difference=np.float32(0.5))])["max_abs_difference"] == 0.5


def test_the_schema_names_every_field():
    def fields(whole):
        return {name: list(each.get("properties", ())) for name, each in whole["$defs"].items()}

    VALIDATOR.check_schema(SCHEMA)
    assert fields(SCHEMA) == fields(schema.derive()), "run: python -m tests.report.schema"


def test_the_schema_allows_added_fields_but_not_wrong_ones():
    assert VALIDATOR.is_valid({**FAILED.to_dict(), "added": 1})
    assert not VALIDATOR.is_valid({**FAILED.to_dict(), "verdict": "fine"})


def test_a_stored_report_with_a_field_that_is_gone_still_fits_the_schema():
    coverage = {"nodes": 2, "covered": 2, "cut_down": 0, "by_twin": 0, "whole_model": True}
    VALIDATOR.validate({**FAILED.to_dict(), "coverage": coverage})


def test_sarif_lists_every_finding_with_its_rule_and_node():
    (run,) = document([FAILED, FIXED], "sarif")["runs"]
    rules, results = run["tool"]["driver"]["rules"], run["results"]
    assert [rules[each["ruleIndex"]]["id"] for each in results] == [finding.code for finding in FAILED.findings]
    assert [each["level"] for each in results] == [finding.severity for finding in FAILED.findings]
    assert results[-2]["locations"][0]["logicalLocations"][0]["fullyQualifiedName"] == "loop > Gelu#1"
    assert len({each["partialFingerprints"]["rocmfixNode/v1"] for each in results}) == len(results)
    assert run["invocations"][0]["executionSuccessful"]


def test_sarif_takes_rule_metadata_from_the_registry():
    findings = (replace(CONCAT, code=RULES[0].code), replace(CONCAT, code="not-a-rule"))
    known, unknown = document([replace(FAILED, findings=findings)], "sarif")["runs"][0]["tool"]["driver"]["rules"]
    assert known["help"]["markdown"].startswith(f"## {RULES[0].code}")
    assert unknown == {"id": "not-a-rule"}


def test_sarif_does_not_pass_off_no_verdict_as_success():
    (invocation,) = document([UNREADABLE, NO_MIGRAPHX], "sarif")["runs"][0]["invocations"]
    notices = invocation["toolExecutionNotifications"]
    assert not invocation["executionSuccessful"]
    assert [notice["level"] for notice in notices] == ["error", "warning"]
    assert notices[0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "a%20b.onnx"


def test_sarif_messages_hold_no_links_or_placeholders():
    (run,) = document([replace(FAILED, findings=(replace(CONCAT, message="[a](b) {0}"),))], "sarif")["runs"]
    assert r"\[a\](b) {{0}}" in run["results"][0]["message"]["text"]


def alerts(path, *findings):
    report = replace(FAILED, model=replace(FAILED.model, path=path), findings=findings)
    results = document([report], "sarif")["runs"][0]["results"]
    return [each["partialFingerprints"]["primaryLocationLineHash"] for each in results]


def test_sarif_alerts_keep_their_identity_between_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unnamed, whole = replace(CONCAT, node=replace(CONCAT.node, name="")), replace(CONCAT, node=None)
    findings = [CONCAT, unnamed, unnamed, whole, replace(CONCAT, code="pad-mode")]
    first = alerts("m.onnx", *findings)
    assert len({*first, *alerts("other.onnx", *findings)}) == 2 * len(findings)
    exported_again = [
        replace(each, headline="other", node=each.node and replace(each.node, index=99)) for each in findings
    ]
    for path in ("./m.onnx", "a/../m.onnx", str(tmp_path / "m.onnx")):
        assert alerts(path, *exported_again) == first
    assert alerts("m.onnx", *findings[1:]) == first[1:]


def test_sarif_has_what_github_requires():
    (run,) = document([replace(FAILED, findings=tuple(replace(CONCAT, code=each.code) for each in RULES))], "sarif")[
        "runs"
    ]
    assert len(run["tool"]["driver"]["rules"]) == len(RULES)
    for rule in run["tool"]["driver"]["rules"]:
        assert all(0 < len(rule[key]["text"]) <= 1000 for key in ("shortDescription", "fullDescription"))
        assert rule["help"]["text"]
    region = run["results"][0]["locations"][0]["physicalLocation"]["region"]
    assert region.keys() == {"startLine", "startColumn", "endLine", "endColumn"}
