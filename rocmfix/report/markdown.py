"""The report for a pull request or an issue."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from rocmfix.findings import Report
from rocmfix.report import finding_wording, package_wording, size_wording, wording
from rocmfix.report.escape import encodable, encoding_of, pasteable, printable, prose
from rocmfix.report.several import JointReport
from rocmfix.report.terminal import labelled

_CODE_OR_WORD = re.compile(r"`([^`]+)`([.,;:)]*)(?!\S)|\S+")
# GitHub makes links, mentions and emoji of these even when they are escaped.
_SELF_LINKING = re.compile(r"://|www\.|@\w|#\d|GH-\d|:[a-z0-9_+-]+:", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")


def write(whole: Report, stream: TextIO) -> None:
    encoding = encoding_of(stream)
    blocks = []
    if isinstance(whole, JointReport):
        blocks += [f"# {whole.summary}", _table(wording.OVERVIEW_HEADINGS, wording.overview_rows(whole.reports))]
    for report in whole.reports:
        blocks += [*_header(report), *_findings(report), *_results(report), *_conclusion(report, encoding)]
    stream.write(encodable("\n\n".join(blocks) + "\n", encoding))


def _header(report: Report) -> Iterator[str]:
    yield f"## rocmfix {_text(report.command)} {code(report.model.path)}: {report.verdict}"
    if facts := wording.facts(report):
        yield _text(" · ".join(facts))
    yield from map(_text, wording.install_lines(report.migraphx))
    if report.error:
        yield f"**Error:** {_text(report.error)}"


def _findings(report: Report) -> Iterator[str]:
    for group in finding_wording.grouped(report.findings):
        first = group[0]
        yield f"### {first.severity} {code(first.code)}: {_text(finding_wording.title(first, report.model))}"
        if rows := [[printable(cell) for cell in row] for row in finding_wording.detail_rows(group, report.model)]:
            yield fenced("\n".join(f"{label}  {text}" for label, text in labelled(rows)), "text")
        yield from map(_text, finding_wording.explanation(first))


def _results(report: Report) -> Iterator[str]:
    if report.stages:
        yield "### Stages"
        yield _table(("stage", "status", "time", "reason"), wording.stage_rows(report))
    if report.coverage:
        yield wording.coverage_sentence(report.coverage)
    if report.changes:
        yield "### Changes"
        yield _table(("rule", "change", "cost"), wording.change_entries(report))
    for profile in report.profiles:
        yield f"### {_text(package_wording.title(profile))}"
        yield _table(package_wording.HEADINGS, package_wording.rows(profile))
        yield from map(_text, package_wording.remarks(profile))
    if report.result:
        yield "### Before and after"
        yield _table(("", "before", "after"), wording.before_after_rows(report))
    if sentence := wording.difference_sentence(report):
        yield sentence
    yield from map(_text, wording.half_precision_lines(report))


def _conclusion(report: Report, encoding: str) -> Iterator[str]:
    yield "### Result"
    yield _text(wording.summary(report))
    for file in report.written:
        yield "\n".join([f"Wrote {code(file.path)} ({file.role})", *(f"- {_text(item)}" for item in file.contents)])
    yield from (f"**Note:** {_text(note)}" for note in report.notes)
    if chosen := report.chosen_sizes:
        yield "\n".join([f"{size_wording.TITLE}:", *(f"- {_text(line)}" for line in size_wording.lines(chosen))])
        yield from (size_wording.FLAGS, fenced(pasteable(chosen.flags, encoding), "sh"))
    if report.usage:
        yield from (wording.USAGE, fenced(report.usage, "python"))
    for step in report.next_steps:
        yield _text(wording.lead_in(step.reason))
        yield fenced(pasteable(step.command, encoding), "sh")


def _text(text: str) -> str:
    """Prose in which only `code` is markup."""

    def word(match: re.Match[str]) -> str:
        if match[1]:
            return code(match[1]) + match[2]
        return code(match[0]) if _SELF_LINKING.search(match[0]) else _MARKUP.sub(r"\\\g<0>", match[0])

    return _LIST_MARKER.sub(r"\1\\\2", _CODE_OR_WORD.sub(word, prose(text)))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " if "`" in text or not text else ""
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def fenced(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[_text(cell).replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *cells])
