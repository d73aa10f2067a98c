"""The one report on several models, or on several sizes of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rocmfix.errors import Exit
from rocmfix.findings import SCHEMA_VERSION, Report
from rocmfix.report.wording import count

_WORST_FIRST = (Exit.INTERNAL, Exit.USAGE, Exit.FAILED, Exit.NO_VERDICT, Exit.OK)


@dataclass(frozen=True, kw_only=True)
class JointReport(Report):
    reports: tuple[Report, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        each = [report.to_dict() for report in self.reports]
        return {"schema_version": SCHEMA_VERSION, "verdict": self.verdict, "reports": each}


def joined(reports: Sequence[Report]) -> JointReport:
    """It has the worst outcome, and every finding and file."""
    worst = min(reports, key=lambda report: _WORST_FIRST.index(Exit(report.exit_status)))
    return JointReport(
        command=worst.command,
        verdict=min((report.verdict for report in reports), key=("fail", "unknown", "pass").index),
        exit_status=worst.exit_status,
        model=worst.model,
        summary=_tally(reports),
        migraphx=worst.migraphx,
        findings=tuple(each for report in reports for each in report.findings),
        written=tuple(each for report in reports for each in report.written),
        reports=tuple(reports),
    )


def _tally(reports: Sequence[Report]) -> str:
    outcomes = ["unreadable" if report.error else report.verdict for report in reports]
    words = {"pass": "passed", "fail": "failed", "unknown": "with no verdict", "unreadable": "unreadable"}
    tally = ", ".join(f"{outcomes.count(outcome)} {word}" for outcome, word in words.items() if outcome in outcomes)
    return f"{count(len(reports), 'model')}: {tally}."
