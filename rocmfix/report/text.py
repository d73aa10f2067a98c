"""The report for a terminal, laid out like a compiler's."""

from typing import TextIO

from rocmfix.findings import Report
from rocmfix.report import finding_wording, package_wording, size_wording, wording
from rocmfix.report.escape import prose
from rocmfix.report.several import JointReport
from rocmfix.report.terminal import Terminal

_OUTCOME_STYLES = {
    **dict.fromkeys(("pass", "passed"), "good"),
    **dict.fromkeys(("fail", "failed", "error"), "bad"),
    **dict.fromkeys(("unknown", "skipped", "warning"), "doubt"),
}


def write(whole: Report, stream: TextIO) -> None:
    out = Terminal(stream)
    for report in whole.reports:
        write_report(report, out)
    if isinstance(whole, JointReport):
        out.gap()
        out.line((whole.summary, _OUTCOME_STYLES[whole.verdict]))
        styles = {**_OUTCOME_STYLES, **dict.fromkeys(wording.OVERVIEW_HEADINGS, "dim")}
        out.table([wording.OVERVIEW_HEADINGS, *wording.overview_rows(whole.reports)], styles)


def write_report(report: Report, out: Terminal) -> None:
    for section in (
        _header,
        _findings,
        _sizes,
        _stages,
        _changes,
        _parts,
        _before_after,
        _files_and_notes,
        _conclusion,
    ):
        out.gap()
        section(report, out)


def _header(report: Report, out: Terminal) -> None:
    out.line((report.model.path, "bold"), *(f" · {fact}" for fact in wording.facts(report)))
    for line in wording.install_lines(report.migraphx):
        out.line((prose(line), "dim"))
    if report.error:
        out.line(("error", "bad"), f": {prose(report.error)}")


def _findings(report: Report, out: Terminal) -> None:
    for group in finding_wording.grouped(report.findings):
        first = group[0]
        out.gap()
        label = (f"{first.severity}[{first.code}]", _OUTCOME_STYLES[first.severity])
        out.line(label, (f": {finding_wording.title(first, report.model)}", "bold"))
        out.details(finding_wording.detail_rows(group, report.model))
        for paragraph in finding_wording.explanation(first):
            out.paragraph(paragraph, "  ")


def _sizes(report: Report, out: Terminal) -> None:
    if chosen := report.chosen_sizes:
        out.line((size_wording.TITLE, "bold"))
        for line in size_wording.lines(chosen):
            out.paragraph(line, "  ")
        out.paragraph(size_wording.FLAGS)
        out.command(chosen.flags)


def _stages(report: Report, out: Terminal) -> None:
    if rows := wording.stage_rows(report):
        out.line(("Stages of the result" if report.result else "Stages", "bold"))
        cells = [(name, status, "  ".join(filter(None, [time, prose(why)]))) for name, status, time, why in rows]
        out.table(cells, _OUTCOME_STYLES)
    if report.coverage:
        out.paragraph(wording.coverage_sentence(report.coverage), "  ")


def _changes(report: Report, out: Terminal) -> None:
    for rule, what, cost in wording.change_entries(report):
        out.line((f"changed[{rule}]", "good"), f": {prose(what)}")
        out.paragraph(cost, "  ")


def _parts(report: Report, out: Terminal) -> None:
    for profile in report.profiles:
        out.line((prose(package_wording.title(profile)), "bold"))
        out.table(package_wording.rows(profile), {"MIGraphX": "good", "host": "doubt"})
        for line in package_wording.remarks(profile):
            out.paragraph(line, "  ")


def _before_after(report: Report, out: Terminal) -> None:
    if rows := wording.before_after_rows(report):
        out.line(("Before and after", "bold"))
        out.table([(what, before, "→", after) for what, before, after in rows], {"→": "dim"})
    if sentence := wording.difference_sentence(report):
        out.paragraph(sentence, "  " if rows else "")
    for line in wording.half_precision_lines(report):
        out.paragraph(line, "  ")


def _files_and_notes(report: Report, out: Terminal) -> None:
    for file in report.written:
        out.line("Wrote ", (file.path, "bold"), f" ({file.role})")
        for item in file.contents:
            out.line(f"  {item}")
    for note in report.notes:
        out.paragraph(f"note: {note}")
    if report.usage:
        out.gap()
        out.paragraph(wording.USAGE)
        for line in report.usage.splitlines():
            out.line("  ", (line, "command"))


def _conclusion(report: Report, out: Terminal) -> None:
    if report.summary:
        out.paragraph(report.summary, style=_OUTCOME_STYLES[report.verdict])
    for step in report.next_steps:
        out.paragraph(wording.lead_in(step.reason))
        out.command(step.command)
