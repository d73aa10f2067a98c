"""What the formats for people say about a finding, as plain text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmfix.findings import Difference, Finding, ModelInfo, NodeRef, TensorInfo
from rocmfix.inputs.phrases import some_of
from rocmfix.report import wording
from rocmfix.report.wording import Row

_INPUTS_SHOWN = 8
_LINES_SHOWN = 6
_GROUP_SHOWN = 8
_CPP_LOCATION = re.compile(r"(?<!\S)\S{1,300}\.(?:[ch]pp|h|cc|inl):\d+: ")
_CAUSES = {
    "migraphx": "The model is valid ONNX; the limit is MIGraphX's.",
    "model": "The model itself is invalid; the fault is not MIGraphX's.",
    "sizes": "The cause is the input sizes.",
}
_FIXES = {
    "exact": "`rocmfix fix` mends it exactly.",
    "approximate": "`rocmfix fix --allow-approximate` mends it, though not exactly.",
}


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Findings that differ only in their node and its sizes, in the order of each group's first."""
    groups: dict[object, list[Finding]] = {}
    for position, each in enumerate(findings):
        words = re.sub(r"\d+|'[^']*'|\"[^\"]*\"", "", f"{each.headline} {each.migraphx_error}")
        traits = (each.code, each.severity, each.evidence, each.stage, each.fix, each.cause, words)
        groups.setdefault((wording.operator(each.node), traits) if each.node else position, []).append(each)
    return list(groups.values())


def title(finding: Finding, model: ModelInfo) -> str:
    """What follows "error[code]:"."""
    subject = wording.node_label(finding.node, model) if finding.node else ""
    text = f"{subject} {finding.headline}".strip() or finding.message
    return f"{text} (predicted)" if finding.evidence == "predicted" else text


def migraphx_words(error: str) -> list[str]:
    lines = [line.strip() for line in _CPP_LOCATION.sub("", error).split("\n") if line.strip()]
    lines = [line if len(line) <= 400 else f"{line[:400]}…" for line in lines]
    return lines if len(lines) <= _LINES_SHOWN else [*lines[:_LINES_SHOWN], "…"]


def detail_rows(group: Sequence[Finding], model: ModelInfo) -> list[Row]:
    """A label, then one cell of text or several to be set in columns. An empty label continues the row above."""
    finding = group[0]
    node = finding.node
    rows = _parent_rows(node.parents if node else (), model)
    for position, line in enumerate(migraphx_words(finding.migraphx_error or "")):
        rows.append(("" if position else "MIGraphX", line))
    if finding.compiler_pass:
        rows.append(("in pass", finding.compiler_pass))
    if finding.group:
        members = [f"{wording.operator(each)} {wording.node_name(each)}" for each in finding.group]
        rows.append(("group", some_of(members, _GROUP_SHOWN)))
    if finding.attributes:
        rows.append(("attributes", ", ".join(f"{name}={value}" for name, value in finding.attributes.items())))
    rows += _input_rows(finding.inputs)
    if finding.difference:
        rows += _difference_rows(finding.difference)
    if node and node.source:
        rows.append(("source", node.source))
    if node and len(group) > 1:
        others = some_of([wording.node_name(each.node) for each in group[1:] if each.node])
        rows.append(("repeats", f"{len(group):,} {wording.operator(node)} nodes: this one, {others}"))
    return rows


def telling_inputs(inputs: Sequence[TensorInfo], limit: int) -> list[int]:
    """The positions of the inputs worth the room: those with a note, then one of each type, then the first."""
    first_of_type = {wording.tensor_type(each): position for position, each in reversed(list(enumerate(inputs)))}
    distinct = set(first_of_type.values())
    ranked = sorted(range(len(inputs)), key=lambda position: (not inputs[position].note, position not in distinct))
    return sorted(ranked[:limit])


def _parent_rows(parents: tuple[NodeRef, ...], model: ModelInfo) -> list[Row]:
    outermost_first = [replace(parent, parents=parents[:depth]) for depth, parent in enumerate(parents)]
    return [("inside", wording.node_label(parent, model)) for parent in reversed(outermost_first)]


def _input_rows(inputs: Sequence[TensorInfo]) -> list[Row]:
    rows: list[Row] = []
    for position in telling_inputs(inputs, _INPUTS_SHOWN):
        tensor = inputs[position]
        producer = tensor.producer or ""
        origin = producer if producer in ("", "model input", "constant") else f"from {producer}"
        remarks = "; ".join(filter(None, [origin, tensor.note]))
        cells = (tensor.name, wording.tensor_type(tensor)) if tensor.name else ("(omitted)", "")
        rows.append((f"input {position}", *cells, remarks))
    if len(inputs) > _INPUTS_SHOWN:
        rows.append(("", f"and {wording.count(len(inputs) - _INPUTS_SHOWN, 'more input')}"))
    return rows


def _difference_rows(difference: Difference) -> Iterator[Row]:
    yield "output", f"{difference.tensor}: {difference.summary}"
    for pair in difference.examples:
        got, expected = _told_apart(pair.got, pair.expected)
        yield "", f"at [{','.join(map(str, pair.index))}]", f"MIGraphX {got}", f"expected {expected}"


def _told_apart(got: float, expected: float) -> tuple[str, str]:
    """Both numbers, with enough digits to show that they differ."""
    if all(float(each).is_integer() and abs(each) < 1e19 for each in (got, expected)):
        return str(int(got)), str(int(expected))
    digits = next((digits for digits in (6, 9, 17) if f"{got:.{digits}g}" != f"{expected:.{digits}g}"), 6)
    return f"{got:.{digits}g}", f"{expected:.{digits}g}"


def explanation(finding: Finding) -> list[str]:
    """Why it happens; whose fault it is and whether `fix` mends it; what to do."""
    is_title = not finding.node and not finding.headline
    unmended = finding.severity == "error" and finding.cause == "migraphx"
    fix = _FIXES[finding.fix] if finding.fix else "`rocmfix fix` has no repair for it." if unmended else ""
    standing = f"{_CAUSES.get(finding.cause, '') if finding.node else ''} {fix}".strip()
    return [each for each in ("" if is_title else finding.message, standing, finding.advice) if each]
