"""The report as one page that needs no network and no scripts."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import TextIO

from rocmfix._version import VERSION
from rocmfix.findings import Finding, Report
from rocmfix.report import finding_wording, package_wording, size_wording, wording
from rocmfix.report.escape import pasteable, printable, prose
from rocmfix.report.graph_picture import package_picture, picture
from rocmfix.report.several import JointReport

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def write(whole: Report, stream: TextIO) -> None:
    title = whole.summary if isinstance(whole, JointReport) else f"{whole.model.path}: {whole.verdict}"
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>rocmfix · {_text(title)}</title>",
        f"<style>\n{files('rocmfix.report').joinpath('page.css').read_text('utf-8')}</style>\n</head>\n<body>",
    ]
    if isinstance(whole, JointReport):
        lines += _overview(whole)
    for number, report in enumerate(whole.reports):
        sections = (line for section in (_header, _parts, _stages, _findings, _results) for line in section(report))
        lines += [f'<article id="model-{number}">', *sections, "</article>"]
    lines.append(f"<footer>rocmfix {VERSION}</footer>\n</body>\n</html>\n")
    # ASCII, so that the page is the UTF-8 that it declares under any locale.
    stream.write("\n".join(lines).encode("ascii", "xmlcharrefreplace").decode())


def _overview(whole: JointReport) -> Iterator[str]:
    yield f"<nav><h1>{whole.summary}</h1>"
    rows = [
        (f'<a href="#model-{number}">{_text(path)}</a>', _badge(verdict), *map(_text, rest))
        for number, (path, verdict, *rest) in enumerate(wording.overview_rows(whole.reports))
    ]
    yield f"{_table(wording.OVERVIEW_HEADINGS, rows)}</nav>"


def _header(report: Report) -> Iterator[str]:
    yield f"<h1>{_badge(report.verdict)} {_text(report.model.path)}</h1>"
    yield f"<p>{_text(' · '.join([f'rocmfix {report.command}', *wording.facts(report)]))}</p>"
    yield from (f'<p class="quiet">{_prose(line)}</p>' for line in wording.install_lines(report.migraphx))
    yield f'<section class="card {report.verdict}"><p><strong>{_prose(wording.summary(report))}</strong></p>'
    if report.error:
        yield f"<p>{_prose(report.error)}</p>"
    for step in report.next_steps:
        yield f"<p>{_prose(wording.lead_in(step.reason))}</p>"
        yield f'<pre class="command">{_text(pasteable(step.command))}</pre>'
    yield from (f'<p class="quiet">Note: {_prose(note)}</p>' for note in report.notes)
    if chosen := report.chosen_sizes:
        items = "".join(f"<li>{_text(line)}</li>" for line in size_wording.lines(chosen))
        yield f"<p>{size_wording.TITLE}:</p><ul>{items}</ul>"
        yield f'<p>{size_wording.FLAGS}</p><pre class="command">{_text(pasteable(chosen.flags))}</pre>'
    if report.usage:
        lines = "\n".join(map(_text, report.usage.splitlines()))
        yield f'<p>{wording.USAGE}</p><pre class="command">{lines}</pre>'
    yield "</section>"


def _parts(report: Report) -> Iterator[str]:
    for profile in report.profiles:
        yield f"<h2>{_text(package_wording.title(profile))}</h2>"
        yield f'<figure class="scroll">{package_picture(profile)}</figure>'
        yield _table(package_wording.HEADINGS, [list(map(_text, row)) for row in package_wording.rows(profile)])
        yield from (f"<p>{_prose(line)}</p>" for line in package_wording.remarks(profile))


def _stages(report: Report) -> Iterator[str]:
    if report.stages:
        yield '<h2>Stages</h2><ol class="stages">'
        for name, status, time, reason in wording.stage_rows(report):
            outcome = f"<span>{status}{' in ' if time else ''}{time}</span>"
            yield f'<li class="card {status}"><b>{_text(name)}</b>{outcome}<small>{_prose(reason)}</small></li>'
        yield "</ol>"
    if report.coverage:
        yield f"<p>{wording.coverage_sentence(report.coverage)}</p>"


def _findings(report: Report) -> Iterator[str]:
    if report.findings:
        yield "<h2>Findings</h2>"
    for group in finding_wording.grouped(report.findings):
        yield from _finding(group, report)
        if len(group) > 1:
            yield f"<details><summary>{wording.count(len(group) - 1, 'more node')} like it</summary>"
            for repeat in group[1:]:
                yield from _finding([repeat], report)
                yield "</section>"
            yield "</details>"
        yield "</section>"


def _finding(group: Sequence[Finding], report: Report) -> Iterator[str]:
    """Leaves its section open, for the repeats."""
    first = group[0]
    yield f'<section class="card finding {first.severity}">'
    title = _text(finding_wording.title(first, report.model))
    yield f"<h3>{_badge(first.severity)} <code>{_text(first.code)}</code> {title}</h3>"
    yield from (f"<p>{_prose(paragraph)}</p>" for paragraph in finding_wording.explanation(first))
    yield '<div class="scroll"><table class="details">'
    for label, *cells in finding_wording.detail_rows(group, report.model):
        span = ' colspan="3"' if len(cells) == 1 else ""
        yield f"<tr><th>{label}</th>{''.join(f'<td{span}>{_text(cell)}</td>' for cell in cells)}</tr>"
    yield "</table></div>"
    if first.nearby:
        yield f'<figure class="scroll">{picture(first.nearby)}</figure>'


def _results(report: Report) -> Iterator[str]:
    if report.changes:
        rows = [list(map(_prose, row)) for row in wording.change_entries(report)]
        yield f"<h2>Changes</h2>{_table(('rule', 'change', 'cost'), rows)}"
    if report.result:
        rows = [list(map(_text, row)) for row in wording.before_after_rows(report)]
        yield f"<h2>Before and after</h2>{_table(('', 'before', 'after'), rows)}"
    if sentence := wording.difference_sentence(report):
        yield f"<p>{sentence}</p>"
    yield from (f"<p>{_prose(line)}</p>" for line in wording.half_precision_lines(report))
    if report.written:
        yield "<h2>Written</h2>"
    for file in report.written:
        yield f"<p><code>{_text(file.path)}</code> ({file.role})</p>"
        if file.contents:
            yield f"<ul>{''.join(f'<li>{_text(item)}</li>' for item in file.contents)}</ul>"


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(prose(text)))


def _badge(outcome: str) -> str:
    return f'<span class="badge {outcome}">{outcome}</span>'


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table class="grid"><tr>{head}</tr>\n{body}</table></div>'
