"""Compiling is the cost, so the whole model is compiled once."""

import pytest

from rocmfix.diagnose.harness import Harness
from tests.diagnose.test_locating import chain
from tests.shared import blamed, check, text_model


@pytest.fixture
def jobs(monkeypatch):
    """Each job's last stage and its model."""
    seen, run = [], Harness.run

    def recording(harness, model, feeds, until, *more, **options):
        seen.append((until, model))
        return run(harness, model, feeds, until, *more, **options)

    monkeypatch.setattr(Harness, "run", recording)
    return seen


def test_a_model_whose_tensors_are_all_outputs_is_compiled_whole_once(compiles, caplog):
    outputs = ", ".join(f"float[4] y{at}" for at in range(150))
    report = check(
        text_model(f"g (float[4] x) => ({outputs}) {{ {' '.join(f'y{at} = Neg(x)' for at in range(150))} }}")
    )
    assert (report.verdict, report.coverage.whole_model) == ("pass", True)
    whole = {record.job.key for record in caplog.records if record.job.subject.startswith("150 nodes")}
    assert [count for key, count in compiles().items() if key in whole] == [1]


def test_fail_fast_stops_at_one_error_and_says_so(jobs):
    model = chain(600, {5: "Mish", 300: "Mish", 590: "Mish"})
    report = check(model, fail_fast=True)
    assert (blamed(report), report.exit_status) == (["n5"], 1)
    assert "there may be more" in report.summary
    stopped = len(jobs)
    assert blamed(check(model)) == ["n5", "n300", "n590"]
    assert stopped < len(jobs) - stopped


def test_fail_fast_changes_nothing_for_a_healthy_model():
    report = check(chain(20, {}), fail_fast=True)
    assert (report.verdict, report.coverage.whole_model) == ("pass", True)


@pytest.mark.parametrize("later", [{}, {1590: "Det"}])
def test_the_rest_of_a_very_long_model_is_searched_in_windows(later):
    report = check(chain(1600, {700: "Mish", **later}, width=2), compare=False)
    assert [name for name in blamed(report) if name in ("n700", "n1590")] == ["n700", *["n1590"] * len(later)]
